"""cached: who builds and who waits, source files, and .npy files."""

import errno
import io
import multiprocessing
import os
import pickle
import subprocess
import tempfile
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, MIB, PATIENCE, Daemon, finish, is_pinned, run_python, start_python
from test_processes import start_waiting

import pinmem
from pinmem import _once, _source

NOBODY = 65534
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def never():
    pytest.fail("built again")


def names():
    return [entry.name for entry in pinmem.list()]


def start_builder():
    """A process that is in the middle of building "data", until it reads a line."""
    builder = start_python("""
        import os, select, pinmem
        def build():
            if os.fork() == 0:  # a worker, which lives until the test closes the pipe
                hangup = select.poll()
                hangup.register(0, 0)
                hangup.poll()
                os._exit(0)
            print(flush=True)
            return [int(input())]
        try:
            print(pinmem.cached("data", build)[0])
        except ValueError:
            input()
    """)
    builder.stdout.readline()
    return builder


def say(process, line):
    process.stdin.write(f"{line}\n")
    process.stdin.flush()


def pinmemctl_load(path):
    subprocess.run([BUILD / "tools/pinmemctl/pinmemctl", "load", path], check=True)


def test_one_process_builds_while_the_others_wait():
    builder = start_builder()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        waiting = [
            start_waiting(pool, lambda: pinmem.cached("data", never)) for pool in (first, second)
        ]
        say(builder, 7)
        assert [each.result().tolist() for each in waiting] == [[7], [7]]
    assert (finish(builder), names()) == ("7", ["data"])


def test_one_thread_builds_while_the_others_wait():
    builds, start = [], threading.Barrier(8)

    def ask(number):
        start.wait()
        return pinmem.cached("n" * 255, lambda: builds.append(number) or [number])[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == 8 * builds


@pytest.mark.parametrize("end", ["killed", "raises"])
def test_a_waiter_takes_the_place_of_a_builder_whose_worker_lives_on(end):
    builder = start_builder()
    with ThreadPoolExecutor(1) as pool:
        waiting = start_waiting(pool, lambda: pinmem.cached("data", lambda: [8], timeout=PATIENCE))
        builder.kill() if end == "killed" else say(builder, "no number")
        assert waiting.result().tolist() == [8]
    builder.communicate("\n")


def test_the_wait_for_a_builder_ends_with_ctrl_c_or_with_a_build_after_the_timeout():
    builder = start_builder()
    source = """
        import signal, pinmem
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            pinmem.cached("data", exit)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(source) == "interrupted"
    for timeout in (0, 0.01):
        pinmem.remove("data", missing_ok=True)
        assert pinmem.cached("data", lambda: [2], timeout=timeout) == 2
    say(builder, 1)
    assert finish(builder) == "2"


def test_a_callers_own_build_does_not_use_up_its_timeout(monkeypatch):
    rivals, clock = [], [0.0]
    monkeypatch.setattr(_once, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))

    def build():
        clock[0] += 3600
        rivals.append(pinmem.acquire(8, "data"))
        return [1]

    def look_again(job, timeout_ms=0, owner=None, real=_once._Job._open):
        if timeout_ms == 1000:
            rivals.clear()
        return real(job, min(timeout_ms, 1), owner)

    monkeypatch.setattr(_once._Job, "_open", look_again)
    assert pinmem.cached("data", build, timeout=60) == 1


def test_a_builders_forked_worker_may_ask_for_the_same_name():
    def build():
        worker = FORK.Process(target=pinmem.cached, args=("data", lambda: [1]))
        worker.start()
        worker.join()
        return [2]

    assert pinmem.cached("data", build).tolist() == [1]


def test_a_hit_is_one_request(monkeypatch, tmp_path):
    pinmem.cached("data", lambda: [1], source=tmp_path)
    session, requests = pinmem._session.current(), []

    class Spy:
        def __getattr__(self, request, client=session.client):
            requests.append(request)
            return getattr(client, request)

    monkeypatch.setattr(session, "_client", Spy())
    assert (pinmem.cached("data", never, source=tmp_path).tolist(), requests) == ([1], ["open"])


@pytest.mark.parametrize("step", range(1, 9))
def test_all_names_may_be_removed_between_any_two_requests(step, monkeypatch, tmp_path):
    pinmem.cached("data", lambda: [0])  # an old version
    session, requests = pinmem._session.current(), []

    class Remover:
        def __getattr__(self, request, client=session.client):
            requests.append(request)
            if len(requests) == step:
                client.remove_matching(b"*", 0, 0, ())
            return getattr(client, request)

    monkeypatch.setattr(session, "_client", Remover())
    found = pinmem.cached("data", lambda: [1], source=tmp_path)
    assert found.tolist() == [1] and not found.flags.writeable


def test_a_slice_that_is_removed_while_it_is_filled_still_serves_its_builder():
    def build(allocate):
        allocate(1).array()[0] = 5
        pinmem.remove("data")
        return b"five"

    copy = _once.once("data", build)
    assert (bytes(copy.data), copy.metadata, copy.data.readonly, names()) == (
        b"\5",
        b"five",
        True,
        [],
    )


def test_a_failure_while_filling_frees_the_name_although_a_view_remains():
    views = []
    with pytest.raises(ZeroDivisionError):
        _once.once("data", lambda allocate: views.append(allocate(1).array()) or 1 / 0)
    assert names() == []


def test_the_lock_takes_no_room_that_the_value_needs():
    def fill(size):
        return pinmem.cached(str(size), lambda: np.broadcast_to(np.uint8(1), size))

    assert fill(pinmem.stats().capacity_bytes)[-1] == 1
    with pytest.raises(pinmem.NoSpaceError):  # and does not wait for room for the lock
        fill(1)


def test_an_evictable_value_makes_room_once_nobody_maps_it():
    value = pinmem.cached("data", lambda: np.zeros(100 * MIB, "u1"), evictable=True, mode=0o640)
    assert [(entry.evictable, entry.mode) for entry in pinmem.list()] == [(True, 0o640)]
    with pytest.raises(pinmem.NoSpaceError):
        pinmem.acquire(100 * MIB)
    assert pinmem.stats().evictable_bytes == 0
    del value
    stats = pinmem.stats()
    assert (stats.evictable_bytes, stats.leased_bytes, stats.user_bytes) == (100 * MIB,) * 2 + (0,)
    pinmem.acquire(100 * MIB)
    assert pinmem.cached("data", lambda: [2], evictable=True).tolist() == [2]


def test_under_a_fallback_with_no_daemon_it_just_builds(tmp_path):
    np.save(tmp_path / "a.npy", [1, 2])
    pinmem.configure(socket=tmp_path / "none", fallback="pageable")
    for number in range(2):
        found = pinmem.cached("data", lambda n=number: {"a": np.array([n])}, source=tmp_path)["a"]
        assert found.tolist() == [number] and not found.flags.writeable
    assert pinmem.load_npy(tmp_path / "a.npy").tolist() == [1, 2]
    pinmem.configure(socket=tmp_path / "none")
    with pytest.raises(pinmem.NoDaemonError):
        pinmem.cached("data", never)


def test_with_a_daemon_a_fallback_changes_nothing():
    pinmem.configure(fallback="pageable")
    with pinmem.acquire(8, "slow"), pytest.raises(pinmem.WaitTimeoutError):
        pinmem.cached("slow", never, timeout=0)
    assert is_pinned(pinmem.cached("data", lambda: [1]).ctypes.data)


def rewrite_in_place(path):
    before = path.stat()
    path.write_text("2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    path.with_name("new").write_text("2")
    path.with_name("new").replace(path)


def relink(path):
    path.with_name("new").write_text("2")
    path.unlink()
    path.symlink_to("new")


@pytest.mark.parametrize("change", [rewrite_in_place, replace, relink])
@pytest.mark.parametrize("given", ["file", "folder", "several"])
def test_a_changed_source_is_built_again_and_holders_keep_theirs(change, given, tmp_path):
    path = tmp_path / "inner/file"
    path.parent.mkdir()
    (path.parent / "loop").symlink_to(tmp_path)
    path.write_text("1")
    source = {"file": path, "folder": str(tmp_path), "several": [__file__, path]}[given]
    old = pinmem.cached("data", lambda: [int(path.read_text())], source=source)
    assert pinmem.cached("data", never, source=source) == 1
    change(path)
    new = pinmem.cached("data", lambda: [int(path.read_text())], source=source)
    assert (old.tolist(), new.tolist(), names()) == ([1], [2], ["data"])
    assert pinmem.cached("data", never) == pinmem.open_cached("data") == 2


def test_the_old_version_makes_room_for_the_new_one_but_outlives_a_failed_build(tmp_path):
    def build():
        return np.broadcast_to(np.uint8(len(os.listdir(tmp_path))), 150 * MIB)

    pinmem.cached("data", build, source=tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(ZeroDivisionError):
        pinmem.cached("data", lambda: 1 / 0, source=tmp_path)
    assert names() == ["data"]
    assert pinmem.cached("data", build, source=tmp_path)[0] == 1


def test_a_source_that_changes_during_the_build_publishes_nothing(tmp_path):
    path = tmp_path / "file"
    path.write_text("1")
    with pytest.raises(pinmem.Error, match="file changed while") as caught:
        pinmem.cached("data", lambda: [path.write_text("2")], source=path)
    assert (caught.value.errno, names()) == (errno.ESTALE, [])


@pytest.mark.parametrize(
    ("changed", "now", "pause"),
    [(100.5, 100.5, 0.02), (100.5, 101, 0), (100, 100.9, 1.12), (500.5, 100, 0.02)],
    ids=["just-now", "long-ago", "whole-seconds", "server-ahead"],
)
def test_a_build_starts_after_the_tick_of_the_last_change(changed, now, pause, monkeypatch):
    class Clock:
        time, sleep = lambda: now, (pauses := []).append

    monkeypatch.setattr(_source, "time", Clock)
    _source.Snapshot((), b"", int(changed * 1e9)).outwait_tick()
    assert Clock.pauses == [pytest.approx(pause)]


def test_a_bad_source_is_refused_and_a_foreign_slice_is_not_replaced(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        pinmem.cached("data", never, source=tmp_path / "missing")
    with pytest.raises(ValueError, match="no file or folder"):
        pinmem.cached("data", never, source="/dev/null")
    pinmem.acquire(8, "data", persist=True).publish(b"mine")
    with pytest.raises(ValueError, match="not made by"):
        pinmem.cached("data", lambda: [1], source=tmp_path)
    assert pinmem.open("data").metadata == b"mine"


def test_plain_arrays_keep_the_format_of_the_first_release(tmp_path):
    text = b"{'descr': '<i2', 'fortran_order': True, 'shape': (2, 2)}\n"
    header = b"\x93NUMPY\2\0" + len(text).to_bytes(4, "little") + text
    with pinmem.acquire(8, "old", persist=True) as old:
        old.array(4, "<i2")[:] = 1, 2, 3, 4
        old.publish(header)
    array = pinmem.cached("old", never)
    assert array.tolist() == [[1, 3], [2, 4]]
    pinmem.cached("new", lambda: array)
    assert (pinmem.open("new").metadata, bytes(pinmem.open("new"))) == (header, array.tobytes("F"))

    pinmem.cached("versioned", lambda: array, source=tmp_path)
    metadata = io.BytesIO(pinmem.open("versioned").metadata[8:])
    assert np.lib.format.read_array_header_2_0(metadata) == ((2, 2), True, np.dtype("<i2"))


NPY = {
    "1.0": (np.arange(12.0).reshape(3, 4), (1, 0)),
    "2.0": (np.asfortranarray(np.arange(6, dtype=">u2").reshape(2, 3)), (2, 0)),
    "3.0": (np.array([(1, "é")], [("数", "i8"), ("é", "U1")]), (3, 0)),
    "latin-1": (np.array([(1,)], [("é", "i8")]), (1, 0)),
    "wide": (np.ones(2, [(f"field{n}", "i1") for n in range(5000)]), (2, 0)),
    "0-d": (np.array(np.datetime64("2020-01-02")), (1, 0)),
    "empty": (np.empty((0, 3)), (1, 0)),
}


@pytest.mark.parametrize("case", NPY)
def test_a_npy_file_opens_as_its_array(case, tmp_path):
    (array, version), path = NPY[case], tmp_path / "a.npy"
    with path.open("wb") as file:
        np.lib.format.write_array(file, array, version)
    pinmemctl_load(path)
    for found in (
        pinmem.open_cached("a.npy"),
        pinmem.cached("a.npy", never, source=path),
        pinmem.load_npy(path),
        pinmem.cached("stored", lambda: array),
    ):
        assert (found.dtype, found.shape, found.tolist()) == (
            array.dtype,
            array.shape,
            array.tolist(),
        )
        assert not found.flags.writeable and (found.size == 0 or is_pinned(found.ctypes.data))


def test_load_npy_shares_one_evictable_copy_of_the_file_as_it_is_now(tmp_path):
    path, link = tmp_path / "a.npy", tmp_path / "link"
    link.symlink_to(path)
    text = b"{'descr': '|u1', 'fortran_order': False, 'shape': (2L,), }\n"  # Python 2's
    path.write_bytes(b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + b"\1\2")
    assert pinmem.load_npy(path).tolist() == pinmem.load_npy(link).tolist() == [1, 2]
    np.save(path, [3])
    assert pinmem.load_npy(link).tolist() == [3]
    assert [entry.evictable for entry in pinmem.list()] == [True]


def as_nobody(function):
    def body():
        os.setuid(NOBODY)
        function()

    child = FORK.Process(target=body)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.fixture
def public_file():
    """A .npy file and a daemon that nobody can reach, with all but one page guaranteed to it."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    config = f"""
        pool = [{{size = "8M", backing = "shmem", nodes = [0], cuda = "off"}}]
        guarantee.user.{NOBODY} = "6M"
    """
    with Daemon(config) as daemon, tempfile.TemporaryDirectory() as folder:
        for each in (Path(folder), *Path(daemon.socket).parents[:2]):
            each.chmod(0o755)
        np.save(path := Path(folder, "a.npy"), [1, 2])
        path.chmod(0o644)
        pinmem.configure(socket=daemon.socket)
        yield path
        pinmem.configure()


def test_another_user_opens_a_cached_value_only_by_its_owner_and_its_mode(public_file):
    def is_closed():
        with pytest.raises(pinmem.AccessError, match="0600"):
            pinmem.open_cached("data", owner=0)

    def is_open_but_not_taken_for_its_own():
        assert pinmem.open_cached("data", owner=0)["a"].tolist() == [0, 1]
        assert pinmem.cached("data", lambda: [7]) == 7

    for mode, check in ((None, is_closed), (0o444, is_open_but_not_taken_for_its_own)):
        pinmem.remove("data", missing_ok=True)
        pinmem.cached("data", lambda: {"a": np.arange(2)}, mode=mode)
        as_nobody(check)


def test_load_npy_takes_roots_copy_unless_that_is_refused(public_file):
    def finds(owners):
        array = pinmem.load_npy(public_file)
        assert array.tolist() == [1, 2] and [each.owner for each in pinmem.list()] == owners

    pinmem.load_npy(public_file, mode=0o644)
    as_nobody(lambda: finds([0]))
    with pinmem.acquire(1, inherit=False):  # root's idle copy now sits in guaranteed bytes
        as_nobody(lambda: finds([0, NOBODY]))


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


BAD_NPY = {
    "objects": (saved(np.array([{}])), "objects"),
    "data cut": (saved(np.arange(9))[:-1], "takes 72 bytes, and there are 71"),
    "header cut": (saved(np.arange(9))[:20], "cut short"),
    "version": (b"\x93NUMPY\4\0....", "version 4.0"),
    "code": (b"\x93NUMPY\1\0\6\0exit()", "malformed"),
    "negative": (saved(np.arange(10)).replace(b"(10,", b"(-1,"), "dimension"),
    "other": (pickle.dumps(1), r"\.npy file"),
}


@pytest.mark.parametrize("case", BAD_NPY)
def test_a_bad_npy_file_is_refused(case, tmp_path):
    (contents, words), path = BAD_NPY[case], tmp_path / "a.npy"
    path.write_bytes(contents)
    with pytest.raises(pinmem.InvalidError, match=words):
        pinmem.load_npy(path)
    assert names() == []
    pinmemctl_load(path)
    with pytest.raises(pinmem.InvalidError, match=words):
        pinmem.open_cached("a.npy")
