"""What a forked child gets of its parent's memory, and what it keeps leased."""

import contextlib
import multiprocessing
import os
import pathlib
import signal

import numpy as np
import pytest
from support import MIB, held, is_pinned, wait_until

import pinmem

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@contextlib.contextmanager
def idle_worker():
    started, ended = FORK.Event(), FORK.Event()
    worker = FORK.Process(target=lambda: started.set() or ended.wait())
    worker.start()
    try:
        started.wait()
        yield
    finally:
        ended.set()
        worker.join()
    assert worker.exitcode == 0


def exit_code_of(function):
    child = FORK.Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def reopened(**options):
    with pinmem.acquire(100, "data") as created:
        created.publish()
        return pinmem.open("data", **options)


MAKERS = {
    "large": lambda **options: pinmem.empty(40 * MIB, "uint8", **options),
    "small": lambda **options: pinmem.zeros(100, **options),
    "copy": lambda **options: pinmem.pin([1, 2], **options),
    "slice": lambda **options: pinmem.acquire(100, **options),
    "name": reopened,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("configured", [False, True])
def test_a_worker_does_not_keep_what_is_kept_from_it(make, configured):
    pinmem.configure(inherit=not configured)
    buffer = make() if configured else make(inherit=False)
    with idle_worker():
        del buffer
        pinmem.trim()
        wait_until(lambda: pinmem.stats().leased_bytes == 0)


def test_a_worker_keeps_what_it_inherits():
    pinmem.configure(inherit=False)
    buffer = pinmem.zeros(40 * MIB, "uint8", inherit=True)
    assert exit_code_of(lambda buffer=buffer: buffer[:1].fill(7)) == 0 and buffer[0] == 7
    with idle_worker():
        del buffer
        assert held() == 40 * MIB


def test_a_worker_does_not_keep_a_heap_without_arrays():
    pinmem.empty(MIB)
    assert pinmem.stats().process_bytes > 0
    with idle_worker():
        wait_until(lambda: held() == 0)


def test_a_child_lets_go_without_connecting_to_the_daemon():
    def sockets():
        paths = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
        return {os.stat(path).st_ino for path in paths if pathlib.Path(path).is_socket()}

    pinmem.empty(100)
    with pinmem.acquire(100, inherit=False):
        before = sockets()
        assert exit_code_of(lambda: os._exit(len(sockets() - before))) == 0


def test_a_heap_that_is_kept_from_children_goes_on_after_a_fork():
    pinmem.configure(inherit=False)
    with pinmem.workspace(size=2 * MIB) as scratch, pinmem.numpy_allocator():
        arrays = [scratch.zeros(10), np.zeros(10)]

        def child():
            arrays.clear()
            assert is_pinned(scratch.zeros(10).ctypes.data) and np.ones(10).sum() == 10

        assert exit_code_of(child) == 0
        arrays.append(scratch.zeros(10))
        assert (scratch.stats().daemon_calls, held()) == (1, 4 * MIB)


def test_a_child_is_told_why_a_slice_is_not_there():
    def child():
        with pytest.raises(pinmem.InvalidError, match="kept from this forked process"):
            piece.array()
        with pytest.raises(ValueError, match="released"):
            bytes(piece)

    with pinmem.acquire(100, inherit=False) as piece:
        assert exit_code_of(child) == 0 and not piece.array().any()


@pytest.mark.parametrize("size", [100, 32 * MIB])
def test_a_child_never_finds_other_data_in_an_array_that_was_kept_from_it(size):
    def child():
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # not pytest's report
        own = [pinmem.zeros(size, "uint8") for _ in range(3)]
        os._exit(int(kept[0]) + int(own[0][0]))

    kept = pinmem.zeros(size, "uint8", inherit=False)
    assert exit_code_of(child) == -signal.SIGSEGV
