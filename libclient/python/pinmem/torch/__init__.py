"""PyTorch tensors in pinned memory, and a loader wrapper that pins batches ahead.

PyTorch does not track copies from memory that it did not allocate. So when one of these tensors
goes, an event is recorded, and its memory is not used again before that event is complete.
"""

from .._fences import Event
from ._models import load_safetensors
from ._prefetch import Prefetcher, prefetch
from ._tensors import empty, empty_like, pin, zeros

__all__ = [
    "Event",
    "Prefetcher",
    "empty",
    "empty_like",
    "load_safetensors",
    "pin",
    "prefetch",
    "zeros",
]
