"""A streaming table: reads each load of one table once. What it has read is committed with its rows."""

from __future__ import annotations

from asset_lib.destinations.base import CommitAgain, column_list, quote
from asset_lib.models.binding import Binding
from asset_lib.models.change_tracking import Feed, Ledger, bound, feed_of, ledger_table, under_contract
from asset_lib.models.contracts import contracted
from asset_lib.models.files import listed
from asset_lib.models.job import DROP_HISTORY, Job
from asset_lib.models.settings import BATCH_ID
from asset_lib.models.sql import relation
from asset_lib.models.staging import column_sql, report_write, require_keys, staged_write
from asset_lib.models.stream_changes import ReadRows
from asset_lib.models.streams import check_stream, stream_of
from asset_lib.models.tables import replace_table
from asset_lib.schema.description import TableName
from asset_lib.write.merge import merge


def streaming_table(job: Job) -> None:
    session, text, keyed = job.session, job.render(), bool(job.config.get("unique_key"))
    table, views = stream_of(job.graph, job.model)
    session.columns_of(job.select)  # so that a missing table or column is reported as in any model
    stored = job.previous.extra if job.previous and job.previous.kind == job.model.kind else {}
    before = stored if job.keeps_rows else {}
    job.state.extra = {"disposition": "merge" if keyed else "append", "epoch": job.report.load_id}
    job.state.extra["missing_columns"] = before.get("missing_columns", [])
    if job.binding.borrowed:
        return _write(job, _arriving(job, contracted(job)), anew=True)
    binding = Binding(job.graph, job.run, session)
    check_stream(job.graph, job.model, binding, text)
    feed = _checked_feed(job, feed_of(session, table))
    origin = f"{table}/{feed.epoch}"
    anew = "origin" not in before or bool(job.graph.names.environment and before["origin"] != origin)
    has_ledger = "origin" in stored and ledger_table(job) in session.tables()
    if not anew and not has_ledger:
        raise job.model.place.error(f"{ledger_table(job)}, its record of loads, was dropped. Run a full refresh of it.")
    ledger = Ledger(job, feed, anew=not has_ledger)
    if (now := feed_of(session, table)) is None or now.epoch != feed.epoch:
        raise CommitAgain(f"{table} was made anew meanwhile.")
    same_table = stored.get("origin") == origin
    outlives = stored.get("outlives_stream", keyed or job.config.get("ignore_deletes"))
    outlives = bool(outlives or ledger.removed or not same_table or not has_ledger)
    if not anew and not keyed:
        _check_only_added(job, feed, ledger, is_same_table=same_table)
    edited = None if anew else _edited_table(job, feed, ReadRows(job, feed, ledger, before, binding.queries))
    if edited and not keyed:
        raise job.model.place.error(
            f"rows of {edited} were changed in place, and without a unique_key it cannot tell which rows to "
            f"mend. Run a full refresh of {job.model.name}, or set ignore_changes=true to keep its rows as they are."
        )
    if (anew and has_ledger) or edited:
        ledger, before = Ledger(job, feed, anew=True), {"epoch": stored["epoch"]}
    nothing = bound(job, text, views, {table: f"select * from {relation(table)} where false"})
    if session.value(f"select 1 from ({nothing}) s limit 1"):  # an aggregate that only the engine knows
        raise job.model.place.error(f"it gives rows even where {table} has none. Make it a materialized_view.")
    if not job.config.get("ignore_changes"):
        job.state.extra |= ReadRows(job, feed, ledger, before, binding.queries).save()
    unread = feed.of_loads(session.at(table.dataset).columns(table.name), ledger.new)
    rows = _arriving(job, under_contract(job, bound(job, text, views, {table: unread})))
    if anew and outlives and "origin" in stored and not job.run.drop_history and not job.graph.names.environment:
        _check_nothing_is_lost(job, feed, rows)
    _write(job, rows, anew=anew)
    ledger.save()
    job.state.extra |= {"origin": origin} | ({} if anew else {"epoch": before["epoch"], "outlives_stream": outlives})
    job.state.extra.setdefault("outlives_stream", False)
    count = session.value(f"select count(*) from ({ledger.new}) n")
    job.report.action = f"{'built from' if anew else 'read'} {count} {'load' if count == 1 else 'loads'}"
    if edited:
        job.report.action += f" again, since {edited} was changed in place"
    return None


def _edited_table(job: Job, feed: Feed, read: ReadRows) -> TableName | None:
    if job.edited:
        return job.model.target
    if not job.config.get("ignore_changes") and read.were_edited():
        return feed.table
    return None


def _check_nothing_is_lost(job: Job, feed: Feed, rows: str) -> None:
    """Before a full refresh. The stream has lost rows, so this table may hold their only copy."""
    session, stored = job.session, job.session.columns(job.name)
    arriving = session.columns_of(f"select * from {rows}")
    shared = {name: type_ for name, type_ in arriving.items() if name in stored and not name.startswith("_al_")}
    keys = [column_sql(job, each, arriving, "unique_key").sql for each in listed(job.config.get("unique_key"))]
    by_key = keys and all(key in map(quote, stored) for key in keys)
    identity = ", ".join(f"cast({each} as text)" for each in (keys if by_key else map(quote, shared))) or "0"
    old, new = (f"select {session.digest.format(identity)} from {each}" for each in (session.table(job.name), rows))
    if lost := session.value(f"select count(*) from ({old} except{'' if by_key else ' all'} {new}) r"):
        raise job.model.place.error(
            f"a full refresh would drop {lost} of its rows, which {feed.table} does not give any more. Nothing was "
            f"changed. Set full_refresh=false to keep them, or run {DROP_HISTORY}."
        )


def _checked_feed(job: Job, feed: Feed | None) -> Feed:
    error = job.model.place.error
    if feed is None:
        raise error("its stream is neither loaded by asset-lib nor a streaming table, so it has no loads to read.")
    if feed.disposition == "scd2":
        raise error(f"{feed.table} is scd2, whose rows change after their load. Make this a materialized_view.")
    if feed.disposition != "append" and not job.config.get("unique_key"):
        raise error(
            f"{feed.table} is written by {feed.disposition}, so a row can arrive again. "
            "Add a unique_key to keep the latest of each, or make this a materialized_view."
        )
    return feed


def _check_only_added(job: Job, feed: Feed, ledger: Ledger, *, is_same_table: bool) -> None:
    """Building again would lose what the stream no longer has, and going on would repeat what it has again."""
    if not is_same_table:
        raise job.model.place.error(
            f"{feed.table} is not the table that it has read so far: it was fully refreshed, dropped or swapped. "
            f"Run a full refresh of {job.model.name} too."
        )
    if ledger.removed and not job.config.get("ignore_deletes"):
        raise job.model.place.error(
            f"{ledger.removed} of the rows that it has read are gone from {feed.table}, and may have been loaded "
            f"again. Run a full refresh of {job.model.name}, or set ignore_deletes=true to keep them."
        )


def _arriving(job: Job, select: str) -> str:
    session = job.session
    columns = [name for name in session.columns_of(select) if name != BATCH_ID]
    batch = session.cast(session.literal(job.report.load_id), "text")
    return session.scratch(f"select {column_list(columns)}, {batch} as {BATCH_ID} from ({select}) s")


def _write(job: Job, rows: str, *, anew: bool) -> None:
    if anew:
        replace_table(job, f"select * from {rows} where false")
    write = staged_write(job, rows, job.config.get("on_schema_change", "append_new_columns"))
    if write.key:
        if "version" in job.config:
            write.version = column_sql(job, job.config["version"], write.root.columns, "version")
        write.compared = [column_list([name]) for name in write.root.columns if name != BATCH_ID]
        require_keys(job, write, write.version)
        merge(write)
    else:
        write.insert()
    report_write(job, write)
