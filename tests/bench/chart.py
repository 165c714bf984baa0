"""Draws the race as an SVG dot plot: a panel for each size, on a logarithmic time axis."""

import math
from dataclasses import dataclass
from html import escape

LABEL_WIDTH = 250
PANEL_WIDTH = 330
PANEL_GAP = 24
ROW_HEIGHT = 21
HEADING = 46
LEGEND = 34
COLUMNS = 2
OURS, REFERENCE, OTHERS, INK = "#0b62c4", "#777777", "#b8540a", "#222222"
DECADES = range(-2, 8)  # of microseconds
TICKS = {0: "1 µs", 3: "1 ms", 6: "1 s"}


@dataclass(frozen=True)
class Dot:
    resident_us: float
    pinned_us: float | None
    caption: str


@dataclass(frozen=True)
class Row:
    label: str
    colour: str
    dots: dict[str, Dot]  # by panel


def text(x: float, y: float, content: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(content)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'


def circle(x: float, y: float, colour: str, *, filled: bool) -> str:
    fill = colour if filled else "#ffffff"
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{fill}" stroke="{colour}"/>'


def draw_panel(title: str, rows: list[Row], left: float, top: float) -> list[str]:
    def place(time_us: float) -> float:
        decade = min(max(math.log10(time_us), DECADES[0]), DECADES[-1])
        return left + PANEL_WIDTH * (decade - DECADES[0]) / (len(DECADES) - 1)

    middle = left + PANEL_WIDTH / 2
    first = top + HEADING
    parts = [text(middle, top + 14, title, "middle", ' font-weight="bold"')]
    for decade in DECADES:
        x = place(10.0**decade)
        shade = "#c8c8c8" if decade in TICKS else "#eeeeee"
        parts.append(line(x, first - 10, x, first + ROW_HEIGHT * len(rows) - 10, shade))
        if decade in TICKS:
            parts.append(text(x, first - 14, TICKS[decade], "middle", f' fill="{REFERENCE}"'))
    for index, row in enumerate(rows):
        dot = row.dots.get(title)
        if dot is None:
            continue
        y = first + ROW_HEIGHT * index
        start = end = place(dot.resident_us)
        if dot.pinned_us is not None:
            end = place(dot.pinned_us)
            parts += [line(start, y, end, y, row.colour), circle(end, y, row.colour, filled=False)]
        parts.append(circle(start, y, row.colour, filled=True))
        if start > left + 64:
            parts.append(text(start - 9, y + 4, dot.caption, "end"))
        else:
            parts.append(text(end + 9, y + 4, dot.caption))
    return parts


def draw(panels: list[str], rows: list[Row], pin: str) -> str:
    band = HEADING + ROW_HEIGHT * len(rows)
    width = LABEL_WIDTH + COLUMNS * (PANEL_WIDTH + PANEL_GAP)
    height = LEGEND + band * math.ceil(len(panels) / COLUMNS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
        "<title>Median time to get memory, by method and size</title>",
        f'<rect width="{width}" height="{height}" fill="#ffffff"/>',
        circle(LABEL_WIDTH + 4, 14, INK, filled=True),
        text(LABEL_WIDTH + 14, 18, "median time to resident memory"),
        circle(LABEL_WIDTH + 244, 14, INK, filled=False),
        text(LABEL_WIDTH + 254, 18, f"with the pin: {pin}"),
    ]
    for index, title in enumerate(panels):
        top = LEGEND + band * (index // COLUMNS)
        left = LABEL_WIDTH + (PANEL_WIDTH + PANEL_GAP) * (index % COLUMNS)
        if index % COLUMNS == 0:
            for number, row in enumerate(rows):
                y = top + HEADING + ROW_HEIGHT * number + 4
                parts.append(text(LABEL_WIDTH - 12, y, row.label, "end", f' fill="{row.colour}"'))
        parts += draw_panel(title, rows, left, top)
    return "\n".join([*parts, "</svg>\n"])
