"""NumPy arrays in pinned memory. An array's base is the object that owns its bytes."""

import contextlib
import itertools
import mmap
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _checks, _native, _session
from ._checks import Shape
from ._errors import invalid
from ._full import WhenFull

Order: TypeAlias = Literal["C", "F"]
_MOST_DIMENSIONS = 64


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


def _check_alike(items: list[Any], kinds: set[type]) -> None:
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        raise TypeError("a masked array would lose its mask (take its filled() and its mask apart)")
    # Python's own numbers have no dtype to lose, nor texts their ends in the longest.
    if len(items) > 1 and any(hasattr(kind, "dtype") for kind in kinds):
        dtypes = {np.asarray(item).dtype for item in items if type(item) not in (int, float, bool)}
        if len({dtype.kind if dtype.kind in "SU" else dtype for dtype in dtypes}) > 1:
            raise TypeError("these would become one array of one dtype (take each array by itself)")


def one_array(data: ArrayLike) -> NDArray[Any]:
    """Like numpy.asarray, but refuses what that would silently change, at any depth."""
    level: list[Any] = [data]
    for _ in range(_MOST_DIMENSIONS + 1):
        kinds = set(map(type, level))
        _check_alike(level, kinds)
        if not any(issubclass(kind, tuple | list) for kind in kinds):
            break
        # Each once, since a list may contain itself.
        nested = {id(item): item for item in level if isinstance(item, tuple | list)}
        level = list(itertools.chain.from_iterable(nested.values()))
    return np.asarray(data)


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
