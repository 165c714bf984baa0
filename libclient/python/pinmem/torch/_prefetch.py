"""Pins a loader's batches on a thread of the consumer's process, a few ahead of it.

Batches and credits pass through SimpleQueues, which are safe in finalizers and after a fork.
"""

import atexit
import contextlib
import logging
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from .. import _checks, _fences, _full, _native, _session
from .._errors import invalid
from .._full import WhenFull
from ._memory import Fence, Loan, check_fence
from ._relocation import relocate
from ._threads import work_alone

_T = TypeVar("_T")
# How long the end of a loop and the exit wait for the loader, together, and when they say so.
_GRACE_SECONDS = 60.0
_NOTICE_SECONDS = 5.0
# How often a batch that has no room looks for memory that went without waking it.
_RETRY_SECONDS = 0.05
_THREAD_NAME = "pinmem-prefetch"
_ENDED = "this pass over the loader was ended by a later one, or by exit"


class _Options(NamedTuple):
    depth: int
    fence: Fence | None
    when_full: WhenFull | None
    inherit: bool | None


class _Producer:
    """One pass over a loader. It fetches a batch for each credit that it is given."""

    def __init__(self, loader: Iterable[Any], options: _Options) -> None:
        # On the caller's thread: a DataLoader forks its workers and draws its seed here.
        self._source = iter(loader)
        self.loader = loader
        self._process = os.getpid()
        # Not Thread.is_alive(), which an interrupted join() makes false.
        self._done = threading.Event()
        self._give_up = math.inf
        self._options = options
        self._session = _session.current()
        self._when_full = self._session.choice(options.when_full)
        self._heap = self._session.caching_heap(inherit=options.inherit)
        # Batches that the loop has asked for, and that the thread has delivered.
        self._asked = self._delivered = 0
        # The pinned bytes of the batch that is being made, and of the one before.
        self._size = self._last_size = 0
        # Gets an item when there may be room, or no more hope of it, while `_is_short`.
        self._news: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._is_short = False
        self._stopping = False
        self._credits: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Loan, Any] | BaseException] = queue.SimpleQueue()
        for _ in range(options.depth):
            self._credits.put(None)
        self._thread = threading.Thread(target=self._run, name=_THREAD_NAME, daemon=True)
        # Anew each time, so that it comes before the hooks that end the loader's workers.
        atexit.unregister(_stop_at_exit)
        atexit.register(_stop_at_exit)
        _producers.add(self)
        try:
            self._thread.start()
        except RuntimeError:
            _producers.discard(self)
            raise

    def _run(self) -> None:
        largest = 0
        try:
            work_alone()
            while True:
                self._credits.get()
                if self._stopping:
                    return
                largest = max(largest, self._produce(next(self._source), largest))
        except BaseException as error:
            self._results.put(error)
        finally:
            self._source = self.loader = iter(())
            _producers.discard(self)
            self._done.set()

    def _produce(self, data: Any, largest: int) -> int:
        if self._stopping:
            return 0
        # A device that falls behind holds up the loader, rather than piling up batches.
        _fences.collect()
        _fences.wait_for_room(self._heap, self._options.depth * largest)
        loan = Loan(self._options.fence, self._heap, self._tell)
        self._last_size, self._size = self._size, 0
        pinned = relocate(data, lambda size: self._storage(loan, size), is_batch=True)
        self._delivered += 1
        self._results.put((loan, pinned))
        return self._size

    def _storage(self, loan: Loan, size: int) -> torch.UntypedStorage:
        def request(timeout_ms: int = 0) -> _native.Memory:
            if self._stopping:
                raise invalid(_ENDED)
            return self._session.allocate(size, self._heap, self._options.inherit, timeout_ms)

        memory = self._outwait_own(request) or self._session.obtain_or(self._when_full, request)
        if memory is None:
            return loan.storage_in(_session.pageable(size), size)
        self._size += size
        return loan.storage_in(memory, size)

    def _outwait_own(self, request: Callable[[], _native.Memory]) -> _native.Memory | None:
        """A batch that is made ahead waits for room, until the loop itself waits for that batch."""
        if self._when_full == "pageable" and self._last_size == 0:
            return None  # the last batch found no room either, and gives none back
        self._is_short = True
        try:
            while self._asked <= self._delivered:
                with contextlib.suppress(*_full.REFUSALS):
                    return _native.call_again(request)  # which the daemon does not count
                with contextlib.suppress(queue.Empty):
                    self._news.get(timeout=_RETRY_SECONDS)
            return None
        finally:
            self._is_short = False

    def _tell(self) -> None:
        if self._is_short and self._news.empty():
            self._news.put(None)

    def take(self) -> Any:
        """The next batch. Raises what the loader raised, StopIteration too."""
        self._asked += 1
        self._tell()
        result = self._results.get()
        if isinstance(result, BaseException):
            try:
                raise result
            finally:
                del result  # or its traceback would keep this frame, and it, in a cycle
        loan, data = result
        self._credits.put(None)
        loan.hand_over()
        return data

    def stop(self, patience: float) -> None:
        """Waits that long for the thread, since the loader may be iterated again at once."""
        self._stopping = True
        self._credits.put(None)
        self._tell()
        if self._process == os.getpid() and self._thread is not threading.current_thread():
            self._join(patience)
        with contextlib.suppress(queue.Empty):
            while True:
                self._results.get_nowait()
        self._results.put(invalid(_ENDED))
        _fences.collect()
        self._heap.close()

    def _join(self, patience: float) -> None:
        if not self._done.wait(min(patience, _NOTICE_SECONDS)) and patience > _NOTICE_SECONDS:
            logging.getLogger("pinmem").warning(
                "pinmem.torch.prefetch is waiting for its loader to finish a batch"
            )
            self._done.wait(None if patience == math.inf else patience - _NOTICE_SECONDS)
        if self._done.is_set():
            self._thread.join()

    def grace_left(self) -> float:
        self._give_up = min(self._give_up, time.monotonic() + _GRACE_SECONDS)
        return max(self._give_up - time.monotonic(), 0)

    def make_way(self, loader: Iterable[Any]) -> None:
        """Before another pass over `loader`."""
        if loader is not self.loader:
            return
        if isinstance(loader, Iterator) or getattr(loader, "persistent_workers", False):
            self.stop(math.inf)  # the passes would share one iterator
        elif self._stopping and not getattr(loader, "num_workers", 0):
            self.stop(self.grace_left())  # two threads would be in one data set


# Those whose threads may still be inside their loaders.
_producers: set[_Producer] = set()


def _stop_at_exit() -> None:
    try:
        for producer in _producers.copy():
            producer.stop(producer.grace_left())
    finally:
        # A loader may be stuck, or Ctrl-C may have ended the wait.
        if any(thread.name == _THREAD_NAME for thread in threading.enumerate()):
            _native.park_threads_at_exit()


class Prefetcher(Generic[_T]):
    """What prefetch() returns: it can be iterated as often as its loader, and has its length."""

    def __init__(
        self,
        loader: Iterable[_T],
        depth: int,
        fence: Fence | None,
        when_full: WhenFull | None = None,
        inherit: bool | None = None,
    ) -> None:
        if _checks.count("depth", depth) == 0:
            raise invalid("depth must be at least 1")
        check_fence(fence)
        _session.current().choice(when_full)
        self.loader = loader
        self._options = _Options(depth, fence, when_full, inherit)

    def __len__(self) -> int:
        if not isinstance(self.loader, Sized):
            raise TypeError(f"the loader, a {type(self.loader).__name__}, has no len()")
        return len(self.loader)

    def __iter__(self) -> Generator[_T, None, None]:
        for earlier in _producers.copy():
            earlier.make_way(self.loader)
        producer = _Producer(self.loader, self._options)
        interrupted = False
        try:
            while True:
                yield producer.take()
        except StopIteration:
            return
        except KeyboardInterrupt:
            interrupted = True  # the loader may be what hangs
            raise
        finally:
            if not sys.is_finalizing():
                producer.stop(0 if interrupted else producer.grace_left())


def prefetch(
    loader: Iterable[_T],
    depth: int = 2,
    *,
    fence: Fence | None = None,
    when_full: WhenFull | None = None,
    inherit: bool | None = None,
) -> Prefetcher[_T]:
    """Yields the loader's batches with their tensors pinned, as pin() does, up to `depth` ahead.

    A batch stays valid for as long as it is referred to. Its memory is used again only after the
    copies that were queued by then: on the stream that was current when it was yielded, and on
    the one that is current when it goes. For any other stream or device give `fence`, which is
    called as each tensor goes and returns an Event, such as `stream.record_event`.

    With room for fewer batches it runs less far ahead. `when_full` applies only to a batch that the
    loop is waiting for. It and `inherit` override pinmem.configure()'s.
    """
    return Prefetcher(loader, depth, fence, when_full, inherit)
