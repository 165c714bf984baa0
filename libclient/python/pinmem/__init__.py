"""Pinned host memory from pinmemd, as NumPy arrays and as slices that processes share.

Memory goes back when the last array or view of it is gone, and never before. pinmem.torch and
pinmem.cupy are imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._arrays import empty, empty_like, numpy_allocator, pin, zeros
from ._cached import cached, load_npy, open_cached
from ._charge import Charge, charge
from ._errors import (
    AccessError,
    CreatorGoneError,
    Error,
    ExistsError,
    InvalidError,
    NoDaemonError,
    NoSpaceError,
    NotFoundError,
    NotPublishedError,
    OutOfMemoryError,
    QuotaError,
    UnregisteredWarning,
    WaitTimeoutError,
)
from ._named import NameInfo, list, remove, remove_matching
from ._registration import register
from ._session import Stats, configure, stats, trim
from ._slice import Slice, SliceInfo, acquire, open
from ._unpinned import UnpinnedWarning
from ._workspace import Workspace, WorkspaceStats, workspace

__version__: str = _native.version()

__all__ = [
    "AccessError",
    "Charge",
    "CreatorGoneError",
    "Error",
    "ExistsError",
    "InvalidError",
    "NameInfo",
    "NoDaemonError",
    "NoSpaceError",
    "NotFoundError",
    "NotPublishedError",
    "OutOfMemoryError",
    "QuotaError",
    "Slice",
    "SliceInfo",
    "Stats",
    "UnpinnedWarning",
    "UnregisteredWarning",
    "WaitTimeoutError",
    "Workspace",
    "WorkspaceStats",
    "acquire",
    "cached",
    "charge",
    "configure",
    "empty",
    "empty_like",
    "list",
    "load_npy",
    "numpy_allocator",
    "open",
    "open_cached",
    "pin",
    "register",
    "remove",
    "remove_matching",
    "stats",
    "trim",
    "workspace",
    "zeros",
]

if not TYPE_CHECKING:
    # Tracebacks and pickles name a class by its module, and the private ones may change.
    for _name in __all__:
        if isinstance(globals()[_name], type):
            globals()[_name].__module__ = __name__

    def __getattr__(name: str) -> object:
        if name in ("torch", "cupy"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
