"""pinmem.torch.DataLoader's memory: how much, for how long, and when there is too little."""

import gc
import itertools
import multiprocessing
import random
import signal
import threading

import numpy as np
import pytest
from support import MIB, PATIENCE, is_pinned, wait_until

import pinmem

torch = pytest.importorskip("torch")
from loader_support import Filled, is_whole  # noqa: E402

from pinmem.torch._blocks import Arena, Segment  # noqa: E402

DataLoader = pinmem.torch.DataLoader
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def leased():
    return pinmem.stats().leased_bytes


def leave_only(room):
    """Takes the rest of the pool: by name, which the process's quota does not count."""
    return pinmem.acquire(pinmem.stats().capacity_bytes - room, "ballast", inherit=False)


@pytest.mark.parametrize("seed", range(5))
def test_an_arenas_blocks_never_overlap_and_all_come_back(seed):
    chance, numbers = random.Random(seed), itertools.count()
    arena = Arena(lambda size: Segment(next(numbers), np.empty(-(-size // 4096) * 4096, np.uint8)))
    live = {}
    for step in range(2000):
        if (old := live.pop(slot := chance.randrange(40), None)) is not None:
            assert (old[0].data == old[1]).all()
        size = int(2 ** chance.uniform(0, 14))
        block = arena.allocate(size)
        assert block.data.size == size and block.offset % 64 == 0
        block.data.fill(step % 251)
        live[slot] = block, step % 251
        if chance.random() < 0.005:
            arena.retire(block.segment)
    assert arena.held < 40 << 14
    del live, old, block
    arena.shrink(0)
    assert arena.held == 0


def test_the_steady_state_needs_no_daemon(daemon):
    batches = iter(DataLoader(Filled([MIB + 1] * 100), num_workers=1, timeout=5))
    assert all(map(is_whole, itertools.islice(batches, 8)))
    before = leased()
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        for batch in itertools.islice(batches, 80):
            assert is_whole(batch)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert leased() == before == 10 * MIB


def test_kept_labels_keep_no_images_and_dropped_batches_go_back():
    batches = iter(DataLoader(Filled([2 * MIB] * 100), num_workers=1))
    labels = [labels for _, labels in itertools.islice(batches, 40)]
    assert leased() == 10 * MIB and torch.cat(labels).tolist() == list(range(40))
    kept = list(itertools.islice(batches, 40))
    assert leased() >= 80 * MIB and all(map(is_whole, kept))
    del kept
    assert all(map(is_whole, itertools.islice(batches, 10)))
    assert leased() <= 32 * MIB


def test_what_a_collate_fn_drops_on_the_way_is_used_again():
    def collate(rows):
        joined = rows[0]
        for row in rows[1:]:
            joined = torch.cat([joined, row])
        return joined, leased()

    rows = torch.rand(64, MIB // 64)
    ((joined, most),) = DataLoader(rows, 64, num_workers=1, collate_fn=collate)
    assert torch.equal(joined, rows.flatten()) and most <= 16 * MIB  # all together take 122


@pytest.mark.parametrize("when_full", ["raise", "wait"])
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_room_for_two_batches_is_enough(workers, when_full):
    options = {"num_workers": workers, "when_full": when_full, "timeout": PATIENCE}
    with leave_only(12 * MIB):  # the labels of each may have a page to themselves
        seen = []
        for batch in DataLoader(Filled([4 * MIB] * 45), **options):
            seen.append(is_whole(batch) and int(batch[1]))
    assert seen == list(range(45))


def test_later_batches_make_room_for_the_one_whose_turn_it_is():
    full = multiprocessing.Event()
    dataset = Filled([4 * MIB] * 8, {0: lambda: full.wait(PATIENCE)})
    with leave_only(10 * MIB):
        batches = iter(DataLoader(dataset, num_workers=2, when_full="wait"))
        wait_until(lambda: leased() == pinmem.stats().capacity_bytes)
        full.set()
        assert [is_whole(batch) and int(batch[1]) for batch in batches] == list(range(8))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("when_full", ["raise", "wait", "pageable"])
def test_keeping_every_batch_ends_as_the_caller_chose(when_full, workers):
    pinmem._unpinned.reported.clear()
    kept = []
    loader = DataLoader(Filled([4 * MIB] * 10), num_workers=workers, when_full=when_full)
    with leave_only(26 * MIB):
        if when_full == "pageable":
            with pytest.warns(pinmem.UnpinnedWarning, match="pageable"):
                kept.extend(loader)
            assert [(data.min(), data.max()) for data, _ in kept] == [(i, i) for i in range(10)]
            assert not is_pinned(kept[-1][0].data_ptr())
        else:
            with pytest.raises(
                pinmem.NoSpaceError, match="itself" if when_full == "wait" else None
            ):
                kept.extend(loader)
    assert len(kept) >= 5 and all(map(is_whole, kept[:5]))


def test_a_full_pool_is_waited_for_when_another_process_holds_it():
    holding, done = multiprocessing.Event(), multiprocessing.Event()

    def hold():
        with leave_only(0):
            holding.set()
            done.wait(PATIENCE)

    (other := multiprocessing.get_context("fork").Process(target=hold)).start()
    assert holding.wait(PATIENCE)
    batches = iter(DataLoader(Filled([MIB] * 3), num_workers=1, when_full=0.01))
    with pytest.raises(pinmem.WaitTimeoutError):
        next(batches)
    done.set()
    other.join()
    assert [is_whole(batch) for batch in batches] == [True, True]


def test_workers_take_slices_again_once_there_is_room():
    batches = iter(DataLoader(Filled([MIB] * 60), num_workers=1))
    next(batches)
    pinmem.trim()
    assert all(map(is_whole, itertools.islice(batches, 10)))
    assert leased() == pinmem.stats().process_bytes
    assert all(map(is_whole, itertools.islice(batches, 40)))
    assert leased() > pinmem.stats().process_bytes


@pytest.mark.parametrize("workers", [0, 1])
def test_a_device_that_falls_behind_holds_up_the_loop(workers):
    class Slow:
        waits = 0

        def query(self):
            return False

        def synchronize(self):
            Slow.waits += 1

    assert all(map(is_whole, DataLoader(Filled([2 * MIB] * 30), num_workers=workers, fence=Slow)))
    assert Slow.waits >= 50 and 0 < leased() <= 16 * MIB


def test_a_child_keeps_the_batches_that_it_saw_and_no_other_memory():
    batches = iter(DataLoader(Filled([4 * MIB] * 30), num_workers=1))
    seen = next(batches)
    later = multiprocessing.Event()
    check = lambda: exit(not (later.wait(PATIENCE) and is_whole(seen)))  # noqa: E731
    (child := multiprocessing.get_context("fork").Process(target=check)).start()
    seen = None
    assert all(map(is_whole, batches))
    gc.collect()
    wait_until(lambda: leased() == 6 * MIB)
    later.set()
    child.join()
    assert child.exitcode == 0


def test_another_thread_may_trim_at_any_time():
    stop = threading.Event()

    def trim():
        while not stop.wait(0.003):
            pinmem.trim()

    loader = DataLoader(Filled([300_000] * 10), num_workers=2, persistent_workers=True)
    iter(loader)
    (thread := threading.Thread(target=trim)).start()
    try:
        for _ in range(6):
            assert [is_whole(batch) and int(batch[1]) for batch in loader] == list(range(10))
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("workers", [0, 2])
def test_without_a_daemon_it_falls_back_or_says_so(workers, tmp_path):
    loader = DataLoader(Filled([MIB] * 20), batch_size=2, num_workers=workers)
    pinmem.configure(socket=tmp_path / "none")
    with pytest.raises(pinmem.NoDaemonError):
        iter(loader)
    pinmem.configure(socket=tmp_path / "none", fallback="pageable")
    rows = torch.cat([data for data, _ in list(loader)])
    assert rows.amin(1).tolist() == rows.amax(1).tolist() == list(range(20))
