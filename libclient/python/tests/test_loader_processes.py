"""pinmem.torch.DataLoader in processes of its own: the test driver, /dev/shm, and how they end."""

import ctypes
import functools
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import BUILD, MIB, run_python, wait_until

import pinmem

torch = pytest.importorskip("torch")
from loader_support import Filled, is_whole  # noqa: E402

DataLoader = pinmem.torch.DataLoader
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
CLONE_NEWNS = 0x20000
CANNOT_MOUNT = 77
# Indices into GpuBoard.
INITIALISED, REGISTRATIONS, REGISTERED_BYTES, STAGED_COPIES = 8, 10, 11, 17


def in_a_child(test):
    """A fork, since a new interpreter takes seconds to import PyTorch."""

    def alone(**fixtures):
        torch.set_num_threads(1)  # OpenMP's threads are not in the child
        test(**fixtures)

    @functools.wraps(test)
    def run(**fixtures):
        (child := multiprocessing.get_context("fork").Process(None, alone, kwargs=fixtures)).start()
        child.join()
        if child.exitcode == CANNOT_MOUNT:
            pytest.skip("this process may not mount a file system")
        assert child.exitcode == 0

    return run


@in_a_child
def test_the_main_process_alone_registers_each_slice_once_and_waits_for_copies(tmp_path):
    # The workers' drivers would write to this file too.
    (tmp_path / "board").write_bytes(bytes(4096))
    os.environ["PINMEM_TEST_GPU_BOARD"] = str(tmp_path / "board")
    driver = ctypes.CDLL(BUILD / "tests/support/drivers/libcuda.so.1")
    board = ctypes.POINTER(ctypes.c_int64)()
    driver.pinmem_test_gpu_board(ctypes.byref(board))

    class Event(ctypes.c_void_p):
        def __init__(self):
            assert driver.cuEventCreate(ctypes.byref(self), 0) == 0
            assert driver.cuEventRecord(self, None) == 0

        def query(self):
            return driver.cuEventQuery(self) == 0

        def synchronize(self):
            driver.pinmem_test_gpu_allow(ctypes.c_int64(1))
            assert driver.cuEventSynchronize(self) == 0

    # "require" starts the driver in any process that gets memory in the usual way.
    pinmem.configure(registration="require")
    batches = iter(DataLoader(Filled([2 * MIB] * 30), num_workers=2, fence=Event))
    wait_until(lambda: len(pinmem.list()) == 6)
    first_lease = min(name.id for name in pinmem.list())
    assert not board[INITIALISED]

    context = ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0 and board[INITIALISED]
    device = torch.empty(30, 64, dtype=torch.uint8)
    driver.pinmem_test_gpu_allow(ctypes.c_int64(0))  # a copy stays in flight until it is waited for
    for row, (data, _) in zip(device, itertools.islice(batches, 30), strict=True):
        places = map(ctypes.c_uint64, (row.data_ptr(), data.data_ptr(), 64))
        assert driver.cuMemcpyHtoDAsync_v2(*places, None) == 0
    driver.pinmem_test_gpu_allow(ctypes.c_int64(1 << 60))
    assert driver.cuCtxSynchronize() == 0
    assert device[:, 0].tolist() == list(range(30)) and board[STAGED_COPIES] == 0
    assert board[REGISTERED_BYTES] == pinmem.stats().leased_bytes
    assert board[REGISTRATIONS] == pinmem.acquire(1).info.id - first_lease < 16


@in_a_child
def test_batches_need_no_room_in_dev_shm():
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) != 0:
        sys.exit(CANNOT_MOUNT)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "shm", "/dev/shm"], check=True)
    dataset = Filled([33 * MIB] * 2)
    for collate in (
        None,
        lambda samples: [torch.stack([samples[0][0]] * 2), torch.zeros(2).long()],
    ):
        assert all(map(is_whole, DataLoader(dataset, 2, num_workers=1, collate_fn=collate)))
    with pytest.raises(RuntimeError, match=r"shared memory|shm|No space"):
        list(torch.utils.data.DataLoader(dataset, 2, num_workers=1))


def test_a_spawned_worker_finds_the_configured_daemon(daemon, monkeypatch):
    pinmem.configure(socket=daemon.socket)
    monkeypatch.setenv("PINMEM_SOCKET", "/nonexistent/socket")
    labels = []
    for batch in DataLoader(Filled([9999] * 6), 2, num_workers=1, multiprocessing_context="spawn"):
        assert is_whole(batch) and pinmem.stats().process_bytes == 0  # so the worker has pinned it
        labels += batch[1].tolist()
    assert labels == list(range(6))


def test_exit_ctrl_c_and_kill_leave_nothing(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    source = """
        import os, signal, time
        from loader_support import Filled, is_whole
        from pinmem.torch import DataLoader

        def run(end):
            os.setpgid(0, 0)
            loader = DataLoader(Filled([1 << 20] * 99), num_workers=2, persistent_workers=True)
            batches = iter(loader)
            kept = next(batches)
            try:
                os.killpg(0, end)
                while end:
                    time.sleep(0.01)
            except KeyboardInterrupt:
                print("interrupted", is_whole(kept), flush=True)
            return batches, kept

        for end in (signal.SIGKILL, signal.SIGINT, 0):
            if (child := os.fork()) == 0:
                alive_at_exit = run(end)
                break
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    """
    expected = [str(-signal.SIGKILL), "interrupted True", "0", "0"]
    assert run_python(source).splitlines() == expected
    wait_until(lambda: pinmem.stats().leased_bytes == 0)
    assert pinmem.list() == []
