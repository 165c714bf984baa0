"""Charges, and how refusals are counted."""

import pytest
from support import MIB, Daemon, wait_until

import pinmem


def test_a_charge_counts_against_the_quota_until_it_ends():
    with pinmem.charge(100 * MIB) as charge:
        assert (charge.size, pinmem.stats().headroom_bytes) == (100 * MIB, 28 * MIB)
        with pytest.raises(pinmem.QuotaError, match="pinned elsewhere"):
            pinmem.charge(29 * MIB)
    assert pinmem.stats().headroom_bytes == 128 * MIB
    pinmem.charge(100 * MIB)
    assert pinmem.stats().headroom_bytes == 128 * MIB


def test_a_refused_call_is_logged_once():
    config = "[[pool]]\nsize = '4M'\nnodes = [0]\ncuda = 'off'\n"
    with Daemon(config) as small:
        pinmem.configure(socket=small.socket)
        for size in (6, 40, 8):  # from the heap, and as a slice of its own
            with pytest.raises(pinmem.NoSpaceError):
                pinmem.empty(size * MIB, "uint8")
        wait_until(lambda: "asked for 8 MiB" in small._log.read_text())
        assert [small._log.read_text().count(f"asked for {n} MiB") for n in (6, 40)] == [1, 1]
