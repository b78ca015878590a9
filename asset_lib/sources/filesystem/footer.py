"""Tells the totals and the notes under a table from its rows. A row of totals would count every amount twice."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from asset_lib.definitions.markers import Unreadable
from asset_lib.errors import DataError
from asset_lib.sources.filesystem.cells import Cells
from asset_lib.sources.filesystem.options import FileSettings
from asset_lib.sources.filesystem.totals import MAY_BE_TOTAL, NUMBER, TOTAL, Amounts, RunningSums, amounts, is_total

FOOTER_ROWS = 20
_STATISTIC = re.compile(r"(?i)(average|mean|median|count|min(imum)?|max(imum)?|tax|vat|mwst|shipping|discount)\b.*")
_NOTE = re.compile(
    r"(?i)(sources?|notes?|quelle|hinweis|stand) ?:.*|[*†©].*\w \w.*|\(?\d+ (rows?|records?)\b.*"
    r"|(generated|exported|printed|created|downloaded) (on|at|by|from)\b.*|page( \d.*)?|end of (report|file|data)\b.*",
    re.DOTALL,
)


@dataclass
class _Row:
    block: Cells
    at: int
    position: int
    """In the table, where `at` is in the block."""
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))

    @property
    def label(self) -> str:
        return next(iter(self.filled), "")

    @property
    def has_number(self) -> bool:
        """Beside its label, which may be the number of a footnote."""
        return any(map(NUMBER.fullmatch, self.filled[1:]))


def without_footer(items: Iterable[Cells | Unreadable], settings: FileSettings) -> Iterator[Cells | Unreadable]:
    held: deque[tuple[int, Cells]] = deque()
    top: list[_Row] = []
    sums, size = RunningSums(), 0
    for item in items:
        if isinstance(item, Unreadable):
            yield item
        elif item.size:
            if settings.totals_row != "load":
                sums.add(item)
            top = top or _rows(item, 0, range(1))
            held.append((size, item))
            size += item.size
            while len(held) > 1 and size - held[1][0] >= FOOTER_ROWS:
                yield from _without(sums.subtotals(), *held.popleft(), settings)
    rows = [row for start, b in held for row in _rows(b, start, range(b.size)[-FOOTER_ROWS:])][-FOOTER_ROWS:]
    end, totals = len(rows), set(sums.subtotals())
    if rows and settings.totals_row != "load":
        tail = _Tail(rows, sums)
        end = tail.totals_start()
        totals.update(row.position for row in rows[end:])
        if end == len(rows) and tail.is_summed_by(top[0]):
            if held[0][0]:
                raise DataError(
                    f"{top[0].block.place(0)} holds the sums of the rows below it. To leave it out, pass skip_rows="
                    f"{top[0].block.line_of(0)} and name the columns with header=[...]; if it is data, pass "
                    "totals_row='load'."
                )
            totals.add(0)
    notes = []
    while end > 1 and _is_note(rows[end - 1], rows[: end - 1]):
        end -= 1
        notes.append(rows[end])
    for start, block in held:
        yield from _without(totals, start, block, settings, notes=[row.position for row in notes])
    for row in reversed(notes):
        yield Unreadable(row.label, f"{row.block.place(row.at)}: a note under the table, not a row of it")


def _without(
    totals: set[int], start: int, block: Cells, settings: FileSettings, notes: Sequence[int] = ()
) -> Iterator[Cells]:
    """`totals`, `start` and `notes` are positions in the table."""
    found, noted = ({at - start for at in each if 0 <= at - start < block.size} for each in (totals, notes))
    if found and settings.totals_row is None:
        (row,) = _rows(block, start, range(min(found), min(found) + 1))
        sign = f"starts with {row.label[:60]!r}" if MAY_BE_TOTAL.fullmatch(row.label) else "holds the sum of other rows"
        raise DataError(
            f"{block.place(row.at)} {sign}, so it looks like a row of totals. Pass totals_row='skip' to leave out "
            "totals and the notes below them, or totals_row='load' if it is data."
        )
    if not (dropped := found | noted):
        yield block
    elif len(dropped) < block.size:
        yield _only_rows(block, [at for at in range(block.size) if at not in dropped])


def _rows(block: Cells, start: int, rows: range) -> list[_Row]:
    columns = [column[rows.start : rows.stop].to_pylist() for column in block.columns.values()]
    return [
        _Row(block, at, start + at, [(cell or "").strip() for cell in cells])
        for at, *cells in zip(rows, *columns, strict=True)
    ]


class _Tail:
    """The last rows of a table."""

    def __init__(self, rows: list[_Row], sums: RunningSums) -> None:
        self._rows, self._totals, self._subtotals = rows, sums.totals(), sums.subtotals()
        firsts = [row for row in rows if row is rows[0] or row.at == 0]
        counted = [row.position not in self._subtotals for row in rows]
        self._amounts: dict[tuple[str, str], Amounts] = {
            reading: np.concatenate([amounts(row.block, reading, slice(row.at, None)) for row in firsts]) * counted
            for reading in self._totals
        }

    def totals_start(self) -> int:
        """The first row of totals that has only more of them, or notes, below it."""
        start = end = len(self._rows)
        for at, row in reversed(list(enumerate(self._rows))):
            labelled = TOTAL.fullmatch(row.label) and (at == end - 1 or row.has_number)
            if labelled or row.position in self._subtotals or self._sums_those_above(at, only_if_marked=start < end):
                start = at
            elif _STATISTIC.fullmatch(row.label):
                continue
            elif len(row.cells) == 1 or (row.has_number and not _NOTE.fullmatch(row.label)) or start < end:
                break
        return start

    def _sums_those_above(self, at: int, *, only_if_marked: bool) -> bool:
        numbers = {r: (v[at], self._totals[r] - v[at:].sum(), v[:at]) for r, v in self._amounts.items()}
        return is_total(
            self._named(self._rows[at]), self._data(self._rows[:at]), numbers, only_if_marked=only_if_marked
        )

    def is_summed_by(self, top: _Row) -> bool:
        """Tables of statistics often start with the total."""
        below, numbers = int(self._rows[0].position == 0), {}
        for reading, values in self._amounts.items():
            (own,) = amounts(top.block, reading, slice(1))
            numbers[reading] = own, self._totals[reading] - own, values[below:]
        others = self._data(self._rows[below:])
        return len(others) > 1 and is_total(self._named(top), others, numbers, only_if_marked=False)

    def _data(self, rows: list[_Row]) -> list[dict[str, str]]:
        return [self._named(row) for row in rows if row.position not in self._subtotals]

    def _named(self, row: _Row) -> dict[str, str]:
        return defaultdict(str, zip(row.block.columns, row.cells, strict=True))


def _is_note(row: _Row, above: list[_Row]) -> bool:
    """One cell, such as `Source: own figures`, in the first column of a wider table."""
    table = [each for each in above if len(each.filled) > 1]
    if len(row.filled) != 1 or not table:
        return False
    column = row.cells.index(row.label)
    if any(any(each.cells[:column]) for each in table):
        return False
    under_numbers = all(NUMBER.fullmatch(each.cells[column]) for each in table)
    return bool(_NOTE.fullmatch(row.label)) or (under_numbers and len(re.findall(r"[^\W\d]{2,}", row.label)) > 2)


def _only_rows(block: Cells, rows: Sequence[int]) -> Cells:
    positions = pa.array(rows, pa.int64())
    columns, numbers = ({n: a.take(positions) for n, a in each.items()} for each in (block.columns, block.numbers))
    return replace(
        block, columns=columns, numbers=numbers, size=len(rows), line_of=lambda at: block.line_of(rows[at]), profiles={}
    )
