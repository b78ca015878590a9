"""All that a load needs to know of the destination, asked for in one request."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from asset_lib.load.catalog import REJECTED, Catalog, still_valid
from asset_lib.load.position import Position
from asset_lib.load.rejected import BY_CONTRACT, rejected_from
from asset_lib.load.work import Work
from asset_lib.schema.model import Family


class StoredState:
    """Nothing is waited for until it is used, which may be after the session has ended."""

    def __init__(self, catalog: Catalog, work: Work, routed_to: Iterable[str] = ()) -> None:
        self._catalog, self._resource, self._partition = catalog, work.resource, work.partition or ""
        self._positions = catalog.ask_positions(work.run.pipeline.name, work.resource.name, self._partition)
        ours = rejected_from(catalog, work.resource)
        self._rejected = catalog.ask(REJECTED, ["action"], f"{ours} limit 1")
        self._discarded = catalog.ask(REJECTED, ["action"], f"{ours} and {BY_CONTRACT} limit 1")
        table = work.resource.table
        self._families = catalog.ask_families([table] if table else {*routed_to, *self._stored_position.tables})

    @cached_property
    def _stored_position(self) -> Position:
        return self._positions().get(self._partition, Position())

    @cached_property
    def families(self) -> dict[str, Family]:
        """Those whose root table someone has dropped, too."""
        return self._families()

    @cached_property
    def position(self) -> Position:
        position, table = self._stored_position, self._resource.table
        if not table:
            return still_valid(position, self.existing_families)
        # A cursor says nothing about another table than the one that it was read into.
        others = {} if position.has_advanced else {n: epoch for n, epoch in position.tables.items() if n != table}
        if position.tables:
            position.tables = {table: position.tables.get(table, "")}
        position = still_valid(position, self.existing_families)
        position.tables = others | position.tables
        return position

    @property
    def existing_families(self) -> dict[str, Family]:
        return {name: family for name, family in self.families.items() if name in self._catalog.tables}

    @property
    def has_rejected_rows(self) -> bool:
        return bool(self._rejected())

    @property
    def has_discarded_rows(self) -> bool:
        return bool(self._discarded())
