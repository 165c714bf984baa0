"""A DataLoader's worker's side: collates into shared slices, and lends them to the main process.

A worker never waits for memory, since only the program could free it. What the daemon refuses goes
into a memory file instead, and the main process pins that. See _inbox.py for that side.

Besides PyTorch's queue, which carries a Manifest for each batch, there are two sockets:

    returns   to the worker: the numbers of blocks that the program and its devices are done with
    control   to the worker: RESUME, or the number of the last block that has arrived. That asks for
              all slices back, and the reply is the contents of the blocks that are still under way
"""

import array
import contextlib
import itertools
import mmap
import os
import pickle
import socket
import threading
from collections.abc import Callable
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import numpy as np

from .. import _full, _native
from .._errors import Error
from ._blocks import Arena, Block, Segment, round_up
from ._packing import Description, Packer
from ._stacking import WorkerCollation

RESUME = -1
NUMBER = "q"
MOST_RETURNS = 4096  # in one message
# Smaller blocks have slices of their own, so that keeping the labels does not keep the images.
_LARGE_BYTES = 256 << 10
_FILE_UNIT = 2 << 20


class Manifest(NamedTuple):
    """All that crosses the queue for a batch."""

    description: Description
    blocks: list[tuple[int, int, int, int]]  # number, segment, offset, size
    slices: list[int]  # all the segments that the worker has now, by kind
    files: list[int]
    new_files: dict[int, Any]


class _Letter(NamedTuple):
    """Becomes what `receive(key, manifest)` returns, as the main process takes it off the queue."""

    receive: Callable[[str, Manifest], Any]
    key: str
    manifest: Manifest

    def __reduce__(self) -> tuple[Any, ...]:
        return self.receive, (self.key, self.manifest)


def slice_name(key: str, segment: int) -> str:
    return f".batches-{key}-{segment}"


class Outbox:
    """Made in the main process. In the worker it is started, and then is the collate_fn."""

    def __init__(
        self,
        collate: Callable[[Any], Any],
        receive: Callable[[str, Manifest], Any],
        key: str,
        daemon: str,
        depth: int,
        returns: socket.socket,
        control: socket.socket,
    ) -> None:
        """`depth` is how many of its batches exist at once in a loop that keeps none."""
        self._collate, self._receive, self._key = collate, receive, key
        self._daemon, self._depth = daemon, depth
        self._returns, self._control = returns, control

    def start(self) -> None:
        self._client: _native.Client | None = None
        self._page_size = 0
        self._may_acquire = True
        self._segment_numbers, self._block_numbers = itertools.count(), itertools.count(1)
        self._small, self._large = Arena(self._new_slice), Arena(self._new_slice)
        self._files = Arena(self._new_file)
        self._new_files: dict[int, Any] = {}
        self._lent: dict[int, Block] = {}
        self._batches = self._largest_batch = 0
        self._collation = WorkerCollation(self._collate)
        self._lock = threading.Lock()
        self._returns.setblocking(False)
        self._control.setblocking(True)
        threading.Thread(target=self._obey, name="pinmem-outbox", daemon=True).start()

    def __call__(self, samples: Any) -> _Letter:
        with self._lock:
            self._take_returns()
            packer = Packer(self._allocate)
            description, blocks = packer.pack(lambda: self._collation(samples, packer.new_storage))
            numbered = {next(self._block_numbers): block for block in blocks}
            self._lent.update(numbered)
            self._adjust(blocks)
            manifest = Manifest(
                description,
                [
                    (n, block.segment, block.offset, block.data.size)
                    for n, block in numbered.items()
                ],
                [*self._small.segments, *self._large.segments],
                [*self._files.segments],
                self._new_files,
            )
            self._new_files = {}
        return _Letter(self._receive, self._key, manifest)

    def _allocate(self, size: int) -> Block:
        arena = self._large if size >= _LARGE_BYTES else self._small
        block = arena.allocate(size) or self._files.allocate(size)
        assert block is not None
        return block

    def _adjust(self, blocks: list[Block]) -> None:
        """Takes early what the loop will need at its worst, and gives back what is well beyond."""
        self._batches += 1
        self._largest_batch = max(self._largest_batch, sum(block.data.size for block in blocks))
        spare = 2 * self._depth * max(self._largest_batch, self._page_size, _FILE_UNIT)
        for arena in (self._small, self._large, self._files):
            sizes = [block.data.size for block in blocks if block.segment in arena.segments]
            if sizes and self._batches == self._depth:
                arena.reserve(self._depth, sizes)
            arena.shrink(0 if arena is self._files and not sizes else spare)

    def _new_slice(self, size: int) -> Segment | None:
        if not self._may_acquire:
            return None
        number = next(self._segment_numbers)
        name = slice_name(self._key, number).encode()
        options = (_native.EXCLUSIVE | _native.TENTATIVE, 0, _native.REGISTER_OFF)
        try:
            if self._client is None:
                client = _native.Client(os.fsencode(self._daemon), _native.FALLBACK_NONE)
                self._page_size, self._client = client.stats()["page_size"], client
            size = round_up(size, self._page_size or 1)
            memory = self._client.acquire(size, name, *options, _native.PLACE_LOCAL, 0, 0, 0, 0)
            memory.publish(b"")
        except Error as error:
            # The main process reports it, or falls back. Asking an absent daemon again is slow.
            self._may_acquire = isinstance(error, _full.REFUSALS)
            return None
        return Segment(number, np.frombuffer(memoryview(memory), np.uint8))

    def _new_file(self, size: int) -> Segment:
        number, size = next(self._segment_numbers), round_up(size, _FILE_UNIT)
        with open(os.memfd_create("unpinned-batches"), "r+b", buffering=0) as file:
            file.truncate(size)
            memory = mmap.mmap(file.fileno(), size)
            self._new_files[number] = DupFd(file.fileno())
        return Segment(number, np.frombuffer(memory, np.uint8))

    def _take_returns(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while message := self._returns.recv(8 * MOST_RETURNS):
                for number in array.array(NUMBER, message):
                    block = self._lent.pop(abs(number), None)
                    if block is not None and number < 0:  # a forked child may be reading it
                        self._small.retire(block.segment)
                        self._large.retire(block.segment)

    def _obey(self) -> None:
        with contextlib.suppress(ConnectionError):
            while message := self._control.recv(8, socket.MSG_WAITALL):
                (order,) = array.array(NUMBER, message)
                with self._lock:
                    self._may_acquire = order == RESUME
                    if order != RESUME:
                        self._control.sendall(self._give_back(order), socket.MSG_NOSIGNAL)

    def _give_back(self, arrived: int) -> bytes:
        """The slices are gone by the time that this returns."""
        self._small, self._large = Arena(self._new_slice), Arena(self._new_slice)
        self._batches = 0
        lent, files = self._lent.items(), self._files.segments
        under_way = {n: each.data for n, each in lent if n > arrived and each.segment not in files}
        self._lent = {n: block for n, block in lent if block.segment in files}
        return pickle.dumps(under_way, 5)
