"""Workspaces: memory that is set aside for one piece of work, and bounded.

A Python variable outlives the `with` block that set it, so leaving a scope cannot invalidate
arrays, as it does blocks in C. Each workspace is a heap of its own, in which an array's memory
is used again as soon as the array is gone.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _arrays, _checks, _native, _session
from ._arrays import Order
from ._checks import Shape
from ._errors import NoSpaceError, OutOfMemoryError, invalid, recast

_SLICE_STEP = 2 << 20


@dataclass(frozen=True)
class WorkspaceStats:
    """Of the memory that a workspace has now; all zero once it has given it back."""

    live_bytes: int
    held_bytes: int
    peak_bytes: int
    registered_bytes: int
    daemon_calls: int


class Workspace:
    """A context manager to allocate arrays in. workspace() makes them."""

    def __init__(self, name: str | None, size: int, max_size: int | None) -> None:
        initial = _checks.count("size", size)
        maximum = 0 if max_size is None else _checks.count("max_size", max_size)
        if max_size is not None and maximum < max(initial, 1):
            raise invalid(f"max_size must be at least {max(initial, 1)}, not {maximum}")
        self.name = name
        self._session = _session.current()
        self._maximum = min(-(-maximum // _SLICE_STEP) * _SLICE_STEP, sys.maxsize)
        self._heap = self._session.new_heap(initial, self._maximum, cache=sys.maxsize)
        self._depth = 0

    def __enter__(self) -> "Workspace":
        with self._explained():
            self._session.insist(self._heap.reserve)
        self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0 and self.name is None:
            self._heap.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Puts the heap's refusal at its maximum in the workspace's terms."""
        try:
            yield
        except OutOfMemoryError as error:
            if not 0 < error.limit == self._maximum:
                raise
            which = "workspace" if self.name is None else f"workspace {self.name!r}"
            used, limit, more = (
                f"{size / (1 << 20):.6g} MiB" for size in (error.used, error.limit, error.requested)
            )
            message = (
                f"{which} too small: it may hold {limit}, and this needs {more} (raise max_size)"
                if error.requested > error.limit
                else f"{which} full: its slices hold {used} of {limit}, and it needs another of"
                f" {more} (drop arrays, start with a larger size, or raise max_size)"
            )
            raise recast(error, NoSpaceError, message) from None

    def _open_heap(self) -> _native.Heap:
        if self._depth == 0:
            raise invalid("the workspace is not open (allocate inside its `with` block)")
        return self._heap

    def empty(self, shape: Shape, dtype: DTypeLike = float, order: Order = "C") -> NDArray[Any]:
        with self._explained():
            return _arrays.new_array(self._open_heap(), shape, dtype, order)

    def zeros(self, shape: Shape, dtype: DTypeLike = float, order: Order = "C") -> NDArray[Any]:
        with self._explained():
            return _arrays.new_array(self._open_heap(), shape, dtype, order, zeroed=True)

    def pin(self, array: ArrayLike) -> NDArray[Any]:
        with self._explained():
            return _arrays.copy_array(self._open_heap(), array)

    def stats(self) -> WorkspaceStats:
        return WorkspaceStats(**self._heap.stats())

    def destroy(self) -> None:
        """Gives the memory back, and frees the name. What live arrays need goes when they do."""
        if self._depth > 0:
            raise invalid("the workspace is still open (destroy it after its `with` block)")
        if self.name is not None and _named.workspaces.get(self.name) is self:
            del _named.workspaces[self.name]
        self.name = None
        self._heap.close()


class _Named(threading.local):
    def __init__(self) -> None:
        self.workspaces: dict[str, Workspace] = {}


_named = _Named()


def workspace(name: str | None = None, *, size: int = 0, max_size: int | None = None) -> Workspace:
    """A workspace that starts with `size` bytes and grows to at most `max_size`.

    The maximum counts whole slices, and is rounded up to 2 MiB as they are.

    Without a name it gives its memory back when it is left. With one it keeps it for the next
    time that this thread asks for the name, until destroy() or the thread's end; the sizes count
    only the first time.
    """
    if name is None:
        return Workspace(None, size, max_size)
    if not isinstance(name, str):
        raise TypeError(f"a workspace's name must be a str, not {name!r} (for bytes, use size=)")
    if name not in _named.workspaces:
        _named.workspaces[name] = Workspace(name, size, max_size)
    return _named.workspaces[name]
