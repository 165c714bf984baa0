"""What the tests of tables and of exactness share."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pinmem


def round_trip(value):
    """What a later caller gets."""
    pinmem.remove("data", missing_ok=True)
    pinmem.cached("data", lambda: value)
    return pinmem.cached("data", lambda: pytest.fail("built again"))


TIMES = pd.to_datetime(["2021-03-28 00:30", None, "2021-03-28 03:30"])
COLUMNS = {
    "ids": [2**60 + 1, 2, 3],
    "unsigned": np.array([2**64 - 1, 0, 1], "u8"),
    "floats": np.array([0.5, np.nan, np.inf], "f4"),
    "flags": [True, False, True],
    "complex": [1j, 2, 3],
    "times": TIMES.as_unit("s"),
    "spans": TIMES - TIMES[0],
    "zoned": TIMES.tz_localize("Europe/Paris"),
    "utc": TIMES.tz_localize("UTC"),
    "offset": TIMES.tz_localize(datetime.timezone(datetime.timedelta(hours=-3.5))),
    "periods": TIMES.to_period("M"),
    "nullable": pd.array([2**60 + 1, None, 3], "Int64"),
    "maybe": pd.array([True, None, False], "boolean"),
    "nan or null": pd.arrays.FloatingArray(
        np.array([np.nan, 0, 1]), np.array([False, True, False])
    ),
    "categories": pd.Categorical(["b", None, "a"], ["b", "unused", "a"], ordered=True),
    "bins": pd.cut([1, 5, 9], 2),
    "intervals": pd.arrays.IntervalArray.from_breaks([0, 1, 2, 3], closed="left"),
    "texts": ["a", None, "ccc"],
    "arrow texts": pd.array(["a", None, ""], "string[pyarrow]"),
    "python texts": pd.array(["a", None, ""], "string[python]"),
    "arrow": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int8()))),
    "objects": pd.Index(["a", None, np.nan], dtype=object),
    "mixed": pd.Index([2**70, datetime.date(2020, 1, 1), pd.NA], dtype=object),
    "stamps": pd.Index(
        [pd.Timestamp("2020", tz="Asia/Tokyo"), pd.NaT, pd.Period("2020Q1")], dtype=object
    ),
    "tuples": pd.Index([(1, 2), (3, 4), (5, 6)], tupleize_cols=False),
}
