"""cached and pin convert nothing silently: what they cannot keep exactly is refused by name."""

import collections
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from table_support import COLUMNS, TIMES, round_trip

import pinmem


class Subframe(pd.DataFrame):
    pass


class Columnar:
    """As polars has it."""

    columns = ("id", "x")

    def __array__(self, dtype=None, copy=None):
        return np.array([[2**60 + 1, 0.5]])


class Labelled:
    """As xarray has it."""

    coords = ("x",)

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


class Quantity(Labelled):
    """As pint has it."""

    units = "m"


class Variable:
    """As netCDF4 has it."""

    def __array__(self, dtype=None, copy=None):
        return np.ma.array([1, 9999], mask=[False, True])


class Metres(np.ndarray):
    def __array_finalize__(self, _):
        self.unit = "m"


def itself():
    loop = {}
    loop["again"] = loop
    return loop


HOLIDAYS = pd.bdate_range("2021", periods=2, freq="C", holidays=["2021-01-04"])
NOT_CACHED = {
    "Subframe": lambda: Subframe({"a": [1]}),
    r"Sparse.* at \['s'\]": lambda: pd.DataFrame({"s": pd.arrays.SparseArray([1])}),
    r"set at \['t'\]\['o'\]\[1\]": lambda: {"t": pd.DataFrame({"o": [1, {2}]})},
    "frequency": lambda: pd.Series(1, HOLIDAYS),
    "SparseArray": lambda: pd.arrays.SparseArray([1]),
    r"numpy.matrix at \['m'\]": lambda: {"m": np.ones((1, 1)).view(np.matrix)},
    r"numpy.recarray at \['r'\]": lambda: {"r": np.rec.array([(1, 2.5)])},
    "Labelled.*use NumPy arrays": Labelled,
    "pyarrow.Int64Scalar": lambda: pa.scalar(1),
    "dictionary.* column 'bins'": lambda: pa.table(pd.DataFrame({"bins": COLUMNS["bins"]})),
    "tzfile": lambda: pd.Series(TIMES.tz_localize("dateutil/Europe/Paris")),
    "defaultdict.*make it a dict": lambda: collections.defaultdict(list),
    r"MaskedArray at \[0\].*mask": lambda: {0: np.ma.array([1])},
    "holds pointers": lambda: np.array([None]),
    r"\['o'\].*pointers": lambda: {"o": np.zeros(1, [("a", "O")])},
    "contains itself": itself,
}
NOT_ONE_ARRAY = {
    "Columnar": Columnar,
    "Metres": lambda: [np.ones(2).view(Metres)],
    "Quantity.*units": lambda: [Quantity()],
    "Variable.*mask": Variable,
    "pandas.Series.*nulls": lambda: [pd.Series([1, None], dtype="Int64")],
    f"int {2**60 + 1} .* float64": lambda: [[0.5], [2**60 + 1]],
    f"int {2**63 + 1} ": lambda: (-1, 2**63 + 1),
    f"int {2**53 + 1} ": lambda: collections.deque([np.int64(2**53 + 1), 0.5]),
    f"int {-(2**53) - 1} .* complex": lambda: [-(2**53) - 1, 1j],
    "int 1 .* <U": lambda: [1, "a"],
    "bytes b'a' ": lambda: [b"a", "b"],
    r"str 'a\\x00'": lambda: ["a\0", "b"],
    "int 5 .* timedelta": lambda: [np.timedelta64(1, "s"), 5],
    "this int": lambda: [1, 2**70],
    "decimal.Decimal": lambda: [decimal.Decimal(1)],
}
NOT_PINNED = {
    "pandas.DataFrame": lambda: pd.DataFrame({"id": [2**60 + 1], "x": [0.5]}),
    "pandas.IntegerArray": lambda: pd.array([1, None]),
    "pyarrow.Table": lambda: pa.table({"id": [2**60 + 1], "x": [0.5]}),
    "pyarrow.Int64Array": lambda: pa.array([2**60 + 1, None]),
    "pandas.Categorical.*nulls": lambda: pd.Categorical([2**60 + 1, None]),
    "pandas.DataFrame.*nulls": lambda: pd.DataFrame({"x": pd.array([0.5, None], "Float64")}),
    "pandas.DataFrame.*uint64": lambda: pd.DataFrame({"a": [2**63 + 1], "b": [-1]}),
    "pyarrow.TimestampArray.*zone": lambda: pa.array([1], pa.timestamp("s", "Asia/Tokyo")),
    "pyarrow.RecordBatch.*nulls": lambda: pa.record_batch({"x": [0.5, None]}),
    "this dict": lambda: {"a": np.ones(1)},
}


@pytest.mark.parametrize(("words", "make"), (NOT_CACHED | NOT_ONE_ARRAY).items())
def test_cached_names_what_it_cannot_keep(words, make):
    with pytest.raises(TypeError, match=words):
        pinmem.cached("data", make)
    assert pinmem.list() == []


@pytest.mark.parametrize(("words", "make"), (NOT_PINNED | NOT_ONE_ARRAY).items())
def test_pin_names_what_it_cannot_keep(words, make):
    with pytest.raises(TypeError, match=words):
        pinmem.pin(make())


def test_pin_takes_what_an_array_holds_exactly(tmp_path):
    for data in ([2**60, 0.5, True], [2**64 - 1], ["a", "b\0c"], [[], []], 2**60 + 1):
        assert pinmem.pin(data).tolist() == data
    mapped = np.memmap(tmp_path / "file", "u1", "w+", shape=2)
    for data in (mapped, bytearray(2), range(2), np.rec.array([(1, 2.5)])):
        assert pinmem.pin(data).tolist() == np.asarray(data).tolist()


def test_pin_takes_tables_and_columns_whose_values_one_array_holds():
    frame = pd.DataFrame({"id": [2**60, 2], "x": np.array([0.5, np.nan], "f4")}, index=["a", "b"])
    table = pa.table({"id": [2**60, 2], "x": [0.5, np.nan]})
    columns = (frame["id"], frame["x"], frame["id"].astype("Int64"), table["id"], table["x"])
    others = (pd.Categorical([3, 1]), TIMES, [frame, frame], pa.py_buffer(b"ab"), Labelled())
    for data in (frame, frame[["id"]], table, *columns, *others):
        np.testing.assert_array_equal(pinmem.pin(data), np.asarray(data), strict=True)


def test_pin_takes_a_tensor_with_attributes():
    torch = pytest.importorskip("torch")
    weight = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    weight.initialized = True
    assert pinmem.pin(weight).tolist() == [1, 1]


def test_a_matrix_becomes_the_array_of_its_values():
    matrix = np.arange(4).reshape(2, 2).view(np.matrix)
    for found in (pinmem.pin(matrix), round_trip(matrix)):
        assert (type(found), found.tolist()) == (np.ndarray, [[0, 1], [2, 3]])
