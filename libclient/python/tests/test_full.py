"""The choices for a full pool or quota."""

import contextlib
import errno
import mmap
import threading

import numpy as np
import pytest
from support import MIB, finish, is_pinned, start_python, wait_until

import pinmem


@contextlib.contextmanager
def neighbour(size):
    """Another process, which holds that much until the block ends."""
    source = (
        "import sys, pinmem; held = pinmem.acquire(int(sys.argv[1])); print(flush=True); input()"
    )
    process = start_python(source, size)
    process.stdout.readline()
    try:
        yield
    finally:
        process.stdin.write("\n")
        finish(process)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(pinmem._full, "_ROUND_SECONDS", 0.02)
    pinmem._unpinned.reported.clear()


def test_arrays_of_any_size_wait_for_another_process_and_say_so(caplog):
    pinmem.configure(when_full="wait")
    made, sizes = {}, [1000, 3 * MIB, 40 * MIB]
    threads = [
        threading.Thread(target=lambda n=size: made.update({n: pinmem.zeros(n, "uint8")}))
        for size in sizes
    ]
    with pinmem.acquire(64 * MIB), neighbour(128 * MIB):
        with pytest.raises(pinmem.NoSpaceError):
            pinmem.empty(1, when_full="raise")
        with pytest.raises(pinmem.WaitTimeoutError, match=r"after 0\.01 s: out of") as caught:
            pinmem.empty(1, when_full=0.01)
        assert (caught.value.errno, caught.value.limit) == (errno.ETIMEDOUT, 192 * MIB)
        for thread in threads:
            thread.start()
        wait_until(lambda: caplog.text.count("waiting for memory: out of pinned memory") == 3)
        assert not made
    for thread in threads:
        thread.join()
    assert all(len(made[n]) == n and is_pinned(made[n].ctypes.data) for n in sizes)
    assert not any(array.any() for array in made.values())


def test_a_wait_ends_when_this_process_frees_a_block_of_its_heap(caplog):
    blocks, made = [pinmem.empty(2 * MIB, "uint8")], []
    rest = 64 * MIB - pinmem.stats().process_bytes
    with pinmem.acquire(rest), neighbour(128 * MIB):
        thread = threading.Thread(target=lambda: made.append(pinmem.empty(9, when_full="wait")))
        thread.start()
        wait_until(lambda: "waiting for memory" in caplog.text)
        blocks.clear()
        thread.join()
    assert is_pinned(made[0].ctypes.data)


@pytest.mark.parametrize(
    ("name", "size", "refusal"),
    [(None, 100, pinmem.QuotaError), ("model", 150, pinmem.NoSpaceError)],
)
def test_nothing_waits_for_the_callers_own_memory(name, size, refusal):
    view = pinmem.acquire(size * MIB, name).array()
    with pytest.raises(refusal, match=f"this process itself holds {size} MiB") as caught:
        pinmem.empty(50 * MIB, "uint8", when_full="wait")
    assert caught.value.requested == 50 * MIB
    del view
    with pytest.raises(pinmem.QuotaError, match="ask for less"):
        pinmem.empty(1 << 40, when_full="wait")


def test_pageable_memory_is_reported_once_and_only_while_there_is_no_room():
    pinmem.configure(when_full="pageable")
    table = np.asfortranarray(np.arange(6).reshape(2, 3))
    with pinmem.acquire(128 * MIB), pytest.warns(pinmem.UnpinnedWarning, match="quota") as caught:
        made = [pinmem.pin(table), pinmem.zeros(40 * MIB, "uint8"), pinmem.empty_like(table)]
        assert pinmem.empty(0).shape == (0,)
        with pytest.raises(pinmem.QuotaError):
            pinmem.acquire(1)
        with pytest.raises(pinmem.QuotaError), pinmem.workspace() as scratch:
            scratch.empty(1)
    assert [each.filename for each in caught] == [__file__]
    assert not any(is_pinned(a.ctypes.data) or a.ctypes.data % mmap.PAGESIZE for a in made)
    assert made[0].tolist() == table.tolist() and not made[1].any()
    assert (made[2].shape, made[2].dtype, made[2].strides) == ((2, 3), table.dtype, table.strides)
    assert is_pinned(pinmem.empty_like(table, "int8").ctypes.data)


@pytest.mark.parametrize("choice", ["block", 0, -1, True, float("nan")])
def test_an_unknown_choice_is_refused_before_it_is_needed(choice):
    for use in (pinmem.configure, lambda **options: pinmem.empty(1, **options)):
        with pytest.raises(pinmem.InvalidError, match="when_full must be"):
            use(when_full=choice)
