"""Errors name Python's options, although the library and the daemon write them for C."""

import inspect
import re

import pytest
from support import ROOT

import pinmem
from pinmem._errors import IN_PYTHON, in_python

SOURCES = ["libclient/src", "common", "protocol", "daemon/core", "daemon/client", "daemon/lease"]
# The parts of the C interface that the extension never calls.
NOT_CALLED = re.compile(r"/(ring|workspace|fence)[/.]")
# What the package's own checks, or the extension's fixed arguments, rule out.
RULED_OUT = re.compile(
    r"is not a PINMEM_\w+\* value|^pinmem_\w+$|struct_size|pin and unpin hooks|PINMEM_OTHER_OWNER"
    r"|PINMEM_PLACE_NODE or _DEVICE|keep is for|no flag but PINMEM_STRICT"
)
FUNCTIONS = [pinmem.acquire, pinmem.open, pinmem.configure, pinmem.workspace]
OPTIONS = {option for each in FUNCTIONS for option in inspect.signature(each).parameters}


def c_words():
    """Every constant, function and field of the public headers that is no word of Python's too."""
    headers = "".join(path.read_text() for path in (ROOT / "libclient/include").rglob("*.h"))
    words = set(re.findall(r"\b(?:PINMEM|pinmem)_\w+|\b[a-z]+_\w+(?=;)", headers))
    return words - OPTIONS - {"PINMEM_SOCKET"}


def texts():
    """The string literals, with adjacent ones joined."""
    token = re.compile(r"""//.*|\#include.*|'(?:\\.|[^'\\\n])'|((?:"(?:\\.|[^"\\\n])*"\s*)+)""")
    for folder in SOURCES:
        for path in (ROOT / folder).rglob("*.[ch]pp"):
            if not NOT_CALLED.search(str(path.relative_to(ROOT))):
                for run in filter(None, token.findall(path.read_text())):
                    pieces = re.findall(r'"((?:\\.|[^"\\])*)"', run)
                    yield "".join(pieces).replace('\\"', "")


def test_no_message_that_can_reach_python_speaks_of_c():
    words, reachable = c_words(), [text for text in texts() if not RULED_OUT.search(text)]

    def offenders(messages):
        return [text for text in messages if words & set(re.findall(r"\w+", text))]

    assert offenders(reachable), "the search finds nothing to translate"
    assert offenders(map(in_python, reachable)) == []
    assert [c for c in IN_PYTHON if not any(c in text for text in reachable)] == []


def test_the_translations_are_real_options():
    named = {option for words in IN_PYTHON.values() for option in re.findall(r"(\w+)=", words)}
    assert "persist" in named and named <= OPTIONS


def test_errors_arrive_translated():
    with pytest.raises(pinmem.InvalidError, match=r"^ttl needs persist=True"):
        pinmem.acquire(1, "name", ttl=1)
    with pytest.raises(pinmem.InvalidError, match=r"exclusive=True.* need a name"):
        pinmem.acquire(1, exclusive=True)
    with pytest.raises(pinmem.InvalidError, match=r"give pinmem\.acquire a name"):
        pinmem.acquire(1).publish()


def test_the_callers_own_names_are_left_alone():
    with pytest.raises(pinmem.NotFoundError, match='"ttl_ms PINMEM_PERSIST"'):
        pinmem.open("ttl_ms PINMEM_PERSIST")
    pinmem.configure(socket="/nonexistent/ttl_ms")
    with pytest.raises(pinmem.NoDaemonError, match=r"/ttl_ms: .*pinmem\.configure\(fallback="):
        pinmem.stats()
