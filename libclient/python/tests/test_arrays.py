"""NumPy arrays, workspaces and the NumPy allocator."""

import io
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import MIB, held, is_pinned, run_python

import pinmem

RECORD = np.dtype([("id", "<i4"), ("point", ">f8", (3,)), ("label", "U5")])


@pytest.mark.parametrize("dtype", [bool, "i1", ">u4", "f2", complex, "M8[s]", "S3", "U", RECORD])
def test_zeros_matches_numpy_even_in_used_memory(dtype):
    expected = np.zeros((5, 7), dtype)
    dirty = pinmem.empty(expected.nbytes, np.uint8)
    dirty.fill(255)
    del dirty
    array = pinmem.zeros((5, 7), dtype)
    assert (array.dtype, array.tobytes()) == (expected.dtype, expected.tobytes())
    assert is_pinned(array.ctypes.data)
    assert array.ctypes.data % 64 == 0


@pytest.mark.parametrize("shape", [0, (), (3, 0, 2), 5, [2, 3], np.int64(4), np.array([2, 2])])
@pytest.mark.parametrize("order", "CF")
def test_shapes_mean_what_they_do_in_numpy(shape, order):
    array, expected = pinmem.empty(shape, order=order), np.empty(shape, order=order)
    array[...] = 2
    assert (array.shape, array.dtype, array.sum()) == (expected.shape, float, 2 * expected.size)
    assert array.size == 0 or array.strides == expected.strides


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((3, object), TypeError, "pointers"),
        ((3, [("a", "i4"), ("b", "O")]), TypeError, "pointers"),
        (((2, -1),), ValueError, "not -1"),
        ((2.5,), TypeError, "integer"),
        (((1 << 40, 1 << 40),), ValueError, "size in bytes"),
        ((3, float, "K"), ValueError, "order"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        pinmem.empty(*arguments)
    assert held() == 0


def test_pin_copies_and_keeps_fortran_order():
    source = np.arange(24).reshape(4, 6)
    for original in (source, source.T, source[::2, ::-1], [1.5, 2], 7):
        copy = pinmem.pin(original)
        np.testing.assert_array_equal(copy, original)
        assert is_pinned(copy.ctypes.data) and not np.shares_memory(copy, source)
    assert pinmem.pin(source.T).flags.f_contiguous


def test_small_arrays_share_pages():
    arrays = [pinmem.pin(np.full(100, i)) for i in range(2000)]
    assert held() <= 4 * MIB
    assert [array[-1] for array in arrays] == list(range(2000))


def test_a_large_array_is_zeroed_and_goes_back_with_its_last_view():
    array = pinmem.zeros(40 * MIB, np.uint8)
    assert not array.any()
    tail = array[-10:]
    del array
    assert held() == 40 * MIB
    tail[:] = 1
    del tail
    assert pinmem.stats().process_bytes == 0


def test_unused_heap_memory_does_not_cause_a_refusal():
    pinmem.empty(30 * MIB, np.uint8)
    assert pinmem.stats().process_bytes >= 30 * MIB
    assert pinmem.empty(128 * MIB, np.uint8).nbytes == held()


def test_an_array_pickles_as_a_copy():
    assert pickle.loads(pickle.dumps(pinmem.pin([1, 2]))).tolist() == [1, 2]


def test_threads_never_get_each_others_memory():
    def churn(seed):
        chance, live = random.Random(seed), {}
        for _ in range(400):
            slot = chance.randrange(8)
            assert slot not in live or (live[slot] == seed).all()
            live[slot] = pinmem.empty(chance.choice([1, 500, 70_000, MIB]), np.uint8)
            live[slot].fill(seed)
        return len(live)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(churn, range(1, 5))) == [8] * 4


def test_a_workspace_reserves_on_entry_and_gives_back_on_exit():
    with pinmem.workspace(size=8 * MIB) as scratch:
        assert held() == 8 * MIB
        with scratch:
            assert is_pinned(scratch.pin([1, 2]).ctypes.data)
        assert scratch.zeros(10).sum() == 0
    assert pinmem.stats().process_bytes == 0
    with pytest.raises(ValueError, match="not open"):
        scratch.empty(1)


def test_a_named_workspace_is_flat_in_a_loop():
    calls = []
    for step in range(51):
        with pinmem.workspace("loop") as scratch:
            batch = scratch.empty(3 * MIB, np.uint8)
            batch.fill(step)
        calls.append(scratch.stats().daemon_calls)
    assert calls[2] == calls[-1] > 0
    scratch.destroy()
    assert pinmem.workspace("loop") is not scratch
    pinmem.workspace("loop").destroy()


def test_arrays_outlive_their_workspace_and_hold_only_their_own_slice():
    with pinmem.workspace("short") as scratch:
        kept, dropped = scratch.pin(np.arange(1000)), scratch.empty(40 * MIB, np.uint8)
        with pytest.raises(ValueError, match="still open"):
            scratch.destroy()
    with scratch:
        scratch.zeros(1000, np.int64)
    scratch.destroy()
    del dropped
    assert 0 < pinmem.stats().process_bytes < 40 * MIB
    assert kept.sum() == 499_500
    del kept
    assert pinmem.stats().process_bytes == 0


def test_a_workspace_stops_at_its_maximum():
    with pinmem.workspace(max_size=8 * MIB) as scratch:
        first = scratch.empty(6 * MIB, np.uint8)
        with pytest.raises(pinmem.NoSpaceError, match="8 MiB"):
            scratch.empty(6 * MIB, np.uint8)
        del first
        assert scratch.empty(6 * MIB, np.uint8).size == 6 * MIB
    with pytest.raises(ValueError, match="max_size"):
        pinmem.workspace(size=4 * MIB, max_size=MIB)
    with pytest.raises(TypeError, match="size="):
        pinmem.workspace(MIB)


@pytest.mark.parametrize("size", [10, MIB, 3 * MIB, 9_000_000])
def test_a_maximum_is_rounded_up_as_slices_are(size):
    for start in (0, size):
        with pinmem.workspace(size=start, max_size=size) as scratch:
            assert scratch.empty(size, np.uint8).size == size


def test_a_full_workspace_gives_its_name_its_figures_and_a_remedy():
    with pinmem.workspace("step", max_size=8 * MIB) as scratch:
        small = scratch.empty(10, np.uint8)
        with pytest.raises(pinmem.NoSpaceError, match=r"step' full.*2 MiB of 8 MiB.*max_size") as e:
            scratch.zeros(7 * MIB, np.uint8)
    assert (e.value.used, e.value.limit) == (2 * MIB, 8 * MIB)
    del small, e
    scratch.destroy()


def test_a_request_over_the_maximum_costs_a_workspace_nothing():
    with pinmem.workspace(size=4 * MIB, max_size=4 * MIB) as scratch:
        with pytest.raises(pinmem.NoSpaceError, match=r"too small.*4 MiB.*5 MiB \(raise max_size"):
            scratch.empty(5 * MIB, np.uint8)
        assert (held(), scratch.stats().daemon_calls) == (4 * MIB, 1)


def test_pin_refuses_what_one_array_cannot_hold():
    masked = np.ma.masked_array([1, 2], [True, False])
    for data in (masked, (masked, masked), [masked], [[masked]]):
        with pytest.raises(TypeError, match="mask"):
            pinmem.pin(data)
    floats, large = np.ones(2, np.float32), 2**53 + 1
    for data in (
        [floats, np.ones(2, np.int64)],
        (floats, [large, 2]),
        [[np.array([large])], [np.ones(1)]],
        (np.int64(large), np.float32(1)),
        (np.array(1), np.array("a")),
    ):
        with pytest.raises(TypeError, match="one dtype"):
            pinmem.pin(data)
    assert pinmem.pin((1, np.float64(2.5))).tolist() == [1, 2.5]
    assert pinmem.pin([np.array(["a"]), np.array(["bb"])]).tolist() == [["a"], ["bb"]]


def test_a_threads_workspaces_are_its_own_and_end_with_it():
    def work():
        with pinmem.workspace("mine", size=4 * MIB):
            charges.append(held())

    charges = []
    mine = pinmem.workspace("mine", size=2 * MIB)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    mine.destroy()
    assert (charges, held()) == ([4 * MIB], 0)


def test_the_allocator_serves_only_its_context_and_thread():
    with pinmem.numpy_allocator(), ThreadPoolExecutor(1) as pool:
        with pinmem.numpy_allocator():
            np.full(5000, 7.0)
        inside = [np.zeros(5000), np.arange(5000) * 2, np.empty(0), np.array([{}, None])]
        elsewhere = pool.submit(np.zeros, 5000).result()
    assert all(is_pinned(array.ctypes.data) for array in inside)
    assert not is_pinned(elsewhere.ctypes.data) and not is_pinned(np.zeros(5000).ctypes.data)
    assert not inside[0].any() and inside[1][-1] == 9998
    del inside
    assert held() == 0


def test_the_allocator_resizes_inside_and_after_its_context():
    with pinmem.numpy_allocator():
        array = np.fromiter(iter(range(50_000)), np.int64)
        parsed = np.loadtxt(io.StringIO("1 2\n" * 5000))
        without_gil = np.fromstring("3 " * 50_000, sep=" ")
    array.resize(MIB, refcheck=False)
    assert is_pinned(array.ctypes.data)
    assert (array[49_999], array[50_000], parsed.sum()) == (49_999, 0, 15_000)
    assert without_gil.sum() == 150_000
    with pytest.raises(MemoryError):
        array.resize(100 * MIB, refcheck=False)
    assert array[49_999] == 49_999


def test_the_allocators_refusal_is_the_cause_of_numpys_error():
    with pytest.raises(MemoryError) as caught, pinmem.numpy_allocator():
        np.empty(130 * MIB, np.uint8)
    assert isinstance(caught.value.__cause__, pinmem.QuotaError)
    assert caught.value.__cause__.limit == 128 * MIB


def test_exit_is_clean_with_everything_alive():
    source = """
        import atexit, threading, numpy as np, pinmem

        def churn():
            while True:
                pinmem.empty(32 << 20, "u1"), pinmem.empty(10)
                busy.set()

        busy = threading.Event()
        threading.Thread(target=churn, daemon=True).start()
        threading.Thread(target=lambda: pinmem.open("never", timeout=None), daemon=True).start()
        cycle = [pinmem.pin([4, 5]), memoryview(pinmem.acquire(10)), pinmem.acquire(1).__dlpack__()]
        cycle += [cycle, pinmem.workspace("open").__enter__().empty(5)]
        context = pinmem.numpy_allocator()
        context.__enter__()
        np.late = np.ones(1000)
        atexit.register(lambda: print(cycle[0].sum(), np.late.sum()))
        busy.wait()
    """
    assert run_python(source) == "9 1000.0"
