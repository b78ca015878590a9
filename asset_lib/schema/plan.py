"""What a load does to the schema, and which column each arriving value goes to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from asset_lib.schema.contract import Mode
from asset_lib.schema.model import Column, Family
from asset_lib.schema.naming import Path, TablePath

Slot = tuple[Path, str]
"""The values of one kind at one path."""


@dataclass
class Route:
    """Each value of a slot goes to the first of these columns that holds it exactly."""

    columns: list[Column]
    declared: bool = False


@dataclass
class Breach:
    """Arriving data that the contract does not allow."""

    mode: Mode
    table_path: TablePath
    table: str
    column: str | None
    expected: str
    found: str
    slot: Slot | None = None
    """Its values that no route takes. With neither this nor `required`, every row of the table."""
    required: Path | None = None


@dataclass
class Plan:
    family: Family
    routes: dict[TablePath, dict[Slot, Route]] = field(default_factory=dict)
    breaches: list[Breach] = field(default_factory=list)
    required: list[Breach] = field(default_factory=list)
    """Not-null columns: each is a breach only for rows that lack a value."""


class Probe(Protocol):
    def arriving_fit(self, table: TablePath, slot: Slot, route: Route) -> bool: ...

    def is_stored(self, table: str, column: Column) -> bool: ...

    def stored_fit(self, table: str, column: Column, wider: str) -> bool: ...
