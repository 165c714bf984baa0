"""acquire(read_only=True): only the creator writes, and only until it publishes."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import PATIENCE
from test_processes import start_waiting
from test_registration import run_with_driver

import pinmem


def kernel_lets_write(piece):
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, permissions, *_ = line.split()
        start, end = (int(part, 16) for part in addresses.split("-"))
        if start <= piece.address < end:
            return "w" in permissions
    pytest.fail("it is not mapped")


def acquire(**options):
    return pinmem.acquire(8, "data", wait_published=True, timeout=PATIENCE, **options)


def test_neither_the_waiter_nor_the_creator_can_change_what_was_published():
    creator = acquire(read_only=True)
    creator.array()[:] = 1
    with ThreadPoolExecutor(1) as pool:
        waiting = start_waiting(pool, lambda: acquire(read_only=True))
        creator.publish()
        for piece in (creator, waiting.result()):
            assert not (piece.writable or kernel_lets_write(piece))
            values = piece.array()
            with pytest.raises(ValueError, match="read-only"):
                values *= 2
            assert values.sum() == 8
    assert kernel_lets_write(acquire())


def test_a_waiter_that_takes_the_creators_place_may_write():
    with ThreadPoolExecutor(1) as pool:
        with acquire(read_only=True):
            waiting = start_waiting(pool, lambda: acquire(read_only=True))
        assert waiting.result().created and kernel_lets_write(waiting.result())


def test_it_needs_a_name():
    with pytest.raises(pinmem.InvalidError, match=r"read_only=True.* need a name"):
        pinmem.acquire(8, read_only=True)


def test_the_builder_of_a_cached_value_keeps_the_mapping_that_it_registered():
    source = """
        start_cuda()
        drafts = []
        copy = pinmem._once.once("data", lambda allocate: drafts.append(allocate(8)) or b"")
        print(copy.slice is drafts[0], copy.slice.writable, registered_mib())
        print(pinmem._once.once("data", exit).slice.info.registered)
    """
    assert run_with_driver(source) == ["True", "False", "2", "True"]
