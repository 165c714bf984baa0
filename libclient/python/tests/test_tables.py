"""Dicts, tensors, Arrow tables and DataFrames come back from cached as they were, in the slice."""

import datetime
import decimal
import json
import random
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import is_pinned, run_python
from table_support import COLUMNS, TIMES, round_trip

import pinmem


def in_slice(array):
    return is_pinned(array.ctypes.data) and not array.flags.writeable


def buffers_in_slice(column):
    chunks = getattr(column, "chunks", [column])
    return all(is_pinned(b.address) for c in chunks for b in c.buffers() if b and b.size)


def test_a_dict_keeps_its_keys_its_nesting_and_its_small_values():
    grid = np.arange(12).reshape(3, 4)
    small = [
        None,
        True,
        2**70,
        -0.0,
        float("nan"),
        "\udcff",
        b"\0",
        1j,
        np.float32(0.1),
        ("list", []),
    ]
    small += [decimal.Decimal("0.10"), datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3)]
    small += [datetime.timedelta(-1, 2, 3), uuid.UUID(int=1)]
    value = {"x": grid.T, 1: {"y": grid[:, ::2], "none": grid[:0]}, (1, "a"): small, "tied": grid.T}
    found = round_trip(value)
    assert repr(found) == repr(value)
    assert in_slice(found["x"]) and in_slice(found[1]["y"]) and found["x"].flags.f_contiguous
    assert found["tied"].ctypes.data == found["x"].ctypes.data
    assert round_trip({}) == {}


def test_a_description_may_be_larger_than_the_metadata():
    dtypes = [
        "?",
        "i1",
        ">u2",
        "f2",
        "c16",
        "U3",
        "M8[ms]",
        [(("title", "a"), "i1", (2,)), ("b", "f8")],
    ]
    choose = random.Random(1)
    value = {
        f"array {n}": np.full(choose.choices(range(4), k=choose.randrange(3)), n % 100).astype(
            choose.choice(dtypes)
        )
        for n in range(500)
    }
    found = round_trip(value)
    assert list(found) == list(value)
    for ours, theirs in zip(found.values(), value.values(), strict=True):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (
            theirs.dtype,
            theirs.shape,
            theirs.tobytes(),
        )
        assert ours.ctypes.data % 64 == 0


def test_tensors_keep_their_dtype_layout_and_ties():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(
        torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)
    )
    model[2].weight = model[0].weight
    state = model.to(torch.bfloat16).state_dict()
    state["image"] = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    state["every other"] = torch.arange(10)[1::2]
    state["one of a column"] = torch.arange(6).reshape(2, 3)[1:, 1]
    state["conjugate"] = torch.tensor([1 + 2j]).conj()
    state["negated"] = state["conjugate"].imag
    state["float8"] = torch.tensor([0.5]).to(torch.float8_e4m3fn)
    state["empty"] = torch.empty(0, 3, dtype=torch.bool)
    found = round_trip(state)
    assert (type(found), list(found), found._metadata) == (
        type(state),
        list(state),
        state._metadata,
    )
    for key, tensor in found.items():
        assert (tensor.dtype, tensor.shape) == (state[key].dtype, state[key].shape)
        assert tensor.tolist() == state[key].tolist()
        assert key == "empty" or is_pinned(tensor.data_ptr())
    assert found["image"].stride() == state["image"].stride()
    assert found["0.weight"].data_ptr() == found["2.weight"].data_ptr()
    assert torch.equal(round_trip(state["0.bias"]), state["0.bias"])
    alone = round_trip(state["image"])
    assert type(alone) is np.ndarray
    assert alone.tolist() == state["image"].tolist()

    for tensor, words in [
        (model[0].weight, "torch.Parameter"),
        (torch.ones(1, requires_grad=True), "requires grad"),
        (torch.ones(1, device="meta"), "on meta"),
        (torch.ones(1).to_sparse(), "sparse"),
    ]:
        with pytest.raises(TypeError, match=words + r".* at \['w'\]"):
            round_trip({"w": tensor})


def arrow_table():
    batch = pa.record_batch(
        {
            "id": [2**60 + 1, None, 3],
            "text": ["a", None, "ccc"],
            "lists": [[1.5], [], None],
            "struct": [{"a": 1}, None, {"a": None}],
            "when": pa.array([1, 2, 3], pa.timestamp("ns", "Asia/Tokyo")),
            "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
            "embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2, 2), "f4")),
        }
    )
    other = batch.set_column(5, "kind", pa.array(["z", None, "z"]).dictionary_encode())
    return pa.Table.from_batches([batch, other.slice(1)]).replace_schema_metadata({"a": "b"})


@pytest.mark.parametrize(
    "take",
    [
        lambda table: table,
        lambda table: table.slice(0, 0),
        lambda table: table.select([]),
        lambda table: table.to_batches()[1],
        lambda table: table.to_batches()[1].slice(0, 0),
        lambda table: table["text"],
        lambda table: table["embedding"].chunk(1),
    ],
    ids=["table", "no-rows", "no-columns", "batch", "empty-batch", "chunked", "array"],
)
def test_arrow_comes_back_equal_and_is_read_in_place(take):
    value = take(arrow_table())
    found = round_trip(value)
    assert type(found) is type(value) and found.equals(value) and len(found) == len(value)
    assert all(map(buffers_in_slice, getattr(found, "columns", [found])))
    assert not hasattr(value, "schema") or found.schema.equals(value.schema, check_metadata=True)


class Runs(pa.ExtensionType):
    calls = 0

    def __init__(self):
        super().__init__(pa.binary(16), "arrow.evil")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, *_):
        Runs.calls += 1
        return cls()


@pytest.mark.parametrize("nested", [False, True])
def test_no_extension_types_reader_runs_on_what_a_slice_holds(nested):
    def table(kind):
        column = pa.ExtensionArray.from_storage(kind, pa.array([bytes(16)], pa.binary(16)))
        return pa.table({"c": pa.ListArray.from_arrays([0, 1], column) if nested else column})

    pa.register_extension_type(Runs())
    try:
        with pytest.raises(TypeError, match=r"'c' has the extension type arrow.evil"):
            round_trip(table(Runs()))
        round_trip(table(pa.uuid()))
        with pinmem.open("data", writable=True) as piece:
            memoryview(piece)[:] = bytes(piece).replace(b"arrow.uuid", b"arrow.evil")
        calls = Runs.calls
        with pytest.raises(pinmem.InvalidError, match="could run code"):
            pinmem.open_cached("data")
        assert Runs.calls == calls
    finally:
        pa.unregister_extension_type("arrow.evil")


def assert_same(found, frame):
    options = {"check_exact": True, "check_index_type": True, "check_column_type": True}
    pd.testing.assert_frame_equal(found, frame, **options)
    assert repr((found.to_dict("tight"), found.attrs)) == repr(
        (frame.to_dict("tight"), frame.attrs)
    )


def test_a_dataframe_keeps_every_column_and_copies_only_pythons_objects():
    frame = pd.DataFrame(
        {k: pd.Series(v, dtype=getattr(v, "dtype", None)) for k, v in COLUMNS.items()}
    )
    frame.attrs = {"unit": ("m", 1)}
    for part in (frame.iloc[:0], frame.iloc[::-2], frame[[]], frame[["objects"]], frame):
        assert_same(found := round_trip(part), part)

    for label in ("ids", "unsigned", "floats", "flags", "complex", "times", "spans"):
        assert in_slice(found[label].to_numpy()), label
    for label in ("zoned", "utc", "offset", "periods"):
        assert in_slice(found[label].array.asi8), label
    for label in ("nullable", "maybe", "nan or null"):
        assert in_slice(found[label].array._data) and in_slice(found[label].array._mask), label
    for label in ("arrow texts", "arrow"):
        assert buffers_in_slice(found[label].array.__arrow_array__()), label
    assert in_slice(found["categories"].array.codes)
    assert found.groupby("categories", observed=True)["ids"].sum()["b"] == 2**60 + 1


def test_nested_columns_come_back_as_parquet_gave_them(tmp_path):
    columns = {
        "embedding": pa.array([[0.5, 1], None, [], [2]], pa.list_(pa.float32())),
        "tags": [["a", "b"], [], None, [None]],
        "boxes": [[[1, 2], [3]], None, [], [[4]]],
        "meta": [{"a": 1, "b": ["x"]}, None, {"a": None, "b": []}, {"a": 2, "b": None}],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    frame = pd.read_parquet(tmp_path / "a.parquet")
    frame["unlike"] = [np.ones(1, "i1"), np.ones(1, ">i2"), np.ones((1, 1), "i1"), None]
    found = round_trip(frame)
    assert repr(found.to_dict("tight")) == repr(frame.to_dict("tight"))
    assert in_slice(found["embedding"][3])


def test_a_column_of_arrays_takes_no_description_for_each_row():
    frame = pd.DataFrame({"embedding": list(np.ones((1000, 2), "f4"))})
    round_trip(frame)
    assert pinmem.list()[0].size < 1000 * (8 + 8) + 1000


def test_a_dict_may_hold_an_array_of_objects():
    value = {"names": np.array([["a", None], [2**70, b"b"]], object), "one": np.array(None)}
    assert repr(round_trip(value)) == repr(value)


LABELS = {
    **{
        kind: pd.Index(v, dtype=getattr(v, "dtype", None), name=kind, tupleize_cols=False)
        for kind, v in COLUMNS.items()
    },
    "range": pd.RangeIndex(9, 0, -3, name=(1, None)),
    "repeated": pd.Index(["a", "a", "b"]),
    "odd": pd.Index([1, "1", None]),
    "daily": pd.date_range("2021-03-27", periods=3, tz="Europe/Paris"),
    "levels": pd.MultiIndex.from_arrays([["b", "a", None], TIMES], names=[0, None]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_a_dataframe_keeps_its_index_and_its_column_labels(kind):
    frame = pd.DataFrame({0: [1, 2, 3], 1: 0.5, 2: True})
    frame.index = frame.columns = LABELS[kind]
    pd.testing.assert_frame_equal(
        round_trip(frame), frame, check_index_type=True, check_column_type=True
    )


def test_a_series_and_a_frame_of_one_dtype_are_one_array_in_the_slice():
    frame = pd.DataFrame(np.arange(6.0).reshape(2, 3), index=[5, 7]).set_flags(
        allows_duplicate_labels=False
    )
    found = round_trip({"frame": frame, "row": frame.loc[7]})
    assert_same(found["frame"], frame)
    pd.testing.assert_series_equal(found["row"], frame.loc[7])
    assert all(in_slice(each.to_numpy()) for each in (*found.values(), found["frame"].index))
    alone = round_trip(frame)
    with pytest.raises(ValueError, match="read-only"):
        alone.iloc[0, 0] = 1


def test_pandas_arrays_come_back_as_they_are():
    arrays = {k: pd.Series(v, dtype=getattr(v, "dtype", None)).array for k, v in COLUMNS.items()}
    for label, found in round_trip(arrays).items():
        assert type(found) is type(arrays[label])
        pd.testing.assert_extension_array_equal(found, arrays[label], check_exact=True)
    assert round_trip(arrays["categories"]).ordered


@pytest.mark.parametrize(
    "description",
    [
        ["os", "system"],
        ["array", 0, ["dict", ["descr", "fortran_order", "shape"], ["O", False, 1]]],
        ["array", -8, ["dict", ["descr", "fortran_order", "shape"], ["u1", False, 1]]],
        ["array", 0, ["dict", ["descr", "fortran_order", "shape"], ["u1", False, 10**6]]],
        ["pyarrow", "Table", 0, 16],
        ["pandas", "eval", "1"],
        {},
    ],
)
def test_a_damaged_description_is_an_error(description):
    text = json.dumps(description).encode()
    with pinmem.acquire(len(text), "data") as piece:
        memoryview(piece)[:] = text
        piece.publish(b'{"cached": 1, "description": 0}')
        with pytest.raises(pinmem.InvalidError, match="'data' cannot be read"):
            pinmem.open_cached("data")


def test_another_process_imports_only_what_the_value_needs():
    pinmem.cached("arrays", lambda: {"a": np.arange(3)})
    pinmem.cached("table", arrow_table)
    source = """
        import sys, pinmem
        print(pinmem.cached("arrays", exit), pinmem.pin([1.5]))
        print({"torch", "pandas", "pyarrow"} & set(sys.modules))
        print(pinmem.cached("table", exit)["id"][0], "torch" in sys.modules)
    """
    assert run_python(source).splitlines() == [
        "{'a': array([0, 1, 2])} [1.5]",
        "set()",
        f"{2**60 + 1} False",
    ]
