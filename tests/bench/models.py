"""Loads a safetensors file with pinmem and its peers, until each tensor is in memory of its own.

A first load runs in a forked child, which has PyTorch imported already. A later one runs in a new
interpreter, since it is short enough for a child's copy-on-write faults to show.
"""

import argparse
import json
import mmap
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SKIPPED = 77
sys.path.append(os.environ.get("PINMEM_BENCH_PEERS", ""))
# OpenMP's threads spin by default, which triples a peer's time when two of them share a core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
try:
    import numpy as np
    import torch
    from fastsafetensors import fastsafe_open
    from runai_model_streamer import SafetensorsStreamer
    from safetensors.torch import load_file

    import pinmem
    import pinmem.torch
except ImportError as error:
    print(error)
    sys.exit(SKIPPED)

Tensors = dict[str, torch.Tensor]

MIB = 1 << 20
TENSORS = 256
ITEMS_PER_PAGE = mmap.PAGESIZE // 2
CACHE, DISK = "the page cache", "the disk"


def with_fastsafetensors(path: str) -> Tensors:
    with fastsafe_open(path, device="cpu", nogds=True) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def with_streamer(path: str) -> Tensors:
    with SafetensorsStreamer() as streamer:
        streamer.stream_file(path)
        return dict(streamer.get_tensors())


def only_mapped(path: str) -> Tensors:
    tensors = load_file(path)
    for tensor in tensors.values():
        tensor.view(torch.int16).view(-1)[::ITEMS_PER_PAGE].sum()
    return tensors


PEERS: dict[str, Callable[[str], Tensors]] = {
    "safetensors, copied": lambda path: {n: t.clone() for n, t in load_file(path).items()},
    "safetensors with pread": lambda path: load_file(path, backend="pread"),
    "fastsafetensors": with_fastsafetensors,
    "Run:ai Model Streamer": with_streamer,
}
WAYS: dict[str, Callable[[str], Tensors]] = {
    "pinmem": pinmem.torch.load_safetensors,
    "pinmem, converting": lambda path: pinmem.torch.load_safetensors(path, dtype=torch.float16),
    **PEERS,
    # No peer: these pages are the page cache's, which the kernel can take and no device can.
    "safetensors, only mapped": only_mapped,
}


def write_model(path: Path, size: int) -> None:
    """Tensor N is noise in [1, 2) that ends in N."""
    each = size // TENSORS
    header = {
        f"layers.{n}.weight": {
            "dtype": "BF16",
            "shape": [each // 2 // 1024, 1024],
            "data_offsets": [n * each, (n + 1) * each],
        }
        for n in range(TENSORS)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 64 + 16)  # aligned to 8 and no more, as most files are
    # With NumPy, since a child cannot use the threads that PyTorch would start here.
    values = np.random.default_rng(0).integers(0x3F80, 0x4000, each // 2, np.uint16)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for n in range(TENSORS):
            values[-1] = np.float32(n).view(np.uint32) >> 16
            file.write(values.data)
        file.flush()
        os.fsync(file.fileno())


def status_mib(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def sample(way: str, path: str) -> tuple[float, float]:
    """The seconds, and the most MiB beside hugetlb pages that the process gained meanwhile."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = status_mib("VmRSS"), time.perf_counter()
    tensors = WAYS[way](path)
    measured = time.perf_counter() - start, status_mib("VmHWM") - before
    ends = [tensors[f"layers.{n}.weight"][-1, -1].item() for n in range(TENSORS)]
    if ends != list(range(TENSORS)):
        raise RuntimeError(f"{way} gave the wrong data")
    return measured


def set_cache(path: Path, source: str) -> None:
    # Really read: a virtual machine's first touch of a page that its disk filled is slow.
    buffer = bytearray(MIB)
    with path.open("rb", 0) as file:
        if source == DISK:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while source == CACHE and file.readinto(buffer):
            pass


def take_free_memory(size: int) -> mmap.mmap:
    """What the last sample has freed, before a virtual machine gives it back to its host.

    Giving it back holds up the virtual disk, and a peer that needs it again would time the host.
    """
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.madvise(mmap.MADV_DONTFORK)
    np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE] = 1
    return memory


def empty_the_pool() -> None:
    pinmem.remove_matching("safetensors:*")
    while (stats := pinmem.stats()).ready_bytes < stats.capacity_bytes:
        time.sleep(0.02)


def read_by_children() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock


def first_load(way: str, path: Path, source: str) -> tuple[float, float]:
    set_cache(path, source)
    size, before = path.stat().st_size, read_by_children()
    with take_free_memory(size) as memory:
        empty_the_pool()
        if way == "fio":
            return fio_seconds(path), 0
        if not way.startswith("pinmem"):
            memory.close()
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            measured = child.submit(sample, way, str(path)).result()
    # The other loaders may bypass the cache by choice.
    if way == "pinmem" and source == CACHE and read_by_children() - before > size / 20:
        sys.exit("the page cache did not keep the model: this takes 16 GiB of free RAM")
    return measured


def later_load(path: Path) -> float:
    return float(subprocess.check_output([sys.executable, __file__, "--later", path]))


def fio_seconds(path: Path) -> float:
    options = "--readonly --rw=read --direct=1 --ioengine=libaio --bs=2M --iodepth=16"
    command = ["fio", "--name=model", f"--filename={path}", "--output-format=json"]
    # Hugepages for its buffers too, without which each read is several requests.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    report = json.loads(subprocess.check_output([*command, *options.split()], env=environment))
    return path.stat().st_size / float(report["jobs"][0]["read"]["bw_bytes"])


def measure(path: Path, rounds: int, judge: bool) -> None:
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    memory: dict[str, float] = defaultdict(float)
    # These go first, since the others leave a virtual machine more to give back than is taken.
    direct = ["pinmem", "fio", "Run:ai Model Streamer"]
    others = [way for way in WAYS if way not in direct]
    # They are also closer to each other than one turn of a disk is to the next.
    for source, ways, turns in (
        (DISK, direct, rounds * rounds),
        (DISK, others, rounds),
        (CACHE, list(WAYS), rounds),
    ):
        for turn in range(turns):
            for way in ways:
                if turn > 0 and way not in (*direct, *PEERS):
                    continue  # no target needs its time
                spent, gained = first_load(way, path, source)
                seconds[way, source].append(spent)
                memory[way] = max(memory[way], gained)
                if way == "pinmem" and source == CACHE:
                    seconds["pinmem, a later process", source].append(later_load(path))

    median = {key: statistics.median(times) for key, times in seconds.items()}
    print(f"figure\tmodel size\t{path.stat().st_size // MIB}\tMiB")
    for (way, source), value in median.items():
        print(f"figure\tmodel from {source}: {way}\t{value * 1e3:.3f}\tms")
    best = {source: min(median[peer, source] for peer in PEERS) for source in (CACHE, DISK)}
    later = median["pinmem, a later process", CACHE]
    for name, value, relation, bound in (
        (
            "fastest peer / first load, from the page cache",
            best[CACHE] / median["pinmem", CACHE],
            ">=",
            2.5,
        ),
        ("fastest peer / first load, from the disk", best[DISK] / median["pinmem", DISK], ">=", 1),
        (
            "first load from the disk, % of fio",
            100 * median["fio", DISK] / median["pinmem", DISK],
            ">=",
            90,
        ),
        ("fastest peer / a later process", best[CACHE] / later, ">=", 100),
        ("MiB beside the slice", memory["pinmem"], "<=", 64),
        ("MiB beside the slice, converting", memory["pinmem, converting"], "<=", 64),
    ):
        verdict = f"target\t{{}}\t{relation}\t{bound}" if judge else "figure\t{}\t"
        print(verdict.format(f"model: {name}\t{value:.2f}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="1 GiB, not 4 GiB, and no targets")
    parser.add_argument("--later", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.later:
        print(sample("pinmem", arguments.later)[0])
        return
    size, rounds = (1024 * MIB, 1) if arguments.quick else (4096 * MIB, 3)
    if shutil.which("fio") is None or shutil.disk_usage("/var/tmp").free < size:
        print(f"it needs fio, and {size // MIB} MiB in /var/tmp")
        sys.exit(SKIPPED)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        write_model(path := Path(folder, "model.safetensors"), size)
        measure(path, rounds, judge=not arguments.quick)


if __name__ == "__main__":
    main()
