from collections.abc import Callable
from mmap import mmap
from typing import Any, Final, TypeVar, final

_T = TypeVar("_T")

WAIT_FOREVER: Final[int]
FALLBACK_NONE: Final[int]
FALLBACK_LOCAL: Final[int]
FALLBACK_PAGEABLE: Final[int]
REGISTER_AUTO: Final[int]
REGISTER_REQUIRE: Final[int]
REGISTER_OFF: Final[int]
PLACE_LOCAL: Final[int]
PLACE_NODE: Final[int]
PLACE_DEVICE: Final[int]
PLACE_SPREAD: Final[int]
STRICT: Final[int]
PERSIST: Final[int]
EXCLUSIVE: Final[int]
WAIT_PUBLISHED: Final[int]
WRITABLE: Final[int]
OTHER_OWNER: Final[int]
BACKGROUND: Final[int]
EVICTABLE: Final[int]
DONTFORK: Final[int]
TENTATIVE: Final[int]
READ_ONLY: Final[int]
SLICE_LOCKED: Final[int]
SLICE_REGISTERED: Final[int]
SLICE_WRITABLE: Final[int]
SLICE_CREATED: Final[int]
SLICE_PUBLISHED: Final[int]
SLICE_PERSISTENT: Final[int]
SLICE_INHERITED: Final[int]
SLICE_REGISTERING: Final[int]
SLICE_EVICTABLE: Final[int]
MAX_METADATA: Final[int]

@final
class Memory:
    @property
    def ptr(self) -> int: ...
    @property
    def size(self) -> int: ...
    def info(self) -> dict[str, Any]: ...
    def publish(self, metadata: bytes, /) -> None: ...
    def register(self, require: bool, /) -> bool: ...
    def wait_registered(self, timeout_ms: int, /) -> bool: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Exporter:
    _memory: Memory | None
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Client:
    def __new__(cls, socket: bytes, fallback: int, /) -> Client: ...
    def acquire(
        self,
        size: int,
        name: bytes | None,
        flags: int,
        timeout_ms: int,
        registration: int,
        placement: int,
        target: int,
        mode: int,
        page_size: int,
        ttl_ms: int,
        /,
    ) -> Memory: ...
    def open(
        self, name: bytes, flags: int, timeout_ms: int, registration: int, owner: int, /
    ) -> Memory: ...
    def charge(self, size: int, /) -> object: ...
    def remove(self, name: bytes, flags: int, owner: int, /) -> None: ...
    def remove_matching(
        self, pattern: bytes, flags: int, owner: int, keep: tuple[bytes, ...], /
    ) -> int: ...
    def list(self) -> tuple[dict[str, Any], ...]: ...
    def stats(self) -> dict[str, Any]: ...

@final
class Heap:
    def __new__(
        cls,
        client: Client,
        registration: int,
        initial: int,
        maximum: int,
        cache: int,
        flags: int = 0,
        /,
    ) -> Heap: ...
    def alloc(self, size: int, /) -> Memory: ...
    def reserve(self) -> None: ...
    def close(self) -> None: ...
    def trim(self) -> None: ...
    def register(self, require: bool, /) -> None: ...
    def stats(self) -> dict[str, int]: ...

def version() -> str: ...
def park_threads_at_exit() -> None: ...
def call_again(function: Callable[[], _T], /) -> _T: ...
def call_relaxed(function: Callable[[], _T], /) -> _T: ...
def read_files(
    target: Exporter | mmap, ranges: tuple[tuple[int, int, int, int], ...], buffered: bool, /
) -> None: ...
def gather(target: int, pieces: tuple[tuple[int, int], ...], /) -> None: ...
def make_numpy_handler(heap: Heap, refusals: list[Exception], /) -> object: ...
def set_numpy_handler(handler: object, /) -> object: ...
