"""The main process's side of a DataLoader's workers: maps their slices, and makes batches on them.

When this process is refused memory, its own workers may hold all there is, for batches that come
later. So trim() takes their slices back, and for a while each batch is pinned only at its turn.
"""

import array
import collections
import contextlib
import copy
import functools
import mmap
import os
import pickle
import secrets
import socket
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any, cast

import numpy as np

from .. import _native, _slice
from .._errors import Error, NotFoundError
from ._blocks import Bytes
from ._outbox import MOST_RETURNS, NUMBER, RESUME, Manifest, Outbox, slice_name
from ._packing import unpack
from ._pass import Pass

# How many batches a worker makes without slices, after it had to give them back.
_PAUSE_BATCHES = 32

_inboxes: dict[str, "Inbox"] = {}
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


def _forget_inboxes() -> None:
    """Or a child, such as another loader's worker, would keep their slices leased."""
    for inbox in list(_inboxes.values()):
        inbox.close()


os.register_at_fork(before=_count_fork, after_in_child=_forget_inboxes)


class Parcel:
    """A batch that has arrived, and waits for its turn."""

    def __init__(self, inbox: "Inbox", manifest: Manifest) -> None:
        self.inbox, self._manifest = inbox, manifest
        # Each block's bytes, and whether they are pinned.
        self.blocks: collections.deque[tuple[Bytes, bool]] = collections.deque()
        # Raised in its turn. PyTorch would wait for ever for a batch whose arrival had raised.
        self.error: Exception | None = None

    def evacuate(self) -> None:
        blocks = ((data.copy() if pinned else data, False) for data, pinned in self.blocks)
        self.blocks = collections.deque(blocks)

    def open(self) -> Any:
        if self.error is not None:
            self.blocks.clear()
            raise copy.copy(self.error)
        shared = self.inbox.shared
        loan = shared.begin_batch(sum(size for *_, size in self._manifest.blocks))
        buffers = []
        # One at a time: pinning a block can call trim(), which evacuates those that are left.
        for _ in self._manifest.blocks:
            with self.inbox.lock:
                data, pinned = self.blocks.popleft()
            if pinned:
                buffers.append(loan.lend(cast(_native.Memory, data)))  # it has a buffer and a size
            else:
                buffers.append(shared.new_buffer(loan, data.size))
                np.copyto(np.frombuffer(buffers[-1], np.uint8), data)
        allocate = functools.partial(shared.new_storage, loan)
        batch = unpack(self._manifest.description, buffers, allocate)
        loan.hand_over()
        self.inbox.count_batch()
        return batch


def _receive(key: str, manifest: Manifest) -> Parcel:
    # Now, and not at the batch's turn: by then its worker may have left, and the names with it.
    return _inboxes[key].receive(manifest)


def _receive_and_open(key: str, manifest: Manifest) -> Any:
    return _receive(key, manifest).open()


class Inbox:
    """One worker's. It lasts until close()."""

    def __init__(self, shared: Pass, patience: float | None) -> None:
        """`patience` is how many seconds trim() waits for a worker that is collating."""
        self.shared, self._patience = shared, patience
        self.lock = threading.RLock()
        self._key = f"{os.getpid()}-{secrets.token_hex(8)}"
        self._slices: dict[int, Bytes | Exception] = {}  # or why it could not be opened
        self._files: dict[int, Bytes] = {}
        self._parcels: weakref.WeakSet[Parcel] = weakref.WeakSet()
        self._arrived = 0
        self._unreturned: collections.deque[int] = collections.deque()
        self._reply_due = False
        self._rescued: dict[int, Bytes] = {}
        self._pause = 0

    def connect(self, collate: Callable[[Any], Any], depth: int, open_at_once: bool) -> Outbox:
        """The worker's side. The loop gets Parcels from it, or with `open_at_once` batches."""
        self._returns, returns = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control, control = socket.socketpair()
        self._returns.setblocking(False)
        self._control.setblocking(True)
        _inboxes[self._key] = self
        self.shared.session.add_cache(self)
        receive = _receive_and_open if open_at_once else _receive
        daemon = self.shared.session.socket
        outbox = Outbox(collate, receive, self._key, daemon, depth, returns, control)
        for end in (returns, control):  # this process's copies, once the worker has started
            weakref.finalize(outbox, end.close).atexit = False
        return outbox

    def close(self) -> None:
        """Batches that the program has stay valid. No lock: finalizers and children call this."""
        if _inboxes.pop(self._key, None) is not None:
            self._returns.close()
            self._control.close()
            self._slices, self._files, self._rescued = {}, {}, {}
            for parcel in self._parcels:
                parcel.blocks.clear()
            self.shared.heap.close()

    def receive(self, manifest: Manifest) -> Parcel:
        with self.lock:
            self._read_reply()
            self._send_returns()
            self._follow(manifest)
            parcel = Parcel(self, manifest)
            for number, segment, offset, size in manifest.blocks:
                self._arrived = number
                if number in self._rescued:
                    parcel.blocks.append((self._rescued.pop(number), False))
                    continue
                pinned = segment in self._slices
                whole = self._slices[segment] if pinned else self._files[segment]
                if isinstance(whole, Exception):
                    parcel.error = whole
                    self._return(-number, _forks)
                    continue
                data = whole[offset : offset + size]
                weakref.finalize(data, self._return, number, _forks).atexit = False
                parcel.blocks.append((data, pinned))
            self._parcels.add(parcel)
        return parcel

    def _follow(self, manifest: Manifest) -> None:
        """Maps the segments that the worker has, and no others."""
        for number, handle in manifest.new_files.items():
            with open(handle.detach(), "r+b", buffering=0) as file:
                self._files[number] = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
        self._files = {number: self._files[number] for number in manifest.files}
        self._slices = {n: data for n, data in self._slices.items() if n in manifest.slices}
        for number in manifest.slices:
            if number not in self._slices:
                self._slices[number] = self._open(slice_name(self._key, number))

    def _open(self, name: str) -> Bytes | Exception:
        session = self.shared.session
        flags = _native.WRITABLE | session.fork_flag(self.shared.options.inherit)
        try:
            found = _slice._open(session, name, flags, 0, None)
        except NotFoundError:
            return RuntimeError(
                f"a DataLoader worker exited unexpectedly, or its slice {name!r} was removed "
                "before its batch arrived"
            )
        except Error as error:
            return error.with_traceback(None)
        with contextlib.suppress(Error):
            session.client.remove(name.encode(), 0, 0)
        return found.array()

    def _return(self, number: int, forks: int) -> None:
        # A child shares the pages, so what it may have seen must never be written again.
        self._unreturned.append(number if forks == _forks else -number)
        self._send_returns()

    def _send_returns(self) -> None:
        """Never blocks, and takes no lock: finalizers call it."""
        while self._unreturned:
            numbers = array.array(NUMBER)
            with contextlib.suppress(IndexError):
                while len(numbers) < MOST_RETURNS:
                    numbers.append(self._unreturned.popleft())
            try:
                if numbers:
                    self._returns.send(numbers, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                self._unreturned.extend(numbers)
                return
            except OSError:  # the worker has left, or the inbox is closed
                pass

    def _order(self, order: int) -> bool:
        try:
            self._control.send(array.array(NUMBER, [order]), socket.MSG_NOSIGNAL)
        except OSError:
            return False
        return True

    def trim(self) -> None:
        """Gives back the slices on which the program has no tensor. No batch is lost."""
        if self._key not in _inboxes:
            return
        with self.lock:
            paused, self._pause = self._pause > 0, _PAUSE_BATCHES
            if not paused:
                self._reply_due = self._order(self._arrived)
            if not self._reply_due or wait([self._control], self._patience):
                self._read_reply()
                for parcel in self._parcels:
                    parcel.evacuate()
                self._slices = {}

    def _read_reply(self) -> None:
        if self._reply_due:
            self._reply_due = False
            # A worker that has left or died sends none.
            with (
                contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError),
                self._control.makefile("rb") as reply,
            ):
                self._rescued |= pickle.load(reply)

    def count_batch(self) -> None:
        if self._pause > 1:
            self._pause -= 1
        elif self._pause:
            self.resume()

    def resume(self) -> None:
        with self.lock:
            self._read_reply()
            self._pause = 0
            self._order(RESUME)
