"""Gives each cell of a merged range its value, which a workbook stores only in the first."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from asset_lib.errors import DataError
from asset_lib.sources.filesystem.cells import Row, is_blank, looks_like_data

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']\$?([A-Z]{1,3})\$?(\d+):\$?([A-Z]{1,3})\$?(\d+)["']""")
_OVERLAP = 256


class _Range(NamedTuple):
    columns: range
    """Counted from 0."""
    first_row: int
    last_row: int


class Repeat(str):
    """The text of a merged range, in a cell other than its first."""

    original: str


class MergedCells:
    def __init__(self, sheet: Any) -> None:
        self._starting: dict[int, set[_Range]] = {}
        self._open: dict[_Range, str] = {}
        # openpyxl gives the ranges only when it holds the whole sheet in memory.
        with sheet._get_source() as xml:
            for each in _ranges(xml):
                self._starting.setdefault(each.first_row, set()).add(each)

    def filled(self, number: int, cells: list[str]) -> list[str]:
        """Takes every row, in order."""
        if not self._starting:
            return cells
        self._open = {each: value for each, value in self._open.items() if each.last_row >= number}
        for each in self._starting.get(number, ()):
            if each.columns.start < len(cells) and cells[each.columns.start]:
                self._open[each] = cells[each.columns.start]
        if is_blank(cells):  # the lower half of a row of double height is no second row
            return cells
        # A title or a note that is spread over the table's width stays one cell.
        alone = sum(map(bool, cells)) == 1 and all(each.first_row == number for each in self._open)
        if alone:
            return cells
        for each, value in self._open.items():
            cells += [""] * (each.columns.stop - len(cells))
            repeat = Repeat(value)
            repeat.original = value
            cells[each.columns.start : each.columns.stop] = [repeat] * len(each.columns)
            if number == each.first_row:
                cells[each.columns.start] = value
        return cells

    def check_header(self, header: Row, below: Row, name: str) -> None:
        """Refuses a header of two rows, since the second would be loaded as data."""
        (first, _), (second, cells) = header, below
        merged = self._starting.get(first, ())
        has_groups = any(len(each.columns) > 1 for each in merged) and not any(map(looks_like_data, cells))
        if has_groups or any(each.last_row >= second for each in merged):
            raise DataError(
                f"{name}: row {first} has merged cells, so it looks like groups above the names of the columns. "
                f"If row {second} is the header, pass skip_rows={second - 1}; if row {first} is, pass "
                f"skip_rows={first - 1}."
            )


def _ranges(xml: IO[bytes]) -> Iterator[_Range]:
    """Searches the text, since parsing every cell a second time would double the cost. A range may come twice."""
    text = b""
    while data := xml.read(1 << 20):
        text = text[-_OVERLAP:] + data
        if b"mergeCell" in text:  # much quicker than the pattern
            for left, top, right, bottom in _MERGE.findall(text):
                yield _Range(range(_column(left) - 1, _column(right)), int(top), int(bottom))


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
