"""The header of a .npy file, which also describes a plain array in a slice's metadata.

NumPy's public functions read neither version 3.0 nor a header of more than 10,000 bytes.
"""

import ast
import contextlib
import math
import re
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from . import _arrays, _checks
from ._errors import invalid

MAGIC = b"\x93NUMPY"
# Enough for tens of thousands of fields. Python's parser is not made for much more.
MAX_HEADER = 1 << 20
# The size of the length field and the encoding, by major version.
_VERSIONS = {1: (2, "latin-1"), 2: (4, "latin-1"), 3: (4, "utf-8")}


@dataclass(frozen=True)
class Header:
    """All of an array but its bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: _arrays.Order

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Header":
        dtype = _checks.plain_dtype(array.dtype)
        if dtype.names:
            offsets = [cast(Any, dtype.fields)[name][1] for name in dtype.names]
            if offsets != sorted(offsets):  # as after table[["b", "a"]]; a header cannot say that
                dtype = np.dtype([(name, dtype[name]) for name in dtype.names])
        with contextlib.suppress(ValueError):
            if npy.descr_to_dtype(npy.dtype_to_descr(dtype)) == dtype:
                return cls(array.shape, dtype, _arrays.order_of(array))
        raise TypeError(
            f"dtype {dtype} is not one that NumPy can save (cache a view() of its bits)"
        )

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Header":
        dtype = npy.descr_to_dtype(fields["descr"])
        if dtype.hasobject:
            raise ValueError("it is an array of objects, which only pickle could read")
        return cls(
            _checks.dimensions(fields["shape"]), dtype, "F" if fields["fortran_order"] else "C"
        )

    def fields(self) -> dict[str, Any]:
        descr = npy.dtype_to_descr(self.dtype)
        return {"descr": descr, "fortran_order": self.order == "F", "shape": self.shape}

    def __bytes__(self) -> bytes:
        """Version 2.0 is Latin-1 and a Python literal, so escapes carry names in other scripts."""
        text = f"{self.fields()!a}\n".encode("ascii")
        return MAGIC + b"\2\0" + len(text).to_bytes(4, "little") + text

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def check_room(self, room: int, what: str) -> None:
        if room < self.size:
            raise invalid(
                f"{what} is cut short: its array of {self.dtype} with shape {self.shape} takes "
                f"{self.size} bytes, and there are {room} (write it again)"
            )

    def view(self, data: memoryview) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, buffer=data, order=self.order)


def parse(data: bytes | memoryview, what: str) -> tuple[Header, int]:
    """The header at the start of `data`, and its length."""
    try:
        if data[: len(MAGIC)] != MAGIC:
            raise ValueError("it does not begin as one; for a .npz, cache dict(numpy.load(path))")
        if data[6] not in _VERSIONS:
            raise ValueError(f"its version {data[6]}.{data[7]} is unknown")
        width, encoding = _VERSIONS[data[6]]
        start = 8 + width
        end = start + int.from_bytes(data[8:start], "little")
        if end > min(len(data), MAX_HEADER):
            raise ValueError(f"its header of {end} bytes is cut short, or above {MAX_HEADER}")
        text = bytes(data[start:end]).decode(encoding)
        try:
            fields = ast.literal_eval(text)
        except SyntaxError:
            fields = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text))  # Python 2's integers
        return Header.from_fields(fields), end
    except (ValueError, LookupError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise invalid(f"{what} cannot be opened as a .npy file: {error}") from None
