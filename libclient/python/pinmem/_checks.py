"""Checks arguments, and turns them into what the extension takes."""

import math
import operator
import sys
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._errors import invalid

Shape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def count(what: str, value: SupportsIndex, most: int = sys.maxsize) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= number <= most:
        raise invalid(f"{what} must be between 0 and {most}, not {number}")
    return number


def milliseconds(what: str, seconds: float, most: int) -> int:
    """Rounds up, since 0 has a meaning of its own."""
    if not seconds >= 0:
        raise invalid(f"{what} must be 0 or more seconds, not {seconds!r}")
    return math.ceil(min(seconds * 1000, most))


def timeout_ms(seconds: float | None) -> int:
    if seconds is None:
        return _native.WAIT_FOREVER
    return milliseconds("timeout", seconds, _native.WAIT_FOREVER)


def ttl_ms(seconds: float | None) -> int:
    if seconds is not None and not seconds > 0:
        raise invalid(f"ttl must be more than 0 seconds, or None, not {seconds!r}")
    return milliseconds("ttl", seconds or 0, sys.maxsize)


def mode(bits: int | None) -> int:
    """The library takes 0 for the default, which would give more access than was asked for."""
    if bits is None:
        return 0
    if operator.index(bits) == 0 or bits & ~0o666:
        raise invalid(f"mode must be read and write bits, such as 0o640, not {bits:#o}")
    return bits


def choice(what: str, value: str | None, choices: Mapping[Any, int]) -> int:
    if value not in choices:
        raise invalid(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def encode(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {name!r}")
    if "\0" in name:
        raise invalid(f"a name cannot hold a NUL character: {name!r}")
    return name.encode("utf-8", "surrogateescape")


def decode(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def owner(uid: int | None) -> tuple[int, int]:
    """The flag and the field that select another user's names."""
    return (0, 0) if uid is None else (_native.OTHER_OWNER, count("owner", uid, 2**32 - 1))


def dimensions(shape: Shape) -> tuple[int, ...]:
    # An array is both a SupportsIndex and an Iterable, and only a 0-d one is a number.
    listed = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
    lengths: Any = shape if listed else (shape,)
    return tuple(count("a dimension", length) for length in lengths)


def byte_count(lengths: tuple[int, ...], item_size: int) -> int:
    return count("the size in bytes", math.prod(lengths) * item_size)


def plain_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    resolved: np.dtype[Any] = np.dtype(dtype)
    if resolved.hasobject:
        raise TypeError(
            f"dtype {resolved} holds pointers to Python's own memory, which no device and no other "
            "process can follow (use a fixed-size dtype, such as 'U32' for text)"
        )
    if resolved.itemsize == 0 and resolved.kind in "SU":
        return np.dtype((resolved.type, 1))  # as numpy.empty does
    return resolved
