"""The rows of a CSV file or a sheet as text, and how their header and footer are told from data."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from asset_lib.errors import DataError
from asset_lib.markers import Unreadable
from asset_lib.sources.filesystem.options import Settings

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""
SAMPLE_ROWS = 50
BLANK = " \t"
_LOOKS_LIKE_DATA = re.compile(r"(?!(19|20)\d\d$)-?\d[\d.,:/ T-]*")
_TOTAL = re.compile(r"((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|итого|合計|合计):?", re.IGNORECASE)


@dataclass
class Cells:
    """One block of rows. An empty cell is null."""

    file: str
    columns: dict[str, pa.Array]
    size: int
    line_of: Callable[[int], int]
    delimiter: str | None = None
    numbers: dict[str, pa.Array] = field(default_factory=dict)
    """By column, the cells that a sheet holds as numbers, whose point is a decimal point in any language."""
    unnamed: frozenset[str] = frozenset()
    profiles: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.size

    def place(self, row: int) -> str:
        return f"{self.file}, {'line' if self.delimiter else 'row'} {self.line_of(row)}"


class Header:
    def __init__(self, cells: Sequence[str], settings: Settings) -> None:
        given = [cell.strip() for cell in cells]
        self.names: list[str] = []
        taken = set(given)
        for position, name in enumerate(given, 1):
            if not name or name in self.names:
                name = f"{name or 'column'}_{position}"
                while name in taken:
                    name += "_"
            taken.add(name)
            self.names.append(name)
        self.unnamed = frozenset(name for name, cell in zip(self.names, given, strict=True) if not cell)
        self.required = max((position for position, name in enumerate(given, 1) if name), default=0)
        self.nulls = frozenset(("", *settings.null_values))

    def fits(self, cells: list[str]) -> bool:
        """Separators at the end of a row, or of the header, do not count."""
        return len(cells) >= self.required and is_blank(cells[len(self.names) :])

    def columns(self, rows: Sequence[list[str]]) -> dict[str, pa.Array]:
        return {
            name: pa.array([None if at >= len(r) or r[at] in self.nulls else r[at] for r in rows], pa.string())
            for at, name in enumerate(self.names)
        }


def is_blank(cells: Iterable[str]) -> bool:
    return not any(cell.strip(BLANK) for cell in cells)


def check_header(rows: Sequence[Row], name: str, unit: str) -> None:
    """Refuses a first row that is a title or data. `rows` are the first that are not blank."""
    (line, header), *rest = rows
    named = _filled(header)
    widest_line, widest = max(rows, key=lambda row: len(_filled(row[1])))
    # A first column with no name is how pandas and R write their row numbers.
    stray = [cells for _, cells in rest if _filled(cells) - named - {0}]
    padded_title = len(header) >= len(widest) and 2 * len(named) <= len(_filled(widest)) and stray
    if 2 * len(stray) > len(rest) or padded_title:
        raise DataError(
            f"{name}: {unit} {line} names {len(named)} of the {len(_filled(widest))} columns that {unit} "
            f"{widest_line} fills, so it looks like a title above the table. If {unit} {widest_line} is the header, "
            f"pass skip_rows={widest_line - 1}; if {unit} {line} is, pass skip_rows={line - 1}."
        )
    for position, cell in enumerate(header, 1):
        if _LOOKS_LIKE_DATA.fullmatch(cell.strip()):
            raise DataError(
                f"{name}: {unit} {line} has a number or a date in column {position}, so it looks like data, not a "
                f"header. Name the columns with header=[...], or if it is the header, pass skip_rows={line - 1}."
            )


def _filled(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if cell.strip(BLANK)}


def minding_totals(items: Iterable[Cells | Unreadable], settings: Settings) -> Iterator[Cells | Unreadable]:
    """A last row of totals would count every amount twice."""
    last = None
    for item in items:
        if isinstance(item, Unreadable):
            yield item
        elif item.size:
            if last:
                yield last
            last = item
    if last is None:
        return
    filled = [text.strip() for column in last.columns.values() if (text := column[-1].as_py())]
    if settings.totals_row == "load" or not (filled and _TOTAL.fullmatch(filled[0])):
        yield last
    elif settings.totals_row is None:
        raise DataError(
            f"{last.place(last.size - 1)} starts with {filled[0]!r}, so it looks like a row of totals. "
            "Pass totals_row='skip' to leave it out, or totals_row='load' if it is data."
        )
    elif last.size > 1:
        columns, numbers = ({n: a[:-1] for n, a in arrays.items()} for arrays in (last.columns, last.numbers))
        yield replace(last, columns=columns, numbers=numbers, size=last.size - 1, profiles={})
