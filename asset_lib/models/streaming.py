"""A streaming table: reads each load of one table once. What it has read is committed with its rows."""

from __future__ import annotations

from asset_lib.destinations.base import CommitAgain, column_list
from asset_lib.models.binding import Binding
from asset_lib.models.contracts import contracted
from asset_lib.models.feeds import Feed, Ledger, bound, feed_of, ledger_table, under_contract
from asset_lib.models.job import Job
from asset_lib.models.settings import BATCH_ID
from asset_lib.models.sql import relation
from asset_lib.models.staging import column_sql, report_write, require_keys, staged_write
from asset_lib.models.streams import check_stream, stream_of
from asset_lib.models.tables import replace_table
from asset_lib.write.merge import merge


def streaming_table(job: Job) -> None:
    session, text, keyed = job.session, job.render(), bool(job.config.get("unique_key"))
    table, views = stream_of(job.graph, job.model)
    session.columns_of(job.select)  # so that a missing table or column is reported as in any model
    before = job.previous.extra if job.previous and job.previous.kind == job.model.kind and job.keeps_rows else {}
    job.state.extra = {"disposition": "merge" if keyed else "append", "epoch": job.report.load_id}
    if job.binding.borrowed:
        return _write(job, contracted(job), anew=True)
    check_stream(job.graph, job.model, Binding(job.graph, job.run, session), text)
    feed = _checked_feed(job, feed_of(session, table))
    origin = f"{table}/{feed.epoch}"
    anew = "origin" not in before or bool(job.graph.names.environment and before["origin"] != origin)
    if not anew and ledger_table(job) not in session.tables():
        raise job.model.place.error(f"{ledger_table(job)}, its record of loads, was dropped. Run a full refresh of it.")
    ledger = Ledger(job, feed, anew=anew)
    if (now := feed_of(session, table)) is None or now.epoch != feed.epoch:
        raise CommitAgain(f"{table} was made anew meanwhile.")
    if not anew and not keyed:
        _check_only_added(job, feed, ledger, is_same_table=before["origin"] == origin)
    nothing = bound(job, text, views, {table: f"select * from {relation(table)} where false"})
    if session.value(f"select 1 from ({nothing}) s limit 1"):  # an aggregate that only the engine knows
        raise job.model.place.error(f"it gives rows even where {table} has none. Make it a materialized_view.")
    arriving = feed.of_loads(session.at(table.dataset).columns(table.name), ledger.new)
    _write(job, under_contract(job, bound(job, text, views, {table: arriving})), anew=anew)
    ledger.save()
    job.state.extra |= {"origin": origin} | ({} if anew else {"epoch": before["epoch"]})
    count = session.value(f"select count(*) from ({ledger.new}) n")
    job.report.action = f"{'built from' if anew else 'read'} {count} {'load' if count == 1 else 'loads'}"
    return None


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


def _write(job: Job, select: str, *, anew: bool) -> None:
    session = job.session
    columns = [name for name in session.columns_of(select) if name != BATCH_ID]
    batch = session.cast(session.literal(job.report.load_id), "text")
    rows = session.scratch(f"select {column_list(columns)}, {batch} as {BATCH_ID} from ({select}) s")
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
