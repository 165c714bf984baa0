"""Makes CuPy take its pinned memory from pinmemd.

CuPy keeps a staging buffer alive until its copy is complete, so this needs no fence.
"""

from typing import Any

import cupy

from . import _errors, _registration, _session

__all__ = ["install", "uninstall"]


class _Refusal(_errors.Error, cupy.cuda.runtime.CUDARuntimeError):  # type: ignore[misc]
    """CuPy falls back to a pageable copy only for its own out-of-memory error."""

    status = 2  # cudaErrorMemoryAllocation


class QuotaError(_Refusal, _errors.QuotaError):
    """A pinmem.QuotaError that CuPy understands."""


class NoSpaceError(_Refusal, _errors.NoSpaceError):
    """A pinmem.NoSpaceError that CuPy understands."""


class OutOfMemoryError(_Refusal, _errors.OutOfMemoryError):
    """A pinmem.OutOfMemoryError that CuPy understands."""


_FOR_CUPY: dict[type[_errors.Error], type[_errors.Error]] = {
    _errors.QuotaError: QuotaError,
    _errors.NoSpaceError: NoSpaceError,
    _errors.OutOfMemoryError: OutOfMemoryError,
}


def install() -> None:
    """Sets CuPy's pinned allocator, for its own transfers and for cupyx.empty_pinned."""
    session = _session.current()
    heap = session.caching_heap()

    def allocate(size: int) -> Any:
        try:
            memory = session.allocate(size, heap)
        except tuple(_FOR_CUPY) as error:
            raise _errors.recast(error, _FOR_CUPY[type(error)], str(error)) from None
        _registration.keep_up()
        return cupy.cuda.PinnedMemoryPointer(memory, 0)

    cupy.cuda.set_pinned_memory_allocator(allocate)


def uninstall() -> None:
    """Goes back to CuPy's default pool. Buffers that are still in use stay valid."""
    cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)
