"""Waits, signals, pickles and workers."""

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import MIB, PATIENCE, Daemon, finish, held, run_python, start_python, wait_until

import pinmem

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def is_polling(thread_id):
    """Whether the thread waits in the library, which alone polls in these processes."""
    return "poll" in Path(f"/proc/{thread_id}/wchan").read_text()


def start_waiting(pool, wait):
    thread_id = pool.submit(threading.get_native_id).result()
    future = pool.submit(wait)
    wait_until(lambda: future.done() or is_polling(thread_id))
    assert not future.done()
    return future


def test_other_threads_run_while_one_waits_for_memory():
    with ThreadPoolExecutor(1) as pool:
        with pinmem.acquire(100 * MIB):
            waiting = start_waiting(pool, lambda: pinmem.acquire(100 * MIB, timeout=PATIENCE))
            assert held() == 100 * MIB
        assert len(waiting.result()) == 100 * MIB


def test_open_waits_for_the_publication():
    with ThreadPoolExecutor(1) as pool:
        waiting = start_waiting(pool, lambda: pinmem.open("late", timeout=PATIENCE))
        made = pinmem.acquire(4, "late")
        made.publish(b"here")
        assert waiting.result().metadata == b"here"


def test_a_wait_runs_out():
    with pytest.raises(TimeoutError) as caught:
        pinmem.open("never", timeout=0.0001)
    assert isinstance(caught.value, pinmem.WaitTimeoutError)


def test_cached_takes_over_from_a_creator_that_dies():
    creator = start_python(
        "import pinmem; s = pinmem.acquire(8, 'orphan'); print(flush=True); input()"
    )
    creator.stdout.readline()
    with ThreadPoolExecutor(1) as pool:
        waiting = start_waiting(pool, lambda: pinmem.cached("orphan", lambda: [7]))
        creator.kill()
        creator.communicate()
        assert waiting.result().tolist() == [7]


WAITS = {
    "acquire": "pinmem.acquire(100 << 20, timeout=None)",
    "open": "pinmem.open('never', timeout=None)",
    # These wait only for a daemon that does not answer.
    "stats": "pinmem.stats()",
    "heap": "pinmem.empty(10)",
    "allocator": "with pinmem.numpy_allocator(): numpy.ones(10)",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_interrupts_a_wait_and_nothing_is_lost(wait, daemon):
    child = start_python(f"""
        import numpy, pinmem
        kept = pinmem.acquire(100 << 20)
        print(flush=True)
        input()
        try:
            {WAITS[wait]}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        input()
        kept.release()
        print(len(pinmem.acquire(128 << 20, timeout=60)))
    """)
    child.stdout.readline()
    try:
        if "timeout" not in WAITS[wait]:
            daemon.process.send_signal(signal.SIGSTOP)
        print(file=child.stdin, flush=True)
        wait_until(lambda: is_polling(child.pid))
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == "interrupted\n"
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    print(file=child.stdin, flush=True)
    assert int(finish(child)) == 128 * MIB


def test_a_handler_that_does_not_raise_runs_during_the_wait():
    source = """
        import signal, pinmem

        def publish(*_):
            global made
            made = pinmem.acquire(1, "alarm")
            made.publish(b"rang")

        signal.signal(signal.SIGALRM, publish)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        print(pinmem.open("alarm", timeout=60).metadata.decode())
    """
    assert run_python(source) == "rang"


def test_a_pickle_holds_the_name_and_the_access_and_not_the_bytes():
    made = pinmem.acquire(MIB, "pickled")
    made.publish()
    for original in (made, pinmem.open("pickled")):
        assert len(pickle.dumps(original)) < 300
        twin = pickle.loads(pickle.dumps(original))
        made.array()[0] += 1
        assert (twin.array()[0], twin.writable) == (made.array()[0], original.writable)
    with pytest.raises(TypeError, match="anonymous"):
        pickle.dumps(pinmem.acquire(1))


@pytest.mark.parametrize("successor", ["none", "unpublished", "published"])
def test_a_stale_pickle_never_gives_other_data(successor):
    stale = pickle.dumps(old := pinmem.acquire(10, "reused"))
    pinmem.remove("reused")
    if successor != "none":
        new = pinmem.acquire(len(old), "reused")
    if successor == "published":
        new.publish()
    with pytest.raises(pinmem.NotFoundError, match="reused"):
        pickle.loads(stale)


def test_a_pickle_finds_its_own_daemon():
    with Daemon('[[pool]]\nsize = "8M"\nnodes = [0]\nbacking = "shmem"\ncuda = "off"') as other:
        pinmem.configure(socket=other.socket)
        with pinmem.acquire(3, "elsewhere") as made:
            made.publish(b"other")
            source = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1])).metadata)"
            assert run_python(source, pickle.dumps(made).hex()) == "b'other'"


def fill_row(shared, row):
    shared.array((4, 100), np.int32)[row] = pinmem.pin(np.full(100, row))
    return os.getpid()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_fill_a_slice_and_pass_refusals_back(method):
    parents = pinmem.pin([1, 2, 3])
    with (
        pinmem.acquire(1600, "rows") as shared,
        multiprocessing.get_context(method).Pool(2) as pool,
    ):
        assert os.getpid() not in pool.starmap(fill_row, [(shared, row) for row in range(4)])
        assert shared.array((4, 100), np.int32).sum(axis=1).tolist() == [0, 100, 200, 300]
        with pytest.raises(pinmem.QuotaError) as caught:
            pool.apply(pinmem.empty, (130 * MIB, np.uint8))
    assert (caught.value.requested, parents.tolist()) == (130 * MIB, [1, 2, 3])


def allocate_in_heap():
    return pinmem.empty(1000, np.uint8)


def allocate_in_workspace():
    with pinmem.workspace("forked") as scratch:
        return scratch.empty(1000, np.uint8)


def allocate_through_numpy():
    with pinmem.numpy_allocator():
        return np.empty(1000, np.uint8)


@pytest.mark.parametrize(
    "allocate", [allocate_in_heap, allocate_in_workspace, allocate_through_numpy]
)
def test_neither_side_of_a_fork_reuses_what_the_other_sees(allocate):
    def child():
        arrays.pop("parent")
        allocate().fill(3)
        barrier.wait()
        barrier.wait()
        assert (arrays["child"] == 1).all()

    arrays = {"parent": allocate(), "child": allocate()}
    arrays["parent"].fill(1)
    arrays["child"].fill(1)
    barrier = FORK.Barrier(2, timeout=PATIENCE)
    process = FORK.Process(target=child)
    process.start()
    barrier.wait()
    assert (arrays["parent"] == 1).all()
    arrays.clear()
    for array in [allocate() for _ in range(10)]:
        array.fill(2)
    barrier.wait()
    process.join()
    pinmem.workspace("forked").destroy()
    assert process.exitcode == 0


def test_a_fork_with_no_live_array_costs_no_new_slice():
    with pinmem.workspace(size=100 * MIB) as scratch:
        done = FORK.Event()
        process = FORK.Process(target=done.wait, args=(PATIENCE,))
        process.start()
        try:
            assert scratch.empty(90 * MIB, np.uint8).size < held() == 100 * MIB
        finally:
            done.set()
            process.join()


def test_a_file_that_takes_the_connections_number_is_left_alone(tmp_path: Path) -> None:
    source = """
        import os, sys, pinmem
        pinmem.stats()
        os.closerange(3, 1024)
        with open(sys.argv[1], "w") as file:
            print(len(pinmem.acquire(1)))
            file.write("mine")
    """
    assert run_python(source, tmp_path / "file") == "1"
    assert (tmp_path / "file").read_text() == "mine"


def test_mlockall_past_its_limit_is_the_processs_own_shortage() -> None:
    source = """
        import ctypes, os, resource, pinmem
        pinmem.stats()
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (4 << 20, 4 << 20))
        if os.geteuid() == 0:
            os.setuid(65534)
        assert ctypes.CDLL(None).mlockall(2) == 0  # MCL_FUTURE
        for request in (pinmem.acquire, lambda size: pinmem.empty(size, "uint8")):
            try:
                request(64 << 20)
            except pinmem.Error as error:
                print(type(error).__name__, "ulimit -l" in str(error))
    """
    assert run_python(source).splitlines() == ["OutOfMemoryError True"] * 2
