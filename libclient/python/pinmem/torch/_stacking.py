"""Has a collate_fn make its results straight in storages of the caller's, with the same values."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as collation

from .. import _native
from ._memory import tensor_on
from ._relocation import Allocate

# Below this a second copy costs less than watching every call of a collate_fn.
_LEAST_REDIRECTED_BYTES = 1 << 20
# From here on a join is written past the caches, if its samples repay a look at each.
_LEAST_STREAMED_BYTES = 4 << 20
_LEAST_STREAMED_SAMPLE_BYTES = 32 << 10
_GIVEN = object()
# The functions that make a tensor of a shape, and what they fill it with.
_FACTORIES = {
    torch.empty: None,
    torch.zeros: 0,
    torch.ones: 1,
    torch.full: _GIVEN,
    torch.Tensor.new_empty: None,
    torch.Tensor.new_zeros: 0,
    torch.Tensor.new_ones: 1,
    torch.Tensor.new_full: _GIVEN,
}
_FACTORY_KEYWORDS = {"size", "fill_value", "dtype", "device"}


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


def _bytes_of(like: torch.Tensor, shape: Sequence[int]) -> int:
    return int(torch.Size(shape).numel() * like.element_size())


def _is_just_its_bytes(sample: Any, dtype: torch.dtype) -> bool:
    return (
        type(sample) is torch.Tensor
        and sample.dtype is dtype
        and is_ordinary(sample)
        and sample.is_contiguous()
        and not (sample.requires_grad or sample.is_conj() or sample.is_neg())
    )


def _join(function: Any, samples: Sequence[torch.Tensor], out: torch.Tensor) -> Any:
    """torch.stack or torch.cat along the first axis, for which `out` has the length."""
    least = max(_LEAST_STREAMED_BYTES, _LEAST_STREAMED_SAMPLE_BYTES * len(samples))
    if out.nbytes >= least and torch.get_num_threads() == 1:  # or PyTorch would use several
        with torch._C.DisableTorchFunction():
            dtype, row, skipped = out.dtype, out.shape[1:], int(function is torch.cat)
            if all(_is_just_its_bytes(s, dtype) and s.shape[skipped:] == row for s in samples):
                _native.gather(out.data_ptr(), tuple((s.data_ptr(), s.nbytes) for s in samples))
                return out
    return function(samples, 0, out=out)


def _stack(samples: Sequence[torch.Tensor], allocate: Allocate, **options: Any) -> Any:
    """What PyTorch's default collation makes of tensors. In a worker that always uses out=."""
    first = samples[0]
    if not (_are_alike(samples) if get_worker_info() is None else is_ordinary(first)):
        return collation.collate_tensor_fn(samples, **options)
    shape = (len(samples), *first.shape)
    size = _bytes_of(first, shape)
    storage = allocate(size) if size else torch.UntypedStorage(0, device="cpu")
    return _join(torch.stack, samples, tensor_on(storage, first.dtype, shape))


def _stacks_as_usual() -> bool:
    """Whether the program has left the default collation of tensors alone."""
    return collation.default_collate_fn_map[torch.Tensor] is collation.collate_tensor_fn


def collate_in_main(collate_fn: Callable[[Any], Any], samples: Any, allocate: Allocate) -> Any:
    """Only the default collation is redirected: another might keep its result and write to it."""
    if collate_fn is not collation.default_collate or not _stacks_as_usual():
        return collate_fn(samples)
    ways = dict(collation.default_collate_fn_map)
    ways[torch.Tensor] = lambda tensors, **options: _stack(tensors, allocate, **options)
    return collation.collate(samples, collate_fn_map=ways)


def _device_of(factory: Any, arguments: Any, keywords: Any) -> Any:
    """The default device is asked for only if the call would use it, since that can start CUDA."""
    if (given := keywords.get("device")) is not None:
        return given
    return (arguments[0] if factory.__name__.startswith("new_") else torch.empty(0)).device


class _LargeResults(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Redirects this thread's large new tensors, and its large joins along the first axis."""

    def __init__(self, allocate: Allocate) -> None:
        super().__init__()
        self._allocate = allocate
        self.made: list[weakref.ref[torch.UntypedStorage]] = []

    def __torch_function__(
        self, function: Any, kinds: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if torch._C._are_functorch_transforms_active():  # under vmap a tensor stands for many
            return function(*arguments, **keywords)
        if function in _FACTORIES:
            if (made := self._make(function, arguments, keywords)) is not None:
                return made
        elif (function is torch.stack or function is torch.cat) and arguments:
            is_first_axis = (arguments[1:], keywords) in (((), {}), ((0,), {}), ((), {"dim": 0}))
            if is_first_axis and (out := self._room_to_join(function, arguments[0])) is not None:
                return _join(function, arguments[0], out)
        return function(*arguments, **keywords)

    def _make(self, function: Any, arguments: Any, keywords: Any) -> torch.Tensor | None:
        tensors = [each for each in (*arguments, *keywords.values()) if torch.is_tensor(each)]
        fill = _FACTORIES[function]
        if (
            not keywords.keys() <= _FACTORY_KEYWORDS
            or str(_device_of(function, arguments, keywords)) != "cpu"
            or (fill is None and torch.are_deterministic_algorithms_enabled())  # which fills it
            or not all(type(each) is torch.Tensor and is_ordinary(each) for each in tensors)
        ):
            return None
        # PyTorch reads the arguments, and allocates nothing.
        like = function(*arguments, **keywords | {"device": "meta"})
        if fill is _GIVEN:
            fill = keywords["fill_value"] if "fill_value" in keywords else arguments[-1]
        made = None if torch.is_tensor(fill) else self._room(like, like.shape)
        return made if made is None or fill is None else made.fill_(fill)

    def _room_to_join(self, function: Any, samples: Sequence[torch.Tensor]) -> torch.Tensor | None:
        if not (samples and _are_alike(samples)):
            return None
        first = samples[0]
        if function is torch.stack:
            return self._room(first, (len(samples), *first.shape))
        if first.dim() > 0 and all(each.dim() == first.dim() for each in samples):
            return self._room(first, (sum(len(each) for each in samples), *first.shape[1:]))
        return None

    def _room(self, like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor | None:
        if (size := _bytes_of(like, shape)) < _LEAST_REDIRECTED_BYTES:
            return None
        self.made.append(weakref.ref(storage := self._allocate(size)))
        return tensor_on(storage, like.dtype, shape)


class WorkerCollation:
    """A worker's collate_fn. It takes the place of PyTorch's stacking, which uses /dev/shm."""

    def __init__(self, collate_fn: Callable[[Any], Any]) -> None:
        self._collate_fn = collate_fn
        self._this_thread = threading.local()
        self._batches = 0
        # Whether its large results end up in its batches. None until it has made one.
        self._pays: bool | None = False if collate_fn is collation.default_collate else None
        if _stacks_as_usual():
            collation.default_collate_fn_map[torch.Tensor] = self._stack

    def _stack(self, samples: Sequence[torch.Tensor], **options: Any) -> Any:
        allocate = getattr(self._this_thread, "allocate", torch.UntypedStorage)
        return _stack(samples, allocate, **options)

    def __call__(self, samples: Any, allocate: Allocate) -> Any:
        self._this_thread.allocate = allocate
        try:
            return self._collate(samples, allocate)
        finally:
            del self._this_thread.allocate

    def _collate(self, samples: Any, allocate: Allocate) -> Any:
        self._batches += 1
        # Batches may grow, so the 1st, 2nd, 4th and so on are watched for a large result.
        if not (self._pays or (self._pays is None and self._batches.bit_count() == 1)):
            return self._collate_fn(samples)
        with _LargeResults(allocate) as results:
            batch = self._collate_fn(samples)
        if self._pays is None and results.made:
            self._pays = any(storage() is not None for storage in results.made)
        return batch
