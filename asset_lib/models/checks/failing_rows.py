"""What a failed data test shows: what it expected, and a few of its rows, with no personal data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from asset_lib.destinations import Session
from asset_lib.models.compile.data_tests import test_sql
from asset_lib.models.compile.graph import Graph
from asset_lib.models.compile.rendering import Rendering
from asset_lib.models.compile.walk import reachable
from asset_lib.models.project.files import as_list
from asset_lib.models.project.nodes import DataTest
from asset_lib.schema.description import ColumnName, TableName
from asset_lib.schema.naming import OUR_PREFIX, plain_name

_ROWS, _COLUMNS = 3, 12
_EXPECTED = {
    "not_null": "no null in {column_name}",
    "unique": "no repeated value in {column_name}",
    "accepted_values": "{column_name} is one of {values}",
    "relationships": "each {column_name} is a {field} of {to}",
}


def expectation(test: DataTest) -> str:
    if test.description or not test.generic:
        return test.description or f"the select at {test.place} finds no rows"
    try:
        return _EXPECTED[test.generic].format(**test.arguments)
    except KeyError:
        return f"{test.generic}({', '.join(f'{name}={value}' for name, value in test.arguments.items())})"


def failing_examples(graph: Graph, test: DataTest, session: Session, table: str) -> tuple[dict[str, Any], ...]:
    names = [name for name in session.columns(table) if not name.lower().startswith(OUR_PREFIX)]
    if not (shown := _impersonal(graph, test, names)[:_COLUMNS]):
        return ()
    rows = session.result(f"select {session.column_list(shown)} from {session.table(table)} limit {_ROWS}")
    try:
        return tuple(rows.to_pylist())
    except (OverflowError, ValueError):  # a time beyond Python's years
        return ()


def _impersonal(graph: Graph, test: DataTest, names: list[str]) -> list[str]:
    """Where anything upstream is personal, only the columns that lineage shows to come from elsewhere."""

    def inputs(table: TableName) -> Iterable[TableName]:
        model = graph.names.model(table)
        return graph.inputs(model) if model else ()

    personal = {table: _personal_words(graph, table) for table in reachable(graph.inputs(test), inputs)}
    if not any(personal.values()):
        return names

    def sources(column: ColumnName) -> Iterable[ColumnName]:
        model = graph.names.model(column.table)
        return (graph.lineage.shapes[model].find(column.name.lower()) or ()) if model else ()

    def is_clear(column: ColumnName) -> bool:
        words = {*column.name.lower().split("__"), *column.table.name.split("__")[1:], column.name.lower()}
        model = graph.names.model(column.table)
        is_traced = not model or model.language == "csv" or bool(sources(column))
        return is_traced and words.isdisjoint(personal.get(column.table, ()))

    query = test.project.query(test_sql(test, Rendering(graph.names, test)), graph.names.dialect)
    shape = graph.lineage.trace(test, query)
    origins = {name: shape.find(name.lower()) or () for name in names}
    return [name for name in names if origins[name] and all(map(is_clear, reachable(origins[name], sources)))]


def _personal_words(graph: Graph, table: TableName) -> set[str]:
    """Each part of its resources' `pii` names, since an object may be stored whole; and what its YAML marks."""
    names = graph.names
    fields = [field for loader in names.loaders(table) for field in names.resources[loader].pii]
    words = {word for field in fields for word in plain_name(tuple(field.split("."))).split("__")}
    for described in filter(None, [names.model(table), *names.sources_of(table)]):
        for name, column in described.columns.items():
            for labels in (column, column.get("config") or {}):
                meta = labels.get("meta") or {}
                if meta.get("pii") or meta.get("contains_pii") or "pii" in as_list(labels.get("tags")):
                    words.add(name.lower())
    return words
