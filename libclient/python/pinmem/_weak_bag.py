"""A weak set that any thread or finalizer may change at any time, without a lock."""

import weakref
from typing import Generic, TypeVar

_T = TypeVar("_T")


class WeakBag(Generic[_T]):
    """A loop over a WeakSet fails if another thread adds to it. A dict's copy() is atomic."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[_T]] = {}

    def add(self, member: _T) -> None:
        key, references = id(member), self._references
        references[key] = weakref.ref(member, lambda _: references.pop(key, None))

    def pop(self) -> _T | None:
        """The newest member, or None if there is none."""
        try:
            while (member := self._references.popitem()[1]()) is None:
                pass
        except KeyError:
            return None
        return member

    def members(self) -> list[_T]:
        found = (reference() for reference in self._references.copy().values())
        return [member for member in found if member is not None]

    def clear(self) -> None:
        self._references.clear()
