"""Finds the tensors that are views of one storage, and the bytes to copy so that they stay so."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

# Views of a batch keep the alignment that they had.
_ALIGNMENT = 64
# A batch may be cut out of a data set, which must not come with it. So a span is at most twice
# what its tensors would take by themselves, plus this.
_SPARE_BYTES = 64 << 10


class _Extent(NamedTuple):
    start: int
    end: int
    tensor: torch.Tensor


@dataclass
class Span:
    """Bytes of a storage, and the tensors in them."""

    source: torch.UntypedStorage
    start: int
    size: int
    tensors: list[torch.Tensor]
    copy: torch.UntypedStorage | None = None


def storage_address(tensor: torch.Tensor) -> int:
    """0 unless it is strided and has bytes of its own in host memory, which a wrapper has not."""
    try:
        storage = tensor.untyped_storage()
        return int(storage.data_ptr()) if storage.device.type == "cpu" else 0
    except RuntimeError:
        return 0


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it has neither gaps nor repeats, in some order of its axes such as channels_last."""
    if tensor.is_contiguous():
        return True
    axes = sorted((s, n) for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1)
    steps = itertools.accumulate((length for _, length in axes), int.__mul__, initial=1)
    return all(stride == step for (stride, _), step in zip(axes, steps, strict=False))


def _extent(tensor: torch.Tensor) -> _Extent:
    first = tensor.storage_offset()
    last = first + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return _Extent(first * tensor.element_size(), (last + 1) * tensor.element_size(), tensor)


def span_of(tensors: list[torch.Tensor]) -> Span:
    extents = [_extent(tensor) for tensor in tensors]
    source = max((tensor.untyped_storage() for tensor in tensors), key=lambda each: each.nbytes())
    start = min(extent.start for extent in extents) // _ALIGNMENT * _ALIGNMENT
    # Some quantized dtypes have several items in a byte.
    end = min(max(extent.end for extent in extents), source.nbytes())
    return Span(source, start, end - start, tensors)


def _is_worth_it(span: Span) -> bool:
    apart = sum(tensor.numel() * tensor.element_size() for tensor in span.tensors)
    return len(span.tensors) > 1 and span.size <= 2 * apart + _SPARE_BYTES


def _overlapping(tensors: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    run: list[torch.Tensor] = []
    end = 0
    for extent in sorted(map(_extent, tensors), key=lambda each: each.start):
        if run and extent.start >= end:
            yield run
            run = []
        run.append(extent.tensor)
        end = max(end, extent.end)
    yield run


def shared_spans(tensors: Iterable[torch.Tensor], dense_only: bool) -> dict[int, Span]:
    """By the id of each tensor that shares one with another."""
    by_storage = collections.defaultdict(list)
    for tensor in tensors:
        address = 0 if tensor.is_nested else storage_address(tensor)
        if address and tensor.numel() > 0 and (not dense_only or is_dense(tensor)):
            by_storage[address].append(tensor)
    spans: list[Span] = []
    for views in by_storage.values():
        if len(views) == 1:
            continue
        if _is_worth_it(whole := span_of(views)):
            spans.append(whole)
        else:
            spans += filter(_is_worth_it, map(span_of, _overlapping(views)))
    return {id(tensor): span for span in spans for tensor in span.tensors}
