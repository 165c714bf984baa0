"""What a request does when the pools or a quota are full: the choices of `when_full`."""

import errno
import itertools
import logging
import math
import time
from collections.abc import Callable
from typing import Literal, TypeAlias

from . import _native, _unpinned
from ._errors import Error, NoSpaceError, QuotaError, WaitTimeoutError, invalid, recast
from ._weak_bag import WeakBag

# A number is the longest wait, in seconds.
WhenFull: TypeAlias = Literal["raise", "wait", "pageable"] | float
# Takes the milliseconds that it may queue at the daemon.
Request: TypeAlias = Callable[[int], _native.Memory]

REFUSALS = (QuotaError, NoSpaceError)
# A wait is made in rounds, since the daemon cannot see what this process frees into its heaps.
_ROUND_SECONDS = 1.0

# Those that this process maps. The daemon counts named ones to their user alone.
slices: WeakBag[_native.Memory] = WeakBag()


def check(choice: WhenFull) -> WhenFull:
    is_seconds = isinstance(choice, int | float) and not isinstance(choice, bool) and choice > 0
    if not (is_seconds or choice in ("raise", "wait", "pageable")):
        raise invalid(
            "when_full must be 'raise', 'wait', 'pageable' or a number of seconds to wait, "
            f"not {choice!r}"
        )
    return choice


def _own_bytes(client: _native.Client, limit: int) -> int:
    """What this process itself holds of the quota or the pools that have that limit."""
    figures = client.stats()
    infos = [] if limit == figures["process_limit"] else [each.info() for each in slices.members()]
    named = {info["id"]: info["size"] for info in infos if info["name"] is not None}
    return int(figures["process_bytes"] + sum(named.values()))


def _check_hope(client: _native.Client, refusal: Error) -> None:
    if refusal.requested > refusal.limit:
        raise refusal
    own = _own_bytes(client, refusal.limit)
    if own + refusal.requested > refusal.limit:
        message = (
            f"{refusal}; waiting cannot help, since this process itself holds {own / 2**20:.6g} "
            "MiB of it (keep fewer arrays, or choose when_full='pageable')"
        )
        raise recast(refusal, type(refusal), message) from None


def wait(
    client: _native.Client, request: Request, refusal: Error, choice: WhenFull
) -> _native.Memory:
    """Repeats a refused request for as long as other processes could make room for it."""
    seconds = math.inf if isinstance(choice, str) else choice
    deadline = time.monotonic() + seconds
    for rounds in itertools.count():
        _check_hope(client, refusal)
        if (left := deadline - time.monotonic()) <= 0:
            break
        if rounds == 1:
            logging.getLogger("pinmem").warning("pinmem is waiting for memory: %s", str(refusal))
        for timeout_ms in (math.ceil(1000 * min(left, _ROUND_SECONDS)), 0):
            try:
                return _native.call_again(lambda: request(timeout_ms))  # noqa: B023
            except WaitTimeoutError as error:
                if error.requested == 0:  # the daemon does not answer
                    raise
            except REFUSALS as error:
                refusal = error.with_traceback(None)  # or a cycle would keep the callers' arrays
    timeout = recast(refusal, WaitTimeoutError, f"no room after {seconds:g} s: {refusal}")
    timeout.errno = errno.ETIMEDOUT
    raise timeout from None


def report_pageable(refusal: Error) -> None:
    _unpinned.report(
        type(refusal), f"going on in pageable memory, as when_full='pageable' allows: {refusal}"
    )
