"""Says once when memory that was asked for as pinned is not."""

import warnings

from ._registration import callers_level


class UnpinnedWarning(RuntimeWarning):
    """Something stays in ordinary memory, so copies from it are slow and synchronous."""


# Not the warnings module's own record, which goes by the text, figures included.
reported: set[object] = set()


def report(kind: object, message: str) -> None:
    """Warns, unless this process has done so for that `kind` of cause."""
    if kind not in reported:
        reported.add(kind)
        warnings.warn(message, UnpinnedWarning, stacklevel=callers_level())
