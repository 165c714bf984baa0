"""Arrays are aligned so that O_DIRECT can read into them."""

import mmap
import os
import random
import tempfile

import numpy as np
import pytest
from support import BUILD

import pinmem

PAGE = mmap.PAGESIZE


def from_numpy(size):
    with pinmem.numpy_allocator():
        return np.empty(size, "uint8")


def from_a_workspace(size):
    with pinmem.workspace() as scratch:
        return [scratch.empty(size, "uint8") for _ in range(2)][-1]


MAKERS = [lambda size: pinmem.empty(size, "uint8"), from_numpy]


@pytest.mark.parametrize("make", MAKERS)
def test_an_array_is_aligned_to_the_largest_block_that_fits_into_it(make):
    chance = random.Random(3)
    sizes = [int(2 ** chance.uniform(0, 19)) for _ in range(300)] + [511, 512, PAGE - 1, PAGE + 1]
    for array in [make(size) for size in sizes for _ in range(2)]:
        block = min(1 << (len(array).bit_length() - 1), PAGE)
        assert array.ctypes.data % (block if block >= 512 else 64) == 0, len(array)


@pytest.mark.parametrize("make", [*MAKERS, from_a_workspace, lambda n: pinmem.acquire(n).array()])
def test_a_direct_read_fills_an_array(make):
    contents = random.Random(5).randbytes(PAGE)
    # Not in /tmp, which may be a tmpfs.
    with tempfile.NamedTemporaryFile(dir=BUILD) as file:
        file.write(contents)
        file.flush()
        direct = os.open(file.name, os.O_RDONLY | os.O_DIRECT)
    try:
        for array in [make(PAGE + 100 * n) for n in range(8)]:
            assert os.preadv(direct, [array[:PAGE]], 0) == PAGE
            assert array[:PAGE].tobytes() == contents
    finally:
        os.close(direct)
