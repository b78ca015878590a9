"""Keeps in sight the periods of a model with `partition_by` whose rows were loaded while another window was built."""

from __future__ import annotations

import re

from asset_lib.definitions.report import CheckResult
from asset_lib.destinations import Session
from asset_lib.load.run import Run
from asset_lib.models.build.change_tracking import select_on
from asset_lib.models.build.model_build import ModelBuild
from asset_lib.models.build.windows import window_column, window_condition
from asset_lib.models.compile.rendering import Rendering
from asset_lib.models.compile.streams import beneath_views
from asset_lib.models.project.nodes import Model
from asset_lib.models.project.settings import LATE_ROWS
from asset_lib.schema.description import TableName
from asset_lib.schema.naming import ID, ROOT_ID, shortened

_OPEN_END = re.compile(r"([<>]=?\s*)?timestamptz '-?infinity'")


def new_input_rows(build: ModelBuild) -> str | None:
    """The model's rows, of any window, from what was loaded since its last build. Call it before the build reads."""
    followed = _followed_input(build)
    family = followed and build.warehouse.family(followed[0])
    before = build.state.extra.pop("loaded_up_to", None)
    # A replace gives unchanged rows new ids too.
    if not (followed and family) or family.disposition == "replace" or build.compiler.borrowed:
        return None
    table, views = followed
    now = build.state.extra["loaded_up_to"] = {"table": str(table), "epoch": family.epoch, "id": family.next_id}
    if not (build.window and before) or before == now or before["table"] != now["table"]:
        return None
    first = before["id"] if before["epoch"] == family.epoch else 0
    stored = build.session.at(table.dataset).table(table.name)
    rows = f"select * from {stored} where {ID if table.name == family.name else ROOT_ID} >= {first}"
    text = Rendering(build.graph.names, build.model, live=build.compiler).text(build.model.code)
    # A select that does more with its window's ends than compare times, as a calendar does, may need to have them.
    if not all(comparison and build.window.is_time for comparison in _OPEN_END.findall(text)):
        return None
    return select_on(build, text, views, {table: rows}, reads=[table])


def _followed_input(build: ModelBuild) -> tuple[TableName, set[Model]] | None:
    """The table that the periods come from, and the views between."""
    model, graph = build.model, build.graph
    if model.language != "sql" or model.dynamic:
        return None
    tables = beneath_views(graph, model)
    tables.pop(model.target, None)
    views = {view.target: view for between in tables.values() for view in between}
    waiting, found = [(model, model.config["partition_by"])], []
    for reader, name in waiting:
        columns = [each for each in graph.lineage.columns(reader) if each.name.lower() == name.lower()]
        for table, column in (source for each in columns for source in each.sources):
            if table in views:
                waiting.append((views[table], column))
            elif table in tables:
                found.append(table)
    return next(((table, tables[table]) for table in found or (tables if len(tables) == 1 else ())), None)


def note_periods(build: ModelBuild, new_rows: str | None) -> None:
    """After a build: its own window stops waiting, and the other periods of `new_rows` start to."""
    session, table = build.session, _table(build.model)
    exists, columns = build.warehouse.exists(table), session.columns(build.name)
    name = window_column(build.model, columns)
    sources = [f"({new_rows})"] if new_rows else []
    if exists and name in session.columns(table.name):  # unless partition_by has changed
        sources.append(session.table(table.name))
    if build.window and sources:
        periods = " union all ".join(f"select {session.quote(name)} from {each} s" for each in sources)
        inside = window_condition(session, build.model, columns, build.window)
        waiting = session.scratch(f"select distinct * from ({periods}) p where not ({inside})")
        if session.value(f"select 1 from {waiting} limit 1"):
            session.replace_table(table.name, f"select * from {waiting}")
            return
    if exists:
        session.drop_table(table.name)


def check_periods(model: Model, run: Run, session: Session) -> CheckResult:
    """The `late_rows` check. Periods after the model's latest are not late: their runs are still to come."""
    table, name = _table(model), model.target.name
    if not {table.name, name} <= session.tables():
        return CheckResult(LATE_ROWS)
    column = session.quote(window_column(model, session.columns(name)))
    ends = ", ".join(session.cast(f"{end}({column})", "text") for end in ("min", "max"))
    ((count, first, last),) = session.fetch(
        f"select count(*), {ends} from {session.table(table.name)} "
        f"where {column} <= (select max({column}) from {session.table(name)})"
    )
    if not count:
        return CheckResult(LATE_ROWS)
    periods = first if first == last else f"{first} to {last}"
    detail = f"rows for {periods} were loaded but are not built, as {table} lists. Run their windows, or none"
    run.logger.warning("%s: %s.", model.name, detail)
    return CheckResult(LATE_ROWS, count, (detail,), failures=table)


def _table(model: Model) -> TableName:
    return model.target._replace(name=shortened(f"_al_failed__{model.target.name}__{LATE_ROWS}"))
