"""Turns data into one NumPy array, or refuses where numpy.asarray would silently change it.

Every value has to stay what it is, with its mask, nulls, time zone and units. Labels are no part of
an array. Tables are known by their methods, so that no library of theirs is imported.
"""

import array
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MOST_DIMENSIONS = 64
_EXACT_IN_A_FLOAT = 2**53
# Those are sequences too, but NumPy does not take them item by item.
_NOT_NESTED = (str, bytes, bytearray, memoryview, array.array)


def type_name(kind: type) -> str:
    library = kind.__module__.partition(".")[0]
    return kind.__name__ if library in ("builtins", "__main__") else f"{library}.{kind.__name__}"


def has_labels(kind: type) -> bool:
    return hasattr(kind, "columns") or hasattr(kind, "coords")


def _is_nested(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, _NOT_NESTED)


def _refusal(kind: type, lost: str) -> TypeError:
    return TypeError(
        f"as one array, a {type_name(kind)} would lose {lost} (if that is meant, convert it with "
        "numpy.asarray(); a table, with to_numpy() for each column)"
    )


def _check_kind(kind: type, items: Iterable[Any]) -> None:
    """Refuses a type whose values mean more than an array would keep."""
    if issubclass(kind, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask (take its filled() and its mask apart)")
    if hasattr(kind, "units"):
        raise _refusal(kind, "its units")
    is_unknown = issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap, np.matrix)
    if is_unknown and any(getattr(item, "__dict__", None) for item in items if type(item) is kind):
        raise _refusal(kind, "its attributes")


def _null_test(kind: type) -> Any:
    """A column's method that finds its nulls: in pandas, or in Arrow and polars."""
    return getattr(kind, "isna", None) or getattr(kind, "is_null", None)


def _is_tabular(kind: type) -> bool:
    return not issubclass(kind, np.ndarray) and bool(hasattr(kind, "columns") or _null_test(kind))


def _columns(table: Any) -> Iterable[Any]:
    kind = type(table)
    if not hasattr(kind, "columns"):
        return [table]
    if hasattr(kind, "items"):
        return (column for _, column in table.items())
    return table.get_columns() if hasattr(kind, "get_columns") else [*table.columns]


def _column_loss(column: Any, dtype: np.dtype[Any]) -> str | None:
    if (find_nulls := _null_test(type(column))) is None:
        return "the types of its columns"
    own = column.dtype if hasattr(column, "dtype") else column.type
    if not isinstance(own, np.dtype) and np.asarray(find_nulls(column)).any():
        return "its nulls"
    if getattr(own, "tz", None) or getattr(own, "time_zone", None):
        return "its time zone"
    if isinstance(own, np.dtype) and own == dtype:
        return None
    values = np.asarray(column)
    if not np.can_cast(values.dtype, dtype) or _changed(values, dtype) is not None:
        return f"values of a column of {own}, which {dtype} does not hold"
    return None


def _check_table(table: Any, dtype: np.dtype[Any]) -> None:
    """Refuses a table or a column that an array of `dtype` would not hold exactly."""
    for column in _columns(table):
        if lost := _column_loss(column, dtype):
            raise _refusal(type(table), lost)


def _check_alike(items: list[Any], kinds: set[type]) -> None:
    # Python's own numbers have no dtype to lose, nor texts their ends in the longest.
    if len(items) > 1 and any(hasattr(kind, "dtype") for kind in kinds):
        dtypes = {np.asarray(item).dtype for item in items if type(item) not in (int, float, bool)}
        if len({dtype.kind if dtype.kind in "SU" else dtype for dtype in dtypes}) > 1:
            raise TypeError(
                "these would become one array of one dtype (take each array by itself, or cache a "
                "dict of them)"
            )


def _changed(leaf: Any, dtype: np.dtype[Any]) -> Any:
    """What an array of `dtype` would hold as something else, in a leaf or a column; or None."""
    own = np.asarray(leaf)
    if dtype.kind in "fc" and own.dtype.kind in "iu":
        large = own[(own > _EXACT_IN_A_FLOAT) | (own < -_EXACT_IN_A_FLOAT)]
        rounded = zip(large.tolist(), large.astype(dtype).real, strict=True)
        return next((number for number, kept in rounded if number != int(kept)), None)
    if dtype.kind in "SUmM" and own.dtype.kind != dtype.kind:
        return leaf
    return leaf if isinstance(leaf, str | bytes) and own.item() != leaf else None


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
    tables: list[Any] = []
    for _ in range(_MOST_DIMENSIONS + 1):
        kinds = set(map(type, level))
        for kind in kinds:
            _check_kind(kind, level)
        _check_alike(level, kinds)
        if tabular := set(filter(_is_tabular, kinds)):
            tables += [item for item in level if type(item) in tabular]
        nesting = set(filter(_is_nested, kinds))
        leaves += [item for item in level if type(item) not in nesting] if nesting else level
        if not nesting:
            break
        # Each once, since a list may contain itself.
        nested = {id(item): item for item in level if type(item) in nesting}
        level = list(itertools.chain.from_iterable(nested.values()))
    whole = np.asanyarray(data)
    if type(whole) is not np.ndarray and np.ma.is_masked(whole):  # as netCDF's variables give
        raise _refusal(type(data), "its mask")
    whole = np.asarray(whole)
    if whole.dtype.hasobject and not isinstance(data, np.ndarray):
        odd = next((leaf for leaf in leaves if np.asarray(leaf).dtype.hasobject), data)
        raise TypeError(
            f"no dtype holds this {type_name(type(odd))}, and an array of objects would hold only "
            "pointers to Python's own memory"
        )
    for table in tables:
        _check_table(table, whole.dtype)
    for leaf in _suspects(leaves, whole.dtype) if _is_nested(type(data)) else ():
        if (changed := _changed(leaf, whole.dtype)) is not None:
            raise TypeError(
                f"the {type_name(type(changed))} {changed!r} would change in an array of "
                f"{whole.dtype} (give each type an array of its own, or choose a dtype with "
                "numpy.array)"
            )
    return whole
