"""A real daemon on a socket of its own, and other things that the tests share."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pinmem

MIB = 1 << 20
ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("PINMEM_BUILD", ROOT / "build/test"))
PATIENCE = 60
# So that the hugepages go back even if the tests crash.
STOP_WITH_PARENT = ["setpriv", "--pdeathsig", "TERM"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)


def held():
    """What this process is charged, without what its heap keeps for later."""
    pinmem.trim()
    return pinmem.stats().process_bytes


def is_pinned(address):
    """Whether the kernel says that the address is in one of the daemon's extents."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        if start <= address < end:
            return "/memfd:pinmem" in line
    return False


def start_python(source, *arguments, **environment):
    # A shell's background jobs ignore SIGINT, and Python would then raise no KeyboardInterrupt.
    python = ["env", "--default-signal=INT", sys.executable]
    return subprocess.Popen(
        [*python, "-c", textwrap.dedent(source), *map(str, arguments)],
        env=os.environ | environment,
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process):
    """The output of a process that has to end well, and without complaint."""
    try:
        output, complaints = process.communicate(timeout=4 * PATIENCE)
    finally:
        process.kill()
    assert (process.returncode, complaints) == (0, ""), complaints
    return output.strip()


def run_python(source, *arguments, **environment):
    return finish(start_python(source, *arguments, **environment))


class Daemon:
    def __init__(self, config):
        # Not pytest's tmp_path, which can be too long for a socket's address.
        self._folder = tempfile.TemporaryDirectory(prefix="pinmem-")
        folder = Path(self._folder.name)
        self.socket = str(folder / "run/socket")
        self._log = folder / "log"
        self._command = [BUILD / "daemon/pinmemd", "--socket", self.socket]
        self._environment = {
            "PATH": os.environ["PATH"],
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/no-bus",
        }
        (folder / "pinmem.toml").write_text(config)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*STOP_WITH_PARENT, *self._command, "--config", folder / "pinmem.toml"],
                env=self._environment,
                stderr=log,
            )

    def _is_full(self):
        assert self.process.poll() is None, self._log.read_text()
        try:
            stats = pinmem._native.Client(self.socket.encode(), 0).stats()
        except (pinmem.NoDaemonError, pinmem.WaitTimeoutError):  # hugepages can take long to find
            return False
        return stats["ready_bytes"] == stats["capacity_bytes"]

    def __enter__(self):
        try:
            wait_until(self._is_full)
        except BaseException:
            print(self._log.read_text(), file=sys.stderr)
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.process.wait()
            subprocess.run([*self._command, "--release-hugepages"], env=self._environment)
        log = self._log.read_text()
        self._folder.cleanup()
        assert self.process.returncode == 0, log
