"""Tells the totals and the notes under a table from its rows. A row of totals would count every amount twice."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.definitions.markers import Unreadable
from asset_lib.errors import DataError
from asset_lib.normalize.fit import matching
from asset_lib.sources.filesystem.cells import Cells
from asset_lib.sources.filesystem.notations import DECIMAL_MARKS, standardized, trimmed
from asset_lib.sources.filesystem.options import FileSettings

FOOTER_ROWS = 20
_TOTAL_WORD = r"(grand |sub[- ]?|zwischen|gesamt|end)?(totals?|totale|totaal|totalt|sum|summe|suma|somme|gesamt)"
_TOTAL = re.compile(rf"(?i)({_TOTAL_WORD}|total g[eé]n[eé]ral|insgesamt|итого|всего|合計|合计|总计)( ?\(.*\))? ?:?")
_MAY_BE_TOTAL = re.compile(rf"(?i)({_TOTAL_WORD}\b.*|.*\btotals?:?)")
_SUBTOTAL = re.compile(r"(?i)sub[- ]?total\b.*|zwischensumme\b.*|.+ total")
_STATISTIC = re.compile(r"(?i)(average|mean|median|count|min(imum)?|max(imum)?|tax|vat|mwst|shipping|discount)\b.*")
_NOTE = re.compile(
    r"(?i)(sources?|notes?|quelle|hinweis|stand) ?:.*|[*†©].*\w \w.*|\(?\d+ (rows?|records?)\b.*"
    r"|(generated|exported|printed|created|downloaded) (on|at|by|from)\b.*|page( \d.*)?|end of (report|file|data)\b.*",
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
        """Beside its label, which may be the number of a footnote."""
        return any(map(_NUMBER.fullmatch, self.filled[1:]))


def without_footer(items: Iterable[Cells | Unreadable], settings: FileSettings) -> Iterator[Cells | Unreadable]:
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
        raise _refusal(rows[end].block.place(rows[end].at), rows[end].label)
    notes = []
    while end > 1 and _is_note(rows[end - 1], rows[: end - 1]):
        end -= 1
        notes.append(rows[end])
    left = sum(map(len, held)) - (len(rows) - end)
    for block in held:
        if left > 0:
            kept = block if left >= block.size else _only_rows(block, range(left))
            yield _without_subtotals(kept, settings) if whole_table and len(held) == 1 else kept
        left -= block.size
    for row in reversed(notes):
        yield Unreadable(row.label, f"{row.block.place(row.at)}: a note under the table, not a row of it")


def _refusal(place: str, label: str) -> DataError:
    return DataError(
        f"{place} starts with {label[:60]!r}, so it looks like a row of totals. Pass totals_row='skip' to leave out "
        "totals and the notes below them, or totals_row='load' if it is data."
    )


def _without_subtotals(table: Cells, settings: FileSettings) -> Cells:
    """Finds rows such as `North Total` that hold the sum of those since the last one."""
    if settings.totals_row == "load":
        return table
    labels = pc.utf8_trim_whitespace(pc.coalesce(*table.columns.values()))
    candidates = pc.indices_nonzero(matching(labels, _MAY_BE_TOTAL.pattern).is_valid()).to_pylist()
    if not candidates:
        return table
    found: set[int] = set()
    for name, column in table.columns.items():
        if not any(_NUMBER.fullmatch((cell or "").strip()) for cell in column.take(candidates[:5]).to_pylist()):
            continue
        for mark in DECIMAL_MARKS:
            amounts, start, sums = _amounts([table], name, mark), 0, set()
            for at in candidates:
                # One row above is enough only for a label that can hardly be a name.
                if _is_sum(amounts[start : at + 1], 1 if _SUBTOTAL.fullmatch(labels[at].as_py()) else 2):
                    sums.add(at)
                start = at + 1
            found = max(found, sums, key=len)
    if 2 * len(found) <= len(candidates):
        return table  # a few sums among many such labels are chance
    if settings.totals_row is None:
        raise _refusal(table.place(min(found)), labels[min(found)].as_py())
    return _only_rows(table, [at for at in range(table.size) if at not in found])


def _amounts(blocks: list[Cells], name: str, mark: str) -> list[str | None]:
    parts = (standardized(trimmed(b.columns[name]), mark, b.numbers.get(name)) for b in blocks if name in b.columns)
    return [each for part in parts for each in part.to_pylist()]


def _is_sum(amounts: list[str | None], least: int) -> bool:
    """Whether the last is the sum of the others, and those are at least `least` in number."""
    total, parts = Decimal(amounts[-1] or 0), [Decimal(each) for each in amounts[:-1] if each]
    return bool(total) and len(parts) >= least and abs(sum(parts) - total) <= abs(total) * Decimal("1e-12")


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
    names = [name for name, cell in zip(row.block.columns, row.cells, strict=True) if _NUMBER.fullmatch(cell)]
    return any(_is_sum(_amounts(table, name, mark)[: above + 1], 2) for name in names for mark in DECIMAL_MARKS)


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


def _only_rows(block: Cells, rows: Sequence[int]) -> Cells:
    positions = pa.array(rows, pa.int64())
    columns, numbers = ({n: a.take(positions) for n, a in each.items()} for each in (block.columns, block.numbers))
    return replace(
        block, columns=columns, numbers=numbers, size=len(rows), line_of=lambda at: block.line_of(rows[at]), profiles={}
    )
