"""pinmem.torch.load_safetensors, on small files. tests/frameworks has real models."""

import contextlib
import errno
import itertools
import json
import multiprocessing
import os
import pty
import random
import resource
import signal
import tempfile
import threading
from pathlib import Path

import pytest
from support import MIB, is_pinned, wait_until

import pinmem

torch = pytest.importorskip("torch", reason="torch is not installed")
from safetensors.torch import load_file, save_file  # noqa: E402

from pinmem.torch import _checkpoint, _model_layout, _models, load_safetensors  # noqa: E402

NOBODY = 65534
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def folder():
    """On a disk, and open to other users."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as path:
        os.chmod(path, 0o755)
        yield Path(path)


@pytest.fixture
def model(folder):
    save_file(
        {"w": torch.arange(6.0).reshape(2, 3), "ids": torch.arange(3)}, folder / "m.safetensors"
    )
    (folder / "m.safetensors").chmod(0o644)
    return folder / "m.safetensors"


@pytest.fixture
def fills(monkeypatch):
    """Counts the loads of this process and its children, and runs `fills.hook` before each."""
    fill = _model_layout.Layout.fill

    class Fills:
        count = FORK.Value("i")
        hook = staticmethod(lambda: None)

    def counted(*arguments):
        with Fills.count.get_lock():
            Fills.count.value += 1
        Fills.hook()
        fill(*arguments)

    monkeypatch.setattr(_model_layout.Layout, "fill", counted)
    return Fills


def write_raw(path, header, data, start=None):
    """`start` is where the data begins, which the safetensors package would align."""
    text = json.dumps(header).encode()
    text = text.ljust(0 if start is None else start - 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bits(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def assert_same(ours, theirs):
    assert type(ours) is dict and ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        other = theirs[name]
        assert (tensor.dtype, tensor.shape) == (other.dtype, other.shape), name
        assert tensor.is_contiguous() and bits(tensor) == bits(other), name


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


def test_every_dtype_and_shape_arrives_pinned_aligned_and_on_its_own_storage(folder):
    generator, tensors = random.Random(15), {}
    for code, dtype in _checkpoint._DTYPES.items():
        for shape in [(3, 5), (1,), (2, 0, 4)] + ([] if code == "F4" else [()]):
            tensor = tensors[f"{code} {shape} \N{SNOWMAN}"] = torch.empty(shape, dtype=dtype)
            if size := tensor.numel() * tensor.element_size():
                noise = [generator.randrange(2 if code == "BOOL" else 256) for _ in range(size)]
                tensor.reshape(-1).view(torch.uint8).copy_(torch.tensor(noise))
    assert len(_checkpoint._DTYPES) == 20
    save_file(tensors, path := folder / "all.safetensors", metadata={"format": "pt"})
    ours, theirs = load_safetensors(path), load_file(path)
    assert_same(ours, theirs)
    assert [name for name in ours if ours[name].numel()] == [n for n in theirs if ours[n].numel()]
    for tensor in ours.values():
        assert tensor.untyped_storage().nbytes() == tensor.numel() * tensor.element_size()
        assert tensor.numel() == 0 or (is_pinned(tensor.data_ptr()) and tensor.data_ptr() % 64 == 0)
    converted = load_safetensors(path, dtype=torch.float64)
    for name, tensor in theirs.items():
        if tensor.is_floating_point() and not name.startswith("F4"):
            theirs[name] = tensor.double()
    assert converted.keys() == theirs.keys()
    for name, tensor in converted.items():
        if tensor.dtype == torch.float64:
            torch.testing.assert_close(tensor, theirs[name], rtol=0, atol=0, equal_nan=True)
        else:
            assert_same({name: tensor}, {name: theirs[name]})


@pytest.mark.parametrize("tensors", [{}, {"nothing": torch.empty(0, 3)}])
@pytest.mark.parametrize("shared", [True, False])
def test_a_file_may_have_no_bytes_of_data(folder, tensors, shared):
    save_file(tensors, path := folder / "empty.safetensors")
    for _ in range(2):
        assert_same(load_safetensors(path, shared=shared), tensors)


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float64])
def test_unaligned_data_is_read_and_converted_in_pieces(folder, monkeypatch, cached, dtype):
    monkeypatch.setattr(_model_layout, "_STAGING_BYTES", MIB)
    tensors = {
        "flags": torch.tensor([True, False, True]),
        "half": torch.linspace(-1, 1, 7, dtype=torch.float16),
        "large": torch.arange(700_001, dtype=torch.float32),
        "ids": torch.tensor([2**60 + 1]),
        "last": torch.tensor(0.1, dtype=torch.float64),
    }
    header, data = {}, b""
    for (name, tensor), code in zip(
        tensors.items(), ["BOOL", "F16", "F32", "I64", "F64"], strict=True
    ):
        header[name] = entry(code, tensor.shape, len(data), len(data := data + bits(tensor)))
    path = write_raw(folder / "odd.safetensors", header, data, start=8285)
    if not cached:
        evict(path)
    expected = {
        n: t.to(dtype) if dtype and t.is_floating_point() else t for n, t in tensors.items()
    }
    assert_same(load_safetensors(path, dtype=dtype), expected)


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


def test_the_default_device_does_not_matter(model):
    with torch.device("meta"):
        loaded = load_safetensors(model, dtype=torch.float16)
    assert loaded["w"].tolist() == [[0, 1, 2], [3, 4, 5]]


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


def test_a_file_that_is_cut_anywhere_is_called_truncated(model):
    whole = model.read_bytes()
    for size in range(len(whole)):
        model.write_bytes(whole[:size])
        with pytest.raises(
            pinmem.InvalidError, match=f"m.safetensors is truncated: it has {size} "
        ):
            load_safetensors(model)
    assert pinmem.list() == []


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [
        ({"a": entry("F32", [3], 0, 8)}, 8, "not a valid"),
        ({"a": entry("U8", [4], 0, 4), "b": entry("U8", [4], 2, 6)}, 6, "not a valid"),
        ({"a": entry("U8", [4], 4, 8)}, 8, "not a valid"),
        ({"a": entry("U8", [4], 0, 4)}, 5, "not a valid"),
        ({"a": entry("U8", [-4], 0, 4)}, 4, "not a valid"),
        ({"a": entry("U8", [2**62, 2**62], 0, 4)}, 4, "not a valid"),
        ({"a": entry("U8", [2**40], 0, 2**40)}, 4, "truncated"),
        ({"a": entry("U8", [0, 2**63], 0, 0)}, 0, "cannot be loaded"),
        ({"a": entry("Q3", [4], 0, 4)}, 4, "Q3"),
        ({"a": entry("F6_E2M3", [4], 0, 3)}, 3, "'a' is F6_E2M3, which PyTorch"),
        ({"a": entry("F4", [2, 3], 0, 3)}, 3, "cannot pack"),
        ({"a": 5}, 0, "not a valid"),
        ([], 0, "not a valid"),
    ],
)
def test_a_lying_header_is_refused(folder, header, size, cause):
    with pytest.raises(pinmem.InvalidError, match=f"lie.safetensors .*{cause}"):
        load_safetensors(write_raw(folder / "lie.safetensors", header, bytes(size)))
    assert pinmem.list() == []


def test_what_is_no_model_is_refused_with_its_cause(model):
    folder = model.parent
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    torch.save({}, folder / "pickle")
    os.mkfifo(folder / "fifo")
    (folder / "config.json").write_text("{}")
    (folder / "second.safetensors").touch()
    for name in ("bare", "part"):
        (folder / name).mkdir()
    (folder / "part/model-00001-of-00002.safetensors").symlink_to(model)
    for name, kind, cause in [
        ("pointer", ValueError, "git lfs pull"),
        ("pickle", ValueError, "not a valid safetensors file"),
        ("fifo", ValueError, "not a regular file"),
        ("config.json", ValueError, "weight_map"),
        (".", ValueError, "m.safetensors, second.safetensors"),
        ("part", ValueError, "no index"),
        ("bare", FileNotFoundError, r"no \.safetensors file"),
        ("absent", FileNotFoundError, "absent"),
    ]:
        with pytest.raises(kind, match=cause):
            load_safetensors(folder / name)


def test_bad_arguments_are_refused(model):
    for options, kind in [
        ({"dtype": "float16"}, TypeError),
        ({"dtype": torch.int8}, ValueError),
        ({"dtype": torch.float4_e2m1fn_x2}, ValueError),
        ({"mode": 0o666}, ValueError),
        ({"mode": 0o044}, ValueError),
        ({"mode": 644}, ValueError),
    ]:
        with pytest.raises(kind, match=next(iter(options))):
            load_safetensors(model, **options)


def test_a_model_beyond_the_quota_says_so(folder):
    path = write_raw(folder / "huge.safetensors", {"a": entry("U8", [2**30], 0, 2**30)}, b"")
    os.truncate(path, path.stat().st_size + 2**30)
    with pytest.raises((pinmem.QuotaError, pinmem.NoSpaceError), match=r"asked for 1\.\d+ GiB"):
        load_safetensors(path)
    assert pinmem.list() == []


class Snapshot:
    """A sharded model as Hugging Face's cache has it: each file is a link to a blob."""

    def __init__(self, folder):
        self.blobs, self.folder = folder / "blobs", folder / "snapshots/main"
        self.blobs.mkdir()
        self.folder.mkdir(parents=True)
        self.index = self.link("model.safetensors.index.json", "c3")
        self.first = self.link("model-00001-of-00002.safetensors", "f1")
        self.second = self.link("model-00002-of-00002.safetensors", "a2")
        save_file({"a": torch.ones(2), "both": torch.tensor(1)}, self.blobs / "f1")
        save_file({"both": torch.tensor(2), "unlisted": torch.zeros(3)}, self.blobs / "a2")
        self.write_index(a=self.first.name, both=self.second.name)

    def link(self, name, blob):
        (self.folder / name).symlink_to(f"../../blobs/{blob}")
        return self.folder / name

    def write_index(self, **weight_map):
        self.index.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def test_a_sharded_model_loads_by_its_folder_or_index_and_follows_each_shard(folder, fills):
    hub = Snapshot(folder)
    save_file({"whole": torch.ones(1)}, hub.folder / "consolidated.safetensors")
    for path in (hub.folder, hub.index):
        assert_same(load_safetensors(path), load_file(hub.first) | load_file(hub.second))
    assert fills.count.value == 1
    save_file({"both": torch.tensor(3)}, hub.blobs / "a2")
    assert load_safetensors(hub.folder)["both"] == 3
    hub.write_index(a=hub.first.name, both=hub.first.name)
    assert load_safetensors(hub.folder)["both"] == 1


def test_a_lying_index_is_refused(folder):
    hub = Snapshot(folder)
    first, second = hub.first.name, hub.second.name
    for weight_map, kind, cause in [
        ({"a": second}, ValueError, f"puts 'a' in {second}, which lacks it"),
        ({"a": first, "unlisted": second}, ValueError, "several shards have 'both'"),
        ({"a": "gone.safetensors"}, FileNotFoundError, "gone.safetensors"),
        ({"a": "../../blobs/f1"}, ValueError, "no file in its folder"),
        ({"a": 1}, ValueError, "no file in its folder"),
        ({}, ValueError, "weight_map"),
    ]:
        hub.write_index(**weight_map)
        with pytest.raises(kind, match=cause):
            load_safetensors(hub.folder)
    hub.index.write_text('{"weight_map": {')
    with pytest.raises(ValueError, match="not a JSON index"):
        load_safetensors(hub.folder)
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
