"""One daemon serves all tests, and each has to leave it with nothing leased."""

import gc
import multiprocessing
import os
import tempfile
from pathlib import Path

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


@pytest.fixture
def folder():
    """On a disk, and open to other users."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as path:
        os.chmod(path, 0o755)
        yield Path(path)


@pytest.fixture
def model(folder):
    import torch
    from safetensors.torch import save_file

    save_file(
        {"w": torch.arange(6.0).reshape(2, 3), "ids": torch.arange(3)}, folder / "m.safetensors"
    )
    (folder / "m.safetensors").chmod(0o644)
    return folder / "m.safetensors"


@pytest.fixture
def fills(monkeypatch):
    """Counts the loads of this process and its children, and runs `fills.hook` before each."""
    from pinmem.torch import _model_layout

    fill = _model_layout.Layout.fill

    class Fills:
        count = multiprocessing.get_context("fork").Value("i")
        hook = staticmethod(lambda: None)

    def counted(*arguments):
        with Fills.count.get_lock():
            Fills.count.value += 1
        Fills.hook()
        fill(*arguments)

    monkeypatch.setattr(_model_layout.Layout, "fill", counted)
    return Fills
