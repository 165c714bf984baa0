"""The process's connection and settings, and where unnamed memory comes from.

Nothing here takes a lock: finalizers and forked children run this code too.
"""

import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, TypeVar

from . import _checks, _fences, _full, _native, _registration
from ._errors import NoSpaceError, OutOfMemoryError, QuotaError
from ._full import WhenFull
from ._weak_bag import WeakBag

Fallback: TypeAlias = Literal["local", "pageable"] | None
Registration: TypeAlias = Literal["auto", "require", "off"]
_T = TypeVar("_T")

_FALLBACKS = {
    None: _native.FALLBACK_NONE,
    "local": _native.FALLBACK_LOCAL,
    "pageable": _native.FALLBACK_PAGEABLE,
}
_REGISTRATIONS = {
    "auto": _native.REGISTER_AUTO,
    "require": _native.REGISTER_REQUIRE,
    "off": _native.REGISTER_OFF,
}

# From here on, rounding up to 2 MiB wastes a sixteenth at most, and others want the memory back.
OWN_SLICE_BYTES = 32 << 20
_SHARED_CACHE_BYTES = 64 << 20
# For the heaps of loops, which would otherwise acquire and register the same sizes each time.
_LOOP_CACHE_BYTES = 1 << 30

_all_heaps: WeakBag[_native.Heap] = WeakBag()


def _close_heaps_in_child() -> None:
    """Or it would keep the slices that they hold in reserve leased, for as long as it lives."""
    for heap in _all_heaps.members():
        heap.close()


os.register_at_fork(after_in_child=_close_heaps_in_child)


class Cache(Protocol):
    def trim(self) -> None:
        """Gives back what it keeps for reuse."""


class Session:
    """Settings, and a connection that is made on first use."""

    def __init__(
        self,
        socket: str | None,
        fallback: int,
        registration: int,
        when_full: WhenFull = "raise",
        inherit: bool = True,
    ) -> None:
        self._socket = socket
        self._fallback = fallback
        self.registration = registration
        self.when_full = when_full
        self.inherit = inherit
        self._client: _native.Client | None = None
        self._heaps: dict[int, _native.Heap] = {}
        self._caches: WeakBag[Cache] = WeakBag()

    @property
    def socket(self) -> str:
        return self._socket or os.environ.get("PINMEM_SOCKET") or "/run/pinmem/socket"

    @property
    def client(self) -> _native.Client:
        if self._client is None:
            socket = os.path.abspath(self.socket)
            self._client = _native.Client(os.fsencode(socket), self._fallback)
            self._socket = socket
        return self._client

    @property
    def heap(self) -> _native.Heap:
        return self._shared_heap(None)

    def _shared_heap(self, inherit: bool | None) -> _native.Heap:
        """For small arrays, which would cost a page of 2 MiB each as slices."""
        if (flag := self.fork_flag(inherit)) not in self._heaps:
            self._heaps[flag] = self.caching_heap(_SHARED_CACHE_BYTES, inherit)
        return self._heaps[flag]

    def fork_flag(self, inherit: bool | None = None) -> int:
        return 0 if (self.inherit if inherit is None else inherit) else _native.DONTFORK

    def choice(self, when_full: WhenFull | None) -> WhenFull:
        return self.when_full if when_full is None else _full.check(when_full)

    @property
    def registers(self) -> bool:
        return self.registration != _native.REGISTER_OFF

    def new_heap(
        self, initial: int, maximum: int, cache: int, inherit: bool | None = None
    ) -> _native.Heap:
        flags = self.fork_flag(inherit)
        heap = _native.Heap(self.client, self.registration, initial, maximum, cache, flags)
        _all_heaps.add(heap)
        if self.registers:
            _registration.heaps.add(heap)
        return heap

    def caching_heap(
        self, cache: int = _LOOP_CACHE_BYTES, inherit: bool | None = None
    ) -> _native.Heap:
        """A heap whose unused slices trim() takes, unlike a workspace's."""
        heap = self.new_heap(0, 0, cache, inherit)
        self._caches.add(heap)
        return heap

    def add_cache(self, cache: Cache) -> None:
        self._caches.add(cache)

    def trim(self) -> None:
        _fences.wait()
        for cache in self._caches.members():
            cache.trim()

    def insist(self, request: Callable[[], _T]) -> _T:
        """Makes a request, and once more if memory that this process could spare was in the way."""
        try:
            return request()
        except (QuotaError, NoSpaceError, OutOfMemoryError):
            self.trim()
        return _native.call_again(request)

    def obtain(self, request: Callable[[], _native.Memory]) -> _native.Memory:
        memory = self.insist(request)
        if self.registers:
            _registration.waiting.add(memory)
        return memory

    def obtain_or(
        self, when_full: WhenFull | None, request: _full.Request
    ) -> _native.Memory | None:
        """Follows the choice for a full pool. None, which has been reported, is for pageable."""
        choice = self.choice(when_full)
        try:
            return request(0)
        except _full.REFUSALS as refusal:
            if choice == "raise":
                raise
            if choice != "pageable":
                return _full.wait(self.client, request, refusal, choice)
            _full.report_pageable(refusal)
            return None

    def allocate(
        self,
        size: int,
        heap: _native.Heap | None = None,
        inherit: bool | None = None,
        timeout_ms: int = 0,
    ) -> _native.Memory:
        """Unnamed pinned memory. `inherit` has to be what `heap` was made with."""
        is_large = heap is None and size >= OWN_SLICE_BYTES
        if is_large or timeout_ms > 0:
            flags = self.fork_flag(inherit)
            options = (None, flags, timeout_ms, self.registration, _native.PLACE_LOCAL, 0, 0, 0, 0)
            memory = self.obtain(lambda: self.client.acquire(max(size, 1), *options))
            if is_large or 2 * size >= memory.info()["size"]:
                return memory
            del memory  # A heap cannot queue, but makes better use of the room that has come.
        source = heap or self._shared_heap(inherit)
        return self.obtain(lambda: source.alloc(size))

    def provide(
        self,
        size: int,
        heap: _native.Heap | None = None,
        when_full: WhenFull | None = None,
        inherit: bool | None = None,
    ) -> _native.Memory | mmap.mmap:
        """As allocate(), but it follows the choice for a full pool."""
        memory = self.obtain_or(when_full, lambda ms: self.allocate(size, heap, inherit, ms))
        return pageable(size) if memory is None else memory


def pageable(size: int) -> mmap.mmap:
    """Zeroed, and aligned as pinned memory is."""
    return mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)


_current = Session(None, _native.FALLBACK_NONE, _native.REGISTER_AUTO)
_others: dict[str, Session] = {}


def current() -> Session:
    return _current


def for_socket(socket: str) -> Session:
    """A spawned worker has not seen its parent's configure(), so a pickle names its daemon."""
    if socket == os.path.abspath(_current.socket):
        return _current
    settings = (_current.registration, _current.when_full, _current.inherit)
    return _others.setdefault(socket, Session(socket, _native.FALLBACK_NONE, *settings))


def configure(
    *,
    socket: str | os.PathLike[str] | None = None,
    fallback: Fallback = None,
    registration: Registration = "auto",
    when_full: WhenFull = "raise",
    inherit: bool = True,
) -> None:
    """Replaces all of this process's settings. Memory that is already out stays valid.

    socket: the daemon's; by default $PINMEM_SOCKET, or else /run/pinmem/socket.
    fallback: what to use when no daemon answers: "local" (mmap and mlock) or "pageable".
    registration: with the GPU's driver: "auto" once it is up, "require" in any case, or "off".
    when_full: what a new array or tensor does if the pools or a quota refuse it: "raise", "wait"
        for other processes, wait a number of seconds at most, or use "pageable" memory and warn.
    inherit: whether forked children get this process's pinned memory, and so keep it leased.
    """
    global _current
    _current = Session(
        None if socket is None else os.path.abspath(socket),
        _checks.choice("fallback", fallback, _FALLBACKS),
        _checks.choice("registration", registration, _REGISTRATIONS),
        _full.check(when_full),
        bool(inherit),
    )


@dataclass(frozen=True)
class Stats:
    """The daemon's pools and the caller's quotas, in bytes. A limit of None is no limit."""

    capacity_bytes: int
    ready_bytes: int
    refilling_bytes: int
    leased_bytes: int
    missing_bytes: int
    process_bytes: int
    process_limit: int | None
    user_bytes: int
    user_limit: int | None
    headroom_bytes: int | None
    page_size: int
    uid: int
    evictable_bytes: int = 0


def stats() -> Stats:
    """Asks the daemon what it has, and what this process and its user hold."""
    figures = _current.client.stats()
    for limit in ("process_limit", "user_limit", "headroom_bytes"):
        if figures[limit] == 2**64 - 1:
            figures[limit] = None
    return Stats(**figures)


def trim() -> None:
    """Gives back what is kept for reuse outside workspaces, after any copies from it."""
    _current.trim()
