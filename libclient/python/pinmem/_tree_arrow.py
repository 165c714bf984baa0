"""Arrow tables, batches and arrays in a tree, each as an IPC stream that is read in place.

Reading a schema hands the bytes of each extension type to whichever Python class has registered its
name, and some of those unpickle them. So a schema is first read with its extensions disguised, and
only those that Arrow or pandas define get through.
"""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ._exact import type_name
from ._tree import Node, Reader, Refused, Writer

_EXTENSION, _DISGUISED = b"ARROW:extension:name", b"ARROW:extension:n@me"
_HARMLESS = {
    b"arrow.bool8",
    b"arrow.fixed_shape_tensor",
    b"arrow.json",
    b"arrow.opaque",
    b"arrow.uuid",
    b"pandas.interval",
    b"pandas.period",
}
_PREFIX_BYTES = 8  # of a message: a marker, and the length of the rest


def _extensions(field: Any) -> Iterator[bytes]:
    if (name := (field.metadata or {}).get(_DISGUISED)) is not None:
        yield name
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    for index in range(kind.num_fields):
        yield from _extensions(kind.field(index))


def _vetted(schema: bytes) -> bytes:
    """A schema's message, written anew, so that it holds nothing but what was looked at."""
    if _EXTENSION not in schema:
        return schema
    disguised = pa.ipc.read_schema(pa.py_buffer(schema.replace(_EXTENSION, _DISGUISED)))
    for field in disguised:
        for name in set(_extensions(field)) - _HARMLESS:
            raise ValueError(
                f"column {field.name!r} has the extension type {name.decode(errors='replace')}, "
                "whose reader could run code"
            )
    return bytes(disguised.serialize()).replace(_DISGUISED, _EXTENSION)


class _Stream(io.RawIOBase):
    """A private copy of the schema, which nobody can change once vetted, and then the slice."""

    def __init__(self, data: memoryview) -> None:
        end = _PREFIX_BYTES + int.from_bytes(data[4:_PREFIX_BYTES], "little")
        schema = bytes(data[:end])
        if not schema.startswith(b"\xff\xff\xff\xff" + (end - _PREFIX_BYTES).to_bytes(4, "little")):
            raise ValueError("a table does not begin with a schema")
        self._parts = [memoryview(_vetted(schema)), data[end:]]

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        index = 0 if self._parts[0] else 1
        taken, self._parts[index] = self._parts[index][:size], self._parts[index][size:]
        return taken


def _stream_to(sink: Any, table: Any) -> None:
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
        stream.write(table)


def _check(field: Any, kind: str) -> None:
    """Arrow writes some types that it cannot read, such as a dictionary of an extension type."""
    schema = pa.schema([field])
    try:
        message = _vetted(bytes(schema.serialize()))
    except ValueError as error:
        raise Refused(f"this pyarrow.{kind}: {error}", "cast it to its storage type") from None
    with contextlib.suppress(TypeError, ValueError):
        if pa.ipc.read_schema(pa.py_buffer(message)).equals(schema):
            return
    raise Refused(f"the Arrow type {field.type} of column {field.name!r}", "cast it")


def write(writer: Writer, value: Any) -> Node:
    if type(value) in (pa.Table, pa.RecordBatch):
        kind, table = type(value).__name__, value
    elif isinstance(value, pa.ChunkedArray):
        kind, table = "ChunkedArray", pa.table([value], [""])
    elif isinstance(value, pa.Array):
        kind, table = "Array", pa.record_batch([value], [""])
    else:
        raise Refused(f"a {type_name(type(value))}", "make it a pyarrow.Table")
    for field in table.schema:
        _check(field, kind)
    counter = pa.MockOutputStream()
    _stream_to(counter, table)

    def fill(data: memoryview) -> None:
        _stream_to(pa.FixedSizeBufferWriter(pa.py_buffer(data)), table)

    return [kind, writer.place(counter.size(), fill), counter.size()]


def read(reader: Reader, kind: str, offset: int, size: int) -> Any:
    source = pa.PythonFile(_Stream(reader.bytes_at(offset, size)), mode="r")
    stream = pa.ipc.open_stream(source)
    table = stream.read_next_batch() if kind in ("RecordBatch", "Array") else stream.read_all()
    table.validate()
    return table.column(0) if kind in ("ChunkedArray", "Array") else table
