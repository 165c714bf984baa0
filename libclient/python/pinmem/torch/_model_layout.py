"""Where a model's tensors lie in its slice, and the reading that puts them there."""

import hashlib
import mmap
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch

from .. import _native
from .._errors import invalid
from .._slice import Slice
from ._checkpoint import PACKED, Checkpoint, Stored, open_regular, read_header
from ._threads import work_alone

# It is in each copy's name. Raise it with any change to where the tensors lie.
VERSION = 1
# That of PyTorch's own tensors. Some kernels round differently at a lesser one.
_ALIGNMENT = 64
# Not the page size, which must not change the layout: CPUs compare addresses by their last 12 bits.
_ALIAS_BYTES = 4096
_LARGE_BYTES = 1 << 20
# Each converter has a buffer, and its reads from a disk may take as much again.
_CONVERTERS = 6
_STAGING_BYTES = 4 << 20
_PROGRESS_BYTES = 256 << 20


class Placed(NamedTuple):
    """A tensor of a shard, and what it becomes at byte `at` of the slice."""

    shard: str
    stored: Stored
    dtype: torch.dtype
    at: int

    @property
    def converts(self) -> bool:
        return self.dtype is not self.stored.dtype


class _Part(NamedTuple):
    """Bytes of a stored tensor, from `start` on."""

    tensor: Placed
    start: int
    size: int
    staged_at: int


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _place(free: int, stored: Stored) -> int:
    """A large tensor lies as in its file, but for the alignment.

    That lets O_DIRECT read in place if the file is aligned. It also keeps the target from being a
    few bytes ahead of the source, where the kernel's copy is three times slower on AMD's CPUs.
    """
    if stored.size < _LARGE_BYTES:
        return free
    return free + (stored.offset // _ALIGNMENT * _ALIGNMENT - free) % _ALIAS_BYTES


def _item_size(dtype: torch.dtype) -> int:
    return int(torch.finfo(dtype).bits) // 8


def _in_steps(tensors: Iterable[Placed], step_bytes: int) -> Iterator[list[_Part]]:
    parts: list[_Part] = []
    used = 0
    for tensor in tensors:
        start = 0
        while start < tensor.stored.size:
            size = min(tensor.stored.size - start, step_bytes - used)
            parts.append(_Part(tensor, start, size, used))
            start, used = start + size, used + _aligned(size)
            if used >= step_bytes:
                yield parts
                parts, used = [], 0
    if parts:
        yield parts


@dataclass(frozen=True)
class Layout:
    tensors: list[Placed]
    size: int
    headers: bytes  # their digest
    fds: dict[str, int]

    @classmethod
    @contextmanager
    def open(cls, checkpoint: Checkpoint, dtype: torch.dtype | None) -> Iterator["Layout"]:
        """It can fill a slice until the context ends."""
        tensors: list[Placed] = []
        size, digest, fds = 0, hashlib.sha256(), {}
        with ExitStack() as files:
            for shard, path in checkpoint.shards.items():
                file = files.enter_context(open_regular(shard))
                text, in_shard = read_header(file, path)
                digest.update(text)
                fds[shard] = file.fileno()
                for stored in in_shard:
                    wanted, length = stored.dtype, stored.size
                    if dtype is not None and wanted.is_floating_point and wanted != PACKED:
                        wanted, length = dtype, length // _item_size(wanted) * _item_size(dtype)
                    tensors.append(Placed(shard, stored, wanted, _place(size, stored)))
                    size = tensors[-1].at + _aligned(length)
            yield cls(tensors, size, digest.hexdigest().encode(), fds)

    def by_name(self, checkpoint: Checkpoint) -> dict[str, Placed]:
        """Of a tensor that several shards have, the one that the index names."""
        chosen: dict[str, Placed] = {}
        for tensor in self.tensors:
            name = tensor.stored.name
            if checkpoint.homes.get(name, tensor.shard) != tensor.shard:
                continue
            if chosen.setdefault(name, tensor) is not tensor:
                raise invalid(f"several shards have {name!r}, and {checkpoint.path} names none")
        for name, home in checkpoint.homes.items():
            if name not in chosen:
                raise invalid(
                    f"{checkpoint.path} puts {name!r} in {checkpoint.shards[home].name}, which "
                    "lacks it (are they from different versions of the model?)"
                )
        return chosen

    def fill(self, target: Slice, progress: Callable[[int, int], None] | None) -> None:
        # A copy that no other process finds leaves the next one only the page cache.
        buffered = target.name is None
        done, total = 0, sum(tensor.stored.size for tensor in self.tensors)

        def read(memory: Slice | mmap.mmap, parts: list[_Part]) -> None:
            ranges = tuple(
                (
                    self.fds[tensor.shard],
                    tensor.stored.offset + start,
                    size,
                    staged_at if tensor.converts else tensor.at + start,
                )
                for tensor, start, size, staged_at in parts
            )
            _native.read_files(memory, ranges, buffered)

        def convert(staging: mmap.mmap, parts: list[_Part]) -> None:
            read(staging, parts)
            for part in parts:
                _convert(part, staging, target)

        def count(parts: list[_Part]) -> None:
            nonlocal done
            done += sum(part.size for part in parts)
            if progress is not None:
                progress(done, total)

        unchanged = (tensor for tensor in self.tensors if not tensor.converts)
        for parts in _in_steps(unchanged, sys.maxsize if progress is None else _PROGRESS_BYTES):
            read(target, parts)
            count(parts)
        if converted := [tensor for tensor in self.tensors if tensor.converts]:
            _run_converters(_in_steps(converted, _STAGING_BYTES), convert, count)


def _run_converters(
    steps: Iterator[list[_Part]],
    convert: Callable[[mmap.mmap, list[_Part]], None],
    count: Callable[[list[_Part]], None],
) -> None:
    """On threads, so that reading and converting overlap. They have ended when this does.

    concurrent.futures would refuse the work once the program's main thread has returned.
    """
    lock, ending = threading.Lock(), threading.Event()
    failures: list[BaseException] = []

    def take_step() -> list[_Part] | None:
        with lock:
            return None if failures else next(steps, None)

    def run() -> None:
        try:
            work_alone()
            staging = mmap.mmap(-1, _STAGING_BYTES, mmap.MAP_PRIVATE)
            with suppress(OSError):  # on small pages, one read of a disk takes many requests
                staging.madvise(mmap.MADV_HUGEPAGE)
            while parts := take_step():
                convert(staging, parts)
                with lock:
                    count(parts)
        except BaseException as error:
            failures.append(error)
        ending.set()

    threads = [threading.Thread(target=run, name="pinmem-convert") for _ in range(_CONVERTERS)]
    try:
        for thread in threads:
            thread.start()
        # Not join(), after whose interruption Python before 3.13 takes the thread for ended.
        ending.wait()
    except BaseException as error:
        failures.insert(0, error)
    for thread in threads:
        if thread.is_alive():
            thread.join()
    try:
        if failures:
            raise failures[0]
    finally:
        failures.clear()  # or a cycle through the traceback would keep the slice


def _convert(part: _Part, staging: mmap.mmap, target: Slice) -> None:
    old, new = part.tensor.stored.dtype, part.tensor.dtype
    count = part.size // _item_size(old)
    at = part.tensor.at + part.start // _item_size(old) * _item_size(new)
    source = torch.frombuffer(staging, dtype=old, count=count, offset=part.staged_at)
    torch.frombuffer(memoryview(target), dtype=new, count=count, offset=at).copy_(source)
