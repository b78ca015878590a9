"""A table as the loads that brought its rows, and a model's record of those that it has seen.

A load's rows land together, and later loads can only make them fewer. So counting rows by load finds all that loads
have done, whatever the workers' clocks say and in whatever order they commit. Checksums find what others have done.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from sqlglot import exp

from asset_lib.destinations import Session
from asset_lib.destinations.base import column_list
from asset_lib.models.binding import Binding
from asset_lib.models.contracts import contracted
from asset_lib.models.job import Job
from asset_lib.models.nodes import Model
from asset_lib.models.settings import BATCH_ID
from asset_lib.models.sql import Query
from asset_lib.models.state import Store
from asset_lib.schema.description import TableName
from asset_lib.schema.naming import ID, LOAD_ID, ROOT_ID, shortened

FROM = "_al_from"


@dataclass(frozen=True)
class Feed:
    table: TableName
    disposition: str
    epoch: str
    """Changes when the table is made anew."""
    version: str
    rows: str
    """A relation of its rows, with each one's load in `_al_from`. That is '' for a row inserted by hand."""

    def of_loads(self, columns: Iterable[str], loads: str) -> str:
        return f"select {column_list(columns)} from {self.rows} f where {FROM} in ({loads})"


def feed_of(session: Session, table: TableName) -> Feed | None:
    """As it is at this moment, which on Postgres may be later than the start of the transaction."""
    store, stored = Store(session), session.at(table.dataset).table(table.name)
    if state := store.state(table):
        if state.kind != "streaming_table":
            return None
        rows = f"(select *, coalesce({BATCH_ID}, '') as {FROM} from {stored})"
        return Feed(table, state.extra["disposition"], state.extra["epoch"], state.data_version, rows)
    if not (family := store.family(table)) or all(each.name != table.name for each in family.tables.values()):
        return None
    rows = f"(select *, coalesce({LOAD_ID}, '') as {FROM} from {stored})"
    if table.name != family.name:
        root, link = session.at(table.dataset).table(family.name), f"r.{ID} = c.{ROOT_ID}"
        rows = f"(select c.*, coalesce(r.{LOAD_ID}, '') as {FROM} from {stored} c join {root} r on {link})"
    return Feed(table, family.disposition, family.epoch, f"{family.data_version}/{family.next_id}", rows)


class Ledger:
    """How many rows of each load the feed had at the model's last run, and has now."""

    def __init__(self, job: Job, feed: Feed, *, anew: bool) -> None:
        session = self._session = job.session
        self._name = ledger_table(job)
        if anew:
            session.drop_table(self._name)
            session.create_table(self._name, {"load_id": "text", "row_count": "bigint"})
        self.loads = session.scratch(
            "select load_id, coalesce(s.row_count, 0) as had, coalesce(f.row_count, 0) as has "
            f"from (select {FROM} as load_id, count(*) as row_count from {feed.rows} f group by 1) f "
            f"full join {session.table(self._name)} s using (load_id)"
        )
        self.new = f"select load_id from {self.loads} where had = 0"
        self.shrunk = f"select load_id from {self.loads} where has < had"
        sums = ["case when had = 0 then has end", "greatest(had - has, 0)", "least(had, has)"]
        sums.append("case when had > 0 and has > had then 1 end")
        ((self.added, self.removed, self.kept, self.has_grown),) = session.fetch(
            f"select {', '.join(f'cast(coalesce(sum({each}), 0) as bigint)' for each in sums)} from {self.loads}"
        )

    def save(self) -> None:
        self._session.delete(self._name, f"load_id in (select load_id from {self.loads} where had > 0 and has <> had)")
        changed = f"select load_id, has from {self.loads} where has > 0 and has <> had"
        self._session.insert(self._name, ["load_id", "row_count"], changed)


def ledger_table(job: Job) -> str:
    return shortened(f"_al_seen__{job.name}")


def copy_table(job: Job) -> str:
    return shortened(f"_al_inputs__{job.name}")


def checksum_table(job: Job) -> str:
    return shortened(f"_al_checksums__{job.name}")


def forget_feed(job: Job) -> None:
    for name in (ledger_table(job), copy_table(job), checksum_table(job)):
        job.session.drop_table(name)


def bound(job: Job, text: str, views: Collection[Model], standing_in: Mapping[TableName, str]) -> str:
    """A select on other rows than the stored ones, which it reads through `views` too."""
    binding = Binding(job.graph, job.run, job.session, standing_in)
    binding.inlined = views
    return binding.evaluated(job.model, text)


def under_contract(job: Job, select: str) -> str:
    """Some of the model's rows, held to its contract."""
    whole, job.select = job.select, select
    try:
        return contracted(job)
    finally:
        job.select = whole


def used_columns(queries: list[Query], stored: Iterable[str]) -> list[str]:
    """Those that the selects name, or all if they may reach them in another way."""
    nodes = [node for query in queries if query.tree for node in query.tree.walk()]
    named = {node.name.lower() for node in nodes if isinstance(node, exp.Identifier)} | {ID}
    relations = {node.alias_or_name.lower() for node in nodes if isinstance(node, exp.Table | exp.Subquery)}
    by_name = not any(query.has_star for query in queries) and not any(
        isinstance(node, exp.PositionalColumn)
        or (isinstance(node, exp.Column) and node.name.lower() in relations)
        or (isinstance(node, exp.TableAlias) and node.columns)
        or (isinstance(node, exp.Join) and node.method)
        for node in nodes
    )
    return [name for name in stored if not by_name or name.lower() in named]
