"""Lays a tree of containers, arrays, tensors and tables out in a slice, and finds it there again.

The bytes of each leaf come first, aligned, and then a description in JSON. In that, None, numbers
and texts stand for themselves, and anything else is a list: a tag, and what its reader takes. A
reader is chosen by tag from the tables here, so a slice can never name code to run.

Every type is matched exactly. A subclass would come back as its base, and is refused.
"""

import datetime
import decimal
import functools
import importlib
import json
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _exact, _npy
from ._errors import invalid
from ._once import Allocate, Copy

Node: TypeAlias = Any

_FORMAT = b'{"cached": '
_ALIGNMENT = 64
_KINDS = "use NumPy arrays, tensors, or tables of Arrow or pandas"
_PLAIN = {type(None), bool, int, float, str}
# Each has write(writer, value) and read(reader, *node), and is imported when a value needs it.
_LIBRARIES = {"torch": "._tree_torch", "pyarrow": "._tree_arrow", "pandas": "._tree_pandas"}

_MICRO = datetime.timedelta(microseconds=1)
# Small values that labels and columns of objects often hold: to text, and back.
_TEXTUAL: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    bytes: (bytes.hex, bytes.fromhex),
    complex: (repr, complex),
    decimal.Decimal: (str, decimal.Decimal),
    datetime.date: (str, datetime.date.fromisoformat),
    datetime.time: (str, datetime.time.fromisoformat),
    datetime.datetime: (str, datetime.datetime.fromisoformat),
    datetime.timedelta: (lambda span: str(span // _MICRO), lambda text: int(text) * _MICRO),
    uuid.UUID: (str, uuid.UUID),
}
_FROM_TEXT = {kind.__name__: parse for kind, (_, parse) in _TEXTUAL.items()}


class Refused(TypeError):
    """A value would not come back as it is. Each container on the way out adds its key."""

    def __init__(self, what: str, remedy: str = "") -> None:
        super().__init__(what, remedy)
        self.keys: list[object] = []

    def explain(self) -> TypeError:
        what, remedy = self.args
        place = "".join(f"[{key!r}]" for key in reversed(self.keys))
        return TypeError(
            f"cannot cache {what}" + (place and f" at {place}") + (remedy and f" ({remedy})")
        )


def _library(name: str) -> Any:
    return importlib.import_module(_LIBRARIES[name], __package__)


def library_of(value: object) -> str | None:
    """By the packages that its class and its bases come from. Asking so imports none of them."""
    libraries = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    return next((name for name in _LIBRARIES if name in libraries), None)


class Writer:
    """Plans the layout first, since the slice's size must be known before anything is copied."""

    def __init__(self) -> None:
        self._size = 0
        self._parts: list[tuple[int, int, Callable[[memoryview], object]]] = []
        self._offsets: dict[Hashable, int] = {}

    def place(self, size: int, fill: Callable[[memoryview], object], same: Hashable = None) -> int:
        """Returns an offset. Leaves with an equal `same` are tied, and are stored once."""
        if size == 0:
            return 0
        same = object() if same is None else same
        if same not in self._offsets:
            offset = self._offsets[same] = -(-self._size // _ALIGNMENT) * _ALIGNMENT
            self._parts.append((offset, size, fill))
            self._size = offset + size
        return self._offsets[same]

    def add(self, value: Any) -> Node:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind in (list, tuple):
            return [kind.__name__, self.add_all(value)]
        if kind is dict:
            return ["dict", self.add_all([*value]), [self.add_at(*each) for each in value.items()]]
        if kind is OrderedDict:  # a state_dict() has its modules' versions in an attribute
            return ["OrderedDict", self.add(dict(value)), self.add(vars(value))]
        if kind is np.ndarray and value.dtype.kind == "O":
            return self._add_objects(value.ravel().tolist(), value.shape)
        if isinstance(value, np.ndarray):
            return self._add_array(value)
        if isinstance(value, np.generic):
            return ["item", self._add_array(np.asarray(value))]
        if kind in _TEXTUAL:
            show, parse = _TEXTUAL[kind]
            if repr(parse(text := show(value))) != repr(value):
                raise Refused(repr(value), "give it a fixed offset from UTC")
            return [kind.__name__, text]
        if library := library_of(value):
            return [library, *_library(library).write(self, value)]
        remedy = "make it a dict" if hasattr(value, "keys") else _KINDS
        raise Refused(f"a {_exact.type_name(kind)}", remedy)

    def add_at(self, key: object, value: Any, add: Callable[[Any], Node] | None = None) -> Node:
        try:
            return (add or self.add)(value)
        except Refused as refusal:
            refusal.keys.append(key)
            raise

    def add_all(self, values: list[Any] | tuple[Any, ...]) -> Node:
        if set(map(type, values)) <= _PLAIN:
            return values
        return [self.add_at(*each) for each in enumerate(values)]

    def _add_objects(self, items: list[Any], shape: tuple[int, ...]) -> Node:
        """Parquet gives a list as an array in each row. Joined, those need one description."""
        if set(map(type, items)) - {type(None)} == {np.ndarray}:
            rows = [item for item in items if item is not None]
            dtype = rows[0].dtype
            if all(row.ndim == 1 and row.dtype == dtype for row in rows) and not dtype.names:
                lengths = np.array([-1 if item is None else len(item) for item in items], np.int64)
                return [
                    "rows",
                    shape,
                    self.add(np.concatenate(rows, dtype=dtype)),
                    self.add(lengths),
                ]
        return ["objects", shape, self.add_all(items)]

    def _add_array(self, value: NDArray[Any]) -> Node:
        try:
            array = _exact.one_array(value)
            header = _npy.Header.of(array)
        except TypeError as error:
            raise Refused(f"this {_exact.type_name(type(value))}", str(error)) from None
        if type(value) not in (np.ndarray, np.memmap):
            raise Refused(f"a {_exact.type_name(type(value))}", "convert it with numpy.asarray()")
        same = (array.__array_interface__["data"][0], array.strides, header)
        offset = self.place(header.size, lambda data: np.copyto(header.view(data), array), same)
        return ["array", offset, self.add(header.fields())]

    def write(self, value: object, allocate: Allocate) -> bytes:
        """Returns the slice's metadata."""
        try:
            text = json.dumps(self.add(value), separators=(",", ":")).encode()
        except Refused as refusal:
            raise refusal.explain() from None
        except RecursionError:
            raise TypeError("cannot cache a container that contains itself") from None

        def describe(data: memoryview) -> None:
            data[:] = text

        start = self.place(len(text), describe)
        whole = memoryview(allocate(self._size))
        for offset, size, fill in self._parts:
            fill(whole[offset : offset + size])
        return json.dumps({"cached": 1, "description": start}).encode()


def is_tree(copy: Copy) -> bool:
    return copy.metadata.startswith(_FORMAT)


def _rows(joined: NDArray[Any], lengths: NDArray[Any]) -> Iterator[NDArray[Any] | None]:
    end = 0
    for length in lengths.tolist():
        yield None if length < 0 else joined[end : (end := end + length)]


class Reader:
    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._data = copy.data

    @functools.cached_property
    def tensors(self) -> Any:
        from .torch._memory import Views

        return Views(self._copy.slice._held())

    def bytes_at(self, offset: int, size: int) -> memoryview:
        if not 0 <= offset <= offset + size <= len(self._data):
            raise ValueError(f"{size} bytes at offset {offset} are outside it")
        return self._data[offset : offset + size]

    def get(self, node: Node) -> Any:
        if type(node) in _PLAIN:
            return node
        match node:
            case ["array", offset, fields]:
                header = _npy.Header.from_fields(self.get(fields))
                return header.view(self.bytes_at(offset, header.size))
            case ["objects", shape, items]:
                return np.fromiter(self.get_all(items), object).reshape(shape)
            case ["rows", shape, joined, lengths]:
                return np.fromiter(_rows(self.get(joined), self.get(lengths)), object).reshape(
                    shape
                )
            case ["list", items]:
                return self.get_all(items)
            case ["tuple", items]:
                return tuple(self.get_all(items))
            case ["dict", keys, values]:
                return dict(zip(self.get_all(keys), self.get_all(values), strict=True))
            case ["OrderedDict", items, attributes]:
                ordered = OrderedDict(self.get(items))
                vars(ordered).update(self.get(attributes))
                return ordered
            case ["item", array]:
                return self.get(array)[()]
            case [library, *rest] if library in _LIBRARIES:
                return _library(library).read(self, *rest)
            case [kind, text]:
                return _FROM_TEXT[kind](text)
        raise ValueError(f"it describes an unknown {node!r:.40}")

    def get_all(self, nodes: list[Node]) -> list[Any]:
        return nodes if set(map(type, nodes)) <= _PLAIN else [*map(self.get, nodes)]

    def read(self, what: str) -> Any:
        try:
            metadata = json.loads(self._copy.metadata)
            if metadata["cached"] != 1:
                raise ValueError(f"its format {metadata['cached']} is a later pinmem's")
            return self.get(json.loads(bytes(self._data[metadata["description"] :])))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise invalid(f"{what} cannot be read: {error} (remove it, and build again)") from error
