"""The benchmark's raw results, and the ratios and cliffs that follow from them.

A line is "COLUMN[@TUNING] VIA result ROW BYTES COUNT FIGURE UNIT [BEFORE AFTER]" or
"COLUMN VIA failed ROW". VIA is an MPI or libfabric. BEFORE and AFTER are the distance between the
two cores around the job. Where that varies, each placement of the cores has results of its own.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

CLIFF = 1.2
# Sizes or counts further apart than this are not neighbours in a sweep.
NEIGHBOURS = 1.2
# Distances between the cores that differ by this factor are two placements, and not noise.
PLACEMENTS_APART = 3
# Stands for the placement of a job during which the cores moved.
MOVING = "moving"


class Point(NamedTuple):
    via: str
    row: str
    size: int
    depth: int  # the COUNT of a line
    unit: str
    placement: str  # "near", "far" or MOVING, or empty where there is only one

    def group(self) -> str:
        """Names the points that share a table."""
        return f"{self.via}, cores {self.placement}" if self.placement else self.via

    def speed(self, figure: float) -> float:
        """More is better, whatever the unit."""
        return figure if self.unit.endswith("/s") else 1 / figure

    def message_cost(self, figure: float) -> float:
        """In proportion to the time that one message takes, among the points of one row."""
        return (self.size if self.unit == "MB/s" else 1) / self.speed(figure)

    def size_text(self) -> str:
        for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
            if self.size >= unit and self.size % unit == 0:
                return f"{self.size // unit} {name}"
        return f"{self.size} B"


class Ratio(NamedTuple):
    value: float
    peer: str


def are_neighbours(small: int, large: int) -> bool:
    return 0 < small and large <= small * NEIGHBOURS + 1


def find_watershed(distances: list[float]) -> float | None:
    """The distance that parts near cores from far ones, if there were both."""
    if distances and max(distances) > PLACEMENTS_APART * min(distances):
        return math.sqrt(min(distances) * max(distances))
    return None


def place(distances: list[float], watershed: float | None) -> str:
    placements = {"near" if distance < watershed else "far" for distance in distances if watershed}
    return MOVING if len(placements) > 1 else "".join(placements)


class Results:
    def __init__(self, lines: Iterable[str], columns: list[str]) -> None:
        self.columns = columns
        self.subject, *others = columns
        # Other columns of the provider are peers only where there is no other transport.
        self.peers = [column for column in others if not column.startswith("mpiverbs")] or others
        self.failed: set[tuple[str, str, str]] = set()
        self._samples: dict[Point, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.discarded = 0  # figures of jobs during which the cores moved
        self._runs: dict[Point, set[str]] = defaultdict(set)
        words = [line.split() for line in lines]
        watershed = find_watershed([float(word) for line in words for word in line[8:]])
        for column, via, kind, row, *numbers in words:
            if kind == "failed":
                self.failed.add((column, via, row))
                continue
            size, count, figure, unit, *distances = numbers
            point = Point(via, row, int(size), int(count), unit, "")
            self._runs[point].add(column)
            placement = place(list(map(float, distances)), watershed)
            self._samples[point._replace(placement=placement)][column].append(float(figure))
        # A point keeps its figures from moving cores only if it has no others.
        for point in [point for point in self._samples if point.placement != MOVING]:
            moved = self._samples.pop(point._replace(placement=MOVING), {})
            self.discarded += sum(map(len, moved.values()))
        self.points = [p for plain in self._runs for p in self._samples if p[:-1] == plain[:-1]]

    def groups(self) -> dict[str, list[Point]]:
        found: dict[str, list[Point]] = defaultdict(list)
        for point in self.points:
            found[point.group()].append(point)
        return found

    def figures(self, point: Point, column: str) -> list[float]:
        """One for each round, from the column's best tuning at this point."""
        tunings = [
            figures
            for name, figures in self._samples[point].items()
            if name.partition("@")[0] == column and min(figures) > 0
        ]
        return max(tunings, key=lambda f: point.speed(statistics.median(f)), default=[])

    def median(self, point: Point, column: str) -> float | None:
        figures = self.figures(point, column)
        return statistics.median(figures) if figures else None

    def ratio(self, point: Point) -> Ratio | None:
        """Above 1 when the subject is faster than the best peer. None unless each column and
        tuning that ran met this placement, since the best might be the one that did not."""
        ran = self._runs[point._replace(placement="")]
        if point.placement == MOVING or ran != set(self._samples[point]):
            return None
        own = self.median(point, self.subject)
        ratios = [
            Ratio(point.speed(own) / point.speed(other), peer)
            for peer in self.peers
            if own and (other := self.median(point, peer))
        ]
        return min(ratios, default=None)

    def series(self) -> list[list[Point]]:
        """Points by rising size. A row splits by count only if it has one size at several."""
        rows: dict[tuple[str, str], list[Point]] = defaultdict(list)
        for point in sorted(self.points, key=lambda point: point.size):
            rows[point.group(), point.row].append(point)
        found = []
        for points in rows.values():
            if len({point.size for point in points}) == len(points):
                found.append(points)
            else:
                counts = sorted({point.depth for point in points})
                found += [[point for point in points if point.depth == n] for n in counts]
        return found

    def neighbours(self) -> Iterator[tuple[Point, Point]]:
        """Each step of a sweep, of the size or of the count."""
        for points in self.series():
            for small, large in zip(points, points[1:]):
                if are_neighbours(small.size, large.size):
                    yield small, large
        by_count = sorted(self.points, key=lambda point: (point._replace(depth=0), point.depth))
        for few, many in zip(by_count, by_count[1:]):
            if few._replace(depth=many.depth) != many or few.row == "threads":
                continue
            if are_neighbours(few.depth, many.depth):
                yield few, many

    def cliff(self, small: Point, large: Point) -> str | None:
        """A threshold that is too low raises the cost of a byte. One that is too high makes a
        larger message cheaper than a smaller one. More messages at once may well be cheaper."""
        first, second = self.median(small, self.subject), self.median(large, self.subject)
        if not first or not second:
            return None
        change = large.message_cost(second) / small.message_cost(first)
        if small.size == large.size:
            return f"the cost of a message rises by {change - 1:.0%}" if change > CLIFF else None
        if (for_a_byte := change * small.size / large.size) > CLIFF:
            return f"the cost of a byte rises by {for_a_byte - 1:.0%}"
        if change < 1 / CLIFF:
            return f"the cost of a message falls by {1 - change:.0%}"
        return None
