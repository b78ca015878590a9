"""Finds the rows that a table has gained and lost since a model last read it.

A load commits its rows together, and later loads can only delete them. So a count of rows for each load shows every
change that loads made, in whatever order they committed. Changes by other tools are found by checksums.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count, takewhile

from asset_lib.destinations import Session
from asset_lib.models.build.live_compiler import LiveCompiler
from asset_lib.models.build.model_build import ModelBuild
from asset_lib.models.project.nodes import Model
from asset_lib.models.project.settings import BATCH_ID
from asset_lib.schema.description import TableName
from asset_lib.schema.naming import ID, LOAD_ID, ROOT_ID, shortened
from asset_lib.state.warehouse_state import WarehouseState

FROM = "_al_from"


@dataclass(frozen=True)
class TrackedTable:
    """A loaded table or a streaming table, with the load that brought each row."""

    table: TableName
    disposition: str
    epoch: str
    """Changes when the table is made anew."""
    version: str
    rows: str
    """A relation of its rows, with each one's load in `_al_from`. That is '' for a row inserted by hand."""

    def of_loads(self, listed: str, loads: str) -> str:
        """A select of the `listed` columns, in the rows whose load id the select `loads` gives."""
        return f"select {listed} from {self.rows} _al_rows where {FROM} in ({loads})"


def tracked_table(session: Session, table: TableName) -> TrackedTable | None:
    """`None` for any other table. On Postgres it shows commits made since the transaction began."""
    warehouse, stored = WarehouseState(session, expected=[table]), session.at(table.dataset).table(table.name)
    if state := warehouse.state(table):
        if state.kind != "streaming_table":
            return None
        rows = f"(select *, coalesce({BATCH_ID}, '') as {FROM} from {stored})"
        return TrackedTable(table, state.extra["disposition"], state.extra["epoch"], state.data_version, rows)
    if not (family := warehouse.family(table)) or all(each.name != table.name for each in family.tables.values()):
        return None
    rows = f"(select *, coalesce({LOAD_ID}, '') as {FROM} from {stored})"
    if table.name != family.name:
        root, link = session.at(table.dataset).table(family.name), f"r.{ID} = c.{ROOT_ID}"
        rows = f"(select c.*, coalesce(r.{LOAD_ID}, '') as {FROM} from {stored} c join {root} r on {link})"
    return TrackedTable(table, family.disposition, family.epoch, f"{family.data_version}/{family.next_id}", rows)


class LoadCounts:
    """How many rows of each load a table had at the model's last run, and has now."""

    def __init__(self, build: ModelBuild, tracked: TrackedTable, *, anew: bool) -> None:
        session = self._session = build.session
        self._name = counts_table(build)
        if anew:
            session.drop_table(self._name)
            session.create_table(self._name, {"load_id": "text", "row_count": "bigint"})
        self.loads = session.scratch(
            "select load_id, coalesce(s.row_count, 0) as had, coalesce(f.row_count, 0) as has "
            f"from (select {FROM} as load_id, count(*) as row_count from {tracked.rows} f group by 1) f "
            f"full join {session.table(self._name)} s using (load_id)"
        )
        self.new = f"select load_id from {self.loads} where had = 0"
        self.old = f"select load_id from {self.loads} where had > 0"
        self.shrunk = f"select load_id from {self.loads} where has < had"
        sums = ["case when had = 0 then has end", "greatest(had - has, 0)", "least(had, has)"]
        sums.append("case when had > 0 and has > had then 1 end")
        ((self.added, self.removed, self.kept, self.has_grown),) = session.fetch(
            f"select {', '.join(f'cast(coalesce(sum({each}), 0) as bigint)' for each in sums)} from {self.loads}"
        )

    def save(self) -> None:
        """Stores the present counts, for the next run to compare with."""
        self._session.delete(self._name, f"load_id in (select load_id from {self.loads} where had > 0 and has <> had)")
        changed = f"select load_id, has from {self.loads} where has > 0 and has <> had"
        self._session.insert(self._name, ["load_id", "row_count"], changed)


def counts_table(build: ModelBuild) -> str:
    """The table that keeps the model's `LoadCounts`."""
    return shortened(f"_al_seen__{build.name}")


def copy_table(build: ModelBuild, place: int) -> str:
    """The table in which a materialized view keeps a copy of one of its inputs."""
    return shortened(f"_al_inputs{f'_{place + 1}' if place else ''}__{build.name}")


def checksum_table(build: ModelBuild) -> str:
    """The table in which a streaming table keeps a checksum of each row that it has read."""
    return shortened(f"_al_checksums__{build.name}")


def drop_tracking(build: ModelBuild, kept: int = 0) -> None:
    """Drops the model's tables of counts, checksums and copied rows, but for the first `kept` copies."""
    stored = build.session.tables()
    copies = takewhile(stored.__contains__, (copy_table(build, place) for place in count(kept)))
    for name in sorted(stored & {counts_table(build), checksum_table(build), *copies}):
        build.session.drop_table(name)


def select_on(build: ModelBuild, text: str, views: Collection[Model], standing_in: Mapping[TableName, str]) -> str:
    """Compiles a select so that it reads `standing_in` in place of those tables, also through `views`."""
    return LiveCompiler(build.run, build.session, standing_in, views).evaluated(build.model, text)
