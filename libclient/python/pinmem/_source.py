"""Tells whether the files that a slice was built from have changed."""

import contextlib
import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from ._errors import invalid

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# Timestamps come from a clock that moves every 10 ms at worst. Some file systems count in seconds,
# and FAT in twos.
_TICK, _COARSE_TICK = 0.02, 2.02


def _statuses(path: bytes, above: tuple[os.stat_result, ...] = ()) -> Iterator[os.stat_result]:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        # NFS may answer a stat from its cache for a minute, but asks the server on an open.
        with contextlib.suppress(PermissionError), open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
        yield status
    elif not stat.S_ISDIR(status.st_mode):
        if not above:
            raise invalid(f"{os.fsdecode(path)} is no file or folder, so changes cannot be seen")
    elif not any(os.path.samestat(status, folder) for folder in above):  # links can form a loop
        yield status
        for entry in sorted(os.listdir(path)):
            if os.path.exists(inner := os.path.join(path, entry)):
                yield from _statuses(inner, (*above, status))


def _identity(status: os.stat_result) -> str:
    """As `pinmemctl load` has it. `cp -p` and `rsync` put back an mtime, but not a ctime."""
    times = (divmod(each, 10**9) for each in (status.st_mtime_ns, status.st_ctime_ns))
    stamps = " ".join(f"{seconds}.{rest:09}" for seconds, rest in times)
    return f"{status.st_size} {status.st_dev}:{status.st_ino} {stamps}"


def _digest(identities: Iterable[str]) -> bytes:
    return hashlib.sha256("\n".join(identities).encode()).hexdigest()[:32].encode()


def loaded_version(metadata: bytes) -> bytes:
    """The version of the file that `pinmemctl load` put in a slice, or else nothing."""
    try:
        file = json.loads(metadata)["file"] if metadata.startswith(b'{"file"') else {}
        return _digest(["{size} {inode} {mtime} {ctime}".format_map(file)])
    except (ValueError, KeyError, TypeError):
        return b""


@dataclass(frozen=True)
class Snapshot:
    """Some files, and all the files under some folders, as they were at one moment."""

    paths: tuple[bytes, ...]
    version: bytes
    changed_ns: int

    @classmethod
    def of(cls, paths: Iterable[Path]) -> "Snapshot":
        listed = tuple(map(os.fsencode, paths))
        statuses = [status for path in listed for status in _statuses(path)]
        changed = max((status.st_ctime_ns for status in statuses), default=0)
        return cls(listed, _digest(map(_identity, statuses)) if listed else b"", changed)

    def outwait_tick(self) -> None:
        """Returns once a further write would get another timestamp than the last one did."""
        tick = _TICK if self.changed_ns % 10**9 else _COARSE_TICK
        # At most one tick, since a file server's clock may be far ahead.
        time.sleep(min(max(self.changed_ns / 1e9 + tick - time.time(), 0), tick))
