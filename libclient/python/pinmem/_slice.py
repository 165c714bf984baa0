"""Slices: whole grants of the daemon, anonymous or named."""

import errno
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arrays, _checks, _full, _native, _session
from ._checks import Shape
from ._errors import NotPublishedError, from_errno, invalid
from ._weak_bag import WeakBag

if TYPE_CHECKING:
    import torch

    from .torch._memory import Fence


@dataclass(frozen=True)
class SliceInfo:
    """What a slice really is."""

    id: int
    mapped_bytes: int
    page_size: int
    backing: str
    node: int | None
    owner: int
    locked: bool
    registered: bool
    registration_error: str | None
    published: bool
    persistent: bool
    inherited: bool
    registering: bool = False
    evictable: bool = False


class Slice(_native.Exporter):
    """Pinned bytes, with the buffer protocol and DLPack. acquire() and open() make them."""

    def __init__(self, memory: _native.Memory, socket: str, flags: int = 0) -> None:
        self._memory = memory
        self._socket = socket
        self._absence = "the slice has been released"
        _full.slices.add(memory)
        if flags & _native.DONTFORK:
            _kept_from_children.add(self)

    def _held(self) -> _native.Memory:
        memory = self._memory
        if memory is None:
            raise invalid(self._absence)
        return memory

    def _has(self, flag: int) -> bool:
        return bool(self._held().info()["flags"] & flag)

    def __len__(self) -> int:
        """The size that its creator asked for, which is also the buffer's."""
        return self._held().size

    def __bool__(self) -> bool:
        return not self.released

    @property
    def address(self) -> int:
        return self._held().ptr

    @property
    def name(self) -> str | None:
        name = self._held().info()["name"]
        return None if name is None else _checks.decode(name)

    @property
    def metadata(self) -> bytes:
        """What its creator gave to publish()."""
        return bytes(self._held().info()["metadata"])

    @property
    def created(self) -> bool:
        """Whether this acquire() made the name, and so should fill and publish it."""
        return self._has(_native.SLICE_CREATED)

    @property
    def writable(self) -> bool:
        return self._has(_native.SLICE_WRITABLE)

    @property
    def released(self) -> bool:
        return self._memory is None

    @property
    def info(self) -> SliceInfo:
        info = self._held().info()
        return SliceInfo(
            id=info["id"],
            mapped_bytes=info["size"],
            page_size=info["page_size"],
            backing=info["backing"],
            node=None if info["node"] < 0 else info["node"],
            owner=info["owner"],
            locked=bool(info["flags"] & _native.SLICE_LOCKED),
            registered=bool(info["flags"] & _native.SLICE_REGISTERED),
            registration_error=info["registration_error"],
            published=bool(info["flags"] & _native.SLICE_PUBLISHED),
            persistent=bool(info["flags"] & _native.SLICE_PERSISTENT),
            inherited=bool(info["flags"] & _native.SLICE_INHERITED),
            registering=bool(info["flags"] & _native.SLICE_REGISTERING),
            evictable=bool(info["flags"] & _native.SLICE_EVICTABLE),
        )

    def array(
        self,
        shape: Shape | None = None,
        dtype: DTypeLike = np.uint8,
        *,
        offset: int = 0,
        order: _arrays.Order = "C",
    ) -> NDArray[Any]:
        """A view from byte `offset` on. Without a shape: as many items as fit."""
        memory, item = self._held(), _checks.plain_dtype(dtype)
        room = memory.size - _checks.count("offset", offset, memory.size)
        lengths = _checks.dimensions(room // max(item.itemsize, 1) if shape is None else shape)
        if (size := _checks.byte_count(lengths, item.itemsize)) > room:
            raise invalid(
                f"an array of {item} with shape {lengths} takes {size} bytes, and the slice has "
                f"{room} from offset {offset} on"
            )
        return _arrays.view(memory, lengths, item, order, offset)

    def tensor(
        self,
        shape: Shape | None = None,
        dtype: "torch.dtype | None" = None,
        *,
        offset: int = 0,
        fence: "Fence | None" = None,
    ) -> "torch.Tensor":
        """As array(), for PyTorch; of uint8 by default. For `fence`, see pinmem.torch.prefetch().

        PyTorch has no read-only tensors: a write to a read-only slice ends the process.
        """
        from .torch._memory import Views

        return Views(self._held(), fence).tensor(shape, dtype, offset)

    def publish(self, metadata: bytes = b"") -> None:
        """Declares a named slice filled, so that others can open it."""
        self._held().publish(bytes(memoryview(metadata)))

    def register(self, *, require: bool = False) -> bool:
        """As pinmem.register(), for this slice."""
        return self._held().register(bool(require))

    def wait_registered(self, timeout: float | None = None) -> bool:
        """Waits for a registration in the background. Returns whether the slice is registered."""
        return self._held().wait_registered(_checks.timeout_ms(timeout))

    def release(self) -> None:
        """Gives the memory back: now, or when the last view of it goes. Idempotent."""
        self._memory = None

    def __enter__(self) -> "Slice":
        self._held()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __dlpack__(self, **options: Any) -> Any:
        return self.array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        # kDLCPU: PyTorch refuses kDLCUDAHost.
        return (1, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.name is None:
            raise TypeError(
                "an anonymous slice cannot be pickled (give acquire() a name, or pickle a copy)"
            )
        info = self.info
        return (_reopen, (self._socket, self.name, info.owner, info.id, len(self), self.writable))

    def __repr__(self) -> str:
        if self.released:
            return "<pinmem.Slice, released>"
        name = "" if self.name is None else f" {self.name!r}"
        access = "" if self.writable else ", read-only"
        return f"<pinmem.Slice{name} of {len(self)} bytes, {self.info.backing}{access}>"


_kept_from_children: WeakBag[Slice] = WeakBag()


def _release_in_child() -> None:
    while (kept := _kept_from_children.pop()) is not None:
        kept.release()
        kept._absence = (
            "the slice was kept from this forked process (open it by name, or give inherit=True)"
        )


os.register_at_fork(after_in_child=_release_in_child)


def _placement(node: int | Literal["spread"] | None, device: int | None) -> tuple[int, int]:
    if device is not None:
        if node is not None:
            raise invalid("give either node or device, not both")
        return _native.PLACE_DEVICE, _checks.count("device", device, 2**31 - 1)
    if node is None:
        return _native.PLACE_LOCAL, 0
    if node == "spread":
        return _native.PLACE_SPREAD, 0
    return _native.PLACE_NODE, _checks.count("node", node, 2**31 - 1)


def acquire(
    size: int,
    name: str | None = None,
    persist: bool = False,
    *,
    timeout: float | None = 0,
    node: int | Literal["spread"] | None = None,
    device: int | None = None,
    strict: bool = False,
    page_size: int | None = None,
    mode: int | None = None,
    ttl: float | None = None,
    exclusive: bool = False,
    wait_published: bool = False,
    background: bool = False,
    evictable: bool = False,
    read_only: bool = False,
    inherit: bool | None = None,
) -> Slice:
    """A zeroed slice of `size` bytes; or, if `name` exists with that size, that slice.

    persist: once published, the slice stays with no holder, until remove() or for `ttl` seconds.
    evictable: the same, but it also goes when nobody maps it and its memory is needed.
    timeout: seconds to wait for others to release or publish; None is for ever.
    node, device: take it from that NUMA node, or the one nearest that GPU; strict: from no other.
    mode: who may open the name; 0o600 by default.
    exclusive: raise ExistsError if the name exists.
    wait_published: wait for the name's creator to publish it, or take its place if it dies.
    read_only: only the name's creator may write, until publish(). Drop its views before that.
    background: return at once, and register on another thread; see Slice.wait_registered().
    inherit: whether forked children get it; by default as configure() says.
    """
    flags = (
        (_native.PERSIST if persist else 0)
        | (_native.STRICT if strict else 0)
        | (_native.EXCLUSIVE if exclusive else 0)
        | (_native.WAIT_PUBLISHED if wait_published else 0)
        | (_native.BACKGROUND if background else 0)
        | (_native.EVICTABLE if evictable else 0)
        | (_native.READ_ONLY if read_only else 0)
        | _session.current().fork_flag(inherit)
    )
    session, timeout_ms = _session.current(), _checks.timeout_ms(timeout)
    arguments = (
        _checks.count("size", size),
        None if name is None else _checks.encode(name),
        flags,
        timeout_ms,
        session.registration,
        *_placement(node, device),
        _checks.mode(mode),
        _checks.count("page_size", page_size or 0),
        _checks.ttl_ms(ttl),
    )
    if timeout_ms > 0:
        session.trim()  # or it might wait for memory that only this process can release
    return Slice(session.obtain(lambda: session.client.acquire(*arguments)), session.socket, flags)


def _open(
    session: _session.Session, name: str, flags: int, timeout: float | None, owner: int | None
) -> Slice:
    owner_flag, uid = _checks.owner(owner)
    arguments = (
        _checks.encode(name),
        flags | owner_flag,
        _checks.timeout_ms(timeout),
        session.registration,
        uid,
    )
    return Slice(session.obtain(lambda: session.client.open(*arguments)), session.socket, flags)


def open(
    name: str,
    *,
    writable: bool = False,
    timeout: float | None = 0,
    owner: int | None = None,
    background: bool = False,
    inherit: bool | None = None,
) -> Slice:
    """The published slice of that name, read-only unless `writable`.

    timeout: seconds to wait for it to be published; None is for ever.
    owner: the uid whose name it is; the caller's by default.
    background, inherit: as for acquire().
    """
    flags = (_native.WRITABLE if writable else 0) | (_native.BACKGROUND if background else 0)
    session = _session.current()
    return _open(session, name, flags | session.fork_flag(inherit), timeout, owner)


def _reopen(socket: str, name: str, owner: int, identity: int, size: int, writable: bool) -> Slice:
    """Unpickles. Pickles refer to this function by name, so its name and arguments are fixed."""
    session = _session.for_socket(socket)
    flags = session.fork_flag()
    try:
        found = _open(session, name, flags | (_native.WRITABLE if writable else 0), 0, owner)
    except NotPublishedError:
        # Workers may be filling it for its creator, and only an acquire reaches it so early.
        options = (flags, 0, session.registration, _native.PLACE_LOCAL, 0, 0, 0, 0)
        memory = session.obtain(
            lambda: session.client.acquire(size, _checks.encode(name), *options)
        )
        found = Slice(memory, socket, flags)
        del memory
    if found.info.id != identity:
        found.release()
        raise from_errno(
            errno.ENOENT,
            f"the slice that was pickled as {name!r} has been removed, and the name is another's "
            "now (use pinmem.open for that one)",
        )
    return found
