"""Tensors in a tree. A dense layout such as channels_last is kept, and tied tensors stay tied."""

from typing import Any

import numpy as np
import torch

from ._exact import type_name
from ._tree import Node, Reader, Refused, Writer


def _check(tensor: Any) -> None:
    if type(tensor) is not torch.Tensor:
        remedy = "cache a state_dict(), or plain tensors from detach() or as_subclass()"
        raise Refused(f"a {type_name(type(tensor))}", remedy)
    if tensor.requires_grad or vars(tensor):
        raise Refused("a torch.Tensor that requires grad or has attributes", "detach() it")
    if tensor.device.type != "cpu":
        raise Refused(f"a torch.Tensor on {tensor.device}", "move it with cpu()")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Refused("a sparse, quantized or nested torch.Tensor", "cache a dict of its parts")


def write(writer: Writer, tensor: Any) -> Node:
    _check(tensor)
    axes = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    if tensor.is_contiguous() or not tensor.permute(axes).is_contiguous():
        axes.sort()
    stored = tensor.permute(axes)
    count, width = tensor.numel(), tensor.element_size()

    def fill(data: memoryview) -> None:
        dense = stored.resolve_conj().resolve_neg().contiguous().as_strided((count,), (1,))
        np.copyto(np.frombuffer(data, np.uint8), dense.view(torch.uint8).numpy())

    flips = (tensor.is_conj(), tensor.is_neg())
    same = (tensor.data_ptr(), tensor.dtype, stored.shape, stored.stride(), flips)
    offset = writer.place(count * width, fill, same)
    return [str(tensor.dtype).removeprefix("torch."), offset, [*stored.shape], axes]


def read(reader: Reader, dtype: str, offset: int, shape: list[int], axes: list[int]) -> Any:
    # Not getattr, which imports submodules on demand.
    if not isinstance(item := vars(torch).get(dtype), torch.dtype):
        raise ValueError(f"this PyTorch has no dtype {dtype}")
    stored = reader.tensors.tensor(shape, item, offset)
    if axes == sorted(axes):
        return stored
    return stored.permute([axes.index(axis) for axis in range(len(axes))])
