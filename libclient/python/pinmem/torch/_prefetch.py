"""Pins a loader's batches on a thread of the consumer's process, a few ahead of it.

The two threads meet only through SimpleQueues, which are safe in finalizers and after a fork.
"""

import atexit
import contextlib
import queue
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

from .. import _checks, _fences, _registration, _session
from .._errors import invalid
from . import _cuda
from ._tensors import Batch, Fence

_T = TypeVar("_T")
_EXIT_GRACE_SECONDS = 60


class _Producer:
    """One pass over a loader. It fetches a batch for each credit that it is given."""

    def __init__(self, source: Iterator[Any], depth: int, fence: Fence | None) -> None:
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

    def stop(self, patience: float | None) -> None:
        self._stopping = True
        self._credits.put(None)
        # The loader may be iterated again at once, so the thread has to be out of it.
        if self._thread is not threading.current_thread():
            self._thread.join(patience)
        if not self._thread.is_alive():
            atexit.unregister(self._stop_at_exit)
        with contextlib.suppress(queue.Empty):
            while True:
                self._results.get_nowait()
        self._results.put(invalid("this pass over the loader was ended by a later one, or by exit"))
        _fences.collect()
        self._heap.close()

    def _stop_at_exit(self) -> None:
        self.stop(_EXIT_GRACE_SECONDS)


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
        self._latest: _Producer | None = None

    def __len__(self) -> int:
        if not isinstance(self.loader, Sized):
            raise TypeError(f"the loader, a {type(self.loader).__name__}, has no len()")
        return len(self.loader)

    def __iter__(self) -> Generator[_T, None, None]:
        if self._latest is not None and _has_one_iterator(self.loader):
            self._latest.stop(None)
        # iter() on this thread: a DataLoader forks its workers and draws its seed there.
        producer = self._latest = _Producer(iter(self.loader), self._depth, self._fence)
        patience = None
        try:
            while True:
                yield producer.take()
        except StopIteration:
            return
        except KeyboardInterrupt:
            patience = 0  # the loader may be what hangs
            raise
        finally:
            if not sys.is_finalizing():
                producer.stop(patience)
            # An interrupted one may still be inside the loader, and the next pass waits for it.
            if self._latest is producer and patience is None:
                self._latest = None


def prefetch(loader: Iterable[_T], depth: int = 2, *, fence: Fence | None = None) -> Prefetcher[_T]:
    """Yields the loader's batches with their tensors pinned, as pin() does, up to `depth` ahead.

    A batch stays valid for as long as it is referred to. Its memory is used again only after the
    copies that were queued by then: on the stream that was current when it was yielded, and on
    the one that is current when it goes. For any other stream or device give `fence`, which is
    called as each tensor goes and returns an Event, such as `stream.record_event`.
    """
    return Prefetcher(loader, depth, fence)
