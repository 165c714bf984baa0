"""PyCUDA links the driver, and numba-cuda asks cuGetProcAddress for each function."""

import pytest
from outside import PAGE, PROGRAMS, PYTHON, follow

FIRST = {"large": (16, 0), "small": (16, 2), "write-combined": (16, 6)}
LAST = {"freed": (0, 2), "context ended": (0, 2)}
HELD = {
    "pycuda": FIRST | {"cached": (6, 2)} | LAST,
    "numba": FIRST | {"registered": (16, 14 + PAGE), "mapped": (22, 6)} | LAST,
}


@pytest.mark.parametrize("binding", HELD)
def test_the_results_are_the_same_and_the_memory_is_served_or_charged(start, binding):
    command = [PYTHON, PROGRAMS / f"with_{binding}.py"]
    plain, held = follow(start(command, False))
    assert held == dict.fromkeys(HELD[binding], (0, 0))
    preloaded, held = follow(start(command, True))
    assert preloaded == plain
    assert held == HELD[binding]


TOO_MUCH = {
    "pycuda": (
        "import os, sys; sys.setdlopenflags(os.RTLD_LAZY); import pycuda.autoinit;"
        "pycuda.driver.pagelocked_empty(130 << 20, 'u1')",
        "cuMemHostAlloc failed: CUDA_ERROR_OUT_OF_MEMORY",
    ),
    "numba": (
        "from numba import cuda; cuda.pinned_array(130 << 20, 'u1')",
        "cuMemHostAlloc results in CUDA_ERROR_OUT_OF_MEMORY",
    ),
}


@pytest.mark.parametrize("binding", TOO_MUCH)
def test_over_a_quota_it_raises_its_own_error(start, binding):
    source, error = TOO_MUCH[binding]
    process = start([PYTHON, "-c", source], True)
    complaints = process.communicate()[1]
    assert process.returncode == 1
    assert error in complaints
    assert complaints.count("cannot pin 130 MiB: quota exceeded") == 1
