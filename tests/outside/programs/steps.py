"""What the programs in this folder share. Like them, it knows nothing of pinmem."""

import sys
import zlib

import numpy

MIB = 1 << 20


def pattern(size):
    return numpy.random.default_rng(size).integers(1, 256, size, numpy.uint8)


def step(name, *results):
    """Prints the results, and waits while the test looks at the daemon."""
    shown = [zlib.crc32(item) if isinstance(item, numpy.ndarray) else item for item in results]
    print(f"{name}:", *shown, flush=True)
    sys.stdin.readline()
