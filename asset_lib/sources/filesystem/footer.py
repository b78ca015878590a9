"""Tells the totals and the notes under a table from its rows. A row of totals would count every amount twice."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from asset_lib.errors import DataError
from asset_lib.markers import Unreadable
from asset_lib.sources.filesystem.cells import Cells
from asset_lib.sources.filesystem.options import Settings
from asset_lib.sources.filesystem.spellings import MARKS, respelled, trimmed

FOOTER_ROWS = 20
_TOTAL_WORD = r"(grand |sub[- ]?|zwischen|gesamt|end)?(totals?|totale|totaal|totalt|sum|summe|suma|somme|gesamt)"
_TOTAL = re.compile(rf"(?i)({_TOTAL_WORD}|total g[eé]n[eé]ral|insgesamt|итого|всего|合計|合计|总计)( ?\(.*\))? ?:?")
_MAY_BE_TOTAL = re.compile(rf"(?i)({_TOTAL_WORD}\b.*|.*\btotals?:?)")
_STATISTIC = re.compile(r"(?i)(average|mean|median|count|min(imum)?|max(imum)?|tax|vat|mwst|shipping|discount)\b.*")
_NOTE = re.compile(
    r"(?i)(sources?|notes?|quelle|hinweis|stand) ?:.*|[*†©].*\w \w.*|\(?\d+ (rows?|records?)\b.*"
    r"|(generated|exported|printed|created|downloaded) (on|at|by|from)\b.*|end of (report|file|data)\b.*",
    re.DOTALL,
)
_NUMBER = re.compile(r"[-+(\N{MINUS SIGN}]?[$€£¥₹]? ?\d[\d.,' \xa0\u202f]*[-)]? ?[$€£¥₹%]?")


@dataclass
class _Row:
    block: Cells
    at: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))

    @property
    def label(self) -> str:
        return next(iter(self.filled), "")

    @property
    def has_number(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.filled))


def without_footer(items: Iterable[Cells | Unreadable], settings: Settings) -> Iterator[Cells | Unreadable]:
    held: deque[Cells] = deque()
    whole_table = True
    for item in items:
        if isinstance(item, Unreadable):
            yield item
        elif item.size:
            held.append(item)
            while sum(map(len, held)) - len(held[0]) >= FOOTER_ROWS:
                whole_table = False
                yield held.popleft()
    rows = _last_rows(list(held))
    end = _totals_start(rows, list(held) if whole_table else []) if settings.totals_row != "load" else len(rows)
    if end < len(rows) and settings.totals_row is None:
        row = rows[end]
        raise DataError(
            f"{row.block.place(row.at)} starts with {row.label[:60]!r}, so it looks like a row of totals. "
            "Pass totals_row='skip' to leave it out with the notes below it, or totals_row='load' if it is data."
        )
    notes = []
    while end > 1 and _is_note(rows[end - 1], rows[: end - 1]):
        end -= 1
        notes.append(rows[end])
    left = sum(map(len, held)) - (len(rows) - end)
    for block in held:
        if left > 0:
            yield block if left >= block.size else _first_rows(block, left)
        left -= block.size
    for row in reversed(notes):
        yield Unreadable(row.label, f"{row.block.place(row.at)}: a note under the table, not a row of it")


def _last_rows(blocks: list[Cells]) -> list[_Row]:
    rows = []
    for block in blocks:
        start = max(0, block.size - FOOTER_ROWS)
        columns = [column[start:].to_pylist() for column in block.columns.values()]
        for at, cells in enumerate(zip(*columns, strict=True), start):
            rows.append(_Row(block, at, [(cell or "").strip() for cell in cells]))
    return rows[-FOOTER_ROWS:]


def _totals_start(rows: list[_Row], table: list[Cells]) -> int:
    """The first row of totals that has only more of them, or notes, below it. `table` is empty if it is long."""
    start = len(rows)
    for at in reversed(range(len(rows))):
        row = rows[at]
        last = at == len(rows) - 1
        if (_TOTAL.fullmatch(row.label) and (last or row.has_number)) or _adds_up(row, table):
            start = at
        elif _STATISTIC.fullmatch(row.label):
            continue
        elif len(row.cells) == 1 or (row.has_number and not _NOTE.fullmatch(row.label)) or start < len(rows):
            break
    return start


def _adds_up(row: _Row, table: list[Cells]) -> bool:
    """`Total sales` may be a name, unless one of its numbers is the sum of those above it."""
    if not (table and _MAY_BE_TOTAL.fullmatch(row.label)):
        return False
    above = row.at + sum(map(len, table[: [block is row.block for block in table].index(True)]))
    for name, cell in zip(row.block.columns, row.cells, strict=True):
        for mark in MARKS if _NUMBER.fullmatch(cell) else ():
            parts = (respelled(trimmed(b.columns[name]), mark, b.numbers.get(name)) for b in table if name in b.columns)
            *values, total = [each for part in parts for each in part.to_pylist()][: above + 1]
            amounts = [Decimal(each) for each in values if each]
            if total and Decimal(total) and len(amounts) > 1 and abs(sum(amounts) - Decimal(total)) < Decimal("1e-6"):
                return True
    return False


def _is_note(row: _Row, above: list[_Row]) -> bool:
    """One cell, such as `Source: own figures`, in the first column of a wider table."""
    table = [each for each in above if len(each.filled) > 1]
    if len(row.filled) != 1 or not table:
        return False
    column = row.cells.index(row.label)
    if any(any(each.cells[:column]) for each in table):
        return False
    under_numbers = all(_NUMBER.fullmatch(each.cells[column]) for each in table)
    return bool(_NOTE.fullmatch(row.label)) or (under_numbers and len(re.findall(r"[^\W\d]{2,}", row.label)) > 2)


def _first_rows(block: Cells, size: int) -> Cells:
    columns, numbers = ({n: a[:size] for n, a in arrays.items()} for arrays in (block.columns, block.numbers))
    return replace(block, columns=columns, numbers=numbers, size=size, profiles={})
