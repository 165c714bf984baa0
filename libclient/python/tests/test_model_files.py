"""What load_safetensors reads from small files, and refuses. tests/frameworks has real models."""

import json
import os
import random

import pytest
from model_support import assert_same, bits, entry, write_raw
from support import MIB, is_pinned

import pinmem

torch = pytest.importorskip("torch", reason="torch is not installed")
from safetensors.torch import load_file, save_file  # noqa: E402

from pinmem.torch import _checkpoint, _model_layout, load_safetensors  # noqa: E402


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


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


def test_the_default_device_does_not_matter(model):
    with torch.device("meta"):
        loaded = load_safetensors(model, dtype=torch.float16)
    assert loaded["w"].tolist() == [[0, 1, 2], [3, 4, 5]]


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
