"""DataFrames and Series in a tree, column by column, each as the arrays that pandas keeps it in.

The way through an Arrow table would copy every column that has a NaN, a mask or booleans, and would
change labels that are no texts and columns of objects. Only what pandas itself keeps in Arrow is
stored as Arrow.
"""

from typing import Any

import numpy as np
import pandas as pd

from ._exact import type_name
from ._tree import Node, Reader, Refused, Writer

_MASKED = {"b": "BooleanArray", "i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray"}
_MISSING = {"NA": pd.NA, "NaT": pd.NaT}
_SCALARS = (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval)


def _named(dtype: Any) -> str:
    """The text from which pandas makes this dtype."""
    try:
        if type(dtype).construct_from_string(str(dtype)) == dtype:
            return str(dtype)
    except (TypeError, ValueError):
        pass
    raise Refused(f"the dtype {dtype}", "tz_convert() it to a zone by name")


def _write_values(writer: Writer, column: Any) -> Node:
    """Of a Series, or of an Index of one level."""
    dtype, array = column.dtype, column.array
    kind = type(array)
    if isinstance(dtype, np.dtype):
        return ["numpy", writer.add(np.asarray(column))]
    if kind in {getattr(pd.arrays, name) for name in _MASKED.values()}:
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0))
        return ["masked", writer.add(values), writer.add(array.isna())]
    if kind is pd.Categorical:
        return [
            "categorical",
            writer.add(array.codes),
            writer.add(array.categories),
            bool(array.ordered),
        ]
    if kind is pd.arrays.DatetimeArray:
        return ["zoned", writer.add(array.asi8), _named(dtype)]
    if kind is pd.arrays.PeriodArray:
        return ["periods", writer.add(array.asi8), _named(dtype)]
    if kind is pd.arrays.IntervalArray:
        return ["intervals", writer.add(array.left), writer.add(array.right), array.closed]
    if type(dtype) is pd.StringDtype:
        texts = (
            array.to_numpy(object, na_value=None).tolist()
            if dtype.storage == "python"
            else array.__arrow_array__()
        )
        return ["texts", writer.add(texts), dtype.storage, dtype.na_value is pd.NA]
    if type(dtype) is pd.ArrowDtype:
        return ["arrow", writer.add(array.__arrow_array__())]
    raise Refused(f"the dtype {dtype} of a {type_name(kind)}", "convert it with astype()")


def _read_values(reader: Reader, node: Node) -> Any:
    match [node[0], *reader.get_all(node[1:])]:
        case ["numpy", values]:
            return values
        case ["masked", values, mask]:
            return getattr(pd.arrays, _MASKED[values.dtype.kind])(values, mask)
        case ["categorical", codes, categories, ordered]:
            return pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(categories, ordered))
        case ["zoned", ticks, dtype]:
            zoned = pd.DatetimeTZDtype.construct_from_string(dtype)
            return pd.DatetimeIndex(ticks, dtype=zoned, copy=False).array
        case ["periods", ordinals, dtype]:
            return pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(dtype))
        case ["intervals", left, right, closed]:
            return pd.arrays.IntervalArray.from_arrays(left, right, closed)
        case ["texts", texts, storage, uses_na]:
            dtype = pd.StringDtype(storage) if uses_na else pd.StringDtype(storage, np.nan)
            return pd.array(texts, dtype) if storage == "python" else dtype.__from_arrow__(texts)
        case ["arrow", chunks]:
            return pd.arrays.ArrowExtensionArray(chunks)
    raise ValueError(f"it describes an unknown column {node!r:.40}")


def _write_index(writer: Writer, index: Any) -> Node:
    if type(index) is pd.MultiIndex:
        parts = ([*index.levels], [*index.codes], [*index.names])
        return ["MultiIndex", *map(writer.add, parts)]
    if type(index) is pd.RangeIndex:
        return ["RangeIndex", *map(writer.add, (index.start, index.stop, index.step, index.name))]
    step = index.freq if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    try:
        nameable = step is None or pd.tseries.frequencies.to_offset(step.freqstr) == step
    except ValueError:
        nameable = False
    if not nameable:
        raise Refused(f"an index with the frequency {step!r}", "set its freq to None")
    values = _write_values(writer, index)
    return ["Index", values, writer.add(index.name), None if step is None else step.freqstr]


def _write_columns(writer: Writer, frame: Any) -> Node:
    dtypes = [*frame.dtypes]
    if dtypes and all(isinstance(each, np.dtype) and each == dtypes[0] != "O" for each in dtypes):
        # One block: a wide frame opens at once, and its to_numpy() is in the slice too.
        return ["block", writer.add(frame.to_numpy())]
    add = lambda column: _write_values(writer, column)  # noqa: E731
    return ["columns", [writer.add_at(label, column, add) for label, column in frame.items()]]


def _series(values: Any) -> Any:
    # With the dtype, or pandas would turn objects into texts or times.
    return pd.Series(values, dtype=values.dtype, copy=False)


def _read_columns(reader: Reader, node: Node, rows: int) -> Any:
    if node[0] == "block":
        return pd.DataFrame(reader.get(node[1]), copy=False)
    arrays = (_read_values(reader, each) for each in node[1])
    # A Series costs more than all else of a column, so only where it keeps a dtype.
    columns = (_series(each) if each.dtype.kind in "OSU" else each for each in arrays)
    return pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(rows), copy=False)


def write(writer: Writer, value: Any) -> Node:
    kind = type(value)
    if kind is pd.DataFrame:
        body, labels = _write_columns(writer, value), value.columns
    elif kind is pd.Series:
        body, labels = _write_values(writer, value), value.name
    elif isinstance(value, pd.Index) and getattr(pd, kind.__name__, None) is kind:
        return _write_index(writer, value)
    elif isinstance(value, pd.api.extensions.ExtensionArray):
        return ["array", _write_values(writer, _series(value))]
    elif kind in _SCALARS:
        return ["scalar", _write_values(writer, pd.Index([value]))]
    elif value is pd.NA or value is pd.NaT:
        return ["missing", "NA" if value is pd.NA else "NaT"]
    else:
        raise Refused(f"a {type_name(kind)}", "make it a pandas.DataFrame or a pandas.Series")
    rest = (labels, value.index, value.attrs, value.flags.allows_duplicate_labels)
    return [kind.__name__, body, *map(writer.add, rest)]


def read(reader: Reader, *node: Node) -> Any:
    match node:
        case ["DataFrame" | "Series" as kind, body, *rest]:
            labels, index, attrs, duplicates = reader.get_all(rest)
            if kind == "Series":
                value = _series(_read_values(reader, body))
                value.name = labels
            else:
                value = _read_columns(reader, body, len(index))
                value.columns = labels
            value.index, value.attrs = index, attrs
            value.flags.allows_duplicate_labels = duplicates
            return value
        case ["MultiIndex", *parts]:
            levels, codes, names = reader.get_all(parts)
            return pd.MultiIndex(levels, codes, names=names, copy=False, verify_integrity=False)
        case ["RangeIndex", *parts]:
            start, stop, step, name = reader.get_all(parts)
            return pd.RangeIndex(start, stop, step, name=name)
        case ["Index", body, name, step]:
            values = _read_values(reader, body)
            index = pd.Index(values, values.dtype, False, reader.get(name), tupleize_cols=False)
            if step is not None:
                index.freq = step
            return index
        case ["array", body]:
            return _series(_read_values(reader, body)).array
        case ["scalar", body]:
            return _series(_read_values(reader, body)).iloc[0]
        case ["missing", which]:
            return _MISSING[which]
    raise ValueError(f"it describes an unknown {node!r:.40}")
