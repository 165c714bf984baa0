"""Rebuilds the tensors of a batch or a model around new storages, wherever those come from."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from .. import _native, _unpinned
from .._errors import Error
from ._memory import tensor_on
from ._structure import Walk, find_tensors, has_a_tensor_attribute, has_parts, hidden_tensors
from ._views import Span, is_dense, shared_spans, span_of, storage_address

# Takes a size in bytes, which is never 0.
Allocate: TypeAlias = Callable[[int], torch.UntypedStorage]

_ROW_COMPRESSED = (torch.sparse_csr, torch.sparse_bsr)
_COLUMN_COMPRESSED = (torch.sparse_csc, torch.sparse_bsc)
# In it, a subclass's own __torch_function__ is not asked.
_as_plain_tensors = torch._C.DisableTorchFunctionSubclass


class _Link(torch.autograd.Function):  # type: ignore[misc]
    """Lets gradients flow from a finished copy to its original."""

    @staticmethod
    def forward(context: Any, original: torch.Tensor, made: Callable[[], torch.Tensor]) -> Any:
        return made()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


def _name(data: object) -> str:
    return f"{type(data).__module__}.{type(data).__qualname__}"


def _report_tensor(tensor: torch.Tensor, reason: str) -> None:
    _unpinned.report((type(tensor), reason), f"a {_name(tensor)} stays unpinned: {reason}")


def _is_pinned_array(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, _native.Memory | _native.Exporter)


def _module_tensors(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    # TorchScript keeps parameters and buffers elsewhere than in attributes.
    parameters = list(module.parameters())
    with _as_plain_tensors():
        gradients = [each.grad for each in parameters if each.is_leaf]
    return find_tensors([module, *parameters, *module.buffers(), *gradients], _has_parts_or_weights)


def _has_parts_or_weights(data: Any) -> bool:
    return isinstance(data, torch.nn.Module) or has_parts(data)


class _Relocation(Walk):
    def __init__(self, allocate: Allocate, spans: dict[int, Span], addresses: set[int]) -> None:
        super().__init__()
        self._allocate = allocate
        self._spans = spans
        self._addresses = addresses

    def _storage(self, size: int) -> torch.UntypedStorage:
        storage = self._allocate(size)
        self._addresses.add(storage.data_ptr())
        return storage

    def is_changed(self, tensor: torch.Tensor) -> bool:
        with _as_plain_tensors():
            return super().is_changed(tensor) or self._stays(tensor) or tensor.numel() == 0

    def _stays(self, tensor: torch.Tensor) -> bool:
        return not tensor.is_cpu or is_lazy(tensor) or storage_address(tensor) in self._addresses

    def change(self, tensor: torch.Tensor) -> torch.Tensor:
        with _as_plain_tensors():
            if self._stays(tensor):
                return tensor
            made = self._rewrap(tensor) if self._is_wrapper(tensor) else self._retype(tensor)
            if made is tensor or not tensor.requires_grad:
                return made
            if isinstance(tensor, torch.nn.Parameter):
                return made.requires_grad_()
            return _Link.apply(tensor, lambda: made) if torch.is_grad_enabled() else made

    @staticmethod
    def _is_wrapper(tensor: torch.Tensor) -> bool:
        """Whether its values are in other tensors, which are among its attributes."""
        return hasattr(type(tensor), "__tensor_flatten__") or (
            type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
            and not storage_address(tensor)
        )

    def _rewrap(self, tensor: torch.Tensor) -> torch.Tensor:
        kind = type(tensor)
        try:
            if hasattr(kind, "__tensor_flatten__"):
                names, context = tensor.__tensor_flatten__()
                inner = {name: self.visit(getattr(tensor, name)) for name in names}
                return kind.__tensor_unflatten__(inner, context, tensor.shape, tensor.stride())
            if tensor.layout == torch.strided and has_a_tensor_attribute(tensor):
                # As unpickling does. The walk adds the attributes.
                return torch.Tensor._make_wrapper_subclass(
                    kind,
                    tensor.shape,
                    strides=tensor.stride(),
                    storage_offset=tensor.storage_offset(),
                    dtype=tensor.dtype,
                    device="cpu",
                )
            reason = "it is a wrapper without __tensor_flatten__"
        except (Error, _unpinned.UnpinnedWarning):
            raise
        except Exception as error:
            reason = f"rebuilding it raised {type(error).__name__}"
        _report_tensor(tensor, reason)
        return tensor

    def _retype(self, tensor: torch.Tensor) -> torch.Tensor:
        made = self.copy(tensor)
        if made is tensor or type(tensor) is torch.Tensor:
            return made
        return torch.Tensor._make_subclass(type(tensor), made)

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """A plain tensor with the same values and layout, and no history; or else `tensor`."""
        layout = tensor.layout
        if tensor.is_nested:
            return self._copy_nested(tensor.detach())
        if layout == torch.strided:
            return self._copy_strided(tensor)
        if layout == torch.sparse_coo:
            parts = map(self._copy_strided, (tensor._indices(), tensor._values()))
            made = torch.sparse_coo_tensor(
                *parts, tensor.shape, device="cpu", check_invariants=False
            )
            return made._coalesced_(tensor.is_coalesced())
        if layout in _ROW_COMPRESSED:
            indices = tensor.crow_indices(), tensor.col_indices()
        elif layout in _COLUMN_COMPRESSED:
            indices = tensor.ccol_indices(), tensor.row_indices()
        else:
            _report_tensor(tensor, f"its layout is {layout}")
            return tensor
        parts = map(self._copy_strided, (*indices, tensor.detach().values()))
        return torch.sparse_compressed_tensor(
            *parts, tensor.shape, layout=layout, device="cpu", check_invariants=False
        )

    def _copy_nested(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        items = tensor_on(storage, tensor.dtype, (storage.nbytes() // tensor.element_size(),))
        return torch._nested_view_from_buffer(
            self._copy_strided(items),
            tensor._nested_tensor_size(),
            tensor._nested_tensor_strides(),
            tensor._nested_tensor_storage_offsets(),
        ).detach()

    def _copy_strided(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel() == 0:
            if tensor.is_quantized:
                return tensor.detach()
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        if (span := self._spans.get(id(tensor))) is not None:
            return self._view(span, tensor)
        if tensor.is_quantized:
            return self._view(span_of([tensor]), tensor)
        # A dense layout such as channels_last was chosen for speed, and is kept.
        strides = tensor.stride() if is_dense(tensor) else None
        storage = self._storage(tensor.numel() * tensor.element_size())
        made = tensor_on(storage, tensor.dtype, tensor.shape, strides)
        if type(tensor) is not torch.Tensor:  # past its __torch_dispatch__
            return made.copy_(
                self._alias(tensor, tensor.untyped_storage(), tensor.storage_offset())
            )
        return made.copy_(tensor.detach() if tensor.requires_grad else tensor)

    def _view(self, span: Span, tensor: torch.Tensor) -> torch.Tensor:
        if span.copy is None:
            source = tensor_on(span.source, torch.uint8, (span.size,), offset=span.start)
            span.copy = self._storage(span.size)
            tensor_on(span.copy, torch.uint8, (span.size,)).copy_(source)
        offset = tensor.storage_offset() - span.start // tensor.element_size()
        return self._alias(tensor, span.copy, offset)

    @staticmethod
    def _alias(tensor: torch.Tensor, storage: torch.UntypedStorage, offset: int) -> torch.Tensor:
        """A plain tensor that reads `storage` as `tensor` reads its own."""
        if tensor.is_quantized:
            made = torch.empty_quantized(tensor.shape, tensor)
            return made.set_(storage, offset, tensor.shape, tensor.stride())
        made = tensor_on(storage, tensor.dtype, tensor.shape, tensor.stride(), offset)
        torch._C._set_conj(made, tensor.is_conj())
        torch._C._set_neg(made, tensor.is_neg())
        return made

    def move_modules(self, modules: list[torch.nn.Module]) -> None:
        """In place, as Module.to() does, so that optimizers and ties hold. All or nothing."""
        tensors = {id(each): each for module in modules for each in _module_tensors(module)}
        moves = []
        with _as_plain_tensors():
            for tensor in tensors.values():
                if self._stays(tensor) or not tensor.is_leaf:
                    continue
                if not self._is_wrapper(tensor):
                    with torch.inference_mode(tensor.is_inference()):
                        known = self._done.get(id(tensor))
                        moves.append((tensor, known[1].detach() if known else self.copy(tensor)))
                elif not has_a_tensor_attribute(tensor):
                    _report_tensor(tensor, "it is a wrapper with no tensor among its attributes")
                self._remember(tensor, tensor)
            for tensor, made in moves:
                if tensor.layout in _ROW_COMPRESSED + _COLUMN_COMPRESSED:
                    # Their data setter leaves the indices and values where they are.
                    made = torch.Tensor._make_subclass(type(tensor), made, tensor.requires_grad)
                    vars(made).update(vars(tensor))
                    torch.utils.swap_tensors(tensor, made)
                else:
                    tensor.data = made

    def report(self) -> None:
        for kind, error in self.failures.items():
            _unpinned.report(
                (kind, "pin_memory"),
                f"{kind.__qualname__}.pin_memory() raised {error}, so only the tensors among "
                "its attributes are pinned",
            )
        for data in self.passed:
            if type(data) in _unpinned.reported:
                continue
            if isinstance(data, np.ndarray):
                if data.dtype.kind in "biufc" and data.size > 0 and not _is_pinned_array(data):
                    advice = "make it a tensor, or use pinmem.pin"
                    _unpinned.report(type(data), f"a NumPy array stays unpinned ({advice})")
            elif not all(map(self.is_changed, hidden_tensors(data))):
                _unpinned.report(
                    type(data),
                    f"tensors in a {_name(data)} stay unpinned (keep them in dicts, lists and "
                    "dataclasses, or pin them in a pin_memory() method)",
                )


def relocate(
    data: Any, allocate: Allocate, *, is_batch: bool, in_place: Iterable[torch.UntypedStorage] = ()
) -> Any:
    """The same structure, with each host tensor copied to a storage from `allocate`.

    `data` is left as it was, except that modules are changed in place. What stays where it was is
    reported. A batch is about to be copied to a device: so its views with gaps are made contiguous,
    and a module that it refers to is left alone. So are tensors on the storages `in_place`.
    """
    addresses = {storage.data_ptr() for storage in in_place} - {0}
    tensors = list(find_tensors([data], has_parts if is_batch else _has_parts_or_weights))
    with _as_plain_tensors():
        walk = _Relocation(allocate, shared_spans(tensors, dense_only=is_batch), addresses)
    made = walk.visit(data)
    modules = [] if is_batch else [m for m in walk.passed if isinstance(m, torch.nn.Module)]
    if modules:
        walk.move_modules(modules)
    walk.report()
    return made
