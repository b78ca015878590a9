"""Rows that Spark can read: those of some files, or of a select over other rows. Describing them asks no server."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from asset_lib.destinations.lake.tables import DataFile, Definition
from asset_lib.errors import ConfigError


class Untranslatable(ConfigError):
    """Spark cannot be trusted to give what DuckDB would."""


@dataclass(frozen=True)
class Files:
    definition: Definition
    files: Sequence[DataFile]
    folder: str
    in_path: Mapping[str, int] = field(default_factory=dict)
    """The columns that the files lack, each with its place in `DataFile.partition`."""

    @property
    def types(self) -> list[str]:
        return list(self.definition.columns.values())


@dataclass(frozen=True)
class Query:
    sql: str
    """In Spark's SQL."""
    columns: Mapping[str, str]
    """As DuckDB would give them, with our names for the types."""
    inputs: Mapping[str, tuple[Files | Query, Sequence[str | None]]]
    """For each view in `sql`, its rows and a name for each of their columns. One with no name is hidden."""

    @property
    def types(self) -> list[str]:
        return list(self.columns.values())
