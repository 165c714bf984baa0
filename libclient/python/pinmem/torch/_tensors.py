"""Makes tensors in pinned memory, and pinned copies of whatever holds tensors."""

from collections.abc import Sequence
from typing import TypeVar, cast

import torch

from .. import _checks, _fences, _session
from .._checks import Shape
from .._full import WhenFull
from ._memory import Fence, Loan, check_dtype, tensor_on
from ._relocation import relocate
from ._views import is_dense

_T = TypeVar("_T")


class _Call(Loan):
    """The memory of one call of this module's functions."""

    def __init__(self, fence: Fence | None, when_full: WhenFull | None, inherit: bool | None):
        super().__init__(fence)
        self._session = _session.current()
        self._when_full = self._session.choice(when_full)
        self._inherit = inherit
        _fences.collect()

    def storage(self, size: int) -> torch.UntypedStorage:
        memory = self._session.provide(size, None, self._when_full, self._inherit)
        return self.storage_in(memory, size)

    def tensor(
        self, shape: Shape, dtype: torch.dtype | None, strides: Sequence[int] | None = None
    ) -> torch.Tensor:
        check_dtype(dtype)
        lengths, dtype = _checks.dimensions(shape), dtype or torch.get_default_dtype()
        size = _checks.byte_count(lengths, torch.empty(0, dtype=dtype, device="cpu").element_size())
        if size == 0:
            made = torch.empty(lengths, dtype=dtype, device="cpu")
        else:
            made = tensor_on(self.storage(size), dtype, lengths, strides)
        self.hand_over()
        return made


def empty(
    shape: Shape,
    dtype: torch.dtype | None = None,
    *,
    fence: Fence | None = None,
    when_full: WhenFull | None = None,
    inherit: bool | None = None,
) -> torch.Tensor:
    """Like torch.empty(shape, dtype=dtype), in pinned memory.

    For `fence`, see prefetch(). `when_full` and `inherit` override pinmem.configure()'s.
    """
    return _Call(fence, when_full, inherit).tensor(shape, dtype)


def zeros(
    shape: Shape,
    dtype: torch.dtype | None = None,
    *,
    fence: Fence | None = None,
    when_full: WhenFull | None = None,
    inherit: bool | None = None,
) -> torch.Tensor:
    """Like torch.zeros(shape, dtype=dtype), in pinned memory."""
    made = _Call(fence, when_full, inherit).tensor(shape, dtype)
    storage = made.untyped_storage()
    # A slice of its own comes zeroed. Bytes, since not every dtype can be filled.
    if storage.nbytes() < _session.OWN_SLICE_BYTES:
        tensor_on(storage, torch.uint8, (storage.nbytes(),)).zero_()
    return made


def empty_like(
    tensor: torch.Tensor,
    dtype: torch.dtype | None = None,
    *,
    fence: Fence | None = None,
    when_full: WhenFull | None = None,
    inherit: bool | None = None,
) -> torch.Tensor:
    """A plain pinned tensor with the shape, dtype and dense layout of `tensor`, on any device."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"empty_like takes a tensor, not a {type(tensor).__name__}")
    if tensor.is_nested:
        raise TypeError("a nested tensor has no one shape (use pin, or take its values())")
    strides = tensor.stride() if tensor.layout == torch.strided and is_dense(tensor) else None
    return _Call(fence, when_full, inherit).tensor(tensor.shape, dtype or tensor.dtype, strides)


def pin(
    data: _T,
    *,
    fence: Fence | None = None,
    when_full: WhenFull | None = None,
    inherit: bool | None = None,
) -> _T:
    """A pinned copy of a tensor, or of each tensor in mappings, sequences and dataclasses.

    So too in an object that has a pin_memory() method. Subclasses keep their type and attributes,
    and views of one storage stay views. A module is pinned in place. Tensors on a device stay
    there, and anything else that stays unpinned gives one UnpinnedWarning.
    """
    call = _Call(fence, when_full, inherit)
    made = relocate(data, call.storage, is_batch=False)
    call.hand_over()
    return cast(_T, made)
