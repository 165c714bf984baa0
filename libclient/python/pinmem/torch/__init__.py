"""PyTorch tensors in pinned memory, and loaders whose batches arrive pinned.

PyTorch does not track copies from memory that it did not allocate. So when one of these tensors
goes, an event is recorded, and its memory is not used again before that event is complete.
"""

from .._fences import Event
from ._loader import DataLoader
from ._models import load_safetensors
from ._prefetch import Prefetcher, prefetch
from ._tensors import empty, empty_like, pin, zeros

__all__ = [
    "DataLoader",
    "Event",
    "Prefetcher",
    "empty",
    "empty_like",
    "load_safetensors",
    "pin",
    "prefetch",
    "zeros",
]
