"""Reads and writes a table's Parquet files with DuckDB."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asset_lib.destinations.duckdb import version_1
from asset_lib.destinations.duckdb.dialect import quote
from asset_lib.destinations.duckdb.session import DuckDBSession
from asset_lib.destinations.lake.tables import DataFile, Definition
from asset_lib.destinations.statements import Split
from asset_lib.errors import ConfigError, DataError
from asset_lib.schema.types import TIMESTAMPS

FILE, ROW = "_al_file", "_al_row"
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_PERIODS = {"year": "%Y", "month": "%Y-%m", "day": "%Y-%m-%d"}
_COPY = "format parquet, row_group_size_bytes '16MB', overwrite_or_ignore, return_stats"
# To a stand-in type and back, where a cast will not do.
_CONVERSIONS = {"interval": ("epoch_us({})", "to_microseconds({})")}


def check_splits(table: str, definition: Definition) -> None:
    for split in definition.splits:
        type_ = definition.columns[split.column]
        if type_ not in ((*TIMESTAMPS, "date") if split.period else ("text", "bigint", "date", "bool")):
            raise ConfigError(
                f"{table}.{split.column} holds {type_} values. file_partitions takes text, integer, date and boolean "
                "columns, and year(), month() or day() of a time. Declare its type in `columns`, or choose another."
            )
        if split.period and split.name in definition.columns:
            raise ConfigError(f"{table} has a column {split.name}, so a partition cannot take that name.")


@dataclass
class ParquetFiles:
    session: DuckDBSession
    stored_as: Mapping[str, str]
    self_contained: bool

    def _stored_type(self, type_: str) -> str:
        return self.session.sql_type(self.stored_as.get(type_, type_))

    def scan(self, definition: Definition, files: Sequence[DataFile], folder: str, *, places: bool = False) -> str:
        """A select of the rows. With `places`, also of each one's file and its number there."""
        literal, cast = self.session.literal, self.session.cast
        if not files:
            nulls = ", ".join(f"{cast('null', type_)} as {quote(name)}" for name, type_ in definition.columns.items())
            return f"select {nulls} where false"
        paths = [literal(file.under(folder)) for file in files]
        in_path = {} if self.self_contained else definition.partition_columns
        values, fields = [], []
        for number, (name, type_) in enumerate(definition.columns.items()):
            # Numbered, since a column may be named like one of the reader's own.
            value = f"c{number}"
            if name in in_path:
                texts = ", ".join(cast(literal(file.partition[in_path[name]]), "text") for file in files)
                value = f"[{texts}][list_position([{', '.join(paths)}], {FILE})]"
            else:
                stored = literal(self._stored_type(type_))
                fields.append(f"{literal(name)}: {{name: '{value}', type: {stored}, default_value: null}}")
            value = _CONVERSIONS[type_][1].format(value) if type_ in _CONVERSIONS else cast(value, type_)
            values.append(f"{value} as {quote(name)}")
        if places:
            values += [FILE, f"file_row_number as {ROW}"]
        return (
            f"select {', '.join(values)} "
            f"from read_parquet([{', '.join(paths)}], schema = map {{{', '.join(fields)}}}, "
            f"filename = '{FILE}', hive_partitioning = false, can_have_nan = true)"
        )

    def write(
        self,
        definition: Definition,
        columns: Sequence[str],
        select: str,
        folder: str,
        prefix: str,
        constants: Mapping[str, str] | None = None,
    ) -> list[tuple[DataFile, int]]:
        """Returns each file with its number of rows. The columns that `select` lacks are null, or `constants`."""
        literal, values = self.session.literal, {}
        for name, type_ in definition.columns.items():
            value = self.session.cast(f"s.{quote(name)}" if name in columns else "null", type_)
            value = _CONVERSIONS[type_][0].format(value) if type_ in _CONVERSIONS else value
            values[name] = f"cast({value} as {self._stored_type(type_)})"
        for name, text in (constants or {}).items():
            # An enum is stored as text is, but with no look-up for each row.
            values[name] = f"cast({literal(text)} as enum({literal(text)}))"
        keys = []
        for split in definition.splits:
            # DuckDB leaves a partition's column out of the file, so one that must stay in is split by a copy.
            keys.append(f"{split.name}__value" if self.self_contained and not split.period else split.name)
            values[keys[-1]] = _key(split, values[split.column])
        options = f"{_COPY}, filename_pattern '{prefix}-{{i}}'"
        if not (keys and version_1.is_installed()):  # 1.x cannot split a partition's rows by size
            options += ", file_size_bytes '128MB'"
        if "double" in definition.columns.values() and version_1.is_installed():
            options += ", dictionary_size_limit 0"  # its dictionaries take -0.0 for 0.0
        if keys:
            options += f", partition_by ({self.session.column_list(keys)})"
        if definition.field_ids:
            options += f", field_ids {{{', '.join(f'{quote(c)}: {n}' for c, n in definition.field_ids.items())}}}"
        listed = ", ".join(f"{value} as {quote(name)}" for name, value in values.items())
        rows = f"({select}) s({self.session.column_list(columns)})"
        written = self.session.returned_by(f"copy (select {listed} from {rows}) to {literal(folder)} ({options})")
        return [
            (DataFile(path[len(folder) + 1 :], size, tuple(partition[key] for key in keys)), rows)
            for path, rows, size, _, _, partition, *_ in written
        ]

    def check_partitions(self, table: str, definition: Definition, files: Sequence[DataFile]) -> None:
        for file in files:
            for split, value in zip(definition.splits, file.partition, strict=True):
                dated = split.period or definition.columns[split.column] == "date"
                if dated and value and not re.fullmatch(r"(?!0000)\d{4}(-\d\d){0,2}", value):
                    raise DataError(f"{table}.{split.column} holds {value}, and partitions cover the years 1 to 9999.")
                if value in ("", NULL_FOLDER) and not self.self_contained:
                    raise DataError(
                        f"{table}.{split.column} holds {value!r}, which other engines read as null in a partition's "
                        "name. Replace it with add_map, or take the column out of file_partitions."
                    )


def _key(split: Split, value: str) -> str:
    return f"strftime({value}, '{_PERIODS[split.period]}')" if split.period else value


def difference(rows: str, others: str) -> str:
    """A select of the first select's rows that the second lacks, repeats counted."""
    return f"({rows}) except all ({others})"
