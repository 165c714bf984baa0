"""Races pinmem.torch.DataLoader beside PyTorch's, the same with a pinning copy, and prefetch.

Each turn starts a loader with one worker, lets its first batches pass, and then takes batches as
fast as they come. The contenders take turns in a shuffled order, and a figure is a median of turns.
"""

import argparse
import itertools
import multiprocessing
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

SKIPPED = 77
try:
    import numpy as np
    import torch
    import torchvision
    from torch.utils.data import DataLoader, Dataset, RandomSampler, TensorDataset
    from torchvision.transforms import v2

    import pinmem
    import pinmem.torch
except ImportError as error:
    print(error)
    sys.exit(SKIPPED)

MIB = 1 << 20
IMAGE = (3, 224, 224)
PLAIN, COPIED, PREFETCHED, OURS = "PyTorch", "PyTorch and a pinning copy", "prefetch", "pinmem"
WARM_UP = 6  # batches


class Case(NamedTuple):
    name: str
    dataset: Any
    batch_size: int
    collate: Callable[[Any], Any] | None
    least: float  # times PyTorch's rate
    seconds: float = 0.6  # of a turn


class Turn(NamedTuple):
    rate: float
    cpu_seconds: float  # of the main process, for each batch


class Jpegs(Dataset[Any]):  # type: ignore[misc]
    """Pictures of ImageNet's usual size, with its usual transform."""

    def __init__(self) -> None:
        coarse = torch.rand(16, 3, 24, 32)
        smooth = torch.nn.functional.interpolate(coarse, (375, 500), mode="bilinear")
        pictures = (smooth * 225 + torch.rand_like(smooth) * 30).to(torch.uint8)
        self._files = [torchvision.io.encode_jpeg(picture, 90) for picture in pictures]
        self._transform = v2.Compose(
            [
                v2.RandomResizedCrop(IMAGE[1:]),
                v2.RandomHorizontalFlip(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Any:
        return self._transform(torchvision.io.decode_jpeg(self._files[index])), index


def stack_by_hand(samples: list[Any]) -> Any:
    images, labels = zip(*samples, strict=True)
    return torch.stack(images), torch.stack(labels)


def fill_by_hand(samples: list[Any]) -> Any:
    images, labels = zip(*samples, strict=True)
    batch = torch.empty(len(images), *IMAGE)
    for place, image in zip(batch, images, strict=True):
        place.copy_(image)
    return batch, torch.stack(labels)


def stack_with_numpy(samples: list[Any]) -> Any:
    """Its result is in ordinary memory, so the worker has to copy it."""
    return [
        torch.from_numpy(np.stack([t.numpy() for t in each])) for each in zip(*samples, strict=True)
    ]


def pad(samples: list[Any]) -> Any:
    ids = torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)
    return ids, ids != 0


def make_cases() -> list[Case]:
    images = TensorDataset(torch.rand(512, *IMAGE), torch.arange(512))
    rows = TensorDataset(torch.rand(4096, 800), torch.arange(4096))
    lengths = (torch.rand(4096) ** 3 * 2000 + 16).int().tolist()
    texts = [torch.randint(1, 50000, (length,)) for length in lengths]
    return [
        Case("37 MiB", images, 64, None, 5),
        Case("37 MiB, collate_fn that stacks", images, 64, stack_by_hand, 2),
        Case("37 MiB, collate_fn that fills a tensor", images, 64, fill_by_hand, 2),
        Case("37 MiB, collate_fn that uses NumPy", images, 64, stack_with_numpy, 2),
        Case("200 KiB", rows, 64, None, 1),
        Case("tokens", texts, 16, pad, 1),
        Case("JPEG", Jpegs(), 32, None, 1, seconds=1.2),
    ]


def make_loader(kind: Any, case: Case) -> Any:
    endless = RandomSampler(case.dataset, replacement=True, num_samples=1 << 40)
    return kind(
        case.dataset, case.batch_size, sampler=endless, num_workers=1, collate_fn=case.collate
    )


def with_a_pinning_copy(loader: Any) -> Iterator[Any]:
    """What pin_memory=True does once its allocator is warm. That itself needs a GPU."""
    buffers = [pinmem.torch.empty(40 * MIB, torch.uint8) for _ in range(2)]
    for batch in loader:
        yield [
            buffer[: tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)
            for buffer, tensor in zip(buffers, batch, strict=True)
        ]


CONTENDERS: dict[str, Callable[[Case], Any]] = {
    PLAIN: lambda case: make_loader(DataLoader, case),
    COPIED: lambda case: with_a_pinning_copy(make_loader(DataLoader, case)),
    PREFETCHED: lambda case: pinmem.torch.prefetch(make_loader(DataLoader, case)),
    OURS: lambda case: make_loader(pinmem.torch.DataLoader, case),
}


def settle() -> None:
    """The daemon zeroes what the last turn gave back, which would take a CPU from the next."""
    pinmem.trim()
    while pinmem.stats().refilling_bytes > 0:
        time.sleep(0.01)


def take_turn(batches: Iterator[Any], seconds: float) -> tuple[Turn, float]:
    """With a checksum of the first batches, which all contenders must agree on."""
    first = itertools.islice(batches, WARM_UP)
    checksum = sum(float(tensor.flatten()[::997].sum()) for batch in first for tensor in batch)
    next(batches)  # so that none is ready beforehand
    next(batches)
    count, start, cpu_start = 0, time.perf_counter(), time.process_time()
    for _batch in batches:
        count += 1
        if (elapsed := time.perf_counter() - start) >= seconds:
            break
    return Turn(count / elapsed, (time.process_time() - cpu_start) / count), checksum


def bare_stacks(case: Case) -> Iterator[Any]:
    """The same samples into warm pinned memory, with no loader and no second process."""
    samples = list(case.dataset.tensors[0])
    out = pinmem.torch.empty((case.batch_size, *IMAGE))
    while True:
        yield [torch.stack(random.choices(samples, k=case.batch_size), out=out)]


def race(case: Case, rounds: int, bare: bool) -> dict[str, Turn]:
    contenders = CONTENDERS | ({"a bare torch.stack": bare_stacks} if bare else {})
    turns: dict[str, list[Turn]] = {name: [] for name in contenders}
    for seed in range(rounds):
        checksums = set()
        for name in random.sample(list(contenders), len(contenders)):
            settle()
            torch.manual_seed(seed)
            turn, checksum = take_turn(iter(contenders[name](case)), case.seconds)
            turns[name].append(turn)
            checksums |= {checksum} if name in CONTENDERS else set()
        if len(checksums) > 1:
            sys.exit(f"the contenders' batches differ for {case.name}")
    return {name: Turn(*map(statistics.median, zip(*turns[name], strict=True))) for name in turns}


def target(name: str, value: float, relation: str, bound: float) -> None:
    print(f"target\t{name}\t{value:.3f}\t{relation}\t{bound}", flush=True)


def report(case: Case, medians: dict[str, Turn]) -> None:
    for name, turn in medians.items():
        print(f"figure\tbatches of {case.name}, {name}\t{turn.rate:.1f}\t/s")
    ours = medians[OURS]
    target(
        f"batches of {case.name}, times PyTorch", ours.rate / medians[PLAIN].rate, ">=", case.least
    )
    if bare := medians.get("a bare torch.stack"):
        target(f"batches of {case.name}, times a bare stack", ours.rate / bare.rate, ">=", 0.8)
    if isinstance(case.dataset, Jpegs):
        for name in (COPIED, OURS):
            time_ms = medians[name].cpu_seconds * 1e3
            print(f"figure\tmain CPU time for a batch of JPEG, {name}\t{time_ms:.3f}\tms")
        share = ours.cpu_seconds / medians[COPIED].cpu_seconds
        target("main CPU time for JPEG, times the pinning copy's", share, "<=", 0.5)


def memory_in_use() -> int:
    """The pool's leased bytes, and the ordinary memory of this process and its worker."""
    total = pinmem.stats().leased_bytes
    for process in ("self", *(child.pid for child in multiprocessing.active_children())):
        for line in Path(f"/proc/{process}/status").read_text().splitlines():
            if line.startswith("RssAnon:"):
                total += int(line.split()[1]) << 10
    return int(total)


def measure_steadiness(case: Case, count: int) -> None:
    """The daemon numbers its leases in order, so two of them show how many came in between."""
    batches = iter(CONTENDERS[OURS](case))
    marks = []
    for length in (count, 9 * count):
        for _batch in itertools.islice(batches, length):
            pass
        marks.append((memory_in_use(), pinmem.acquire(1).info.id))
    (early, first_lease), (late, last_lease) = marks
    name = f"ten times the batches of {case.name}"
    target(f"{name}, MiB more in use", max(late - early, 0) / MIB, "<=", 2)
    target(f"{name}, slices acquired", last_lease - first_lease - 1, "<=", 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one turn each, not five")
    parser.add_argument("cases", nargs="*", help="only the cases of these names")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # as in a worker, and in PyTorch's thread that pins
    torch.manual_seed(0)
    for index, case in enumerate(make_cases()):
        if case.name in arguments.cases or not arguments.cases:
            report(case, race(case, 1 if arguments.quick else 5, bare=index == 0))
            if case.name in ("37 MiB", "tokens"):
                measure_steadiness(case, 50 if index == 0 else 500)


if __name__ == "__main__":
    main()
