"""The thread of pinmem.torch.prefetch: its CPU, its room, and its end."""

import contextlib
import os
import threading

import pytest
from support import MIB, PATIENCE, is_pinned, run_python, wait_until

import pinmem

torch = pytest.importorskip("torch")


def in_a_new_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_it_is_one_thread_and_the_programs_count_stays():
    def batches():
        for _ in range(3):
            yield torch.stack([sample, sample]) @ sample
        started.update(set(os.listdir("/proc/self/task")) - before)

    usual = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        sample, started = torch.ones(256, 256), set()
        before = set(os.listdir("/proc/self/task"))
        assert len(list(pinmem.torch.prefetch(batches()))) == 3
        assert len(started) == 1
        assert torch.get_num_threads() == in_a_new_thread(torch.get_num_threads) == 3
    finally:
        torch.set_num_threads(usual)


@contextlib.contextmanager
def room_for(size):
    with pinmem.acquire(pinmem.stats().process_limit - size):
        yield


def numbered(count, *sizes):
    for step in range(count):
        yield [torch.full((1,), step, dtype=torch.uint8).expand(size) for size in sizes]


def is_held_up():
    return all(each._is_short for each in pinmem.torch._prefetch._producers.copy())


@pytest.mark.filterwarnings("error::pinmem.UnpinnedWarning")
@pytest.mark.parametrize("when_full", ["raise", "wait", "pageable"])
@pytest.mark.parametrize("sizes", [[8 * MIB], [2 * MIB, 6 * MIB], [7 * MIB, 1000]])
def test_a_slow_loop_needs_room_for_only_two_batches(when_full, sizes):
    with room_for(16 * MIB + (2 * MIB if 1000 in sizes else 0)):
        batches = pinmem.torch.prefetch(numbered(5, *sizes), depth=2, when_full=when_full)
        for step, batch in enumerate(batches):
            wait_until(is_held_up)
            assert all(part[0] == part[-1] == step and is_pinned(part.data_ptr()) for part in batch)
    assert step == 4


def test_it_runs_ahead_as_soon_as_a_batch_is_dropped():
    with room_for(8 * MIB):
        batches = iter(pinmem.torch.prefetch(numbered(3, 4 * MIB)))
        first, (producer,) = next(batches), pinmem.torch._prefetch._producers
        wait_until(lambda: producer._delivered == 2 and is_held_up())
        del first
        wait_until(lambda: producer._delivered == 3)
        batches.close()


@pytest.mark.parametrize("when_full", ["raise", "wait"])
def test_a_loop_that_keeps_its_batches_is_refused_and_does_not_hang(when_full):
    kept = []
    with room_for(8 * MIB), pytest.raises(pinmem.QuotaError):
        for batch in pinmem.torch.prefetch(numbered(5, 4 * MIB), when_full=when_full):
            kept.append(batch)
    assert len(kept) == 2


def test_a_loop_that_keeps_its_batches_can_go_on_in_pageable_memory():
    pinmem._unpinned.reported.clear()
    pinmem.configure(when_full="pageable")
    with room_for(8 * MIB), pytest.warns(pinmem.UnpinnedWarning, match="quota") as caught:
        kept = [part for (part,) in pinmem.torch.prefetch(numbered(5, 4 * MIB))]
        rest = pinmem.torch.zeros(MIB), pinmem.torch.pin(torch.ones(2))
    assert [is_pinned(part.data_ptr()) for part in kept] == [True, True, False, False, False]
    assert [part[-1] for part in kept] == [0, 1, 2, 3, 4] and len(caught) == 1
    assert (rest[0].sum(), rest[1].sum()) == (0, 2)


def test_a_break_ends_a_thread_that_waits_for_room():
    with room_for(8 * MIB):
        for _ in pinmem.torch.prefetch(numbered(5, 4 * MIB), when_full="wait"):
            wait_until(is_held_up)
            break
    assert not pinmem.torch._prefetch._producers


def test_inherit_keeps_tensors_and_batches_from_a_child():
    pinmem.configure(inherit=False)
    inherited = pinmem.torch.zeros(10, inherit=True)
    kept = [
        pinmem.torch.zeros(10),
        pinmem.torch.pin(inherited),
        *pinmem.torch.prefetch([inherited]),
    ]

    class Probe(torch.utils.data.Dataset):
        def __getitem__(self, _):
            return [is_pinned(each.data_ptr()) for each in (inherited, *kept)]

    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": PATIENCE}
    (seen,) = torch.utils.data.DataLoader(Probe(), None, sampler=[0], **options)
    assert seen == [True, False, False, False]


def test_an_exit_that_gives_up_on_a_fetch_does_not_abort():
    source = """
        import logging, os, sys, threading, time, torch, pinmem.torch

        logging.disable()
        pinmem.torch._prefetch._GRACE_SECONDS = 0
        fetching = threading.Event()

        def loader():
            yield torch.ones(1)
            fetching.set()
            while True:
                torch.ones(1000).sum()

        batches = iter(pinmem.torch.prefetch(loader()))
        next(batches)
        fetching.wait()
        print("done")
    """
    assert run_python(source) == "done"
