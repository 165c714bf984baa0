"""Lists what programs and scripts can rely on, one fact on each line: surface.py BUILD_DIR.

It asks the real programs, and the pinmem package that Python finds. golden/surface.txt is its
output for the released commit, and a later version may only add lines.
"""

import contextlib
import dataclasses
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

GOLDEN = Path(__file__).parent / "golden"
BUS = "org.pinmem.Pinmem1"
BUS_CONFIG = """<busconfig><listen>unix:path={}/bus</listen><policy context="default">
<allow own="*"/><allow send_type="*"/><allow receive_type="*"/></policy></busconfig>"""


def output(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


@contextlib.contextmanager
def running(*command: object) -> Iterator[None]:
    with subprocess.Popen([str(word) for word in command], stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def wait_for(*command: object) -> None:
    deadline = time.monotonic() + 60
    while subprocess.run([str(word) for word in command], capture_output=True).returncode != 0:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{command} never succeeded")
        time.sleep(0.01)


@contextlib.contextmanager
def service(build: Path) -> Iterator[None]:
    """A daemon on a private bus, with every released key in its file. The environment names it."""
    before = os.environ.copy()
    with tempfile.TemporaryDirectory(prefix="pinmem-") as folder, contextlib.ExitStack() as stack:
        stack.callback(lambda: (os.environ.clear(), os.environ.update(before)))
        os.environ["PINMEM_SOCKET"] = socket = f"{folder}/run/socket"
        os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={folder}/bus"
        Path(folder, "bus.conf").write_text(BUS_CONFIG.format(folder))
        stack.enter_context(running("dbus-daemon", f"--config-file={folder}/bus.conf"))
        wait_for("busctl", "list")
        daemon = [build / "daemon/pinmemd", "--socket", socket]
        stack.enter_context(running(*daemon, "--config", GOLDEN / "every-key.toml"))
        wait_for("busctl", "status", BUS)
        yield


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from leaves(member, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, f"{path}[]")
    else:
        yield path, value


def parameters(name: str, function: Any) -> Iterator[str]:
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind == each.KEYWORD_ONLY else index
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({place}: {each.name}{default})"


def python(module: str) -> Iterator[str]:
    found = importlib.import_module(module)
    for name in found.__all__:
        value, path = getattr(found, name), f"{module}.{name}"
        yield path
        if not isinstance(value, type):
            yield from parameters(path, value)
            continue
        public = (base.__name__ for base in value.__mro__[1:] if "._" not in base.__module__)
        yield from (f"{path} is a {base}" for base in public if base != "object")
        if dataclasses.is_dataclass(value):
            yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
        for member, content in vars(value).items():
            if not member.startswith("_"):
                yield f"{path}.{member}"
                if inspect.isfunction(content):
                    yield from parameters(f"{path}.{member}", content)


def flags(program: Path, *words: str) -> Iterator[str]:
    usage, _, commands = output(program, *words, "--help").partition("Subcommands:\n")
    name = " ".join([program.name, *words])
    yield from (f"{name} {flag}" for flag in re.findall(r"^  (?:-\w,)?(--[\w-]+)", usage, re.M))
    for command in re.findall(r"^  (\w+)", commands.partition("\n\n")[0], re.M):
        yield from flags(program, *words, command)


def daemon(build: Path) -> Iterator[str]:
    """The flags, the configuration, the bus, and pinmemctl's JSON and metrics."""
    control = build / "tools/pinmemctl/pinmemctl"
    yield from flags(build / "daemon/pinmemd")
    yield from flags(control)
    with service(build):
        pinmem = importlib.import_module("pinmem")
        pinmem.configure()
        with pinmem.acquire(1, name="held"):
            for path, value in leaves(tomllib.loads(output(control, "config"))):
                yield f"config {path} = {value}"
            for path in output("busctl", "--list", "tree", BUS).split():
                table = output("busctl", "--no-legend", "--full", "introspect", BUS, path)
                for name, kind, signature, result, *_ in map(str.split, table.splitlines()):
                    if kind == "interface":
                        interface = name
                    elif interface.startswith(BUS):
                        returns = f" -> {result}" if kind == "method" else ""
                        yield f"bus {interface}{name} {kind} {signature}{returns}"
            lists = (["list", what] for what in ("slices", "names", "clients", "quotas", "pools"))
            for words in (["status"], ["metrics"], *lists):
                for path, value in leaves(json.loads(output(control, "--json", *words))):
                    if value is not None:
                        yield f"json {' '.join(words)} {path} {type(value).__name__}"
            yield from re.findall(r"^# TYPE (.*)", output(control, "metrics"), re.M)
    pinmem.configure()


PARTS = ("daemon", "pinmem", "pinmem.torch", "pinmem.cupy")


def facts(part: str, build: Path) -> set[str]:
    return {f"{part}: {fact}" for fact in (daemon(build) if part == "daemon" else python(part))}


if __name__ == "__main__":
    for each in PARTS:
        print(*sorted(facts(each, Path(sys.argv[1]))), sep="\n")
