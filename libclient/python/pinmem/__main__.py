"""`python -m pinmem run`: what `pinmemctl run` does, with the library that is in this package."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from pinmem import _native


def _fail(status: int, message: str) -> NoReturn:
    print(f"pinmem: {message}", file=sys.stderr)
    sys.exit(status)


def _put_first(variable: str, item: str) -> None:
    old = os.environ.get(variable, "")
    if item not in old.split(":"):
        os.environ[variable] = f"{item}:{old}" if old else item


def _run(command: list[str], report: bool) -> NoReturn:
    library = Path(_native.__file__).resolve().with_name("libpinmem-preload.so")
    if not library.is_file():
        _fail(1, f"{library} is missing (install the package again)")
    if {":", " "} & set(str(library)):
        _fail(
            1, f"LD_PRELOAD cannot name {library} (install it under a path with no space or colon)"
        )
    _put_first("LD_PRELOAD", str(library))
    _put_first("ASAN_OPTIONS", "verify_asan_link_order=0")
    if report:
        os.environ["PINMEM_REPORT"] = str(os.getpid())
    # Python ignores these, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        _fail(status, f'cannot run "{command[0]}": {error.strerror}')


def _main() -> NoReturn:
    parser = argparse.ArgumentParser(prog="python -m pinmem")
    summary = "run a program that does not use pinmem on the pool and its quotas"
    run = parser.add_subparsers(dest="action", required=True).add_parser(
        "run", help=summary, description=summary, usage="%(prog)s [--report] -- COMMAND..."
    )
    run.add_argument(
        "--report",
        action="store_true",
        help="at exit, say what came from the pool, what was only charged, and why",
    )
    # Split here, since argparse drops a later "--" in some versions of Python.
    words = sys.argv[1:]
    ours = 1
    while ours < len(words) and words[ours].startswith("-") and words[ours] != "--":
        ours += 1
    options = parser.parse_args(words[:ours])
    command = words[ours + 1 :] if words[ours : ours + 1] == ["--"] else words[ours:]
    if not command or not command[0]:
        run.error("a command is needed")
    _run(command, options.report)


if __name__ == "__main__":
    _main()
