"""Keeps whole values under names: arrays, tensors, tables, and dicts of them.

A slice holds one of three things. A plain array has its .npy header as the metadata. A .npy file,
as `pinmemctl load` leaves it, begins with its header. Anything else is a tree.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from . import _exact, _native, _npy, _once, _slice, _tree
from ._errors import invalid
from ._once import Allocate, Copy
from ._source import Path

_T = TypeVar("_T")


class _Tensor(Protocol):
    def untyped_storage(self) -> Any: ...


def _is_array_like(value: Any) -> bool:
    library = _tree.library_of(value)
    if library == "torch":  # programs pass the result to torch.from_numpy
        try:
            np.asarray(value)
        except (TypeError, RuntimeError):
            return False
        return True
    return not (library or isinstance(value, Mapping) or _exact.has_labels(type(value)))


def _write(value: Any, allocate: Allocate, room: int) -> bytes:
    """Returns the metadata, of `room` bytes at most."""
    if _is_array_like(value):
        value = _exact.one_array(value)
        header = _npy.Header.of(value)
        if len(metadata := bytes(header)) <= room:
            np.copyto(header.view(memoryview(allocate(header.size))), value)
            return metadata
    return _tree.Writer().write(value, allocate)


def _check_format(copy: Copy) -> None:
    starts = (copy.metadata[: len(_npy.MAGIC)], bytes(copy.data[: len(_npy.MAGIC)]))
    if _npy.MAGIC not in starts and not _tree.is_tree(copy):
        raise invalid(
            f"the slice {copy.slice.name!r} was not made by pinmem.cached, and is no .npy file "
            "(use pinmem.open for its bytes, or remove it)"
        )


def _read(copy: Copy) -> Any:
    what = f"the slice {copy.slice.name!r}"
    _check_format(copy)
    if _tree.is_tree(copy):
        return _tree.Reader(copy).read(what)
    data = copy.data
    if copy.metadata.startswith(_npy.MAGIC):
        header, _ = _npy.parse(copy.metadata, what)
    else:
        header, start = _npy.parse(data, what)
        data = data[start:]
    header.check_room(len(data), what)
    return header.view(data)


@overload
def cached(
    name: str,
    build: Callable[[], list[Any] | tuple[Any, ...] | complex | _Tensor],
    *,
    source: Path | Iterable[Path] | None = None,
    ttl: float | None = None,
    timeout: float | None = None,
    evictable: bool = False,
    mode: int | None = None,
) -> NDArray[Any]: ...


@overload
def cached(
    name: str,
    build: Callable[[], _T],
    *,
    source: Path | Iterable[Path] | None = None,
    ttl: float | None = None,
    timeout: float | None = None,
    evictable: bool = False,
    mode: int | None = None,
) -> _T: ...


def cached(
    name: str,
    build: Callable[[], object],
    *,
    source: Path | Iterable[Path] | None = None,
    ttl: float | None = None,
    timeout: float | None = None,
    evictable: bool = False,
    mode: int | None = None,
) -> Any:
    """The read-only value of that name. If there is none, what `build` returns becomes it.

    That is an array, an Arrow table, a DataFrame, or a dict of those and of tensors. A tensor by
    itself gives an array, if NumPy has its dtype. One caller builds, and the others wait for it.
    The value persists until remove().

    source: a file or folder that `build` reads, or several. Once they change, it is built again.
    timeout: seconds to wait for another caller's `build`, after which this one builds too. It
        also bounds the wait while another copies its value in, which raises WaitTimeoutError.
    ttl: the value goes after so many seconds.
    evictable: it also goes when nobody maps it and its memory is needed.
    mode: who may open_cached() it; 0o600 by default.
    """
    paths = (source,) if isinstance(source, str | bytes | os.PathLike) else tuple(source or ())
    room = _once.MAX_METADATA if paths else _native.MAX_METADATA
    copy = _once.once(
        name,
        lambda allocate: _write(build(), allocate, room),
        sources=lambda: paths,
        check=_check_format,
        timeout=timeout,
        ttl=ttl,
        evictable=evictable,
        mode=mode,
    )
    return _read(copy)


def open_cached(name: str, *, timeout: float | None = 0, owner: int | None = None) -> Any:
    """The value that cached() put under that name, or the array of a .npy file loaded there.

    timeout, owner: as for open().
    """
    return _read(Copy.of(_slice.open(name, timeout=timeout, owner=owner)))


def load_npy(path: Path, *, timeout: float | None = None, mode: int | None = None) -> NDArray[Any]:
    """Like numpy.load, but read-only, pinned, and one copy for all processes.

    The copy is evictable, and is loaded again once the file changes. Root's is used too, if its
    `mode` allows.
    """
    real = os.path.realpath(os.fsencode(path))
    shown = os.fsdecode(path)

    def load(allocate: Allocate) -> bytes:
        with open(real, "rb") as file:
            header, start = _npy.parse(file.read(_npy.MAX_HEADER), shown)
            header.check_room(os.fstat(file.fileno()).st_size - start, shown)
            size = start + header.size
            _native.read_files(allocate(size), ((file.fileno(), 0, size, 0),), False)
        return b""

    name = f"npy:{hashlib.sha256(real).hexdigest()[:32]}"
    copy = _once.once(
        name,
        load,
        sources=lambda: [path],
        timeout=timeout,
        evictable=True,
        mode=mode,
        trust_root=True,
    )
    array: NDArray[Any] = _read(copy)
    return array
