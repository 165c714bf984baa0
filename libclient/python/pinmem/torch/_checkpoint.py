"""Finds the safetensors files of a model, and reads their headers."""

import contextlib
import errno
import json
import math
import os
import re
import stat
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

from .._errors import from_errno, invalid

# Older releases of PyTorch lack some, and none has the format's 6-bit floats.
_DTYPES: dict[str, torch.dtype] = {
    code: getattr(torch, name)
    for code, name in {
        "BOOL": "bool",
        **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
        **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
        **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
        "BF16": "bfloat16",
        "C64": "complex64",
        "F8_E4M3": "float8_e4m3fn",
        "F8_E4M3FNUZ": "float8_e4m3fnuz",
        "F8_E5M2": "float8_e5m2",
        "F8_E5M2FNUZ": "float8_e5m2fnuz",
        "F8_E8M0": "float8_e8m0fnu",
        "F4": "float4_e2m1fn_x2",
    }.items()
    if hasattr(torch, name)
}
# Two values to an item. PyTorch converts neither from it nor to it.
PACKED = _DTYPES.get("F4")

_LARGEST_HEADER = 100_000_000  # the format's limit
# In a folder, the first of these that matches anything is the model.
_MODEL_PATTERNS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
)
_ONE_OF_SEVERAL = re.compile(r"-\d+-of-(?!0*1\.)\d+\.safetensors$")


class Stored(NamedTuple):
    """A tensor in a file. Offset and size are in bytes."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    offset: int
    size: int


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    # The shards by their real paths, each with the path that the user knows it by.
    shards: dict[str, Path]
    # For an index: the real path of the shard that has each tensor.
    homes: dict[str, str]

    @classmethod
    def find(cls, given: str | os.PathLike[str]) -> "Checkpoint":
        path = Path(os.fsdecode(given))
        if path.is_dir():
            path = _model_in(path)
        if path.suffix != ".json":
            return cls(path, {os.path.realpath(path): path}, {})
        weight_map = _read_index(path)
        # Beside the index as it was named: in Hugging Face's cache it links to another folder.
        real = {
            file: os.path.realpath(path.parent / file) for file in sorted({*weight_map.values()})
        }
        shards = {real[file]: path.parent / file for file in real}
        return cls(path, shards, {name: real[file] for name, file in weight_map.items()})


def _model_in(folder: Path) -> Path:
    entries = [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    for pattern in _MODEL_PATTERNS:
        found = [entry for entry in entries if entry.match(pattern)]
        if len(found) > 1:
            names = ", ".join(entry.name for entry in found[:4])
            raise invalid(f"{folder} has {len(found)} models or shards, as {names} (name one file)")
        if found and _ONE_OF_SEVERAL.search(found[0].name):
            raise invalid(f"{folder} has only {found[0].name}, and no index (download the rest)")
        if found:
            return found[0]
    raise from_errno(
        errno.ENOENT,
        f"{folder} has no .safetensors file (name the folder that has the weights; those in "
        "another format must be saved as safetensors first)",
    )


def _read_index(path: Path) -> dict[str, str]:
    with open_regular(path) as file:
        try:
            index = json.load(file)
        except (ValueError, RecursionError) as error:
            raise invalid(f"{path} is not a JSON index of safetensors files: {error}") from None
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not (isinstance(weight_map, dict) and weight_map):
        raise invalid(f'{path} has no "weight_map" (name the folder, or its *.index.json)')
    for name, shard in weight_map.items():
        if not isinstance(shard, str) or shard.startswith("/") or ".." in shard.split("/"):
            raise invalid(f"{path} puts {name!r} in {shard!r}, which is no file in its folder")
    return weight_map


def open_regular(path: str | Path) -> BinaryIO:
    # Without O_NONBLOCK, opening a FIFO would hang before it could be refused.
    file = open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise invalid(f"{path} is not a regular file")
    return file


def read_header(file: BinaryIO, path: Path) -> tuple[bytes, list[Stored]]:
    """The header's text, and the tensors in the order of their bytes."""
    import safetensors  # only here, so that the rest of pinmem.torch works without it

    fd = file.fileno()
    length = int.from_bytes(os.pread(fd, 8, 0), "little")
    text = os.pread(fd, length, 8) if length <= _LARGEST_HEADER else b""
    try:
        # For "pt" it would also map the whole file for writing, which may be refused.
        with safetensors.safe_open(f"/proc/self/fd/{fd}", "numpy"):
            pass
    except safetensors.SafetensorError as error:
        cause = _explain(fd, length, text) or f"is not a valid safetensors file: {error}"
        raise invalid(f"{path} {cause}") from None
    try:
        tensors = [_stored(name, entry, 8 + length) for name, entry in _entries(text).items()]
    except (ValueError, TypeError, LookupError) as error:
        raise invalid(f"{path} cannot be loaded: {error}") from None
    return text, sorted(tensors, key=lambda tensor: (tensor.offset, tensor.size))


def _entries(text: bytes) -> dict[str, dict[str, Any]]:
    return {name: entry for name, entry in json.loads(text).items() if name != "__metadata__"}


def _stored(name: str, entry: dict[str, Any], start: int) -> Stored:
    if (dtype := _DTYPES.get(entry["dtype"])) is None:
        raise ValueError(f"{name!r} is {entry['dtype']}, which PyTorch {torch.__version__} lacks")
    shape, (begin, end) = tuple(entry["shape"]), entry["data_offsets"]
    if begin == end and math.prod(filter(None, shape)) > sys.maxsize:
        raise ValueError(f"{name!r} has the shape {shape}, which is too large for PyTorch")
    if dtype == PACKED:
        if shape[-1] % 2:
            raise ValueError(
                f"{name!r} is F4 with shape {shape}, which PyTorch cannot pack in twos"
            )
        shape = (*shape[:-1], shape[-1] // 2)
    return Stored(name, dtype, shape, start + begin, end - begin)


def _explain(fd: int, length: int, text: bytes) -> str | None:
    """The usual accidents, for which the safetensors package's own words give no hint."""
    size, needed = os.fstat(fd).st_size, 8 + length
    if os.pread(fd, 23, 0) == b"version https://git-lfs":
        return "is a Git LFS pointer, and not the weights (run `git lfs pull`)"
    if length > _LARGEST_HEADER:
        return None
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        needed += max(entry["data_offsets"][1] for entry in _entries(text).values())
    if size < needed:
        return f"is truncated: it has {size} bytes, and its header needs {needed} (fetch it again)"
    return None
