"""Lists and removes names, and keeps whole arrays under them."""

import builtins
import io
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from . import _arrays, _checks, _native, _session, _slice
from ._errors import (
    CreatorGoneError,
    ExistsError,
    NotFoundError,
    NotPublishedError,
    WaitTimeoutError,
    invalid,
)


@dataclass(frozen=True)
class NameInfo:
    """A named slice. Times are in seconds."""

    name: str
    id: int
    size: int
    mapped_bytes: int
    owner: int
    group: int
    mode: int
    holders: int
    age: float
    ttl_left: float | None
    published: bool
    persistent: bool
    evictable: bool = False


def list() -> builtins.list[NameInfo]:
    """The named slices that the caller owns or may read, by name."""
    names = (
        NameInfo(
            name=_checks.decode(row["name"]),
            size=row["requested_size"],
            mapped_bytes=row["size"],
            age=row["age_ms"] / 1000,
            ttl_left=row["ttl_left_ms"] / 1000 or None,
            published=bool(row["flags"] & _native.SLICE_PUBLISHED),
            persistent=bool(row["flags"] & _native.SLICE_PERSISTENT),
            evictable=bool(row["flags"] & _native.SLICE_EVICTABLE),
            **{key: row[key] for key in ("id", "owner", "group", "mode", "holders")},
        )
        for row in _session.current().client.list()
    )
    return sorted(names, key=lambda info: (info.name, info.owner))


def remove(name: str, *, missing_ok: bool = False, owner: int | None = None) -> None:
    """Removes the name. Whoever holds the slice keeps it. Only root may give another `owner`."""
    try:
        _session.current().client.remove(_checks.encode(name), *_checks.owner(owner))
    except NotFoundError:
        if not missing_ok:
            raise


def remove_matching(pattern: str, *, keep: Iterable[str] = (), owner: int | None = None) -> int:
    """Removes the names that match a shell wildcard and none in `keep`. Returns how many."""
    spared = tuple(map(_checks.encode, [keep] if isinstance(keep, str) else keep))
    client = _session.current().client
    return client.remove_matching(_checks.encode(pattern), *_checks.owner(owner), spared)


def _storable(built: ArrayLike) -> NDArray[Any]:
    array = _arrays.one_array(built)
    _checks.plain_dtype(array.dtype)
    if array.dtype.names:
        offsets = [cast(Any, array.dtype.fields)[name][1] for name in array.dtype.names]
        if offsets != sorted(offsets):  # as after table[["b", "a"]]; a header cannot say that
            return array.astype([(name, array.dtype[name]) for name in array.dtype.names])
    return array


def _describe(array: NDArray[Any]) -> bytes:
    """The header that the array would have in a .npy file of version 2.0.

    That is Latin-1, and a Python literal, so escapes carry field names in any other script.
    """
    fields = npy.header_data_from_array_1_0(array)
    if npy.descr_to_dtype(fields["descr"]) != array.dtype:
        raise TypeError(f"dtype {array.dtype} is not NumPy's own (cache a view() of its bits)")
    text = f"{fields!a}\n".encode("ascii")
    header = npy.magic(2, 0) + len(text).to_bytes(4, "little") + text
    if len(header) > _native.MAX_METADATA:
        raise invalid(
            f"describing this dtype takes {len(header)} bytes, and a slice's metadata holds "
            f"{_native.MAX_METADATA} (split the array by fields)"
        )
    return bytes(header)


def _described_array(found: _slice.Slice) -> NDArray[Any]:
    header = io.BytesIO(found.metadata)
    try:
        npy.read_magic(header)
        shape, fortran, dtype = npy.read_array_header_2_0(header)
    except ValueError:
        raise invalid(
            f"the slice {found.name!r} was not made by pinmem.cached (open it, or remove it)"
        ) from None
    return found.array(shape, dtype, order="F" if fortran else "C")


def cached(
    name: str,
    build: Callable[[], ArrayLike],
    *,
    ttl: float | None = None,
    timeout: float | None = None,
) -> NDArray[Any]:
    """The read-only array of that name. If there is none, what `build` returns becomes it.

    It persists until remove(), or for `ttl` seconds. Processes that race may each call `build`,
    and all get the same array; `timeout` bounds the wait while another copies it in.
    """
    # Now, and not after a build that may take minutes.
    _checks.timeout_ms(timeout)
    _checks.ttl_ms(ttl)
    found = _open_published(name, timeout)
    if found is None:
        source = _storable(build())
        while found is None:
            found = _store(name, source, ttl) or _open_published(name, timeout)
    return _described_array(found)


def _open_published(name: str, timeout: float | None) -> _slice.Slice | None:
    """Waits for a creator that is at work. None if there is no such name, or no longer."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        try:
            return _slice.open(name)
        except NotFoundError:
            return None
        except NotPublishedError:
            left = deadline - time.monotonic()
        try:
            # In steps: if the creator has died just now, this waits for a name that nobody makes.
            return _slice.open(name, timeout=min(max(left, 0.001), 1))
        except (NotFoundError, CreatorGoneError):
            return None
        except WaitTimeoutError:
            if time.monotonic() >= deadline:
                raise


def _store(name: str, source: NDArray[Any], ttl: float | None) -> _slice.Slice | None:
    """None if somebody else was quicker."""
    dtype, header = _checks.plain_dtype(source.dtype), _describe(source)
    try:
        # No timeout: a data set that does not fit should say so, and not wait for room.
        made = _slice.acquire(source.nbytes, name, persist=True, ttl=ttl, exclusive=True)
    except ExistsError:
        return None
    with made:
        np.copyto(made.array(source.shape, dtype, order=_arrays.order_of(source)), source)
        made.publish(header)
        return _slice.open(name)
