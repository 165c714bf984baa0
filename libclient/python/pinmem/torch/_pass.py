"""What one iterator of a DataLoader pins in the main process, and its batches' fences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .. import _fences, _native, _session
from .._full import WhenFull
from ._memory import Fence, Loan, storage_on
from ._relocation import relocate
from ._stacking import collate_in_main

# How many batches may wait for their fences before a device that falls behind holds up the loop.
_FENCED_BATCHES = 2


class Options(NamedTuple):
    fence: Fence | None
    when_full: WhenFull | None
    inherit: bool | None


class Pass:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.session = _session.current()
        self.heap = self.session.caching_heap(inherit=options.inherit)
        self._owner = object()  # not the heap, whose reserve a kept batch would then keep
        self._size = self._largest = 0

    def begin_batch(self, size: int = 0) -> Loan:
        """`size` is the bytes of it that workers have made."""
        self._largest, self._size = max(self._largest, self._size, size), 0
        _fences.collect()
        _fences.wait_for_room(self._owner, _FENCED_BATCHES * self._largest)
        return Loan(self.options.fence, self._owner)

    def new_buffer(self, loan: Loan, size: int) -> Any:
        memory = self.session.provide(size, self.heap, self.options.when_full, self.options.inherit)
        self._size += size
        return loan.lend(memory) if isinstance(memory, _native.Memory) else memory

    def new_storage(self, loan: Loan, size: int) -> torch.UntypedStorage:
        return storage_on(self.new_buffer(loan, size), 0, size)

    def collate(self, collate_fn: Callable[[Any], Any], samples: Any) -> Any:
        """For a loader without workers. The default collation stacks into pinned memory."""
        loan = self.begin_batch()
        made: list[torch.UntypedStorage] = []

        def allocate(size: int) -> torch.UntypedStorage:
            made.append(self.new_storage(loan, size))
            return made[-1]

        batch = collate_in_main(collate_fn, samples, allocate)
        batch = relocate(batch, allocate, is_batch=True, in_place=made)
        loan.hand_over()
        return batch
