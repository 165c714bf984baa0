"""NumPy arrays in pinned memory. An array's base is the object that owns its bytes."""

import contextlib
import mmap
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _checks, _native, _session
from ._checks import Shape
from ._errors import invalid
from ._exact import one_array
from ._full import WhenFull

Order: TypeAlias = Literal["C", "F"]


def view(
    memory: _native.Memory | mmap.mmap,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    order: Order = "C",
    offset: int = 0,
) -> NDArray[Any]:
    return np.ndarray(shape, dtype, buffer=memoryview(memory), offset=offset, order=order)


def order_of(array: NDArray[Any]) -> Order:
    return "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"


def new_array(
    heap: _native.Heap | None,
    shape: Shape,
    dtype: DTypeLike,
    order: Order,
    zeroed: bool = False,
    when_full: WhenFull | None = "raise",
    inherit: bool | None = None,
) -> NDArray[Any]:
    lengths, item = _checks.dimensions(shape), _checks.plain_dtype(dtype)
    if order not in ("C", "F"):
        raise invalid(f"order must be 'C' or 'F', not {order!r}")
    size = _checks.byte_count(lengths, item.itemsize)
    memory = _session.current().provide(size, heap, when_full, inherit)
    # A slice of its own comes zeroed. Bytes, since the zero of a text dtype would be "0".
    if zeroed and (heap is not None or size < _session.OWN_SLICE_BYTES):
        view(memory, (size,), np.dtype(np.uint8)).fill(0)
    return view(memory, lengths, item, order)


def copy_array(
    heap: _native.Heap | None,
    array: ArrayLike,
    when_full: WhenFull | None = "raise",
    inherit: bool | None = None,
) -> NDArray[Any]:
    source = one_array(array)
    copy = new_array(heap, source.shape, source.dtype, order_of(source), False, when_full, inherit)
    np.copyto(copy, source)
    return copy


def empty(
    shape: Shape,
    dtype: DTypeLike = float,
    order: Order = "C",
    *,
    when_full: WhenFull | None = None,
    inherit: bool | None = None,
) -> NDArray[Any]:
    """Like numpy.empty, in pinned memory. `when_full` and `inherit` override configure()'s."""
    return new_array(None, shape, dtype, order, False, when_full, inherit)


def zeros(
    shape: Shape,
    dtype: DTypeLike = float,
    order: Order = "C",
    *,
    when_full: WhenFull | None = None,
    inherit: bool | None = None,
) -> NDArray[Any]:
    """Like numpy.zeros, in pinned memory."""
    return new_array(None, shape, dtype, order, True, when_full, inherit)


def empty_like(
    array: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    when_full: WhenFull | None = None,
    inherit: bool | None = None,
) -> NDArray[Any]:
    """An array in pinned memory with the shape, the C or Fortran order and the dtype of `array`."""
    model = one_array(array)
    item = model.dtype if dtype is None else dtype
    return new_array(None, model.shape, item, order_of(model), False, when_full, inherit)


def pin(
    array: ArrayLike, *, when_full: WhenFull | None = None, inherit: bool | None = None
) -> NDArray[Any]:
    """A contiguous copy of `array` in pinned memory."""
    return copy_array(None, array, when_full, inherit)


@contextlib.contextmanager
def numpy_allocator() -> Iterator[None]:
    """Puts every array that NumPy allocates in this thread or task in pinned memory.

    The arrays stay valid afterwards. When memory is refused NumPy raises MemoryError, and the
    refusal becomes its __cause__ as it leaves the context.
    """
    refusals: list[Exception] = []
    heap = _session.current().heap
    previous = _native.set_numpy_handler(_native.make_numpy_handler(heap, refusals))
    try:
        yield
    except MemoryError as error:
        if refusals:
            raise error from refusals.pop()
        raise
    finally:
        _native.set_numpy_handler(previous)
