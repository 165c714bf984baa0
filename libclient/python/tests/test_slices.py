"""Slices, their views, names and errors."""

import ctypes
import errno
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import MIB, held, is_pinned, run_python

import pinmem


def published(name, content, **options):
    made = pinmem.acquire(len(content), name, **options)
    memoryview(made)[:] = content
    made.publish()
    return made


def test_the_buffer_has_the_size_that_was_asked_for():
    with pinmem.acquire(1000) as piece:
        assert len(piece) == memoryview(piece).nbytes == piece.array().size == 1000
        assert bytes(piece) == bytes(1000)
        assert piece.info.mapped_bytes == held() == 2 * MIB
        assert piece.info.locked and not piece.info.registered and is_pinned(piece.address)
        assert (piece.name, piece.info.node, piece.info.owner) == (None, 0, os.getuid())
        assert io.BytesIO(b"abc").readinto(piece) == 3
        assert bytes(piece)[:4] == b"abc\0"
        assert repr(piece) == f"<pinmem.Slice of 1000 bytes, {piece.info.backing}>"
    assert held() == 0


def test_an_empty_slice_is_valid():
    piece = pinmem.acquire(0)
    assert piece and (len(piece), bytes(piece), piece.array().shape, held()) == (0, b"", (0,), 0)


def test_a_released_slice_refuses_every_use():
    piece = pinmem.acquire(10)
    piece.release()
    piece.release()
    assert piece.released and not piece and "released" in repr(piece)
    for use in (memoryview, len, pickle.dumps, pinmem.Slice.array, pinmem.Slice.publish):
        with pytest.raises(ValueError, match="released"):
            use(piece)


VIEWS = {
    "memoryview": memoryview,
    "array": lambda piece: piece.array()[:50],
    "frombuffer": lambda piece: np.frombuffer(piece, np.uint8),
    "ndarray of a memoryview": lambda piece: np.ndarray(9, np.uint8, memoryview(piece)),
    "ctypes": lambda piece: (ctypes.c_ubyte * 100).from_buffer(piece),
    "dlpack": np.from_dlpack,
}


@pytest.mark.parametrize("kind", VIEWS)
def test_release_waits_for_the_last_view(kind):
    piece = pinmem.acquire(100)
    piece.array().fill(42)
    view = VIEWS[kind](piece)
    piece.release()
    assert (held(), view[0]) == (2 * MIB, 42)
    del view
    assert held() == 0


def test_release_waits_for_a_consumer_that_keeps_no_view():
    piece = pinmem.acquire(100)
    view = np.ndarray(100, np.uint8, buffer=piece)
    piece.release()
    del piece
    assert held() == 2 * MIB
    view.fill(1)
    del view
    assert held() == 0


def test_an_unused_dlpack_capsule_holds_the_memory_and_leaks_nothing():
    with pinmem.acquire(100) as piece:
        capsule = piece.__dlpack__()
    assert held() == 2 * MIB
    del capsule
    assert held() == 0


def test_array_views_stay_inside_the_slice():
    piece = pinmem.acquire(100)
    piece.array((2, 3), np.int32, offset=8)[1, 0] = -1
    assert bytes(piece)[19:25] == b"\0\xff\xff\xff\xff\0"
    assert piece.array(dtype=np.float64, offset=8).shape == (11,)
    with pytest.raises(ValueError, match=r"96 bytes.* 92 from offset 8"):
        piece.array(12, np.float64, offset=8)
    with pytest.raises(ValueError, match="offset"):
        piece.array(offset=101)
    with pytest.raises(TypeError, match="pointers"):
        piece.array(dtype=object)


def test_a_read_only_slice_gives_no_writable_view():
    with published("fixed", b"data"), pinmem.open("fixed") as piece:
        assert memoryview(piece).readonly and not piece.writable and bytes(piece) == b"data"
        for array in (piece.array(), np.frombuffer(piece, "u1"), np.ndarray(4, "u1", piece)):
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.flags.writeable = True
        with pytest.raises(TypeError, match="read-write"):
            io.BytesIO(b"x").readinto(piece)
        with pytest.raises((BufferError, TypeError), match="readonly"):
            piece.__dlpack__()
        if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
            assert not np.from_dlpack(piece).flags.writeable


def test_a_name_is_created_once_and_opened_after_publishing():
    made = pinmem.acquire(10, "shared/é", mode=0o640)
    with pytest.raises(pinmem.NotPublishedError):
        pinmem.open("shared/é")
    made.publish(b"\0meta")
    again, writer = pinmem.acquire(10, "shared/é"), pinmem.open("shared/é", writable=True)
    writer.array()[3] = 9
    assert (made.created, again.created, again.array()[3]) == (True, False, 9)
    assert (writer.name, writer.metadata, writer.info.published) == ("shared/é", b"\0meta", True)
    (entry,) = pinmem.list()
    assert (entry.name, entry.id, entry.size) == ("shared/é", made.info.id, 10)
    assert (entry.holders, entry.mode, entry.owner) == (3, 0o640, os.getuid())
    assert (entry.published, entry.persistent, entry.ttl_left) == (True, False, None)
    for options in ({"size": 11}, {"size": 10, "exclusive": True}):
        with pytest.raises(FileExistsError):
            pinmem.acquire(name="shared/é", **options)


def test_persistent_names_stay_until_they_are_removed():
    names = [f"set-{i:02}" for i in range(20)]
    for name in reversed(names):
        published(name, name.encode(), persist=True, ttl=3600)
    assert [entry.name for entry in pinmem.list()] == names
    assert 3000 < pinmem.list()[0].ttl_left <= 3600
    assert bytes(pinmem.open("set-07")) == b"set-07"
    assert pinmem.remove_matching("set-*", keep=["*-07", "*-1?"]) == 9
    assert pinmem.remove_matching("set-*", keep="*-07") == 10
    pinmem.remove("set-07")
    pinmem.remove("set-07", missing_ok=True)
    for use in (pinmem.remove, pinmem.open):
        with pytest.raises(FileNotFoundError, match="set-07"):
            use("set-07")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"size": -1}, ValueError, "size"),
        ({"size": 1 << 64}, ValueError, "size"),
        ({"size": "1G"}, TypeError, "size"),
        ({"name": ""}, ValueError, "name"),
        ({"name": "a\0b"}, ValueError, "NUL"),
        ({"name": "x" * 256}, ValueError, "255"),
        ({"name": b"bytes"}, TypeError, "str"),
        ({"persist": True}, ValueError, "name"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"timeout": float("nan")}, ValueError, "timeout"),
        ({"name": "n", "persist": True, "ttl": 0}, ValueError, "ttl"),
        ({"name": "n", "mode": 0}, ValueError, "mode"),
        ({"name": "n", "mode": 644}, ValueError, "0o1204"),
        ({"node": 0, "device": 0}, ValueError, "either"),
        ({"node": 999, "strict": True}, pinmem.Error, "999"),
        ({"page_size": 3}, ValueError, "page_size"),
    ],
)
def test_bad_requests_are_named(options, error, words):
    with pytest.raises(error, match=words):
        pinmem.acquire(**{"size": 1} | options)


def test_a_refusal_carries_its_figures_through_a_pickle():
    with pinmem.acquire(100 * MIB, node="spread"), pytest.raises(pinmem.QuotaError) as caught:
        pinmem.empty(40 * MIB, np.uint8)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (type(error), error.errno) == (pinmem.QuotaError, errno.EDQUOT)
        assert (error.requested, error.used, error.limit) == (40 * MIB, 100 * MIB, 128 * MIB)
        assert "100 MiB of 128 MiB" in str(error)


def test_stats_show_the_pool_and_the_quotas():
    with pinmem.acquire(6 * MIB):
        stats = pinmem.stats()
    assert (stats.capacity_bytes, stats.leased_bytes) == (192 * MIB, 6 * MIB)
    assert (stats.process_limit, stats.headroom_bytes) == (128 * MIB, 122 * MIB)
    assert stats.uid == os.getuid()
    assert (stats.user_bytes, stats.user_limit) == (6 * MIB, None)


def test_without_a_daemon_only_a_chosen_fallback_works(tmp_path):
    before = pinmem.pin([1, 2])
    pinmem.configure(socket=tmp_path / "s")
    with pytest.raises(pinmem.NoDaemonError, match="cannot reach pinmemd"):
        pinmem.empty(1)
    for fallback in ("local", "pageable"):
        pinmem.configure(socket=tmp_path / "s", fallback=fallback)
        info = pinmem.acquire(100).info
        assert (info.backing, info.locked) == (fallback, fallback == "local")
        assert pinmem.zeros(3).sum() + before.sum() == 3
        with pytest.raises(pinmem.NoDaemonError):
            pinmem.acquire(1, "name")
    with pytest.raises(ValueError, match="'local', 'pageable'"):
        pinmem.configure(fallback="malloc")


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12)[::-2],
        np.array([(1, "a")], [("n", ">i2"), ("s", "U3")]),
        np.array([(1.5, 2)], [("\u4ef7\u683c", "f4"), ("\xe9", "i1")]),
        np.array(5),
        np.empty((0, 3)),
    ],
    ids=["fortran", "strided", "record", "non-ascii", "0-d", "empty"],
)
def test_cached_builds_once_and_keeps_the_form(array):
    for build in (lambda: array, lambda: pytest.fail("built again")):
        found = pinmem.cached("form", build)
        assert (found.shape, found.dtype) == (array.shape, array.dtype)
        assert found.tolist() == array.tolist() and not found.flags.writeable


def test_cached_leaves_nothing_after_a_failure_and_refuses_a_foreign_slice():
    with pytest.raises(ZeroDivisionError):
        pinmem.cached("name", lambda: 1 / 0)
    with pytest.raises(TypeError, match="pointers"):
        pinmem.cached("name", lambda: [{}])
    assert pinmem.list() == []
    with published("name", b"raw"), pytest.raises(ValueError, match="not made by"):
        pinmem.cached("name", list)


def test_cached_takes_a_tables_columns_in_any_order():
    table = np.array([(1, 2.5, 3)], [("a", "i2"), ("b", "f8"), ("c", "i1")])
    found = pinmem.cached("columns", lambda: table[["b", "a"]])
    assert (found.dtype.names, found.tolist()) == (("b", "a"), [(2.5, 1)])


@pytest.mark.parametrize(
    ("built", "words"),
    [
        (np.ma.array([1, 2], mask=[False, True]), "mask"),
        ((np.zeros(3, "f4"), np.arange(3)), "one dtype"),
    ],
    ids=["masked", "features-and-labels"],
)
def test_cached_refuses_what_would_come_back_changed(built, words):
    with pytest.raises(TypeError, match=words):
        pinmem.cached("name", lambda: built)


def test_cached_refuses_a_dtype_that_would_come_back_as_bytes():
    core = "core" if np.__version__.startswith("1.") else "_core"
    rational = pytest.importorskip(f"numpy.{core}._rational_tests").rational  # as bfloat16 would
    with pytest.raises(TypeError, match="view"):
        pinmem.cached("name", lambda: np.zeros(3, rational))


def test_too_much_metadata_is_a_bad_argument():
    with pinmem.acquire(1, "name") as piece, pytest.raises(pinmem.InvalidError, match="4096"):
        piece.publish(bytes(4097))


def test_cached_checks_its_arguments_before_it_builds():
    with pytest.raises(ValueError, match="ttl"):
        pinmem.cached("name", lambda: pytest.fail("built"), ttl=0)


def test_cached_gives_up_on_a_creator_that_does_not_publish():
    with pinmem.acquire(8, "slow"), pytest.raises(pinmem.WaitTimeoutError):
        pinmem.cached("slow", lambda: pytest.fail("built"), timeout=0.01)


def test_the_loser_of_a_race_for_cached_gets_the_winners_array():
    def build():
        pinmem.cached("raced", lambda: [1, 2, 3])
        return [9]

    assert pinmem.cached("raced", build).tolist() == [1, 2, 3]


def test_51_models_load_their_data_once_and_a_second_process_not_at_all(tmp_path):
    def load():
        loads.append(path)
        return np.load(path)

    def mappings():
        return Path("/proc/self/maps").read_text().count("/memfd:pinmem")

    path, loads, usage = tmp_path / "train.npy", [], set()
    np.save(path, np.arange(6 * MIB).reshape(-1, 64))
    for model in range(51):
        data = pinmem.cached("train", load)
        with pinmem.workspace() as scratch:
            assert scratch.pin(data[model::51])[0, 0] == 64 * model
        usage.add((pinmem.stats().leased_bytes, mappings(), len(os.listdir("/proc/self/fd"))))
    del data
    assert len(loads) == len(usage) == 1
    assert pinmem.stats().leased_bytes == 48 * MIB

    path.unlink()
    source = """
        import sys, numpy, pinmem
        print(pinmem.cached("train", lambda: numpy.load(sys.argv[1])).sum())
    """
    assert int(run_python(source, path)) == 6 * MIB * (6 * MIB - 1) // 2
