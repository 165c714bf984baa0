"""pinmem.cupy, with real CuPy. Its pinned allocations need no GPU."""

import numpy as np
import pytest
from support import MIB, is_pinned

import pinmem

cupy = pytest.importorskip("cupy")
cupyx = pytest.importorskip("cupyx")


@pytest.fixture(autouse=True)
def installed(nothing_left):
    pinmem.cupy.install()
    yield
    pinmem.cupy.uninstall()


def test_cupys_pinned_arrays_come_from_the_daemon_and_outlive_uninstall():
    array = cupyx.zeros_pinned((1000, 1000), np.float32)
    assert is_pinned(array.ctypes.data) and cupyx.empty_pinned(0).size == 0
    pinmem.cupy.uninstall()
    assert not array.any()
    del array
    assert pinmem.stats().process_bytes == 0


def test_freed_buffers_are_reused():
    buffers = (cupy.cuda.alloc_pinned_memory(40 * MIB).ptr for _ in range(20))
    assert len(set(buffers)) == 1


def test_its_unused_slices_do_not_cause_a_refusal():
    cupy.cuda.alloc_pinned_memory(100 * MIB)
    assert pinmem.stats().process_bytes >= 100 * MIB
    assert len(pinmem.acquire(100 * MIB)) == 100 * MIB


def test_a_refusal_passes_through_cupy():
    with pytest.raises(pinmem.QuotaError):
        cupy.cuda.alloc_pinned_memory(130 * MIB)


def test_a_transfer_is_staged_in_the_daemons_memory():
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError:
        pytest.skip("no GPU")
    assert cupy.asarray(np.arange(MIB)).get()[-1] == MIB - 1
    assert pinmem.stats().process_bytes >= 8 * MIB
