"""The exceptions: each is an OSError with the library's errno, message and figures."""

import errno
import re


class Error(OSError):
    """A failed request. The figures are in bytes, and zero unless memory was refused."""

    requested: int = 0
    used: int = 0
    limit: int = 0

    def __str__(self) -> str:
        return self.strerror or super().__str__()


class QuotaError(Error):
    """A quota refused."""


class NoSpaceError(Error):
    """The pools are used up, or a workspace is at its maximum."""


class OutOfMemoryError(Error):
    """This process cannot map, lock or register more, whatever room the pools have."""


class WaitTimeoutError(Error, TimeoutError):
    """A wait ran out."""


class NoDaemonError(Error, ConnectionError):
    """No daemon answers."""


class NotFoundError(Error, FileNotFoundError):
    """No slice has that name."""


class ExistsError(Error, FileExistsError):
    """The name is taken."""


class AccessError(Error, PermissionError):
    """The caller may not do that."""


class NotPublishedError(Error):
    """The slice's creator has not published it yet."""


class CreatorGoneError(Error):
    """The slice's creator went without publishing it."""


class InvalidError(Error, ValueError):
    """An argument makes no sense."""


class UnregisteredWarning(RuntimeWarning):
    """Memory is not registered with the GPU's driver, so copies are slow and synchronous."""


_BY_ERRNO: dict[int, type[Error]] = {
    errno.EDQUOT: QuotaError,
    errno.ENOSPC: NoSpaceError,
    errno.ENOMEM: OutOfMemoryError,
    errno.ETIMEDOUT: WaitTimeoutError,
    errno.ECONNREFUSED: NoDaemonError,
    errno.ENOENT: NotFoundError,
    errno.EEXIST: ExistsError,
    errno.EACCES: AccessError,
    errno.EPERM: AccessError,
    errno.EAGAIN: NotPublishedError,
    errno.EOWNERDEAD: CreatorGoneError,
    errno.EINVAL: InvalidError,
    errno.ENAMETOOLONG: InvalidError,
    errno.EMSGSIZE: InvalidError,
}


# The library and the daemon speak of the C interface. test_messages.py finds what is missing here.
IN_PYTHON = {
    "PINMEM_BACKGROUND": "background=True",
    "PINMEM_EVICTABLE": "evictable=True",
    "PINMEM_EXCLUSIVE": "exclusive=True",
    "PINMEM_PERSIST": "persist=True",
    "PINMEM_READ_ONLY": "read_only=True",
    "PINMEM_REGISTER_AUTO": 'registration="auto"',
    "PINMEM_WAIT_PUBLISHED": "wait_published=True",
    "PINMEM_WRITABLE": "writable=True",
    "pinmem_acquire": "pinmem.acquire",
    ", or pinmem_acquire and pinmem_slice_registrations": "",
    "choose a fallback": "call pinmem.configure(fallback=...)",
    "choose the pageable fallback": 'call pinmem.configure(fallback="pageable")',
    "max_bytes in its options": "max_size",
    "ttl_ms": "ttl",
    "wait with a timeout": "wait with an array's when_full or a slice's timeout",
}
# Names in quotes and parts of paths are the caller's own words.
_C_WORDS = re.compile(
    r'"[^"]*"|/\S+|(?:\b|(?=,))(%s)\b' % "|".join(map(re.escape, IN_PYTHON))  # noqa: UP031
)


def in_python(message: str) -> str:
    return _C_WORDS.sub(lambda found: IN_PYTHON[found[1]] if found[1] else found[0], message)


def from_errno(code: int, message: str, requested: int = 0, used: int = 0, limit: int = 0) -> Error:
    """The extension makes every exception with this."""
    error = _BY_ERRNO.get(code, Error)(code, in_python(message))
    error.requested, error.used, error.limit = requested, used, limit
    return error


def recast(error: Error, kind: type[Error], message: str) -> Error:
    """The same errno and figures, in another class and other words."""
    other = kind(error.errno, message)
    other.__dict__.update(error.__dict__)
    return other


def invalid(message: str) -> Error:
    return InvalidError(errno.EINVAL, message)
