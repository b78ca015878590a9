"""Histories of a select, written by the loader's scd2: with its own columns, or with those of a dbt snapshot."""

from __future__ import annotations

from asset_lib.destinations.base import quote
from asset_lib.models.contracts import contracted
from asset_lib.models.files import listed
from asset_lib.models.job import Job
from asset_lib.models.settings import history_columns
from asset_lib.models.staging import column_sql, report_write, require_keys, staged_write
from asset_lib.models.tables import replace_table
from asset_lib.schema.naming import VALID_FROM
from asset_lib.write.events import Feed
from asset_lib.write.history import snapshot_history, versioned_history
from asset_lib.write.plain import History, PlainWrite


def snapshot(job: Job) -> None:
    config, session, ours = job.config, job.session, history_columns(job.model)
    rows = session.scratch(contracted(job))
    dated_by = "version" if job.model.kind == "scd2" else "updated_at"
    if not job.keeps_rows:
        moment = f"cast(null as {'timestamptz' if job.model.kind == 'scd2' else 'timestamp'})"
        if dated_by in config:
            moment = column_sql(job, config[dated_by], session.columns_of(f"select * from {rows}"), dated_by).sql
        added = (f"{'cast(null as text)' if key == 'dbt_scd_id' else moment} as {quote(n)}" for key, n in ours.items())
        replace_table(job, f"select *, {', '.join(added)} from {rows} where false")
    stored = session.columns(job.name)
    if missing := [name for name in ours.values() if name not in stored]:
        raise job.model.place.error(f"{job.model.target} exists, but is no snapshot: it lacks {', '.join(missing)}.")
    write = staged_write(job, rows, "append_new_columns", ours.values())
    date = column_sql(job, config[dated_by], write.root.columns, dated_by) if dated_by in config else None
    write.history = History(
        ours["dbt_valid_from"], ours["dbt_valid_to"], stored[ours["dbt_valid_from"]], _ids(write, ours)
    )
    if job.model.kind == "scd2" and date:
        write.version = date
        require_keys(job, write, date)
        versioned_history(write, Feed())
        return report_write(job, write)
    require_keys(job, write)
    if date and config.get("strategy", "timestamp") == "timestamp":
        require_keys(job, write, date)
        write.version, write.compared = date, []
    elif (checked := config.get("check_cols", "all")) != "all":
        write.compared = [column_sql(job, each, write.root.columns, "check_cols").sql for each in listed(checked)]
    retires = job.model.kind == "scd2" or config.get("hard_deletes") == "invalidate"
    if retires := retires or config.get("invalidate_hard_deletes", False):
        write.others = f"{quote(ours['dbt_valid_to'])} is null"
    snapshot_history(write, Feed(), "true" if retires else None, changed_at=date.sql if date else None)
    return report_write(job, write)


def _ids(write: PlainWrite, ours: dict[str, str]) -> dict[str, str]:
    """As dbt computes them, so that either tool can carry on the other's snapshot."""
    if "dbt_scd_id" not in ours:
        return {}
    parts = (f"coalesce(cast({sql} as text), '')" for sql in (*(part.sql for part in write.key), VALID_FROM))
    hashed = " || '|' || ".join(parts)
    return {ours["dbt_scd_id"]: f"md5({hashed})", ours["dbt_updated_at"]: VALID_FROM}
