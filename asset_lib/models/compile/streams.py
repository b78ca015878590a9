"""Which table a streaming table or materialized view follows. It touches no destination."""

from __future__ import annotations

from asset_lib.errors import did_you_mean
from asset_lib.models.compile.compiler import Compiler
from asset_lib.models.compile.graph import Graph
from asset_lib.models.compile.row_wise import why_not_row_wise
from asset_lib.models.project.config import HOOKS
from asset_lib.models.project.nodes import Model
from asset_lib.models.project.settings import is_enforced
from asset_lib.schema.description import TableName
from asset_lib.schema.naming import OUR_PREFIX


def beneath_views(graph: Graph, model: Model) -> dict[TableName, set[Model]]:
    """The tables that it reads, each with the views that lie between."""
    beneath: dict[Model, dict[TableName, set[Model]]] = {}
    waiting = [model]  # a loop, since a chain of views may be too deep to recurse
    while waiting:
        reader = waiting[-1]
        reads = [each for each in graph.inputs(reader) if each in reader.reads or each not in reader.hook_reads]
        views = {table: view for table in reads if (view := graph.names.model(table)) and _is_plain_view(view)}
        if unknown := [view for view in views.values() if view not in beneath]:
            waiting += unknown
            continue
        tables = beneath[waiting.pop()] = {}
        for table in reads:
            if table not in views:
                tables.setdefault(table, set())
                continue
            for inner, between in beneath[views[table]].items():
                tables.setdefault(inner, set()).update(between, [views[table]])
    return beneath[model]


def _is_plain_view(model: Model) -> bool:
    return model.kind == "view" and not (is_enforced(model) or model.config.keys() & HOOKS)


def stream_of(graph: Graph, model: Model) -> tuple[TableName, set[Model]]:
    """The table whose loads it reads, and the views between. Any other table is only looked up."""
    tables, names = beneath_views(graph, model), graph.names

    def may_have_loads(table: TableName) -> bool:
        upstream = names.model(table)
        return upstream.kind == "streaming_table" if upstream else not table.name.startswith(OUR_PREFIX)

    streams = [table for table in tables if names.loaders(table) or may_have_loads(table)]
    if given := model.config.get("stream"):
        named = [table for table in streams if given in (table.name, str(table))]
        if len(named) != 1:
            raise model.config.at("stream").error(
                f"{given!r} is not one of the loaded or streaming tables that it reads. "
                f"{did_you_mean(given, [table.name for table in streams])}"
            )
        streams = named
    if not streams:
        raise model.place.error("a streaming table must read a loaded table or another streaming table.")
    if len(streams) > 1:
        raise model.place.error(
            f"it reads {' and '.join(map(str, streams))}. Say whose loads it follows, as in stream='{streams[0].name}'."
        )
    return streams[0], tables[streams[0]]


def check_stream(graph: Graph, model: Model, compiler: Compiler | None = None, text: str | None = None) -> None:
    """Refuses a select whose result would depend on how many loads each run finds."""
    table, views = stream_of(graph, model)
    if compiler is None and any(each.dynamic for each in (model, *views)):
        return
    compiler = compiler or Compiler(graph)
    compiler.inlined = views
    query = model.project.query(compiler.select(model, text or model.queries[0].text), graph.names.dialect)
    if compiler.borrowed:
        return  # a model on a sample is rebuilt each time, and the sample's limit is harmless
    if found := why_not_row_wise(query, table, allow_distinct=bool(model.config.get("unique_key"))):
        raise model.place.error(
            f"a streaming table sees only new rows, so it cannot have {found}. Make it a materialized_view."
        )
