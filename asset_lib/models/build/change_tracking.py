"""Finds the rows that a table has gained and lost since a model last read it.

A load commits its rows together, and later loads can only delete them. So a count of rows for each load shows every
change that loads made, in whatever order they committed. Changes by other tools are found by checksums.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from asset_lib.destinations import Session
from asset_lib.models.build.contracts import contracted
from asset_lib.models.build.live_compiler import LiveCompiler
from asset_lib.models.build.model_build import ModelBuild
from asset_lib.models.project.nodes import Model
from asset_lib.models.project.settings import BATCH_ID
from asset_lib.models.project.sql import Query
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
        return f"select {listed} from {self.rows} f where {FROM} in ({loads})"


def tracked_table(session: Session, table: TableName) -> TrackedTable | None:
    """`None` for any other table. On Postgres it shows commits made since the transaction began."""
    warehouse, stored = WarehouseState(session), session.at(table.dataset).table(table.name)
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


def copy_table(build: ModelBuild) -> str:
    """The table in which a materialized view keeps a copy of its input."""
    return shortened(f"_al_inputs__{build.name}")


def checksum_table(build: ModelBuild) -> str:
    """The table in which a streaming table keeps a checksum of each row that it has read."""
    return shortened(f"_al_checksums__{build.name}")


def drop_tracking(build: ModelBuild) -> None:
    """Drops the model's tables of counts, copied rows and checksums."""
    for name in (counts_table(build), copy_table(build), checksum_table(build)):
        build.session.drop_table(name)


def select_on(
    build: ModelBuild,
    text: str,
    views: Collection[Model],
    standing_in: Mapping[TableName, str],
) -> str:
    """Compiles a select so that it reads `standing_in` in place of those tables, also through `views`."""
    compiler = LiveCompiler(build.run, build.session, standing_in)
    compiler.inlined = views
    return compiler.evaluated(build.model, text)


def under_contract(build: ModelBuild, select: str) -> str:
    """Some of the model's rows, held to its contract."""
    whole, build.select = build.select, select
    try:
        return contracted(build)
    finally:
        build.select = whole


def used_columns(queries: list[Query], stored: Iterable[str]) -> list[str]:
    """Those that the selects name, or all if they may reach them in another way."""
    nodes = [node for query in queries if query.tree for node in query.tree.walk()]
    named = {node.name.lower() for node in nodes if isinstance(node, exp.Identifier)} | {ID}
    relations = {node.alias_or_name.lower() for node in nodes if isinstance(node, exp.Table | exp.Subquery)}
    by_name = not any(query.has_star and _star_matters(query) for query in queries) and not any(
        isinstance(node, exp.PositionalColumn)
        or (isinstance(node, exp.Column) and node.name.lower() in relations)
        or (isinstance(node, exp.TableAlias) and node.columns)
        or (isinstance(node, exp.Join) and node.method)
        for node in nodes
    )
    return [name for name in stored if not by_name or name.lower() in named]


def _star_matters(query: Query) -> bool:
    """False if stars only hand a table's columns to a select that picks from them, as dbt's import CTEs do."""
    tree = query.tree
    if (
        tree is None
        or tree.find(exp.Columns, exp.Pivot, exp.Lateral)
        or any(w.recursive for w in tree.find_all(exp.With))
    ):
        return True
    try:
        scopes = traverse_scope(tree)
        sources = {scope: [source for _, source in scope.selected_sources.values()] for scope in scopes}
    except SqlglotError:
        return True
    stars = [star for star in tree.find_all(exp.Star) if not isinstance(star.parent, exp.Count)]
    items = [star.parent if isinstance(star.parent, exp.Column) else star for star in stars]
    starred = {id(item.parent) for item in items}
    if not starred <= {id(scope.expression) for scope in scopes}:  # as in row(t.*)
        return True
    has_all_columns: set[Scope] = set()
    for scope in (each for each in scopes if id(each.expression) in starred):  # inner ones come first
        if any(not isinstance(source, Scope) or source in has_all_columns for source in sources[scope]):
            compares_rows = any(map(scope.expression.args.get, ("distinct", "group", "order")))
            if compares_rows or not (scope.is_cte or scope.is_derived_table):
                return True
            has_all_columns.add(scope)
    return False
