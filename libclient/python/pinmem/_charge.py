"""Charges: memory that the program pins by itself, counted against its quotas."""

from typing import SupportsIndex

from . import _checks, _session


class Charge:
    """It lasts until uncharge(), the end of its with block, or the loss of its last reference."""

    def __init__(self, size: int, handle: object) -> None:
        self.size = size
        self._handle = handle

    def uncharge(self) -> None:
        self._handle = None

    def __enter__(self) -> "Charge":
        return self

    def __exit__(self, *exception: object) -> None:
        self.uncharge()


def charge(size: SupportsIndex) -> Charge:
    """Counts `size` bytes against the quotas that are given in bytes, or raises QuotaError."""
    count = _checks.count("size", size)
    return Charge(count, _session.current().client.charge(count))
