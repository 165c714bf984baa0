"""The kit's checks of the Python package: `check.py numpy|torch|cupy`, beside that package.

The last line of output is a note for the report. The exit status is 77 if a check cannot run.
"""

import importlib
import os
import sys
from typing import Any, NoReturn

COUNT = 1 << 20  # elements in a batch


def skip(reason: str) -> NoReturn:
    print(reason)
    sys.exit(77)


def need(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        skip(f"{sys.executable} cannot import {name}: {error}".splitlines()[0])


def expect(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(failure)


def load_pinmem() -> Any:
    need("numpy")
    if sys.version_info < (3, 10):  # noqa: UP036
        skip("the package needs Python 3.10")
    try:
        return importlib.import_module("pinmem")
    except ImportError as error:
        if "GLIBC" not in str(error):
            raise
        skip(f"the kit was built for a newer system than this Python's: {error}")


def check_numpy() -> str:
    numpy, pinmem = need("numpy"), load_pinmem()
    array = pinmem.pin(numpy.arange(COUNT))
    expect(pinmem.stats().process_bytes >= array.nbytes, "the array is not in the pool")
    expect((array == numpy.arange(COUNT)).all(), "the pinned array differs")
    if (child := os.fork()) == 0:
        pinmem.cached("squares", lambda: array * array)
        os._exit(0)
    os.waitpid(child, 0)
    shared = pinmem.cached("squares", lambda: sys.exit("the child has published nothing"))
    expect((shared == array * array).all(), "the shared array differs")
    return f"NumPy {numpy.__version__}, Python {sys.version.split()[0]}"


def check_torch() -> str:
    torch = need("torch")
    load_pinmem()
    pinned = importlib.import_module("pinmem.torch")
    early = pinned.pin(torch.arange(COUNT))
    expect(not torch.cuda.is_initialized(), "pinning a tensor has started CUDA")
    if not torch.cuda.is_available():
        skip(f"PyTorch {torch.__version__} finds no GPU")
    busy = torch.ones(4096, 4096, device="cuda")
    expect(pinned.empty(COUNT).is_pinned(), "PyTorch does not take the memory for pinned")
    expect(early.is_pinned(), "a tensor from before CUDA's start is still not registered")

    # With the stream busy, a batch that was reused too early would arrive changed.
    arrived = []
    for batch in pinned.prefetch(torch.full((COUNT,), i) for i in range(32)):
        busy @ busy
        arrived.append(batch.to("cuda", non_blocking=True))
    wrong = [i for i, batch in enumerate(arrived) if not (batch == i).all()]
    expect(not wrong, f"batches {wrong} changed during their copies")

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        arrived[0].copy_(early, non_blocking=True)
        pinned.empty(16 * COUNT)  # registers a new slice, and frees a tensor
    graph.replay()
    expect(torch.equal(arrived[0].cpu(), early), "the captured copy differs")
    return f"PyTorch {torch.__version__}"


def start_cupy() -> Any:
    cupy = need("cupy")
    try:
        cupy.cuda.runtime.free(0)
    except (cupy.cuda.runtime.CUDARuntimeError, RuntimeError) as error:
        skip(f"CuPy {cupy.__version__} finds no GPU: {error}".splitlines()[0])
    return cupy


def check_cupy() -> str:
    numpy, cupy, cupyx, pinmem = need("numpy"), start_cupy(), need("cupyx"), load_pinmem()
    importlib.import_module("pinmem.cupy").install()
    array = cupyx.empty_pinned(COUNT, numpy.int64)
    expect(pinmem.stats().process_bytes >= array.nbytes, "the array is not in the pool")
    kind = cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).type
    expect(kind == cupy.cuda.runtime.memoryTypeHost, "the array is not registered")
    array[:] = numpy.arange(COUNT)
    expect((cupy.asarray(array).get() == array).all(), "the copy differs")
    beyond = numpy.ones(pinmem.stats().capacity_bytes + COUNT, numpy.uint8)
    expect(cupy.asarray(beyond).get().all(), "the copy of an array beyond the pool differs")
    return f"CuPy {cupy.__version__}"


if __name__ == "__main__":
    print({"numpy": check_numpy, "torch": check_torch, "cupy": check_cupy}[sys.argv[1]]())
