"""Storages and tensors over pinned memory, which is fenced when the last of them goes."""

import ctypes
import math
import mmap
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from .. import _checks, _fences, _native, _registration
from .._checks import Shape
from .._errors import invalid
from . import _cuda

Fence: TypeAlias = Callable[[], _fences.Event]


def check_fence(fence: Fence | None) -> None:
    if not (fence is None or callable(fence)):
        raise TypeError(f"fence must be a function, such as stream.record_event, not {fence!r}")


def check_dtype(dtype: torch.dtype | None) -> None:
    if not isinstance(dtype, torch.dtype | None):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r} (a shape is one tuple)")


def storage_on(buffer: Any, offset: int, size: int) -> torch.UntypedStorage:
    """It refers to `buffer`, which therefore lasts as long as any tensor on it."""
    if size == 0:
        return torch.UntypedStorage(0, device="cpu")
    # Given a quantized dtype, frombuffer makes a tensor that crashes PyTorch when it is used.
    return torch.frombuffer(buffer, dtype=torch.uint8, count=size, offset=offset).untyped_storage()


def tensor_on(
    storage: torch.UntypedStorage,
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    offset: int = 0,
) -> torch.Tensor:
    """Contiguous by default. Strides and offset are in items."""
    if strides is None:
        strides = [max(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)


class Loan:
    """Memory that is handed over together, and how to fence each piece when its tensors go."""

    def __init__(
        self, fence: Fence | None, owner: object = None, on_return: Callable[[], None] | None = None
    ) -> None:
        """`owner` is the key for _fences.wait_for_room(). `on_return` runs in finalizers."""
        check_fence(fence)
        self._fence = fence
        self._owner = owner
        self._on_return = on_return
        self._process = os.getpid()
        self._streams: list[Any] = []
        self._handed_over = False

    def lend(self, memory: _native.Memory) -> Any:
        """A buffer for storage_on(). The memory is fenced when that buffer goes."""
        view: Any = memoryview(memory)
        if view.readonly:  # PyTorch would warn, with advice to copy it
            view = (ctypes.c_ubyte * memory.size).from_address(memory.ptr)
        weakref.finalize(view, self._let_go, memory).atexit = False
        return view

    def storage_in(self, memory: _native.Memory | mmap.mmap, size: int) -> torch.UntypedStorage:
        """Pageable memory needs no fence, since a copy from it is over when the call returns."""
        return storage_on(memory if isinstance(memory, mmap.mmap) else self.lend(memory), 0, size)

    def hand_over(self) -> None:
        """On the thread that gets the tensors. Until then nothing can be copying from them."""
        self._streams = _cuda.current_streams()
        self._handed_over = True
        _registration.keep_up()

    def _record(self) -> list[_fences.Event]:
        return _cuda.record_events(self._streams) if self._fence is None else [self._fence()]

    def _let_go(self, memory: _native.Memory) -> None:
        if self._handed_over and self._process == os.getpid():
            _fences.hold(memory, self._record, owner=self._owner)
            if self._on_return is not None:
                self._on_return()


class Views:
    """Makes any number of tensors in one slice, behind one fence.

    Each has a storage of just its own bytes, so that saving one does not save them all.
    """

    def __init__(self, memory: _native.Memory, fence: Fence | None = None) -> None:
        loan = Loan(fence)
        _fences.collect()
        self._buffer = loan.lend(memory)
        self._size = memory.size
        loan.hand_over()

    def tensor(self, shape: Shape | None, dtype: torch.dtype | None, offset: int) -> torch.Tensor:
        """From byte `offset` on. Without a shape: as many items as fit."""
        check_dtype(dtype)
        dtype = dtype or torch.uint8
        item = torch.empty(0, dtype=dtype, device="cpu").element_size()
        room = self._size - _checks.count("offset", offset, self._size)
        lengths = _checks.dimensions(room // item if shape is None else shape)
        if (size := _checks.byte_count(lengths, item)) > room:
            raise invalid(
                f"a tensor of {dtype} with shape {lengths} takes {size} bytes, and the slice has "
                f"{room} from offset {offset} on"
            )
        if offset % item and size:
            raise invalid(
                f"a tensor of {dtype} must start at a multiple of {item} bytes, not at {offset} "
                "(take it as uint8, then clone() and view() it)"
            )
        return tensor_on(storage_on(self._buffer, offset, size), dtype, lengths)
