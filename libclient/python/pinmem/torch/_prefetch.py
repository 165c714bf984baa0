"""Pins a loader's batches on a thread of the consumer's process, a few ahead of it.

The two threads meet only through SimpleQueues, which are safe in finalizers and after a fork.
"""

import atexit
import contextlib
import logging
import math
import queue
import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

from .. import _checks, _fences, _registration, _session
from .._errors import invalid
from . import _cuda
from ._tensors import Batch, Fence

_T = TypeVar("_T")
# How long the end of a loop and the exit wait for the loader, together, and when they say so.
_GRACE_SECONDS = 60.0
_NOTICE_SECONDS = 5.0


class _Producer:
    """One pass over a loader. It fetches a batch for each credit that it is given."""

    def __init__(self, loader: Iterable[Any], depth: int, fence: Fence | None) -> None:
        # On the caller's thread: a DataLoader forks its workers and draws its seed here.
        source = iter(loader)
        self.loader = loader
        self._give_up = math.inf
        self._depth = depth
        self._fence = fence
        self._heap = _session.current().caching_heap()
        self._stopping = False
        self._credits: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Batch, Any] | BaseException] = queue.SimpleQueue()
        for _ in range(depth):
            self._credits.put(None)
        self._thread = threading.Thread(
            target=self._run, args=(source,), name="pinmem-prefetch", daemon=True
        )
        self._thread.start()
        # A thread that is inside PyTorch when the interpreter goes aborts the process.
        atexit.register(self._stop_at_exit)
        _producers.add(self)

    def _run(self, source: Iterator[Any]) -> None:
        largest = 0
        try:
            while True:
                self._credits.get()
                if self._stopping:
                    return
                largest = max(largest, self._produce(next(source), largest))
        except BaseException as error:
            self._results.put(error)

    def _produce(self, data: Any, largest: int) -> int:
        if self._stopping:
            return 0
        # A device that falls behind holds up the loader, rather than piling up batches.
        _fences.collect()
        _fences.wait_for_room(self._heap, self._depth * largest)
        batch = Batch(self._fence, self._heap)
        self._results.put((batch, batch.pin(data)))
        return batch.size

    def take(self) -> Any:
        """The next batch. Raises what the loader raised, StopIteration too."""
        result = self._results.get()
        if isinstance(result, BaseException):
            try:
                raise result
            finally:
                del result  # or its traceback would keep this frame, and it, in a cycle
        batch, data = result
        self._credits.put(None)
        batch.hand_over()
        _registration.keep_up(_cuda.has_gpu)
        return data

    def stop(self, patience: float) -> None:
        """Waits that long for the thread, since the loader may be iterated again at once."""
        self._stopping = True
        self._credits.put(None)
        if self._thread is not threading.current_thread():
            self._join(patience)
        if not self._thread.is_alive():
            atexit.unregister(self._stop_at_exit)
            _producers.discard(self)
        with contextlib.suppress(queue.Empty):
            while True:
                self._results.get_nowait()
        self._results.put(invalid("this pass over the loader was ended by a later one, or by exit"))
        _fences.collect()
        self._heap.close()

    def _join(self, patience: float) -> None:
        self._thread.join(min(patience, _NOTICE_SECONDS))
        if self._thread.is_alive() and patience > _NOTICE_SECONDS:
            logging.getLogger("pinmem").warning(
                "pinmem.torch.prefetch is waiting for its loader to finish a batch"
            )
            self._thread.join(None if patience == math.inf else patience - _NOTICE_SECONDS)

    def grace_left(self) -> float:
        self._give_up = min(self._give_up, time.monotonic() + _GRACE_SECONDS)
        return max(self._give_up - time.monotonic(), 0)

    def _stop_at_exit(self) -> None:
        self.stop(self.grace_left())


# Those whose threads may still be inside their loaders.
_producers: set[_Producer] = set()


def _has_one_iterator(loader: Iterable[Any]) -> bool:
    return isinstance(loader, Iterator) or bool(getattr(loader, "persistent_workers", False))


class Prefetcher(Generic[_T]):
    """What prefetch() returns: it can be iterated as often as its loader, and has its length."""

    def __init__(self, loader: Iterable[_T], depth: int, fence: Fence | None) -> None:
        if _checks.count("depth", depth) == 0:
            raise invalid("depth must be at least 1")
        self.loader = loader
        self._depth = depth
        self._fence = fence

    def __len__(self) -> int:
        if not isinstance(self.loader, Sized):
            raise TypeError(f"the loader, a {type(self.loader).__name__}, has no len()")
        return len(self.loader)

    def __iter__(self) -> Generator[_T, None, None]:
        for earlier in _producers.copy():
            if earlier.loader is self.loader and _has_one_iterator(self.loader):
                earlier.stop(math.inf)
        producer = _Producer(self.loader, self._depth, self._fence)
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


def prefetch(loader: Iterable[_T], depth: int = 2, *, fence: Fence | None = None) -> Prefetcher[_T]:
    """Yields the loader's batches with their tensors pinned, as pin() does, up to `depth` ahead.

    A batch stays valid for as long as it is referred to. Its memory is used again only after the
    copies that were queued by then: on the stream that was current when it was yielded, and on
    the one that is current when it goes. For any other stream or device give `fence`, which is
    called as each tensor goes and returns an Event, such as `stream.record_event`.
    """
    return Prefetcher(loader, depth, fence)
