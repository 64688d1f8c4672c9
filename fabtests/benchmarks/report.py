#!/usr/bin/env python3
"""Turns the benchmark's raw results, on standard input, into Markdown tables and SVG plots."""

import argparse
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import plots
from results import Point, Results


def cell(results: Results, point: Point, column: str) -> str:
    """The median, and half the range as a share of it."""
    figures = results.figures(point, column)
    if not figures:
        return "failed" if (column, point.via, point.row) in results.failed else "-"
    median = statistics.median(figures)
    text = f"{median:,.0f}" if median >= 100 else f"{median:#.3g}"
    if len(figures) == 1:
        return text
    return f"{text} ±{(max(figures) - min(figures)) / 2 / median:.0%}"


def markdown(table: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table)]
    rule = ["-" * (width - 1) + ":" for width in widths]
    for line in (table[0], rule, *table[1:]):
        yield "| " + " | ".join(text.rjust(width) for text, width in zip(line, widths)) + " |"


def section(results: Results, points: list[Point]) -> Iterator[str]:
    table = [["row", "size", "count", "unit", *results.columns, "against the best peer"]]
    for point in points:
        ratio = results.ratio(point)
        table.append(
            [point.row, point.size_text(), str(point.depth), point.unit]
            + [cell(results, point, column) for column in results.columns]
            + [f"{ratio.value:.2f}x {ratio.peer}" if ratio else "-"]
        )
    yield from markdown(table if results.peers else [line[:-1] for line in table])
    ratios = [(ratio.value, point) for point in points if (ratio := results.ratio(point))]
    if len(ratios) > 1:
        mean = statistics.geometric_mean(value for value, _ in ratios)
        lowest, point = min(ratios)
        yield (
            f"\nGeometric mean of {len(ratios)} ratios: {mean:.2f}x. "
            f"Lowest: {lowest:.2f}x, {point.row} at {point.size_text()}. "
            f"Rows with no ratio: {len(points) - len(ratios)}."
        )


def step(small: Point, large: Point) -> str:
    if small.size == large.size:
        return f"{small.size} B, from a count of {small.depth} to {large.depth}"
    return f"from {small.size} to {large.size} B"


def cliffs(results: Results) -> Iterator[str]:
    steps = list(results.neighbours())
    found = [
        f"- {small.group()}, {small.row}, {step(small, large)}: {cliff}"
        for small, large in steps
        if (cliff := results.cliff(small, large))
    ]
    if steps:
        yield f"\nCliffs of {results.subject}: {len(found)} in {len(steps)} steps."
        yield from found


def report(results: Results, caption: str) -> Iterator[str]:
    yield caption
    for group, points in results.groups().items():
        yield f"\nThrough {group}:\n"
        yield from section(results, points)
    yield from cliffs(results)
    if results.discarded:
        yield f"\nFigures left out because the cores moved during their job: {results.discarded}."
    if results.failed:
        names = sorted(f"{column} on {row} through {via}" for column, via, row in results.failed)
        yield f"\nFailed in at least one round: {'; '.join(names)}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caption", default="", help="names the bed")
    parser.add_argument("--folder", type=Path, help="where to write tables.md and the plots")
    parser.add_argument("columns", nargs="+", help="the first is compared with the others")
    options = parser.parse_args()
    results = Results(sys.stdin, options.columns)
    text = "\n".join(report(results, options.caption))
    print(text)
    if options.folder:
        (options.folder / "tables.md").write_text(text + "\n", encoding="utf-8")
        for name, drawing in plots.draw(results, options.caption):
            (options.folder / f"{name}.svg").write_text(drawing, encoding="utf-8")


if __name__ == "__main__":
    main()
