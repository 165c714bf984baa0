"""Puts the results of `./run bench` into the manual: publish.py RESULTS.json CHECKOUT.

It draws docs/performance.svg, and rewrites what docs/performance.md and README.md have between each
pair of `<!-- bench:NAME -->` and `<!-- /bench -->`.
"""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path
from typing import Any

import chart

Entry = dict[str, Any]

MIB = 1 << 20
GIB = 1 << 30

# What the page shows, in the order of its table.
LABELS = {
    "pinmem": "pinmem, warm",
    "pinmem-small-pool": "pinmem, warm, 3 GiB pool",
    "pinmem-1g-pages": "pinmem, warm, 1 GiB pages",
    "pinmem-churn": "pinmem, sustained churn",
    "floor": "floor",
    "mlock": "mmap + mlock",
    "thp": "transparent hugepages + mlock",
    "hugetlb": "own hugetlb",
    "plasma-first": "Plasma, first use",
    "plasma-reuse": "Plasma, reuse by a new client",
    "plasma-reuse-touch": "the same, touching every 4 KiB",
    "plasma-same-client": "Plasma, reuse by the same client",
    "iceoryx-first": "iceoryx, a process's first use",
    "iceoryx-same-client": "iceoryx, reuse by the same process",
    "dpdk-growing": "DPDK, growing its heap",
    "dpdk-filled": "DPDK, heap filled at start-up",
}
# The benchmark's name for a figure, the page's, and its unit.
FIGURES = (
    ("churn in slices of 64 MiB", "sustained churn", " GiB/s"),
    (
        "64 MiB while the refill is busy, times its quiet median",
        "a 64 MiB hand-out while the refill is busy, against a quiet one",
        " times",
    ),
    (
        "64 MiB among 1000 clients and 2000 leases, times that among 10",
        "the same among 1,000 clients, against 10",
        " times",
    ),
    (
        "16 MiB beside a user that churns, times its quiet median",
        "16 MiB [beside a user](fairness.md) that churns an 8 MiB quota, against a quiet one",
        " times",
    ),
    ("the least of the pool that was ready meanwhile, %", "the least stock meanwhile", "%"),
    (
        "a lone user's cycle under an 8 MiB quota, times that without",
        "that user's cycle when alone, against one that is not paced",
        " times",
    ),
    *(
        (
            f"16 MiB past 4000 requests that wait {reason}, times that with none",
            f"16 MiB past 4,000 requests that wait {reason}, against none",
            " times",
        )
        for reason in ("over their quota", "for space", "for a name")
    ),
    ("kill -9 to the refund of 1 GiB, ms", "from `kill -9` to the refund of 1 GiB", " ms"),
    ("idle daemon, MiB beside its pool", "an idle daemon's memory beside its pool", " MiB"),
    (
        "2 MiB to 64 GiB: requests served without a wait, %",
        "requests of 2 MiB to 64 GiB that need not wait, in a simulation",
        "%",
    ),
    (
        "64 MiB from the pool, registered, times pinmem_acquire",
        "64 MiB under [`pinmemctl run`](unmodified.md), against `pinmem_acquire`",
        " times",
    ),
    (
        "added to a small allocation and its free, us",
        "what that adds to a small allocation and its free",
        " µs",
    ),
    ("added to a process that never uses CUDA, us", "and to the start of a process", " µs"),
    (
        "registering an untouched anonymous 1 GiB, times as fast",
        "registering an untouched 1 GiB under it, in speed",
        " times",
    ),
    ("heap, one thread", "an allocation and a free in the [heap](heap.md)", " ns"),
    ("mimalloc, one thread", "the same in mimalloc, whose memory is not pinned", " ns"),
    ("heap throughput, two threads / one", "the heap on two threads, against one", " times"),
    (
        "pinmemctl load of 2 GiB from the page cache",
        "`pinmemctl load` of 2 GiB from the page cache",
        " GiB/s",
    ),
    ("plain read of 2 GiB from the page cache", "a plain `read` of the same", " GiB/s"),
    ("pinmem.cached of 2048 MiB", "reopening a 2 GiB array with `pinmem.cached`", " ms"),
    ("numpy.load of 2048 MiB", "`numpy.load` of the same", " ms"),
)
# The peers that give zeroed memory, which no other client has had.
FRESH_MEMORY = ("mlock", "thp", "hugetlb", "plasma-first", "iceoryx-first", "dpdk-growing")
MODEL_PEERS = (
    "safetensors, copied",
    "safetensors with pread",
    "fastsafetensors",
    "Run:ai Model Streamer",
)
MODEL_WAYS = (
    "pinmem",
    "pinmem, a later process",
    "pinmem, converting",
    *MODEL_PEERS,
    "safetensors, only mapped",
    "fio",
)
LOADERS = ("pinmem", "PyTorch", "PyTorch and a pinning copy", "prefetch")
BATCHES = {
    "37 MiB": "37 MiB of ready samples",
    "37 MiB, collate_fn that stacks": "the same, with a `collate_fn` that stacks",
    "37 MiB, collate_fn that fills a tensor": "the same, with one that fills its own tensor",
    "37 MiB, collate_fn that uses NumPy": "the same, with one that uses NumPy",
    "200 KiB": "200 KiB",
    "tokens": "tokens of varying length",
    "JPEG": "32 JPEGs, decoded and augmented",
}
# Any run replaces the results file, so one of a few sections must not pass for a full one.
ESSENTIAL = ("pinmem", "pinmem-small-pool", "pinmem-churn", "mlock", "hugetlb")


def number(value: float) -> str:
    """Three significant digits, or the whole number."""
    if value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def duration(time_us: float) -> str:
    for scale, unit in ((1e6, "s"), (1e3, "ms")):
        if time_us >= scale:
            return f"{number(time_us / scale)} {unit}"
    return f"{number(time_us)} µs"


def size(count: int) -> str:
    return f"{count // GIB} GiB" if count % GIB == 0 else f"{count // MIB} MiB"


def table(heading: str, alignment: str, rows: Iterable[list[str]]) -> str:
    rule = "|".join("--:" if side == "r" else "---" for side in alignment)
    return "\n".join([f"| {heading} |", f"|{rule}|", *(f"| {' | '.join(r)} |" for r in rows)])


def by_contender(results: Entry) -> dict[str, dict[int, Entry]]:
    found: dict[str, dict[int, Entry]] = {name: {} for name in LABELS}
    for timing in results["timings"]:
        if timing["contender"] in found:
            found[timing["contender"]][timing["bytes"]] = timing
    return {name: timings for name, timings in found.items() if timings}


def sizes(results: Entry) -> list[int]:
    return sorted({timing["bytes"] for timing in results["timings"]})


def describe_run(results: Entry) -> str:
    machine = results["machine"]
    kind = "a virtual machine" if machine["virtual"] else "a machine"
    return (
        f"Measured with pinmem {results['version']} on {kind} with {machine['cpus']} CPUs"
        f" ({machine['cpu']}) and {machine['ram_bytes'] / GIB:.0f} GiB of RAM,\n"
        f"under Linux {machine['kernel'].split('-')[0]}, with `--cpus {results['cpus']}`."
        f" The pin was {results['pin']}."
    )


def race_table(results: Entry) -> str:
    def cell(timing: Entry | None) -> str:
        if timing is None:
            return ""
        if (resident := timing["resident_us"]) is None:
            return str(timing["skipped"])
        pinned = f"<br>{duration(timing['pinned_us']['median'])}" if timing["pinned_us"] else ""
        return f"**{duration(resident['median'])}**{pinned}"

    columns = sizes(results)
    rows = (
        [LABELS[name], *(cell(timings.get(count)) for count in columns)]
        for name, timings in by_contender(results).items()
    )
    return table(" | ".join(["Method", *map(size, columns)]), "l" + "r" * len(columns), rows)


def values(results: Entry) -> dict[str, float]:
    """A KeyError names the figure that the run lacks."""
    return {entry["name"]: entry["value"] for entry in results["targets"] + results["figures"]}


def after(prefix: str, found: dict[str, float]) -> list[str]:
    """The rest of each name that starts so."""
    if rests := [name.removeprefix(prefix) for name in found if name.startswith(prefix)]:
        return rests
    raise KeyError(prefix)


def figure_table(results: Entry) -> str:
    found = values(results)
    rows = ([label, f"{number(found[name])}{unit}"] for name, label, unit in FIGURES)
    return table("What | Measured", "lr", rows)


def footprint_table(results: Entry) -> str:
    found = values(results)
    ours, theirs = "heap held / live, ", "mimalloc held / live, "
    rows = (
        [each, f"{found[ours + each]:.2f}", f"{found[theirs + each]:.2f}"]
        for each in after(theirs, found)
    )
    return table("Bytes held for each live byte | Heap | mimalloc", "lrr", rows)


def released_table(results: Entry) -> str:
    found, prefix = values(results), "times the last release's: "
    rows = ([each, f"{found[prefix + each]:.2f}"] for each in after(prefix, found))
    return table("What | Time, against the last release's", "lr", rows)


def model_table(results: Entry) -> str:
    found = values(results)

    def cell(way: str, source: str) -> str:
        time_ms = found.get(f"model from {source}: {way}")
        return "" if time_ms is None else duration(1e3 * time_ms)

    rows = ([way, cell(way, "the page cache"), cell(way, "the disk")] for way in MODEL_WAYS)
    heading = f"{size(int(found['model size']) * MIB)} | From the page cache | From the disk"
    beside = [
        f"{found[f'model: MiB beside the slice{how}']:.0f} MiB" for how in ("", ", converting")
    ]
    return (
        f"{table(heading, 'lrr', rows)}\n\n"
        f"Beside the slice, a first load took at most {beside[0]}, and {beside[1]} when converting."
    )


def loader_table(results: Entry) -> str:
    found = values(results)
    rows = (
        [label, *(number(found[f"batches of {case}, {loader}"]) for loader in LOADERS)]
        for case, label in BATCHES.items()
    )
    bare = found["batches of 37 MiB, a bare torch.stack"]
    ours, theirs = (
        duration(1e3 * found[f"main CPU time for a batch of JPEG, {loader}"])
        for loader in ("pinmem", "PyTorch and a pinning copy")
    )
    return (
        f"{table(' | '.join(['Batches a second', *LOADERS]), 'lrrrr', rows)}\n\n"
        f"A bare `torch.stack` of the 37 MiB into warm memory ran {number(bare)} times a second.\n"
        f"A batch of JPEGs cost the main process {ours} of CPU time, and {theirs} with the"
        " pinning copy."
    )


def headline(results: Entry) -> list[chart.Race]:
    """What users wait for, each beside its fastest peer."""
    found, timings = values(results), by_contender(results)

    def time(label: str, time_us: float) -> chart.Bar:
        return chart.Bar(label, time_us, duration(time_us))

    def pinned(name: str, label: str) -> chart.Bar:
        return time(label, timings[name][GIB]["pinned_us"]["median"])

    def model(title: str, way: str, source: str) -> chart.Race:
        def bar(name: str, label: str) -> chart.Bar:
            return time(label, 1e3 * found[f"model from {source}: {name}"])

        peers = (bar(peer, peer) for peer in MODEL_PEERS)
        return chart.Race(title, bar(way, "pinmem"), min(peers, key=value))

    def batches(loader: str) -> chart.Bar:
        rate = found[f"batches of 37 MiB, {loader}"]
        return chart.Bar(loader, rate, f"{number(rate)} a second")

    value = attrgetter("value")
    ran = (name for name in FRESH_MEMORY if timings.get(name, {}).get(GIB, {}).get("pinned_us"))
    fresh = (pinned(name, LABELS[name]) for name in ran)
    first = f"A {size(int(found['model size']) * MIB)} model's first load"
    return [
        chart.Race("A pinned gigabyte", pinned("pinmem", "pinmem"), min(fresh, key=value)),
        model(f"{first}, from the disk", "pinmem", "the disk"),
        model(f"{first}, from the page cache", "pinmem", "the page cache"),
        model("Its load in a later process", "pinmem, a later process", "the page cache"),
        chart.Race(
            "Batches of 37 MiB from a DataLoader",
            batches("pinmem"),
            max((batches(loader) for loader in LOADERS if loader.startswith("PyTorch")), key=value),
            more_is_better=True,
        ),
    ]


def headline_table(results: Entry) -> str:
    def row(race: chart.Race) -> list[str]:
        lead = f"{race.lead:,.{1 if race.lead < 10 else 0}f} times"
        return [race.title, f"**{race.ours.caption}**", race.peer.caption, race.peer.label, lead]

    heading = "What you wait for | pinmem | The fastest peer | Which is | Speed-up"
    return table(heading, "lrrlr", map(row, headline(results)))


BLOCKS: dict[str, Callable[[Entry], str]] = {
    "machine": describe_run,
    "headline": headline_table,
    "race": race_table,
    "figures": figure_table,
    "footprint": footprint_table,
    "models": model_table,
    "loader": loader_table,
    "released": released_table,
}


def rewrite(page: str, results: Entry) -> str:
    return re.sub(
        r"(<!-- bench:(\w+) -->\n).*?(<!-- /bench -->)",
        lambda block: f"{block[1]}\n{BLOCKS[block[2]](results)}\n\n{block[3]}",
        page,
        flags=re.DOTALL,
    )


def check(results: Entry) -> None:
    if results["quick"]:
        raise ValueError("these figures are from --quick; publish a full run")
    if failed := [gap["section"] for gap in results["gaps"] if gap["failed"]]:
        raise ValueError(f"sections failed in this run: {', '.join(failed)}")
    if absent := [name for name in ESSENTIAL if name not in by_contender(results)]:
        raise ValueError(f"this run has no times for {', '.join(absent)}; publish a full run")
    if results["pin"] == "none":
        raise ValueError("this run could not pin, and the headline is the time with the pin")


def main(results_path: Path, checkout: Path) -> None:
    results = json.loads(results_path.read_text(encoding="utf-8"))
    check(results)
    pages = (checkout / "README.md", checkout / "docs/performance.md")
    texts = {page: rewrite(page.read_text(encoding="utf-8"), results) for page in pages}
    title = "What users wait for, with pinmem and with its fastest peer"
    texts[checkout / "docs/performance.svg"] = chart.draw(title, headline(results))
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
    except KeyError as error:
        sys.exit(f"cannot publish {sys.argv[1]}: it has no figure for {error}; publish a full run")
    except (OSError, ValueError) as error:
        sys.exit(f"cannot publish {sys.argv[1]}: {error}")
