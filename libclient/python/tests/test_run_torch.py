"""The preload library changes nothing for a PyTorch program that pins no memory."""

import os
import subprocess
import sys

import pytest
from support import BUILD

pytest.importorskip("torch")

# The test driver lets CUDA's runtime look up its functions, and so the hooks, but not start.
TRAINING = """
import os, torch
print(torch.cuda.is_available())
print(sorted(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")))
torch.manual_seed(0)
samples = torch.randn(32, 8)
weights = torch.zeros(8, requires_grad=True)
for batch in torch.utils.data.DataLoader(samples, 8, shuffle=True, num_workers=1):
    (batch @ weights - batch.sum(1)).square().mean().backward()
    weights.data -= 0.1 * weights.grad
print(weights.tolist())
maps = open("/proc/self/maps").read()
print("libcuda.so" in maps, "libpinmem-preload" in maps)
"""


def test_training_gives_the_same_weights_warnings_fds_and_threads():
    def train(*launcher):
        ran = subprocess.run(
            [*launcher, sys.executable, "-c", TRAINING],
            env=os.environ | {"LD_LIBRARY_PATH": str(BUILD / "tests/support/drivers")},
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stderr
        *results, loaded = ran.stdout.splitlines()
        return (results, ran.stderr), loaded

    plain, loaded = train()
    assert loaded == "True False"
    assert train(sys.executable, "-m", "pinmem", "run", "--") == (plain, "True True")
