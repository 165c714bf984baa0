"""Has a collation join its samples straight into storages of the caller's, with the same result."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate_tensor_fn

from ._memory import tensor_on
from ._relocation import Allocate

# Below this a second copy costs less than watching every call of a collate_fn.
_LEAST_REDIRECTED_BYTES = 1 << 20


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether it is nothing but a strided view of its own storage, in host memory."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
    )


def _are_alike(samples: Sequence[Any]) -> bool:
    """Whether out= changes nothing. It stops promotion, gradients and other layouts."""
    first = samples[0]
    return all(
        type(each) is torch.Tensor and each.dtype is first.dtype and not each.requires_grad
        for each in samples
    ) and (is_ordinary(first) and first.is_contiguous())


def _new_like(first: torch.Tensor, shape: tuple[int, ...], allocate: Allocate) -> torch.Tensor:
    if (size := torch.Size(shape).numel() * first.element_size()) == 0:
        return torch.empty(shape, dtype=first.dtype, device="cpu")
    return tensor_on(allocate(size), first.dtype, shape)


def stack(samples: Sequence[torch.Tensor], allocate: Allocate, **options: Any) -> Any:
    """What PyTorch's default collation makes of tensors. In a worker that always uses out=."""
    first = samples[0]
    if not (_are_alike(samples) if get_worker_info() is None else is_ordinary(first)):
        return collate_tensor_fn(samples, **options)
    return torch.stack(samples, 0, out=_new_like(first, (len(samples), *first.shape), allocate))


class Joins(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Redirects this thread's large results of torch.stack and torch.cat along the first axis."""

    def __init__(self, allocate: Allocate) -> None:
        super().__init__()
        self._allocate = allocate
        self.addresses: set[int] = set()

    def __torch_function__(
        self, function: Any, kinds: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        joins = (function is torch.stack or function is torch.cat) and arguments
        if joins and (arguments[1:], keywords) in (((), {}), ((0,), {}), ((), {"dim": 0})):
            keywords = keywords | {"out": self._place(function, arguments[0])}
        return function(*arguments, **keywords)

    def _place(self, function: Any, samples: Sequence[torch.Tensor]) -> torch.Tensor | None:
        if not (samples and _are_alike(samples)):
            return None
        first = samples[0]
        if function is torch.stack:
            shape = (len(samples), *first.shape)
        elif first.dim() > 0 and all(each.dim() == first.dim() for each in samples):
            shape = (sum(len(each) for each in samples), *first.shape[1:])
        else:
            return None
        if torch.Size(shape).numel() * first.element_size() < _LEAST_REDIRECTED_BYTES:
            return None
        out = _new_like(first, shape, self._allocate)
        self.addresses.add(out.data_ptr())
        return out
