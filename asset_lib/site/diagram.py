"""Places tables from left to right, each after those it reads and near them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

from asset_lib.site.facts import Entry


class Diagram:
    """The positions of the graph's boxes and lines."""

    box_width, box_height = 180, 44
    _across, _down = 230, 60

    def __init__(self, entries: Sequence[Entry]) -> None:
        depths: dict[Entry, int] = {}
        for entry in TopologicalSorter({each: each.reads for each in entries}).static_order():
            depths[entry] = max((depths[each] + 1 for each in entry.reads), default=0)
        self.places: dict[Entry, tuple[int, int]] = {}
        self._lanes: dict[Entry, list[tuple[int, int]]] = {entry: [] for entry in entries}
        """For each table, a place in every column that its lines cross, so that none runs behind a box."""
        last_read = {entry: max((depths[each] for each in entry.read_by), default=0) for entry in entries}
        for depth in range(max(depths.values(), default=0) + 1):
            present = [each for each in entries if depths[each] == depth or depths[each] < depth < last_read[each]]
            top = 0
            for entry in sorted(present, key=self._preferred_height):
                is_box = depths[entry] == depth
                self._lanes[entry].append((depth * self._across, top + (self.box_height // 2 if is_box else 0)))
                self.places.setdefault(entry, (depth * self._across, top))
                top += self._down if is_box else 14
        points = [point for lane in self._lanes.values() for point in lane]
        self.width = max((x for x, _ in points), default=0) + self.box_width
        self.height = max((y for _, y in points), default=0) + self.box_height // 2

    def _preferred_height(self, entry: Entry) -> float:
        before = [entry] if self._lanes[entry] else entry.reads
        return fmean(self._lanes[each][-1][1] for each in before) if before else 0

    def lines(self) -> Iterator[str]:
        """SVG paths."""
        for entry, (end, _) in self.places.items():
            for upstream in entry.reads:
                points = [*(point for point in self._lanes[upstream] if point[0] < end), self._lanes[entry][0]]
                yield f"M{points[0][0] + self.box_width},{points[0][1]}" + "".join(
                    f"H{left + self.box_width}C{right - 25},{start} {right - 30},{stop} {right - 6},{stop}H{right}"
                    for (left, start), (right, stop) in pairwise(points)
                )
