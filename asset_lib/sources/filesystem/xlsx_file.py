"""Reads one sheet of a workbook as text, so that its columns are typed as those of a CSV file are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from datetime import datetime, time
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa

from asset_lib.definitions.markers import Unreadable
from asset_lib.errors import DataError, did_you_mean, needs_extra
from asset_lib.schema.naming import find_name, plain_name
from asset_lib.sources.filesystem.cells import SAMPLE_ROWS, Cells, Header, Row, check_header, check_width, is_blank
from asset_lib.sources.filesystem.codes import QUANTITY_NAME
from asset_lib.sources.filesystem.footer import without_footer
from asset_lib.sources.filesystem.merged_cells import MergedCells, Repeat
from asset_lib.sources.filesystem.options import FileSettings
from asset_lib.sources.filesystem.totals import NUMBER
from asset_lib.sources.filesystem.type_inference import TypeInference

_BLOCK_CELLS = 200_000
_LABEL_NAME = re.compile(r"(.*_)?(year|quarter|month|week|day|no|nr|num|number|order|invoice)")
_CODE = re.compile(r"0\d+")


class _Number(str):
    """The text of a cell that holds a number."""


def read_xlsx(
    stream: IO[bytes], name: str, settings: FileSettings, inference: TypeInference
) -> Iterator[Cells | Unreadable]:
    with needs_extra("xlsx"):
        import openpyxl

    with ExitStack() as stack:

        def workbook(*, data_only: bool) -> Any:
            try:
                book = openpyxl.load_workbook(stream, read_only=True, data_only=data_only, keep_links=False)
            except (KeyError, ValueError, SyntaxError) as error:
                raise DataError(f"{name} is not an xlsx workbook: {error}") from error
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write them wrong, which would cut the table
            return stack.enter_context(closing(book))

        def formulas() -> Iterator[Any]:
            yield from workbook(data_only=False)[sheet.title].iter_rows()

        sheet = _sheet(workbook(data_only=True), name, settings.sheet)
        merged = MergedCells(sheet)
        rows = _rows(sheet, name, settings.skip_rows or 0, enumerate(formulas(), 1), merged)
        sample = list(islice(rows, SAMPLE_ROWS))
        if not (sample or settings.header):
            yield Unreadable("", f"{name}: the sheet {sheet.title!r} is empty")
            return
        if not settings.header:
            check_width(sample[0][1], f"{name}, row {sample[0][0]}")
        if not settings.header and settings.skip_rows is None:
            if len(sample) > 1:
                merged.check_header(sample[0], sample[1], name)
            check_header(_padded(sample), name, "row", settings)
        names = list(settings.header or sample.pop(0)[1])
        blocks = _blocks(chain(sample, rows), names, name, settings, inference)
        yield from without_footer(map(inference.profiled, blocks), settings)


def _sheet(book: Any, name: str, wanted: str | None) -> Any:
    """The one asked for, else the only one that holds a table. Notes fill a single column."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if wanted is not None:
        if wanted not in sheets:
            raise DataError(f"{name} has no sheet {wanted!r}. {did_you_mean(wanted, sheets)}")
        return sheets[wanted]
    widths = {title: _width(sheet) for title, sheet in sheets.items()}
    tables = [title for title, width in widths.items() if width > 1] or [title for title in widths if widths[title]]
    if len(tables) > 1:
        raise DataError(f"{name} has several sheets with data: {', '.join(tables)}. Choose one with sheet=.")
    return sheets[tables[0]] if tables else book.worksheets[0]


def _width(sheet: Any) -> int:
    counts = (sum(value is not None for value in row) for row in sheet.iter_rows(values_only=True))
    return max(islice(filter(None, counts), SAMPLE_ROWS), default=0)


def _rows(
    sheet: Any, name: str, skipped: int, formulas: Iterator[tuple[int, Any]], merged: MergedCells
) -> Iterator[Row]:
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = merged.filled(number, list(map(_text, row)))
        if number <= skipped:
            continue
        # A cell that is there but has no value is either only formatted, or a formula that was never worked out.
        if any(cell.value is None and cell.data_type == "n" and hasattr(cell, "row") for cell in row):
            written = next(cells for at, cells in formulas if at == number)
            for cell, source in zip(row, written, strict=True):
                if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise DataError(
                        f"{name}: the formula in {cell.coordinate} was saved without its result. "
                        "Open the file in a spreadsheet program and save it again."
                    )
        while cells and not cells[-1]:
            cells.pop()
        if not is_blank(cells):
            yield number, cells


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if isinstance(value, float) and not (value.is_integer() and abs(value) < 2**53):
            return _Number(repr(value))
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0  # as zip codes are shown
        return _Number(f"{int(value):0{digits}}")
    if isinstance(value, datetime) and value.time() == time.min and "h" not in cell.number_format.lower():
        return value.date().isoformat()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def _padded(rows: list[Row]) -> list[Row]:
    width = max(len(cells) for _, cells in rows)
    return [(number, cells + [""] * (width - len(cells))) for number, cells in rows]


def _blocks(
    rows: Iterable[Row], names: list[str], name: str, settings: FileSettings, inference: TypeInference
) -> Iterator[Cells]:
    rows = iter(rows)
    while block := list(islice(rows, max(1, _BLOCK_CELLS // len(names)))):
        numbers, cells = zip(*_padded([(0, names), *block]), strict=True)
        header = Header(cells[0], settings)
        for number, row in zip(numbers[1:], cells[1:], strict=True):
            for at in (at for at, cell in enumerate(row) if isinstance(cell, Repeat)):
                row[at] = _repeated(row[at], at, header.names[at], f"{name}, row {number}", settings, inference)
        marks = {
            column: pa.array([type(row[at]) is _Number for row in cells[1:]]) for at, column in enumerate(header.names)
        }
        yield Cells(name, header.columns(cells[1:]), len(block), numbers[1:].__getitem__, None, marks, header.unnamed)


def _repeated(cell: Any, at: int, column: str, place: str, settings: FileSettings, inference: TypeInference) -> str:
    """What a further cell of a merged range holds. A label belongs to each row, but an amount may count only once."""
    value: str = cell.original
    is_number = (isinstance(value, _Number) or NUMBER.fullmatch(value.strip())) and not _CODE.fullmatch(value)
    plain = plain_name((column,))
    numbers_groups = at == 0 and value.isdecimal() and not QUANTITY_NAME.fullmatch(plain)
    if not is_number or numbers_groups or inference.is_label(column) or _LABEL_NAME.fullmatch(plain):
        return value
    if settings.repeat_merged is None:
        raise DataError(
            f"{place}: a number in the column {column!r} is merged over several cells. If it holds for each, as a "
            f"rate does, pass repeat_merged={[column]}. If it counts once, as a fee does, pass repeat_merged=[]."
        )
    return value if any(find_name(each, [column]) for each in settings.repeat_merged) else ""
