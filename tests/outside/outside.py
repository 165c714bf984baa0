"""Where `./run preload-test` has put things, and how the tests follow a program."""

import os
from pathlib import Path

from support import MIB

import pinmem

PACKAGES = Path(os.environ["PINMEM_TEST_PACKAGES"])
VENV = Path(os.environ["PINMEM_TEST_OUTSIDE_VENV"])
PYTHON = VENV / "bin/python"
STAND_IN_RUNTIME = os.environ["PINMEM_TEST_CUDA_RUNTIME"]
# In MiB. Memory from malloc starts inside a page, and so touches one more.
PAGE = os.sysconf("SC_PAGESIZE") / 2**20
PROGRAMS = Path(__file__).with_name("programs")
QUOTA = 128 * MIB


def follow(process):
    """All that the program says, and what the daemon counts after each step.

    That is a pair of MiB: from the pool, and charged. Small blocks share a charge of 2 MiB.
    """
    said, held = [], {}
    for line in process.stdout:
        stats = pinmem.stats()
        charged = QUOTA - stats.headroom_bytes - stats.leased_bytes
        held[line.partition(":")[0]] = (stats.leased_bytes / MIB, charged / MIB)
        said.append(line)
        print(file=process.stdin, flush=True)
    complaints = process.stderr.read()
    assert process.wait() == 0, complaints
    return (said, complaints), held
