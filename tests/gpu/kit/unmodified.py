"""Programs that know nothing of pinmem: `unmodified.py torch|cupy BYTES`.

preload.cpp runs each with and without the preload library, and says what they print.
"""

import json
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from check import need, start_cupy, start_torch

SAMPLE = 1 << 20  # bytes in a sample, and in what is copied of a large block
BATCH, BATCHES = 4, 8

results: dict[str, Any] = {}
times_ms: dict[str, float] = {}


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    times_ms[name] = (time.perf_counter() - start) * 1e3


def run_torch(size: int) -> str:
    torch = start_torch()
    torch.manual_seed(0)
    samples = torch.randint(256, (BATCH * BATCHES, SAMPLE), dtype=torch.uint8)
    # The first allocation and the first copy set up more than later ones.
    on_device = samples[0].pin_memory().cuda()

    with timed("torch.empty(pin_memory=True)"):
        large = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    large[-SAMPLE:].copy_(on_device, non_blocking=True)
    torch.cuda.synchronize()
    results["large tensor"] = large.is_pinned(), zlib.crc32(large[-SAMPLE:].numpy())

    loader = torch.utils.data.DataLoader(samples, BATCH, num_workers=1, pin_memory=True)
    with timed(f"a DataLoader's first {BATCHES} batches"):
        arrived = [(batch.is_pinned(), batch.cuda(non_blocking=True)) for batch in loader]
        torch.cuda.synchronize()
    results["batches"] = [(pinned, zlib.crc32(batch.cpu().numpy())) for pinned, batch in arrived]
    return f"PyTorch {torch.__version__}"


def run_cupy(size: int) -> str:
    numpy, cupy, cupyx = need("numpy"), start_cupy(), need("cupyx")
    samples = numpy.random.default_rng(0).integers(256, size=BATCH * SAMPLE, dtype=numpy.uint8)
    # CuPy stages this copy in pinned memory of its own.
    on_device = cupy.asarray(samples)
    results["staged array"] = zlib.crc32(on_device.get())

    with timed("cupyx.empty_pinned"):
        large = cupyx.empty_pinned(size, numpy.uint8)
    tail = large[-samples.size :]
    on_device.get(out=tail)
    kind = cupy.cuda.runtime.pointerGetAttributes(tail.ctypes.data).type
    results["large array"] = kind, zlib.crc32(tail)
    return f"CuPy {cupy.__version__}"


if __name__ == "__main__":
    note = {"torch": run_torch, "cupy": run_cupy}[sys.argv[1]](int(sys.argv[2]))
    print(json.dumps({"note": note, "results": results, "times_ms": times_ms}))
