"""PyTorch's own allocator, under the settings that docs/frameworks.md names.

NVIDIA's runtime does not start on the test driver, so the stand-in takes its place.
"""

import sys
from importlib.util import find_spec

import pytest
from outside import PAGE, PROGRAMS, STAND_IN_RUNTIME, follow

pytestmark = [
    pytest.mark.skipif(not find_spec("torch"), reason="needs PINMEM_TEST_FRAMEWORKS=1"),
    pytest.mark.skipif(not STAND_IN_RUNTIME, reason="needs the CUDA Toolkit"),
]


@pytest.mark.parametrize(
    ("setting", "pinned", "deleted"),
    [
        ("", (32, 0), (32, 2)),
        ("pinned_max_round_threshold_mb:16", (20, 0), (20, 2)),
        ("pinned_max_cached_size_mb:16", (20, 0), (0, 2)),
        ("pinned_use_cuda_host_register:True", (0, 32 + PAGE), (0, 34 + PAGE)),
    ],
)
def test_what_a_tensor_of_20_mib_takes(start, setting, pinned, deleted):
    command = [sys.executable, PROGRAMS / "with_torch.py"]
    environment = {"LD_PRELOAD": STAND_IN_RUNTIME, "PYTORCH_CUDA_ALLOC_CONF": setting}
    plain, _ = follow(start(command, False, **environment))
    preloaded, held = follow(start(command, True, **environment))
    assert preloaded == plain
    assert held == {"pinned": pinned, "deleted": deleted, "cache emptied": (0, 2)}
