"""Loads safetensors files into one slice, which all of a user's processes share."""

import contextlib
import errno
import functools
import hashlib
import math
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TypeAlias

import torch

from .. import _checks, _fences, _named, _once, _session, _slice
from .._errors import Error, from_errno, invalid
from .._source import Snapshot
from ._checkpoint import PACKED, Checkpoint
from ._memory import Loan
from ._model_layout import VERSION, Layout, Placed

_Progress: TypeAlias = Callable[[int, int], None] | None
_TRIES = 3
_SILENT_SECONDS = 0.5


def load_safetensors(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype | None = None,
    shared: bool = True,
    mode: int = 0o600,
) -> dict[str, torch.Tensor]:
    """What safetensors.torch.load_file returns, in pinned memory.

    The first process loads it, others wait, and later ones map the same copy. That is read-only: a
    write to one of its tensors ends the process with SIGSEGV. It stays until its file changes, or
    until its memory is needed while nobody maps it.

    path: a .safetensors file, a sharded model's index, or a folder with either.
    dtype: what the floating-point tensors are converted to.
    shared: if false, the copy is this caller's own, and writable.
    mode: who may open the copy. With 0o644, root's serves every user who can read the files.
    """
    if not isinstance(dtype, torch.dtype | None):
        raise TypeError(f"dtype must be a torch.dtype, such as torch.bfloat16, not {dtype!r}")
    if dtype is not None and (not dtype.is_floating_point or dtype == PACKED):
        raise invalid(f"dtype must be a floating-point type that PyTorch converts to, not {dtype}")
    if _checks.mode(mode) & 0o422 != 0o400:
        raise invalid(
            f"mode must let the owner read and nobody else write, as 0o644, not {mode:#o}"
        )

    for _ in range(_TRIES):
        checkpoint = Checkpoint.find(path)
        # Also on a hit, which shows that the caller may read the files.
        with Layout.open(checkpoint, dtype) as layout:
            chosen = layout.by_name(checkpoint)
        # A conversion that changes nothing needs no copy of its own.
        conversion = dtype if any(tensor.converts for tensor in layout.tensors) else None
        with _progress_line(checkpoint) as progress:
            copy = _obtain(checkpoint, conversion, mode if shared else None, progress)
        if copy.metadata == layout.headers:
            return _tensors_in(copy.slice, chosen)
        del copy
    raise _changed(checkpoint)


def _tensors_in(filled: _slice.Slice, chosen: dict[str, Placed]) -> dict[str, torch.Tensor]:
    """Without the checks of Slice.tensor(), which would be half of a later process's time."""
    loan = Loan(None)
    _fences.collect()
    buffer = loan.lend(filled._held())
    loan.hand_over()
    return {
        name: torch.frombuffer(buffer, dtype=dtype, count=math.prod(stored.shape), offset=at).view(
            stored.shape
        )
        if stored.size > 0
        else torch.empty(stored.shape, dtype=dtype, device="cpu")
        for name, (_, stored, dtype, at) in chosen.items()
    }


def _obtain(
    checkpoint: Checkpoint, dtype: torch.dtype | None, mode: int | None, progress: _Progress
) -> _once.Copy:
    """The files as they are now, with their headers' digest. Without a mode, it is private."""

    def build(allocate: _once.Allocate) -> bytes:
        with Layout.open(checkpoint, dtype) as layout:
            layout.fill(allocate(layout.size), progress)
        return layout.headers

    if mode is not None:
        name = _name_of(checkpoint, dtype)
        if mode & 0o044:
            _remove_if_less_open(name, mode)
        return _once.once(
            name,
            build,
            sources=lambda: checkpoint.shards,
            evictable=True,
            mode=mode,
            trust_root=True,
        )
    before = Snapshot.of(checkpoint.shards)
    before.outwait_tick()
    with Layout.open(checkpoint, dtype) as layout:
        private = _slice.acquire(layout.size, background=True)
        layout.fill(private, progress)
    if Snapshot.of(checkpoint.shards).version != before.version:
        raise _changed(checkpoint)
    private.wait_registered()
    return _once.Copy(private, layout.headers)


def _remove_if_less_open(name: str, mode: int) -> None:
    """A slice's mode is fixed, so the caller's earlier copy would shut the others out."""
    with contextlib.suppress(Error):  # the load meets it too, and knows about fallbacks
        own = (name, _session.stats().uid)
        if any(
            (each.name, each.owner) == own and mode & ~each.mode & 0o044 for each in _named.list()
        ):
            _named.remove(name)


def _changed(checkpoint: Checkpoint) -> OSError:
    return from_errno(
        errno.ESTALE,
        f"{checkpoint.path} changed while it was read (load it once the writing is over)",
    )


def _name_of(checkpoint: Checkpoint, dtype: torch.dtype | None) -> str:
    """By real paths, so that a folder, its file and any link to that share a copy."""
    digest = hashlib.sha256(ascii((VERSION, *checkpoint.shards)).encode()).hexdigest()[:16]
    label = "/".join(part[:48] for part in next(iter(checkpoint.shards)).split("/")[-3:])
    name = f"safetensors:{re.sub(r'[^A-Za-z0-9_./-]', '_', label)}:{digest}"
    return name if dtype is None else f"{name}:{str(dtype).removeprefix('torch.')}"


@contextlib.contextmanager
def _progress_line(checkpoint: Checkpoint) -> Iterator[_Progress]:
    """On standard error if that is a terminal, once a load or a wait is long, until its end."""
    terminal = sys.stderr
    if not (hasattr(terminal, "isatty") and terminal.isatty()):
        yield None
        return
    # Short, since a line that wraps cannot be erased.
    label = f"pinmem: loading {ascii(checkpoint.path.name)[1:-1][:30]}"
    shown = threading.Event()

    @functools.lru_cache(1)  # only what changes the line
    def draw(text: str) -> None:
        with contextlib.suppress(OSError):  # a terminal that has hung up must not end the load
            print(f"\r{text}\033[K", end="", file=terminal, flush=True)

    def show() -> None:
        draw(label)
        shown.set()

    def advance(done: int, total: int) -> None:
        if shown.is_set():
            draw(f"{label}  {done * 100 // total}% of {total >> 20} MiB")

    # Not at once, or mapping a copy would wipe the line that the program is writing.
    timer = threading.Timer(_SILENT_SECONDS, show)
    timer.start()
    try:
        yield advance
    finally:
        timer.cancel()
        timer.join()
        if shown.is_set():
            draw("")
