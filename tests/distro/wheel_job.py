"""What a user does with the installed wheel. scripts/distro-test runs it in Debian 11, as a user
with a quota of 96 MiB. Its argument is the directory of the test driver."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np

import pinmem

MIB = 1 << 20

# It knows nothing of pinmem.
CUDA_PROGRAM = """
from ctypes import CDLL, byref, c_size_t, c_void_p, memset
cuda, context, block = CDLL("libcuda.so.1"), c_void_p(), c_void_p()
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(byref(context), 0, 0) == 0
print(cuda.cuMemHostAlloc(byref(block), c_size_t(8 << 20), 0))
memset(block, 1, 8 << 20)
print(cuda.cuMemFreeHost(block), cuda.cuMemHostAlloc(byref(block), c_size_t(100 << 20), 0))
"""


def python(*arguments: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"LD_LIBRARY_PATH": sys.argv[1]}
    ran = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return ran


def use_arrays() -> None:
    large, small = pinmem.zeros(40 * MIB, np.uint8), pinmem.pin([1, 2, 3])
    assert not large.any() and small.sum() == 6
    assert pinmem.stats().process_bytes > large.nbytes
    try:
        pinmem.acquire(64 * MIB)
    except pinmem.QuotaError as error:
        assert "96 MiB" in str(error), error
    else:
        raise AssertionError("the quota was not applied")
    del large, small
    pinmem.trim()
    assert pinmem.stats().process_bytes == 0

    with pinmem.numpy_allocator():
        ones = np.ones(MIB)
    assert ones.sum() == MIB and pinmem.stats().process_bytes >= ones.nbytes


def reopen_what_another_process_built() -> None:
    python("-c", "import numpy, pinmem; pinmem.cached('table', lambda: numpy.arange(1000))")
    assert pinmem.cached("table", lambda: np.zeros(1)).sum() == 499500
    pinmem.remove("table")


def run_an_unmodified_program() -> None:
    assert python("-c", CUDA_PROGRAM).stdout.split() == ["0", "0", "0"]
    ran = python("-m", "pinmem", "run", "--report", "--", sys.executable, "-c", CUDA_PROGRAM)
    assert ran.stdout.split() == ["0", "0", "2"], ran  # CUDA_ERROR_OUT_OF_MEMORY
    assert "8 MiB in 1 call from the pool" in ran.stderr and "quota" in ran.stderr, ran.stderr
    # This program has neither libstdc++ nor libpthread.
    ran = python("-m", "pinmem", "run", "--report", "--", "true")
    assert "nothing was intercepted" in ran.stderr, ran.stderr


assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.31" and shutil.which("cc") is None
use_arrays()
reopen_what_another_process_built()
run_an_unmodified_program()
print(f"the wheel works with Python {platform.python_version()} and NumPy {np.__version__}")
