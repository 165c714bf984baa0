"""Puts the results of `./run bench` into the manual: publish.py RESULTS.json DOCS_FOLDER.

It draws performance.svg, and rewrites what performance.md has between each pair of
`<!-- bench:NAME -->` and `<!-- /bench -->`.
"""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import chart

Entry = dict[str, Any]

MIB = 1 << 20
GIB = 1 << 30

# In the order of the tables and the chart.
LABELS = {
    "pinmem": "pinmem, warm",
    "pinmem-small-pool": "pinmem, warm, 3 GiB pool",
    "pinmem-1g-pages": "pinmem, warm, 1 GiB pages",
    "pinmem-churn": "pinmem, sustained churn",
    "floor": "floor",
    "floor-spinning": "floor, spinning",
    "floor-one-memfd": "floor, one memfd",
    "floor-small-pool": "floor, beside the 3 GiB pool",
    "floor-1g-pages": "floor, 1 GiB pages",
    "mlock": "mmap + mlock",
    "thp": "transparent hugepages + mlock",
    "hugetlb": "own hugetlb",
    "plasma-first": "Plasma, first use",
    "plasma-reuse": "Plasma, reuse by a new client",
    "plasma-reuse-touch": "the same, touching every 4 KiB",
    "plasma-reuse-hot": "Plasma, new client, hot caches",
    "plasma-same-client": "Plasma, reuse by the same client",
    "iceoryx-first": "iceoryx, a process's first use",
    "iceoryx-same-client": "iceoryx, reuse by the same process",
    "dpdk-growing": "DPDK, growing its heap",
    "dpdk-filled": "DPDK, heap filled at start-up",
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


def race_table(results: Entry, key: str) -> str:
    def cell(timing: Entry | None) -> str:
        if timing is None:
            return ""
        if (summary := timing[key]) is None:
            return str(timing["skipped"])
        details = f"{duration(summary['p99'])}, {summary['spread']:.0%}, {summary['runs']}"
        return f"**{duration(summary['median'])}**<br>{details}"

    columns = sizes(results)
    rows = (
        [LABELS[name], *(cell(timings.get(count)) for count in columns)]
        for name, timings in by_contender(results).items()
        if any(timing[key] or timing["skipped"] for timing in timings.values())
    )
    return table(" | ".join(["Method", *map(size, columns)]), "l" + "r" * len(columns), rows)


def target_table(results: Entry) -> str:
    def row(target: Entry) -> list[str]:
        bound = f"{'≥' if target['at_least'] else '≤'} {target['bound']:g}"
        verdict = "met" if target["met"] else "**missed**"
        return [target["name"], number(target["value"]), bound, verdict]

    # The race's ratios are judged last, and matter most.
    targets = sorted(results["targets"], key=lambda target: target["section"] != "race")
    skipped = [f"\n\n`{gap['section']}` was skipped: {gap['reason']}." for gap in results["gaps"]]
    heading = "What | Measured | Target | Verdict"
    return table(heading, "lrrl", map(row, targets)) + "".join(skipped)


def figure_table(results: Entry) -> str:
    def row(figure: Entry) -> list[str]:
        def amount(value: float) -> str:
            return f"{number(value)} {'µs' if figure['unit'] == 'us' else figure['unit']}".strip()

        cells = [f"`{figure['section']}`", figure["name"], amount(figure["value"])]
        if (samples := figure["samples"]) is None:
            return [*cells, "", "", ""]
        return [*cells, amount(samples["p99"]), f"{samples['spread']:.0%}", str(samples["runs"])]

    heading = "Section | What | Median | p99 | Spread | Runs"
    return table(heading, "llrrrr", map(row, results["figures"]))


def draw_chart(results: Entry) -> str:
    def dot(timing: Entry) -> chart.Dot:
        median, pinned = timing["resident_us"]["median"], timing["pinned_us"]
        return chart.Dot(median, pinned["median"] if pinned else None, duration(median))

    colours = {"pinmem": chart.OURS, "floor": chart.REFERENCE}
    rows = [
        chart.Row(
            LABELS[name],
            colours.get(name.split("-")[0], chart.OTHERS),
            {size(count): dot(t) for count, t in timings.items() if t["resident_us"]},
        )
        for name, timings in by_contender(results).items()
        if not name.startswith("floor-")
    ]
    return chart.draw([size(count) for count in sizes(results)], rows, results["pin"])


BLOCKS: dict[str, Callable[[Entry], str]] = {
    "machine": describe_run,
    "chart": lambda _: "![Median time to get memory, by method and size](performance.svg)",
    "resident": lambda results: race_table(results, "resident_us"),
    "pinned": lambda results: race_table(results, "pinned_us"),
    "targets": target_table,
    "figures": figure_table,
}


def rewrite(page: str, results: Entry) -> str:
    for name, render in BLOCKS.items():
        block = re.search(rf"<!-- bench:{name} -->\n(.*?)<!-- /bench -->", page, re.DOTALL)
        if block is None:
            raise ValueError(f"performance.md has no block marked bench:{name}")
        page = f"{page[: block.start(1)]}\n{render(results)}\n\n{page[block.end(1) :]}"
    return page


def check(results: Entry) -> None:
    if results["quick"]:
        raise ValueError("these figures are from --quick; publish a full run")
    if failed := [gap["section"] for gap in results["gaps"] if gap["failed"]]:
        raise ValueError(f"sections failed in this run: {', '.join(failed)}")
    if absent := [name for name in ESSENTIAL if name not in by_contender(results)]:
        raise ValueError(f"this run has no times for {', '.join(absent)}; publish a full run")


def main(results_path: Path, docs: Path) -> None:
    results = json.loads(results_path.read_text(encoding="utf-8"))
    check(results)
    page = docs / "performance.md"
    page.write_text(rewrite(page.read_text(encoding="utf-8"), results), encoding="utf-8")
    (docs / "performance.svg").write_text(draw_chart(results), encoding="utf-8")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot publish {sys.argv[1]}: {error}")
