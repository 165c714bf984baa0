"""`python -m pinmem run`. The library itself is tested in tests/integration/preload."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pinmem

RUN = [sys.executable, "-m", "pinmem", "run"]


def test_it_execs_the_command_as_given_and_keeps_other_preloads() -> None:
    script = 'echo $$ $LD_PRELOAD "$@"; kill -PIPE $$'
    with subprocess.Popen(
        [*RUN, "--", "sh", "-c", script, "sh", "--report", "--", "x"],
        env=os.environ | {"LD_PRELOAD": "libm.so.6"},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        output = process.communicate()[0]
    library = Path(pinmem.__file__).resolve().with_name("libpinmem-preload.so")
    assert output.split() == [str(process.pid), f"{library}:libm.so.6", "--report", "--", "x"]
    assert process.returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--report", "true"], 0, "nothing was intercepted"),
        (["--", "no-such-command"], 127, 'cannot run "no-such-command": No such file'),
        (["--report", "--"], 2, "a command is needed"),
    ],
)
def test_what_it_says(words: list[str], status: int, message: str) -> None:
    ran = subprocess.run([*RUN, *words], capture_output=True, text=True)
    assert ran.returncode == status
    assert message in ran.stderr
