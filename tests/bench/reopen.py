"""Reopens a persistent array, beside numpy.load of the same array from a cached file.

Each sample is a new process, as after a restart, so the reopen includes connecting. Its pages are
all mapped when it returns: a pass over them is timed too, to show that no work is put off.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SKIPPED = 77
try:
    import numpy as np

    import pinmem
except ImportError as error:
    print(error)
    sys.exit(SKIPPED)

TARGET = 100
WORDS_PER_PAGE = 4096 // 8


def sample(way: str, source: str) -> None:
    """Prints the seconds to get the array, those to touch each page, and a checksum."""
    start = time.perf_counter()
    if way == "load":
        array = np.load(source)
    else:
        array = pinmem.cached(source, lambda: sys.exit(f"{source} is gone"))
    opened = time.perf_counter()
    checksum = int(array[::WORDS_PER_PAGE].sum())
    print(opened - start, time.perf_counter() - opened, checksum)


def run_sample(way: str, source: str, checksum: int) -> tuple[float, float]:
    output = subprocess.check_output([sys.executable, __file__, "--sample", way, source], text=True)
    opening, touching, found = output.split()
    if int(found) != checksum:
        sys.exit(f"{way} gave the wrong data")
    return float(opening), float(touching)


def measure(size: int, rounds: int, path: Path, name: str) -> None:
    array = np.arange(size // 8, dtype=np.int64)
    checksum = int(array[::WORDS_PER_PAGE].sum())
    with path.open("wb") as file:
        np.save(file, array)
        os.fsync(file.fileno())  # so that no write-back competes with the samples
    del array
    pinmem.cached(name, lambda: np.load(path, mmap_mode="r"))
    # The daemon restocks now, and its zeroing holds up everybody's mapping.
    while pinmem.stats().refilling_bytes > 0:
        time.sleep(0.05)

    samples: dict[str, list[tuple[float, float]]] = {"load": [], "reopen": []}
    for _ in range(rounds):
        samples["load"].append(run_sample("load", str(path), checksum))
        samples["reopen"].append(run_sample("reopen", name, checksum))
    medians = {}
    for way, label in (("load", "numpy.load"), ("reopen", "pinmem.cached")):
        medians[way], touching = map(statistics.median, zip(*samples[way], strict=True))
        print(f"figure\t{label} of {size >> 20} MiB\t{medians[way] * 1e3:.3f}\tms")
        print(f"figure\tfirst pass over the pages after {label}\t{touching * 1e3:.3f}\tms")
    ratio = medians["load"] / medians["reopen"]
    if size >= 2 << 30:
        print(f"target\tnumpy.load / reopen\t{ratio:.1f}\t>=\t{TARGET}")
    else:
        print(f"figure\tnumpy.load / reopen\t{ratio:.1f}\tx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="256 MiB, not 2 GiB, and no target")
    parser.add_argument("--sample", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.sample:
        sample(*arguments.sample)
        return
    size, rounds = (256 << 20, 3) if arguments.quick else (2 << 30, 7)
    name = f"bench-reopen-{os.getpid()}"
    with tempfile.TemporaryDirectory() as folder:
        try:
            measure(size, rounds, Path(folder, "array.npy"), name)
        finally:
            pinmem.remove(name, missing_ok=True)


if __name__ == "__main__":
    main()
