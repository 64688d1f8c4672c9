"""SVG plots of the benchmark's results: each row against size, and all ratios as bars."""

import math
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from results import Point, Results

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
WIDTH = 720
TOP = 60


class Axis(NamedTuple):
    """Logarithmic: it puts `low` at the pixel `start`, and `high` at `end`."""

    low: float
    high: float
    start: float
    end: float

    def at(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        steps = (1, 2, 5) if self.high / self.low > 5 else (1, 1.5, 2, 3, 4, 5, 7)
        values = (step * 10.0**decade for decade in decades for step in steps)
        return [value for value in values if self.low <= value <= self.high]


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def line(corners: list[tuple[float, float]], colour: str = "#ddd", width: int = 1) -> str:
    points = " ".join(f"{x},{y}" for x, y in corners)
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def document(height: int, title: str, caption: str, parts: Iterator[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<g font-size="15">{text(10, 22, title)}</g>',
            text(10, 42, caption, colour="#666"),
            *parts,
            "</svg>\n",
        ]
    )


def grid(across: Axis, up: Axis, points: list[Point]) -> Iterator[str]:
    for value in up.ticks():
        yield line([(across.start, up.at(value)), (across.end, up.at(value))])
        yield text(across.start - 6, up.at(value) + 4, f"{value:,g}", "end")
    free = 0.0
    for point in points:
        if (x := across.at(point.size)) >= free:
            yield line([(x, up.start), (x, up.end)])
            yield text(x, up.start + 18, point.size_text(), "middle")
            free = x + 65


def curves(results: Results, points: list[Point]) -> Iterator[str]:
    """A line through each column's medians, with the range of the rounds at each point."""
    every = [f for p in points for column in results.columns for f in results.figures(p, column)]
    across = Axis(points[0].size, points[-1].size, 70, WIDTH - 110)
    up = Axis(min(every) / 1.1, max(every) * 1.1, 370, TOP)
    yield from grid(across, up, points)
    for index, column in enumerate(results.columns):
        colour, corners = COLOURS[index % len(COLOURS)], []
        for point in points:
            if median := results.median(point, column):
                x, figures = across.at(point.size), results.figures(point, column)
                corners.append((x, up.at(median)))
                yield line([(x, up.at(min(figures))), (x, up.at(max(figures)))], colour)
        if corners:
            yield line(corners, colour, 2)
            yield text(across.end + 12, TOP + 12 + 18 * index, column, colour=colour)


def bars(ratios: list[tuple[Point, float, str]]) -> Iterator[str]:
    values = [value for _, value, _ in ratios]
    across = Axis(min(0.8, *values) / 1.1, max(2.0, *values) * 1.1, 230, WIDTH - 110)
    bottom = TOP + 16 * len(ratios)
    for value in across.ticks():
        yield line([(across.at(value), TOP), (across.at(value), bottom)])
        yield text(across.at(value), bottom + 16, f"{value:g}x", "middle")
    for index, (point, value, peer) in enumerate(ratios):
        y, count = TOP + 8 + 16 * index, f" × {point.depth}" if point.depth > 1 else ""
        yield text(across.start - 6, y + 4, f"{point.row} {point.size_text()}{count}", "end")
        yield line([(across.at(1), y), (across.at(value), y)], COLOURS[value >= 1], 11)
        yield text(across.end + 8, y + 4, f"{value:.2f}x {peer}")


def file_name(point: Point, *words: object) -> str:
    return "-".join(str(word) for word in (point.via, point.placement, *words) if word)


def draw(results: Results, caption: str) -> Iterator[tuple[str, str]]:
    """Each plot's file name and contents."""
    for series in results.series():
        points = [point for point in series if point.size > 0]
        if len(points) >= 3:
            first = points[0]
            better = "more" if first.unit.endswith("/s") else "less"
            title = f"{first.row} through {first.group()}, in {first.unit} ({better} is better)"
            name = file_name(first, first.row, first.depth if first.depth > 1 else "")
            yield name, document(400, title, caption, curves(results, points))
    for group, points in results.groups().items():
        if ratios := [(point, *ratio) for point in points if (ratio := results.ratio(point))]:
            title = f"Speed of {results.subject} against the best peer, through {group}"
            height = TOP + 30 + 16 * len(ratios)
            yield file_name(points[0], "ratios"), document(height, title, caption, bars(ratios))
