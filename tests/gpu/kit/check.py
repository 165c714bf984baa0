"""The kit's checks of the Python package: `check.py numpy|torch|cupy|model BYTES`, beside it.

The last line of output is a note for the report. The exit status is 77 if a check cannot run.
"""

import importlib
import json
import os
import sys
import tempfile
import time
from typing import Any, NoReturn

COUNT = 1 << 20  # elements in a batch
TENSORS = 256  # in a model
WARM_UP_STEPS = 5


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
    return f"PyTorch {torch.__version__}; {race_training('cuda')}"


def train(loader: Any, device: str) -> tuple[float, list[int]]:
    """The steps a second after the first few, and a checksum of each batch as the device got it."""
    torch = need("torch")
    nn, checksums, times = torch.nn, [], []
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(512, 10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, batch in enumerate(loader):
        expect(device == "cpu" or all(part.is_pinned() for part in batch), "a batch is not pinned")
        images, labels = (part.to(device, non_blocking=True) for part in batch)
        checksums.append(images.view(torch.int32).sum() + labels.sum())
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        # Only item() waits for the device, so in between copies are in flight as batches go.
        if step in (WARM_UP_STEPS, len(loader) - 1):
            expect(loss.isfinite().item(), "the loss is not finite")
            times.append(time.perf_counter())
    rate = (len(loader) - 1 - WARM_UP_STEPS) / (times[1] - times[0])
    return rate, torch.stack(checksums).tolist()


def race_training(device: str, batch_size: int = 32, steps: int = 100) -> str:
    torch, pinned = need("torch"), importlib.import_module("pinmem.torch")
    data = torch.utils.data
    dataset = data.TensorDataset(torch.rand(128, 3, 224, 224), torch.arange(128) % 10)
    order = torch.randint(128, (steps, batch_size))
    sums = torch.stack([image.view(torch.int32).sum() + label for image, label in dataset])
    options = {"batch_sampler": order.tolist(), "num_workers": 2}

    ours, arrived = train(pinned.DataLoader(dataset, **options), device)
    expect(arrived == sums[order].sum(1).tolist(), "a batch changed on its way to the device")
    try:
        rate, _ = train(data.DataLoader(dataset, pin_memory=True, **options), device)
        theirs = f"{rate:.0f}"
    except RuntimeError as error:  # as with a small /dev/shm
        theirs = f"failed ({str(error).strip().splitlines()[-1]})"
    return f"training steps a second: pinmem {ours:.0f}, pin_memory=True {theirs}"


def time_model(size: int) -> str:
    """The milliseconds from a cached file until all its tensors are on the device, as JSON."""
    torch, plain = need("torch"), need("safetensors.torch")
    pinmem, pinned = load_pinmem(), importlib.import_module("pinmem.torch")
    start_torch()
    each = min(size, torch.cuda.mem_get_info()[0] // 2) // TENSORS
    noise = torch.randint(256, (each + TENSORS,), dtype=torch.uint8)
    ways = {
        "safetensors": plain.load_file,
        "pinmem, first load": pinned.load_safetensors,
        "pinmem, later load": pinned.load_safetensors,
    }
    times: dict[str, float] = {}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        path = os.path.join(folder, "model.safetensors")
        plain.save_file({str(n): noise[n : n + each].clone() for n in range(TENSORS)}, path)
        with open(path, "rb") as file:
            os.fsync(file.fileno())
        # Outside the times: the device's memory, and what a first copy sets up.
        on_device = {str(n): noise[:each].cuda() for n in range(TENSORS)}
        for way, load in ways.items():
            for tensor in on_device.values():
                tensor.copy_(noise[TENSORS:])
            start = time.perf_counter()
            tensors = load(path)
            for name, tensor in tensors.items():
                on_device[name].copy_(tensor, non_blocking=True)
            torch.cuda.synchronize()
            times[f"a model to the device: {way}"] = (time.perf_counter() - start) * 1e3
            expect(way == "safetensors" or tensor.is_pinned(), f"{way}: it is not registered")
            for n in range(TENSORS):
                expect(on_device[str(n)].cpu().equal(noise[n : n + each]), f"{way}: {n} differs")
            # So the later load maps and registers the copy anew, as another process would.
            del tensors, tensor
            pinmem.trim()
    return json.dumps({"bytes": each * TENSORS, "times_ms": times})


def start_torch() -> Any:
    torch = need("torch")
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        skip(f"PyTorch {torch.__version__} finds no GPU: {error}".splitlines()[0])
    return torch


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
    if sys.argv[1] == "model":
        print(time_model(int(sys.argv[2])))
    else:
        print({"numpy": check_numpy, "torch": check_torch, "cupy": check_cupy}[sys.argv[1]]())
