"""The copy that load_safetensors makes: its loading, who shares it, and when it goes."""

import contextlib
import errno
import itertools
import multiprocessing
import os
import pty
import resource
import signal
import threading
from pathlib import Path

import pytest
from model_support import assert_same, bits, entry, write_raw
from support import MIB, is_pinned, wait_until

import pinmem

torch = pytest.importorskip("torch", reason="torch is not installed")
from safetensors.torch import load_file, save_file  # noqa: E402

from pinmem.torch import _model_layout, _models, load_safetensors  # noqa: E402

NOBODY = 65534
FORK = multiprocessing.get_context("fork")


def copies():
    return [each for each in pinmem.list() if each.name.startswith("safetensors:")]


def start(body):
    """In a child, whose exit code is 0 if the body returns."""
    child = FORK.Process(target=body, daemon=True)
    child.start()
    return child


def end_of(child):
    child.join(60)
    child.kill()
    return child.exitcode


def test_one_evictable_copy_serves_every_path_to_the_file_and_outlives_its_users(model, fills):
    (link := model.with_name("link")).symlink_to(model)
    for path in (model, str(model), model.parent, link, os.path.relpath(model)):
        assert_same(load_safetensors(path), load_file(model))
    load_safetensors(model, dtype=torch.float32)
    (copy,) = copies()
    assert (fills.count.value, copy.evictable, copy.mode) == (1, True, 0o600)
    for _ in range(2):
        assert load_safetensors(model, dtype=torch.float16)["w"].dtype == torch.float16
    assert (fills.count.value, len(copies())) == (2, 2)


def test_a_copy_that_was_removed_or_evicted_is_loaded_again(model, fills):
    held = load_safetensors(model)["w"]
    pinmem.remove_matching("safetensors:*")
    assert torch.equal(load_safetensors(model)["w"], held)
    assert fills.count.value == 2


def test_models_that_take_turns_evict_the_least_recently_used(folder):
    size = 66 * MIB  # the pool has room for two
    for name in "abc":
        path = write_raw(folder / name, {"w": entry("U8", [size], 0, size)}, b"")
        os.truncate(path, path.stat().st_size + size)
    for name in "abac":
        load_safetensors(folder / name)
    assert sorted(each.name.split(":")[1][-1] for each in copies()) == ["a", "c"]


def test_the_shared_copy_cannot_be_written_even_by_its_loader_and_a_private_one_can(model):
    def write():
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        load_safetensors(model)["w"].mul_(2)

    assert end_of(start(write)) == -signal.SIGSEGV
    private = load_safetensors(model, shared=False)
    assert is_pinned(private["w"].mul_(2).data_ptr()) and len(copies()) == 1
    assert_same(load_safetensors(model), load_file(model))
    assert_same(load_safetensors(model, shared=False), load_file(model))


def test_a_changed_file_is_loaded_again_and_its_old_copy_goes(model):
    old, before = load_safetensors(model), model.stat()
    with model.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bits(torch.tensor(9.0)))
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (load_safetensors(model)["w"][1, 2], old["w"][1, 2]) == (9, 5)
    save_file({"other": torch.ones(1)}, new := model.with_name("new"))
    new.replace(model)
    assert list(load_safetensors(model)) == ["other"]
    assert len(copies()) == 1


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("keep", [0, -4])
@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_a_file_that_changes_during_the_load_gives_an_error(model, fills, shared, keep, dtype):
    whole = model.read_bytes()
    fills.hook = lambda: model.write_bytes(whole[: keep or None])
    with pytest.raises(pinmem.Error, match=r"changed while|truncated") as caught:
        load_safetensors(model, shared=shared, dtype=dtype)
    assert caught.value.errno == (errno.ENODATA if keep else errno.ESTALE)
    assert copies() == []


def test_a_file_that_is_replaced_just_before_the_load_is_not_read_by_its_old_header(
    model, monkeypatch
):
    once, new = pinmem._once.once, {"longer name": torch.ones(9, dtype=torch.int16)}

    def replace_first(*arguments, **options):
        monkeypatch.undo()
        save_file(new, model)
        return once(*arguments, **options)

    monkeypatch.setattr(pinmem._once, "once", replace_first)
    assert_same(load_safetensors(model), new)


def test_a_model_beyond_the_quota_says_so(folder):
    path = write_raw(folder / "huge.safetensors", {"a": entry("U8", [2**30], 0, 2**30)}, b"")
    os.truncate(path, path.stat().st_size + 2**30)
    with pytest.raises((pinmem.QuotaError, pinmem.NoSpaceError), match=r"asked for 1\.\d+ GiB"):
        load_safetensors(path)
    assert pinmem.list() == []


@pytest.mark.parametrize("loader_dies", [False, True])
def test_processes_that_race_wait_for_one_load_or_take_a_dead_loaders_place(
    model, fills, loader_dies
):
    proceed = FORK.Semaphore(0)
    fills.hook = proceed.acquire

    def load():
        assert_same(load_safetensors(model), load_file(model))

    loader = start(load)
    wait_until(lambda: fills.count.value == 1)
    others = [start(load) for _ in range(2)]
    for other in others:
        wait_until(lambda: "poll" in Path(f"/proc/{other.pid}/wchan").read_text())  # noqa: B023
    if loader_dies:
        loader.kill()
        loader.join()
    proceed.release()
    assert [*map(end_of, [loader, *others])] == [-signal.SIGKILL if loader_dies else 0, 0, 0]
    assert (fills.count.value, len(copies())) == (1 + loader_dies, 1)


def test_ctrl_c_ends_a_read():
    def interrupt(*_):
        raise KeyboardInterrupt

    def read_for_ever():
        signal.signal(signal.SIGALRM, interrupt)
        with open("/dev/zero", "rb") as zeros, pinmem.acquire(16 * MIB) as target:
            ranges = tuple((zeros.fileno(), n * len(target), len(target), 0) for n in range(4096))
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            with pytest.raises(KeyboardInterrupt):
                pinmem._native.read_files(target, ranges, False)
        assert int(Path("/proc/self/io").read_text().split()[1]) < 4096 * 16 * MIB

    assert end_of(start(read_for_ever)) == 0


def test_ctrl_c_ends_a_conversion_and_its_threads(folder, monkeypatch):
    monkeypatch.setattr(_model_layout, "_STAGING_BYTES", 64)
    save_file({"w": torch.ones(MIB)}, path := folder / "slow.safetensors")
    steps = itertools.count()

    def convert(*_):
        if next(steps) == 100:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)

    def load():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            load_safetensors(path, dtype=torch.float16)
        assert next(steps) < 4 * MIB // 64 and threading.active_count() == 1
        assert copies() == []

    monkeypatch.setattr(_model_layout, "_convert", convert)
    assert end_of(start(load)) == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_only_roots_copy_serves_another_user_and_only_one_who_can_read_the_file(
    daemon, model, fills
):
    for parent in Path(daemon.socket).parents[:2]:
        parent.chmod(0o755)

    def load_as(uid, **options):
        def body():
            os.setuid(uid)
            assert_same(load_safetensors(model, **options), load_file(model))

        assert end_of(start(body)) == 0
        return fills.count.value

    assert load_as(0) == 1
    assert load_as(NOBODY, mode=0o644) == 2, "root's copy is closed to it"
    assert load_as(NOBODY - 1) == 3, "another user's copy is not trusted"
    for uid in (NOBODY, NOBODY - 1):
        pinmem.remove_matching("*", owner=uid)
    assert load_as(0, mode=0o644) == 4
    assert (load_as(NOBODY), load_as(0, mode=0o644), len(copies())) == (4, 4, 1)

    def load_forbidden():
        os.setuid(NOBODY)
        with pytest.raises(PermissionError):
            load_safetensors(model)

    model.chmod(0o600)
    load_as(0, mode=0o644)
    assert end_of(start(load_forbidden)) == 0


def test_with_no_daemon_it_needs_a_fallback(model):
    pinmem.configure(socket=model.with_name("no-socket"))
    with pytest.raises(pinmem.NoDaemonError):
        load_safetensors(model)
    pinmem.configure(socket=model.with_name("no-socket"), fallback="pageable")
    for options in ({}, {"mode": 0o644}, {"shared": False}):
        assert_same(load_safetensors(model, **options), load_file(model))


def test_the_slice_stays_mapped_until_the_copies_from_its_last_tensor_are_over(model, monkeypatch):
    class Copying:
        over = False

        def query(self):
            return self.over

        def synchronize(self):
            self.over = True

    event = Copying()
    monkeypatch.setattr(pinmem.torch._cuda, "record_events", lambda streams: [event])
    address = load_safetensors(model)["w"].data_ptr()
    pinmem._fences.collect()
    assert is_pinned(address)
    pinmem.trim()
    assert event.over and not is_pinned(address)


def test_only_a_long_load_on_a_terminal_shows_progress_and_erases_it(
    folder, monkeypatch, capfd, fills
):
    monkeypatch.setattr(_model_layout, "_PROGRESS_BYTES", MIB)
    monkeypatch.setattr(_models, "_SILENT_SECONDS", 0)
    tensors = {"w": torch.arange(MIB, dtype=torch.float32)}
    save_file(tensors, path := folder / "big.safetensors")
    load_safetensors(path, shared=False)
    assert capfd.readouterr() == ("", "")

    screen, line = pty.openpty()
    fills.hook = lambda: [t.join() for t in threading.enumerate() if type(t) is threading.Timer]
    with open(line, "w") as terminal, contextlib.redirect_stderr(terminal):
        assert_same(load_safetensors(path), tensors)
        monkeypatch.setattr(_models, "_SILENT_SECONDS", 60)
        assert_same(load_safetensors(path), tensors)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", 0) as output:
        while more := output.read(4096):
            shown += more
    steps = [f"  {percent}% of 4 MiB" for percent in (25, 50, 75, 100)]
    lines = [f"pinmem: loading big.safetensors{step}" for step in ("", *steps)]
    assert shown.decode() == "".join(f"\r{text}\033[K" for text in (*lines, ""))
