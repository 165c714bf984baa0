"""Starts other people's programs on the test driver. `./run preload-test` installs them."""

import os
import subprocess
import sys

import pytest
from outside import PACKAGES, QUOTA
from support import BUILD, Daemon

import pinmem

CONFIG = f"""
[[pool]]
size = "64M"
nodes = [0]
cuda = "off"

[quota.default]
user = {QUOTA}
"""


@pytest.fixture
def daemon():
    with Daemon(CONFIG) as running:
        pinmem.configure(socket=running.socket)
        yield running
        pinmem.configure()


@pytest.fixture
def start(daemon):
    """A function that starts a command, with or without the preload library."""
    started = []

    def start(command, preloaded, **environment):
        environment |= {
            "LD_LIBRARY_PATH": str(BUILD / "tests/support/drivers"),
            "PINMEM_SOCKET": daemon.socket,
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{PACKAGES}/pycuda:{PACKAGES}/cupy-11",
        }
        launcher = [sys.executable, "-m", "pinmem", "run", "--"] if preloaded else []
        process = subprocess.Popen(
            [*launcher, *command],
            env=os.environ | environment,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
