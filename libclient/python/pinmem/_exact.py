"""Turns data into one NumPy array, or refuses where numpy.asarray would silently change it."""

import array
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MOST_DIMENSIONS = 64
_EXACT_IN_A_FLOAT = 2**53
_NUMBERS = (int, float, bool, complex)
# Those are sequences too, but NumPy does not take them item by item.
_NOT_NESTED = (str, bytes, bytearray, memoryview, array.array)

# What has one of these has labels, nulls, a type for each column, or units.
_MORE_THAN_VALUES = (
    "columns",
    "coords",
    "units",
    "__dataframe__",
    "__arrow_array__",
    "__arrow_c_array__",
    "__arrow_c_stream__",
)
_TABLE_LIBRARIES = {"pandas", "pyarrow", "polars"}


def type_name(kind: type) -> str:
    library = kind.__module__.partition(".")[0]
    return kind.__name__ if library in ("builtins", "__main__") else f"{library}.{kind.__name__}"


def libraries_of(kind: type) -> set[str]:
    """The packages that a class and its bases come from. Asking so imports none of them."""
    return {base.__module__.partition(".")[0] for base in kind.__mro__}


def _is_nested(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, _NOT_NESTED)


def _check_kind(kind: type, items: Iterable[Any]) -> None:
    """Refuses a type of which an array would keep only a part."""
    if kind is np.ndarray or issubclass(kind, (np.generic, np.memmap, *_NUMBERS, *_NOT_NESTED)):
        return
    if issubclass(kind, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask (take its filled() and its mask apart)")
    libraries, lost = libraries_of(kind), None
    samples = [item for item in items if type(item) is kind]
    if issubclass(kind, np.matrix):
        lost = "its meaning of *"
    elif issubclass(kind, np.ndarray) or "torch" in libraries:
        if any(getattr(item, "__dict__", None) for item in samples):
            lost = "its attributes"
    elif libraries & _TABLE_LIBRARIES or not set(dir(samples[0])).isdisjoint(_MORE_THAN_VALUES):
        lost = "its labels, types, nulls or units"
    if lost:
        raise TypeError(
            f"as one array, a {type_name(kind)} would lose {lost} (if that is meant, convert it "
            "with numpy.asarray(); a table, with to_numpy() for each column)"
        )


def _check_alike(items: list[Any], kinds: set[type]) -> None:
    # Python's own numbers have no dtype to lose, nor texts their ends in the longest.
    if len(items) > 1 and any(hasattr(kind, "dtype") for kind in kinds):
        dtypes = {np.asarray(item).dtype for item in items if type(item) not in (int, float, bool)}
        if len({dtype.kind if dtype.kind in "SU" else dtype for dtype in dtypes}) > 1:
            raise TypeError("these would become one array of one dtype (take each array by itself)")


def _check_kept(leaf: Any, dtype: np.dtype[Any]) -> None:
    """Refuses an item of a list that an array of `dtype` would hold as something else."""
    own = np.asarray(leaf)
    if dtype.kind in "fc" and own.dtype.kind in "iu":
        large = own[(own > _EXACT_IN_A_FLOAT) | (own < -_EXACT_IN_A_FLOAT)]
        rounded = zip(large.tolist(), large.astype(dtype).real, strict=True)
        changed = next((number for number, kept in rounded if number != int(kept)), None)
    elif dtype.kind in "SUmM" and own.dtype.kind != dtype.kind:
        changed = leaf
    else:
        changed = leaf if isinstance(leaf, str | bytes) and own.item() != leaf else None
    if changed is not None:
        raise TypeError(
            f"the {type_name(type(changed))} {changed!r} would change in an array of {dtype} "
            "(give each type an array of its own, or choose a dtype with numpy.array)"
        )


def _suspects(leaves: list[Any], dtype: np.dtype[Any]) -> Iterable[Any]:
    """Leaves out the items that are plainly kept, since a list may have millions."""
    if dtype.kind in "fc":
        unlike = (leaf for leaf in leaves if not isinstance(leaf, float | complex | np.inexact))
        return (leaf for leaf in unlike if type(leaf) is not int or abs(leaf) > _EXACT_IN_A_FLOAT)
    if dtype.kind in "SU":
        kind, nul = (str, "\0") if dtype.kind == "U" else (bytes, b"\0")
        return (leaf for leaf in leaves if not isinstance(leaf, kind) or leaf[-1:] == nul)
    return leaves if dtype.kind in "mM" else ()


def one_array(data: ArrayLike) -> NDArray[Any]:
    """Like numpy.asarray, but refuses what that would silently change, at any depth."""
    if type(data) is np.ndarray:
        return data
    level: list[Any] = [data]
    leaves: list[Any] = []
    for _ in range(_MOST_DIMENSIONS + 1):
        kinds = set(map(type, level))
        for kind in kinds:
            _check_kind(kind, level)
        _check_alike(level, kinds)
        nesting = set(filter(_is_nested, kinds))
        leaves += [item for item in level if type(item) not in nesting] if nesting else level
        if not nesting:
            break
        # Each once, since a list may contain itself.
        nested = {id(item): item for item in level if type(item) in nesting}
        level = list(itertools.chain.from_iterable(nested.values()))
    whole = np.asarray(data)
    if whole.dtype.hasobject and not isinstance(data, np.ndarray):
        odd = next((leaf for leaf in leaves if np.asarray(leaf).dtype.hasobject), data)
        raise TypeError(
            f"no dtype holds this {type_name(type(odd))}, and an array of objects would hold only "
            "pointers to Python's own memory"
        )
    if _is_nested(type(data)):
        for leaf in _suspects(leaves, whole.dtype):
            _check_kept(leaf, whole.dtype)
    return whole
