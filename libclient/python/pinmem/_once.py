"""Builds a named slice once, for all the processes and threads that ask for it.

A hit is one open. After a miss the caller takes a lock, which is a name of zero bytes that is never
published: the daemon hands it to the next waiter when its holder lets go or dies. The lock only
saves work. What keeps the result right is that the slice itself is created exclusively, so any name
may be removed or evicted between any two steps.

The version of the source files is a trailer of the slice's metadata. A name holds one version, and
whoever maps an older one keeps it.
"""

import contextlib
import errno
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from . import _checks, _native, _session, _slice
from ._errors import (
    AccessError,
    CreatorGoneError,
    Error,
    ExistsError,
    NoDaemonError,
    NoSpaceError,
    NotFoundError,
    NotPublishedError,
    QuotaError,
    WaitTimeoutError,
    from_errno,
    recast,
)
from ._slice import Slice
from ._source import Path, Snapshot, loaded_version

_TRAILER = b"\0source "
_TRAILER_BYTES = len(_TRAILER) + 32
MAX_METADATA = _native.MAX_METADATA - _TRAILER_BYTES

Allocate: TypeAlias = Callable[[int], Slice]
_T = TypeVar("_T")

# A build that asks for its own name, itself or in a forked worker, must not wait for its own lock.
_building: ContextVar[frozenset[str]] = ContextVar("building", default=frozenset())


@dataclass(frozen=True)
class Copy:
    """A filled slice, which nobody may write to, and what its builder said about it."""

    slice: Slice
    metadata: bytes
    version: bytes = b""

    @classmethod
    def of(cls, published: Slice) -> "Copy":
        metadata = published.metadata
        if metadata[-_TRAILER_BYTES:].startswith(_TRAILER):
            return cls(published, metadata[:-_TRAILER_BYTES], metadata[-32:])
        return cls(published, metadata, loaded_version(metadata))

    @property
    def data(self) -> memoryview:
        """Read-only also where the slice is not, as under a fallback."""
        return memoryview(self.slice).toreadonly()


class _Overtaken(Exception):
    """Ends a build whose result somebody without the lock has published meanwhile."""

    def __init__(self, winner: Copy) -> None:
        self.winner = winner


def once(
    name: str,
    build: Callable[[Allocate], bytes],
    *,
    sources: Callable[[], Iterable[Path]] = tuple,
    check: Callable[[Copy], object] = lambda copy: None,
    timeout: float | None = None,
    ttl: float | None = None,
    evictable: bool = False,
    mode: int | None = None,
    trust_root: bool = False,
) -> Copy:
    """The persistent slice `name`, as built from the files of `sources()` as they are now.

    build: calls its argument once with a size, fills the zeroed slice that it gets, and returns the
        metadata, of MAX_METADATA bytes at most. The slice registers in the background meanwhile.
        `build` must let exceptions pass, keep no view of the slice, and open the files itself.
    sources: is asked again after a wait and after the build, which fails if they have changed.
    check: sees a slice of the caller's before it is replaced, and raises to keep it.
    timeout: bounds each wait. After that for the lock, the caller builds without it.
    trust_root: take root's slice of that name and version if the caller has none, and may read it.

    Under a fallback with no daemon, it builds into private memory.
    """
    # Now, and not after a build that may take minutes.
    _checks.timeout_ms(timeout)
    _checks.ttl_ms(ttl)
    _checks.mode(mode)
    patience = math.inf if timeout is None else timeout
    job = _Job(_session.current(), name, build, sources, check, patience, ttl, evictable, mode)
    try:
        copy = job.run(trust_root)
    finally:
        job.drop_lock()
    # Only now, so that waiters register side by side, and nobody registers an old version.
    if job.session.registers:
        copy.slice.register(require=job.session.registration == _native.REGISTER_REQUIRE)
    return copy


@dataclass
class _Job:
    session: _session.Session
    name: str
    build: Callable[[Allocate], bytes]
    sources: Callable[[], Iterable[Path]]
    check: Callable[[Copy], object]
    patience: float
    ttl: float | None
    evictable: bool
    mode: int | None
    lock: Slice | None = None

    def run(self, trust_root: bool) -> Copy:
        files = Snapshot.of(self.sources())
        try:
            if found := self._glance(files) or (self._glance(files, 0) if trust_root else None):
                return found
            if self.name not in _building.get():
                self._take_lock()
            other = self._await_creator()
            files = Snapshot.of(self.sources())
            if other and _is_current(other, files):
                return other
            del other  # or the old version could not make room for the new one
        except Error as error:
            if not self._falls_back(error):
                raise
        outer = _building.set(_building.get() | {self.name})
        try:
            return self._make(files)
        except _Overtaken as overtaken:
            return overtaken.winner
        finally:
            _building.reset(outer)

    def _falls_back(self, error: Error) -> bool:
        # The last two have other causes too. Under a fallback, an absent daemon has no capacity.
        return (
            isinstance(error, NoDaemonError | AccessError | WaitTimeoutError)
            and self.session._fallback != _native.FALLBACK_NONE
            and self.session.client.stats()["capacity_bytes"] == 0
        )

    def _open(self, timeout_ms: int = 0, owner: int | None = None) -> Copy:
        flag, uid = _checks.owner(owner)
        flags = flag | self.session.fork_flag()
        arguments = (_checks.encode(self.name), flags, timeout_ms, _native.REGISTER_OFF, uid)
        memory = self.session.obtain(lambda: self.session.client.open(*arguments))
        return Copy.of(Slice(memory, self.session.socket, flags))

    def _glance(self, files: Snapshot, owner: int | None = None) -> Copy | None:
        try:
            found = self._open(owner=owner)
        except (NotFoundError, NotPublishedError):
            return None
        except (AccessError, QuotaError, NoSpaceError):
            # Root's idle copy needs room on root's accounts. The caller's own may have some.
            if owner is None:
                raise
            return None
        return found if _is_current(found, files) else None

    def _take_lock(self) -> None:
        """The lock costs a page. Where there is none to spare, the build goes ahead without."""
        name = b".building-" + hashlib.sha256(_checks.encode(self.name)).hexdigest()[:32].encode()
        # Kept from children, or a builder's workers would hold it for as long as they live.
        flags = _native.WAIT_PUBLISHED | _native.DONTFORK | _native.TENTATIVE

        def acquire(timeout_ms: int) -> Slice:
            options = (timeout_ms, _native.REGISTER_OFF, _native.PLACE_LOCAL, 0, 0, 0, 0)
            return Slice(self.session.client.acquire(0, name, flags, *options), self.session.socket)

        with contextlib.suppress(QuotaError, NoSpaceError, WaitTimeoutError):
            self.lock = self._in_steps(acquire)

    def drop_lock(self) -> bool:
        held, self.lock = self.lock is not None, None
        return held

    def _in_steps(self, request: Callable[[int], _T]) -> _T:
        """Waits while a name is unpublished, but not long for memory, or for a name that went."""
        deadline = time.monotonic() + self.patience
        while True:
            with contextlib.suppress(NotPublishedError):
                return request(0)
            try:
                return request(_checks.timeout_ms(min(max(deadline - time.monotonic(), 0.001), 1)))
            except WaitTimeoutError as error:
                if time.monotonic() >= deadline:
                    words = f"timed out while another caller fills {self.name!r} (raise timeout)"
                    raise recast(error, WaitTimeoutError, words) from None

    def _await_creator(self) -> Copy | None:
        """Whatever the name holds, once a creator without the lock has published it or gone."""
        try:
            return self._in_steps(self._open)
        except (NotFoundError, CreatorGoneError):
            return None

    def _create(self, size: int, files: Snapshot) -> Slice:
        while True:
            try:
                # No timeout: what does not fit should say so, and not wait for room.
                return _slice.acquire(
                    size,
                    self.name,
                    persist=True,
                    ttl=self.ttl,
                    evictable=self.evictable,
                    mode=self.mode,
                    exclusive=True,
                    read_only=True,
                    background=True,
                )
            except ExistsError:
                pass
            except (QuotaError, NoSpaceError):
                if not self.drop_lock():
                    raise
                continue  # it may fit with the lock's page
            except Error as error:
                if not self._falls_back(error):
                    raise
                return _slice.acquire(size, background=True)
            if other := self._await_creator():
                if _is_current(other, files):
                    raise _Overtaken(other)
                with other.slice:
                    self.check(other)
                self._remove()

    def _remove(self) -> None:
        with contextlib.suppress(NotFoundError):
            self.session.client.remove(_checks.encode(self.name), 0, 0)

    def _make(self, files: Snapshot) -> Copy:
        drafts: list[Slice] = []

        def allocate(size: int) -> Slice:
            drafts.append(self._create(size, files))
            return drafts[-1]

        files.outwait_tick()
        try:
            metadata = self.build(allocate)
            if Snapshot.of(self.sources()).version != files.version:
                raise from_errno(
                    errno.ESTALE,
                    f"{_list(files)} changed while {self.name!r} was built, so nothing was "
                    "published (try again once the writing is over)",
                )
            return self._publish(drafts[-1], metadata, files.version)
        except BaseException:
            for draft in drafts:
                self._abandon(draft)
            raise

    def _publish(self, draft: Slice, metadata: bytes, version: bytes) -> Copy:
        if draft.name is not None:
            # With the name or the daemon gone, the work is still good for this caller.
            with contextlib.suppress(NotFoundError, NoDaemonError):
                draft.publish(metadata + (version and _TRAILER + version))
        draft.wait_registered()
        return Copy(draft, metadata, version)

    def _abandon(self, draft: Slice) -> None:
        """Releasing is not enough: a traceback or a forked worker may hold on to the slice."""
        with draft, contextlib.suppress(Error):
            info = draft.info
            if draft.name is None or info.inherited or info.published:
                return
            if any(row["id"] == info.id for row in self.session.client.list()):
                self._remove()


def _is_current(copy: Copy, files: Snapshot) -> bool:
    return not files.paths or copy.version == files.version


def _list(files: Snapshot) -> str:
    more = len(files.paths) - 1
    return os.fsdecode(files.paths[0]) + (f" or one of {more} other files" if more else "")
