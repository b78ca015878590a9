"""The rows of a CSV file or a sheet as text, and how their header is told from data."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from asset_lib.errors import DataError
from asset_lib.sources.filesystem.options import FileSettings

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""
SAMPLE_ROWS = 50
BLANK = " \t"
_LOOKS_LIKE_DATA = re.compile(r"(?!(19|20)\d\d$)-?\d[\d.,:/ T-]*")
_NO_VALUE = re.compile(r"(?i)\s*(n/?a|n\.a\.|nan|-?inf\w*|null|none|nil|unknown|missing|tbd|\\N|#.+|[-?.]+)\s*")
MAX_COLUMNS = 5000
_MOST_CELLS = 16_384
"""A spreadsheet may write a separator for each of its columns, filled or not."""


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
    def __init__(self, cells: Sequence[str], settings: FileSettings) -> None:
        given = [cell.strip() for cell in cells]
        self.names: list[str] = []
        taken, seen = set(given), {""}
        for position, name in enumerate(given, 1):
            if name in seen:
                name = f"{name or 'column'}_{position}"
                while name in taken:
                    name += "_"
            taken.add(name)
            seen.add(name)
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


def check_width(cells: Sequence[str], place: str) -> None:
    if len(cells) > _MOST_CELLS or sum(map(bool, cells)) > MAX_COLUMNS:
        raise DataError(
            f"{place} has {len(cells)} columns, and at most {MAX_COLUMNS} can be loaded. Check the file's separator "
            "and line ends, or save it with one row for each value."
        )


def check_header(rows: Sequence[Row], name: str, unit: str, settings: FileSettings) -> None:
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
        if looks_like_data(cell):
            raise DataError(
                f"{name}: {unit} {line} has a number or a date in column {position}, so it looks like data, not a "
                f"header. Name the columns with header=[...], or if it is the header, pass skip_rows={line - 1}."
            )
    if len(rest) > 2 and _is_units(rest[0][1], [cells for _, cells in rest[1:]], settings):
        raise DataError(
            f"{name}: {unit} {rest[0][0]} has words above columns of numbers, so it looks like units or a second "
            f"header. To leave it out, pass skip_rows={rest[0][0]} and name the columns with header=[...]; if it is "
            f"data, pass skip_rows={line - 1}."
        )


def looks_like_data(cell: str) -> bool:
    return bool(_LOOKS_LIKE_DATA.fullmatch(cell.strip()))


def _is_units(cells: list[str], below: list[list[str]], settings: FileSettings) -> bool:
    if len(cells) < 2 or any(cell.strip().lstrip("-+")[:1].isdigit() for cell in cells):
        return False
    words = {at for at in _filled(cells) if not (_NO_VALUE.fullmatch(cells[at]) or cells[at] in settings.null_values)}
    numeric = {at for at in words if all(at < len(row) and looks_like_data(row[at]) for row in below)}
    # One word above numbers may be a code, if the row is filled as the others are.
    return len(numeric) > 1 or bool(numeric and words == numeric and len(_filled(cells)) < len(_filled(below[0])))


def _filled(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if cell.strip(BLANK)}
