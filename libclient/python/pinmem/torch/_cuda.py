"""What the package asks of torch.cuda. Nothing here starts CUDA or makes a context."""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from .._fences import Event


@functools.cache
def has_gpu() -> bool:
    # Unlike is_available(), this leaves CUDA usable in children that are forked later.
    return bool(torch.cuda.device_count() > 0)


def current_streams() -> list[Any]:
    """This thread's stream on each device in use: where its copies go unless it says otherwise."""
    if not torch.cuda.is_initialized():
        return []
    in_use = getattr(torch._C, "_cuda_hasPrimaryContext", None)
    if in_use is None:
        return [torch.cuda.current_stream()]
    return [torch.cuda.current_stream(i) for i in range(torch.cuda.device_count()) if in_use(i)]


def record_events(streams: Iterable[Any]) -> list[Event]:
    """An event on each of those streams, and on the current ones."""
    return [stream.record_event() for stream in {*streams, *current_streams()}]
