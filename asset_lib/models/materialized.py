"""A materialized view: always what its select gives, at the cost of the affected rows or groups where that is sure."""

from __future__ import annotations

from collections.abc import Iterable

from sqlglot import exp

from asset_lib.destinations.base import column_list, quote
from asset_lib.models.binding import Binding
from asset_lib.models.change_tracking import (
    FROM,
    Ledger,
    bound,
    copy_table,
    feed_of,
    forget_feed,
    ledger_table,
    under_contract,
    used_columns,
)
from asset_lib.models.config import HOOKS
from asset_lib.models.contracts import contracted
from asset_lib.models.grouping import Grouping, NotByGroup, grouping, is_grouped
from asset_lib.models.job import Job, definition_of
from asset_lib.models.row_wise import obstacle
from asset_lib.models.sql import Query, relation
from asset_lib.models.state import digest
from asset_lib.models.streams import beneath_views
from asset_lib.models.tables import replace_table
from asset_lib.schema.description import TableName
from asset_lib.schema.naming import ID

_AFFECTED = "_al_affected"
# Postgres hashes only on `=`, under which the nulls in arrays are equal.
_SAME = {"postgres": "array[{}] = array[{}]", "duckdb": "({}) is not distinct from ({})"}


class _Recompute(Exception):
    """Its text says why."""


def materialized_view(job: Job) -> None:
    job.session.columns_of(job.select)  # so that a missing table or column is reported as in any model
    job.state.extra = {}
    try:
        plan = _Plan(job)
    except _Recompute as reason:
        forget_feed(job)
        return _recompute(job, reason)
    try:
        plan.refresh()
    except _Recompute as reason:
        _recompute(job, reason)
        plan.start_over()
    # On Postgres each statement sees the latest commits, so what was noted may not be what was selected.
    if plan.input_is_as_it_was():
        job.state.extra = {"basis": plan.basis, "checksum": plan.checksum}
    elif job.report.action.startswith("refreshed"):
        _recompute(job, "its input was loaded during the refresh")
    return None


def _recompute(job: Job, reason: object) -> None:
    replace_table(job, contracted(job))
    job.report.rows_deleted = 0
    job.report.action = f"recomputed, since {reason}" if job.keeps_rows else "built"


class _Plan:
    """Making one raises `_Recompute` for a select that can never be refreshed in part."""

    def __init__(self, job: Job) -> None:
        self._job, self._session, self._text = job, job.session, job.render()
        self._table = table = self._only_input()
        feed = feed_of(job.session, table)
        if feed is None or feed.disposition == "scd2":
            raise _Recompute(f"{table} is {'scd2' if feed else 'not a loaded or streaming table'}")
        self._feed, self._grouping = feed, self._analyse()
        whole = self._query(self._bound(self._text))
        stored = job.session.at(table.dataset).columns(table.name)
        self._columns = used_columns(self._direct_readers(), stored)
        self._copy = copy_table(job) if self._keeps_copy() else None
        self._types = {name: stored[name] for name in self._columns}
        result = list(job.session.columns_of(job.select).items())
        if list(job.session.columns_of(whole.text).items()) != result:
            raise _Recompute("a view that it reads is out of date")
        self._names = [name for name, _ in result]
        functions, types = sorted(job.evidence.called), list(self._types.items())
        self.basis = digest(job.definition, whole.text, functions, feed.epoch, types, result, self._copy)
        self.checksum = self._checksum(job.session.at(table.dataset).table(table.name))

    def _checksum(self, rows: str | None) -> int:
        return self._job.evidence.checksums.of_rows(rows, self._types) if rows else 0

    def _only_input(self) -> TableName:
        job = self._job
        if job.config.keys() & HOOKS or job.model.target in job.graph.hand_written:
            raise _Recompute("a hook or operation may change its rows")
        if job.binding.borrowed:
            raise _Recompute("it reads a sample, or a model outside its environment")
        if not job.state.evidence:
            raise _Recompute("it reads the clock, chance, or a table, view or function that is not tracked")
        tables = beneath_views(job.graph, job.model)
        if len(tables) != 1 or job.model.dynamic:
            raise _Recompute("its template looks at data" if job.model.dynamic else f"it reads {len(tables)} tables")
        ((table, self._views),) = tables.items()
        for view in self._views:
            state = job.store.state(view.target)
            if view.dynamic or not state or state.kind != "view" or state.definition != definition_of(view):
                raise _Recompute(f"the view {view.name} is stored as a table, or may differ from its file")
        return table

    def _analyse(self) -> Grouping | None:
        query, found = self._query(self._text), None
        try:
            if is_grouped(query):
                found = grouping(query, lambda text: self._session.columns_of(self._bound(text)))
        except NotByGroup as reason:
            raise _Recompute(f"it has {reason}") from None
        rows = found.key_rows() if found else self._text
        query = self._query(self._bound(rows))
        if found and query.tree and query.tree.find(exp.Collate):
            raise _Recompute("it has a collation, under which different keys may be one group")
        if problem := obstacle(query, self._table):
            raise _Recompute(f"it has {problem}{' in a subquery' * (problem == 'group by')}")
        nothing = self._bound(rows, f"select * from {relation(self._table)} where false")
        if self._session.value(f"select 1 from ({nothing}) s limit 1"):  # one that only the engine knows
            raise _Recompute("it has an aggregate of all rows")
        return found

    def _keeps_copy(self) -> bool:
        """Only a copy can tell what a deleted row held. It is kept where loads delete some rows and leave others."""
        names = self._job.graph.names
        if names.model(self._table) or self._feed.disposition == "append":
            return False
        steps = [names.pipeline.describe(names.resources[name]) for name in names.loaders(self._table)]
        return self._feed.disposition == "merge" or any(step.takes_window(backfill=True) for step in steps)

    def _direct_readers(self) -> list[Query]:
        """Of its own select and those of the views beneath, the ones that name the input."""
        names, table = self._job.graph.names, self._table
        binding = Binding(self._job.graph, self._job.run, self._session)
        binding.inlined = self._views
        binding.select(self._job.model, self._text)
        return [
            query
            for query in binding.queries
            for each in query.mentions
            if each.parts[-1] == table.name or names.resolve(each, self._job.model) == table
        ]

    def _query(self, text: str) -> Query:
        return Query(text, self._job.graph.names.dialect)

    def _bound(self, text: str, rows: str | None = None) -> str:
        return bound(self._job, text, self._views, {self._table: rows} if rows else {})

    def input_is_as_it_was(self) -> bool:
        return feed_of(self._session, self._table) == self._feed

    def start_over(self) -> None:
        forget_feed(self._job)
        Ledger(self._job, self._feed, anew=True).save()
        if self._copy:
            rows = f"select {column_list([*self._columns, FROM])} from {self._feed.rows} f"
            self._session.replace_table(self._copy, rows)

    def refresh(self) -> None:
        job, session, feed = self._job, self._session, self._feed
        before = job.previous.extra if job.previous and job.keeps_rows and job.edited is not None else {}
        if "basis" not in before or not {ledger_table(job), *filter(None, [self._copy])} <= session.tables():
            raise _Recompute("it has no record of what it read last")
        if job.edited:
            raise _Recompute("its table was changed or rewritten by other means")
        if before["basis"] != self.basis:
            raise _Recompute(f"its select, or the columns of {feed.table}, changed, or that table was made anew")
        ledger = Ledger(job, feed, anew=False)
        if ledger.removed and not (self._copy and ledger.kept):
            raise _Recompute(f"{'rows were deleted from' if ledger.kept else 'every row changed in'} {feed.table}")
        added = session.scratch(feed.of_loads([*self._columns, FROM], ledger.new))
        removed = self._removed(ledger) if ledger.removed else None
        if self.checksum != before["checksum"] + self._checksum(added) - self._checksum(removed):
            raise _Recompute(f"{feed.table} was changed by other means than a load, or during the refresh")
        if self._grouping:
            self._refresh_groups(self._grouping, filter(None, [added, removed]))
        else:
            self._refresh_rows(added, removed)
        if self._copy:
            session.insert(self._copy, [*self._columns, FROM], f"select * from {added}")
        ledger.save()
        job.report.rows_read = ledger.added + ledger.removed
        job.report.changed = bool(job.report.rows_loaded or job.report.rows_deleted)

    def _removed(self, ledger: Ledger) -> str:
        """Moves the rows that the input no longer has out of the copy. A replayed row may reuse an id."""
        assert self._copy
        session = self._session
        rows = session.scratch(
            f"select * from {session.table(self._copy)} c where {FROM} in ({ledger.shrunk}) and not exists (select 1 "
            f"from ({self._feed.of_loads([ID, FROM], ledger.shrunk)}) f where f.{ID} = c.{ID} and f.{FROM} = c.{FROM})"
        )
        session.delete(self._copy, f"{ID} in (select {ID} from {rows})")
        return rows

    def _on(self, text: str, scratches: Iterable[str]) -> str:
        return self._bound(text, " union all ".join(f"select {column_list(self._columns)} from {s}" for s in scratches))

    def _refresh_rows(self, added: str, removed: str | None) -> None:
        job, session = self._job, self._session
        columns = list(session.columns(job.name))
        if removed:
            gone = session.scratch(under_contract(job, self._on(self._text, [removed])))
            job.report.rows_deleted = self._subtract(gone, columns)
        job.report.rows_loaded = session.insert(job.name, columns, under_contract(job, self._on(self._text, [added])))
        job.report.action = "refreshed the affected rows"

    def _subtract(self, gone: str, columns: list[str]) -> int:
        """Deletes one stored row for each in `gone`. Equal rows cannot be told apart, so the others are put back."""
        session, name, listed = self._session, self._job.name, column_list(columns)
        quick, exact = session.checksum.format(listed), session.digest.format(listed)
        alike = f"{quick} in (select {quick} from {gone})"
        spared = session.scratch(
            f"select {listed} from (select *, row_number() over (partition by _al_print) as _al_repeat "
            f"from (select *, {exact} as _al_print from {session.table(name)} where {alike}) s) s "
            f"left join (select {exact} as _al_print, count(*) as _al_times from {gone} group by 1) g "
            "using (_al_print) where _al_repeat > coalesce(_al_times, 0)"
        )
        count = session.delete(name, alike) - session.insert(name, columns, f"select * from {spared}")
        if count != session.value(f"select count(*) from {gone}"):
            raise _Recompute("it lacks rows that it should have had")
        return count

    def _refresh_groups(self, parts: Grouping, changes: Iterable[str]) -> None:
        """Each affected group is selected again from all its rows, so any aggregate is right, a maximum too."""
        job, session, names = self._job, self._session, self._job.graph.names
        affected = session.scratch(f"select distinct * from ({self._on(parts.key_rows(), changes)}) k")

        def among(table: str, keys: dict[int, str]) -> str:
            same = (_SAME[names.dialect].format(f"_al_key_{place}", key) for place, key in keys.items())
            return f"exists (select 1 from {table} where {' and '.join(same)})"

        text = parts.narrowed(lambda keys: among(_AFFECTED, keys))
        select = bound(job, text, self._views, {TableName(names.dataset, _AFFECTED): f"select * from {affected}"})
        types = session.columns_of(f"select * from {affected}")
        stored = {place: f"cast({quote(self._names[place])} as {types[f'_al_key_{place}']})" for place in parts.keys}
        job.report.rows_deleted = session.delete(job.name, among(affected, stored))
        job.report.rows_loaded = session.insert(job.name, list(session.columns(job.name)), under_contract(job, select))
        count = session.value(f"select count(*) from {affected}")
        job.report.action = f"refreshed {count} {'group' if count == 1 else 'groups'}"
