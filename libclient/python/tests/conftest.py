"""One daemon serves all tests, and each has to leave it with nothing leased."""

import gc
import os

import pytest
from support import Daemon, wait_until

import pinmem

CONFIG = """
[[pool]]
size = "192M"
nodes = [0]
cuda = "off"

[quota.default]
process = "128M"
"""


@pytest.fixture(scope="session")
def daemon():
    with Daemon(CONFIG) as running:
        os.environ["PINMEM_SOCKET"] = running.socket
        yield running
    gc.unfreeze()  # or extension modules report their frozen objects as leaks


@pytest.fixture(autouse=True)
def nothing_left(daemon, request):
    pinmem.configure()
    gc.freeze()  # or each collection below walks through all of PyTorch
    yield
    gc.collect()
    pinmem.trim()
    pinmem.configure()
    pinmem.remove_matching("*")
    # A failure's traceback holds that test's arrays for good.
    if request.session.testsfailed == 0:
        wait_until(lambda: pinmem.stats().leased_bytes == 0)
