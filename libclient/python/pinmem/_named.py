"""Lists and removes names."""

import builtins
from collections.abc import Iterable
from dataclasses import dataclass

from . import _checks, _native, _session
from ._errors import NotFoundError


@dataclass(frozen=True)
class NameInfo:
    """A named slice. Times are in seconds."""

    name: str
    id: int
    size: int
    mapped_bytes: int
    owner: int
    group: int
    mode: int
    holders: int
    age: float
    ttl_left: float | None
    published: bool
    persistent: bool
    evictable: bool = False


def list() -> builtins.list[NameInfo]:
    """The named slices that the caller owns or may read, by name."""
    names = (
        NameInfo(
            name=_checks.decode(row["name"]),
            size=row["requested_size"],
            mapped_bytes=row["size"],
            age=row["age_ms"] / 1000,
            ttl_left=row["ttl_left_ms"] / 1000 or None,
            published=bool(row["flags"] & _native.SLICE_PUBLISHED),
            persistent=bool(row["flags"] & _native.SLICE_PERSISTENT),
            evictable=bool(row["flags"] & _native.SLICE_EVICTABLE),
            **{key: row[key] for key in ("id", "owner", "group", "mode", "holders")},
        )
        for row in _session.current().client.list()
    )
    return sorted(names, key=lambda info: (info.name, info.owner))


def remove(name: str, *, missing_ok: bool = False, owner: int | None = None) -> None:
    """Removes the name. Whoever holds the slice keeps it. Only root may give another `owner`."""
    try:
        _session.current().client.remove(_checks.encode(name), *_checks.owner(owner))
    except NotFoundError:
        if not missing_ok:
            raise


def remove_matching(pattern: str, *, keep: Iterable[str] = (), owner: int | None = None) -> int:
    """Removes the names that match a shell wildcard and none in `keep`. Returns how many."""
    spared = tuple(map(_checks.encode, [keep] if isinstance(keep, str) else keep))
    client = _session.current().client
    return client.remove_matching(_checks.encode(pattern), *_checks.owner(owner), spared)
