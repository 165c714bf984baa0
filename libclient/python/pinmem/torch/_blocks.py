"""How a DataLoader's worker cuts its shared memory into blocks, one for each storage of a batch.

libpinmem's heap cannot do this: its slices have no names, so the main process could not map them.
"""

import bisect
import collections
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
_ALIGNMENT = 64


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Segment(NamedTuple):
    """A slice or a memory file. Its number is never used again in its worker."""

    number: int
    data: Bytes


class Block(NamedTuple):
    """Its place is free again once nothing refers to `data`."""

    segment: int
    offset: int
    data: Bytes


class Arena:
    """Best fit over segments, which `obtain` makes of at least a size, or refuses with None."""

    def __init__(self, obtain: Callable[[int], Segment | None]) -> None:
        self._obtain = obtain
        self.segments: dict[int, Bytes] = {}
        # The holes: sorted as (size, segment, offset), and by (segment, offset) of either end.
        self._holes: list[tuple[int, int, int]] = []
        self._size_from: dict[tuple[int, int], int] = {}
        self._size_until: dict[tuple[int, int], int] = {}
        # Finalizers fill it, on any thread at any time.
        self._freed: collections.deque[tuple[int, int, int]] = collections.deque()
        self._largest = 0

    @property
    def held(self) -> int:
        return sum(data.size for data in self.segments.values())

    def allocate(self, size: int) -> Block | None:
        self._merge_freed()
        needed = round_up(size, _ALIGNMENT)
        if needed > self._largest:
            # Sizes that creep up would otherwise take a new slice for each record.
            self._largest = needed * 5 // 4 if 2 * self._largest > needed else needed
        if (not self._holes or self._holes[-1][0] < needed) and not self._grow(needed):
            return None
        room, segment, offset = self._holes[bisect.bisect_left(self._holes, (needed,))]
        self._remove_hole(room, segment, offset)
        if room > needed:
            self._add_hole(room - needed, segment, offset + needed)
        data = self.segments[segment][offset : offset + size]
        weakref.finalize(data, self._freed.append, (needed, segment, offset)).atexit = False
        return Block(segment, offset, data)

    def reserve(self, batches: int, sizes: list[int]) -> None:
        """Makes room for that many batches with blocks of those sizes, if it can be had."""
        largest = round_up(max(sizes), _ALIGNMENT)
        places = sum(data.size // largest for data in self.segments.values())
        for _ in range(batches - places):
            if not self._add_segment(self._largest):
                return
        if (lacking := batches * sum(sizes) - self.held) > 0:
            self._add_segment(max(lacking, self._largest))

    def shrink(self, spare: int) -> None:
        """Lets go of empty segments, the newest first, until they add up to `spare` at most."""
        self._merge_freed()
        for segment, data in list(self.segments.items()):
            if self._size_from.get((segment, 0)) == data.size:
                if data.size > spare:
                    self._remove_hole(data.size, segment, 0)
                    del self.segments[segment]
                else:
                    spare -= data.size

    def retire(self, segment: int) -> None:
        """No part of it is used again. It goes with its last block."""
        if self.segments.pop(segment, None) is not None:
            for hole in [hole for hole in self._holes if hole[1] == segment]:
                self._remove_hole(*hole)

    def _grow(self, needed: int) -> bool:
        self.shrink(0)  # they are too small
        unit = self._largest if 2 * needed > self._largest else needed
        # By an eighth, so that segments stay few when the program keeps its batches.
        wanted = unit * max(1, self.held // 8 // unit)
        return self._add_segment(wanted) or (wanted > needed and self._add_segment(needed))

    def _add_segment(self, size: int) -> bool:
        if (segment := self._obtain(size)) is None:
            return False
        self.segments[segment.number] = segment.data
        self._add_hole(segment.data.size, segment.number, 0)
        return True

    def _merge_freed(self) -> None:
        while self._freed:
            size, segment, offset = self._freed.popleft()
            if segment not in self.segments:
                continue
            if after := self._size_from.get((segment, offset + size), 0):
                self._remove_hole(after, segment, offset + size)
            if before := self._size_until.get((segment, offset), 0):
                self._remove_hole(before, segment, offset - before)
            self._add_hole(before + size + after, segment, offset - before)

    def _add_hole(self, size: int, segment: int, offset: int) -> None:
        bisect.insort(self._holes, (size, segment, offset))
        self._size_from[segment, offset] = self._size_until[segment, offset + size] = size

    def _remove_hole(self, size: int, segment: int, offset: int) -> None:
        del self._holes[bisect.bisect_left(self._holes, (size, segment, offset))]
        del self._size_from[segment, offset], self._size_until[segment, offset + size]
