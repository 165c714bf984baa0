"""Draws races as an SVG bar chart. Each race has a scale of its own, from zero."""

from dataclasses import dataclass
from html import escape

LABEL_WIDTH = 230
BAR_WIDTH = 380
CAPTION_WIDTH = 90
ROW_HEIGHT = 22
OURS, OTHERS, INK = "#0b62c4", "#b8540a", "#222222"


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    caption: str


@dataclass(frozen=True)
class Race:
    title: str
    ours: Bar
    peer: Bar
    more_is_better: bool = False

    @property
    def lead(self) -> float:
        ratio = self.ours.value / self.peer.value
        return ratio if self.more_is_better else 1 / ratio


def text(x: float, y: float, content: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{more}>{escape(content)}</text>'


def draw_race(race: Race, top: float) -> list[str]:
    better = "longer" if race.more_is_better else "shorter"
    parts = [text(10, top, f"{race.title} ({better} is better)", ' font-weight="bold"')]
    for row, (bar, colour) in enumerate(((race.ours, OURS), (race.peer, OTHERS)), start=1):
        y = top + ROW_HEIGHT * row
        length = max(1.0, BAR_WIDTH * bar.value / max(race.ours.value, race.peer.value))
        parts += [
            text(LABEL_WIDTH - 10, y, bar.label, ' text-anchor="end"'),
            f'<rect x="{LABEL_WIDTH}" y="{y - 13:.0f}" width="{length:.1f}" height="16" '
            f'fill="{colour}"/>',
            text(LABEL_WIDTH + length + 6, y, bar.caption),
        ]
    return parts


def draw(title: str, races: list[Race]) -> str:
    band = 3.5 * ROW_HEIGHT
    width, height = LABEL_WIDTH + BAR_WIDTH + CAPTION_WIDTH, round(band * len(races))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" fill="#ffffff"/>',
    ]
    for index, race in enumerate(races):
        parts += draw_race(race, 20 + band * index)
    return "\n".join([*parts, "</svg>\n"])
