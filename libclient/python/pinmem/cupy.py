"""Makes CuPy take its pinned memory from pinmemd.

CuPy keeps a staging buffer alive until its copy is complete, so this needs no fence.
"""

from typing import Any

import cupy

from . import _registration, _session

__all__ = ["install", "uninstall"]


def install() -> None:
    """Sets CuPy's pinned allocator, for its own transfers and for cupyx.empty_pinned."""
    session = _session.current()
    heap = session.caching_heap()

    def allocate(size: int) -> Any:
        memory = session.allocate(size, heap)
        _registration.keep_up(has_gpu=lambda: False)  # asking CuPy would start CUDA
        return cupy.cuda.PinnedMemoryPointer(memory, 0)

    cupy.cuda.set_pinned_memory_allocator(allocate)


def uninstall() -> None:
    """Goes back to CuPy's default pool. Buffers that are still in use stay valid."""
    cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)
