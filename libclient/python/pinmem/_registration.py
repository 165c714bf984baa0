"""Remembers memory that was allocated before the GPU's driver was up, to register it later."""

import os
import sys
import warnings

from . import _native
from ._errors import UnregisteredWarning
from ._weak_bag import WeakBag

# NVIDIA's, AMD's, and WSL's for both.
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")

waiting: WeakBag[_native.Memory] = WeakBag()
# The blocks of numpy_allocator() are reached only through their heap.
heaps: WeakBag[_native.Heap] = WeakBag()
_warned = False

# What a child inherits is not its to register.
os.register_at_fork(after_in_child=waiting.clear)


def _warn_once(cause: str) -> None:
    global _warned
    if not _warned:
        _warned = True
        message = f"pinned memory is not registered, so copies to the GPU will be slow: {cause}"
        warnings.warn(message, UnregisteredWarning, stacklevel=callers_level())


def callers_level() -> int:
    """The stack level, for a warning, of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("pinmem."):
        level, frame = level + 1, frame.f_back
    return level


def has_gpu() -> bool:
    """Whether this process could use a GPU, by its device files.

    Asking a framework is not safe: under MIG that starts CUDA, which forked workers then lack.
    """
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(map(os.path.exists, _DEVICE_FILES))


def keep_up() -> None:
    """Registers what waits if the driver is up, and warns once where a GPU has to do without.

    It costs one attempt while the driver is down. What the driver refuses is not tried again.
    """
    unfinished = []
    while (memory := waiting.pop()) is not None:
        if memory.info()["flags"] & _native.SLICE_REGISTERING:
            unfinished.append(memory)
        elif memory.register(False):
            pass
        elif refusal := memory.info()["registration_error"]:
            _warn_once(refusal)
        else:
            unfinished.append(memory)
            break
    for each in unfinished:
        waiting.add(each)
    if memory is not None and not _warned and has_gpu():
        _warn_once("CUDA is not up yet (start it first, or call pinmem.register() once it is)")


def register(*, require: bool = False) -> bool:
    """Registers all of this process's pinned memory with the GPU's driver, if that is up.

    With `require` it starts the driver if need be, and raises if there is none. Returns whether
    everything is registered now.
    """
    complete = True
    for heap in heaps.members():
        heap.register(require)
        figures = heap.stats()
        complete &= figures["registered_bytes"] == figures["held_bytes"]
    for memory in waiting.members():
        complete &= memory.register(require)
    return complete
