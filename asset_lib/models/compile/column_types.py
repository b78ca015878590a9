"""The types of models' columns before any build, as far as the declared columns and sqlglot can tell them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types

from asset_lib.models.compile.columns import Origins, Shape, Tracer
from asset_lib.models.compile.graph import Graph
from asset_lib.models.project.nodes import Model
from asset_lib.schema.description import ColumnName, Step, TableName

_UNKNOWN = "unknown"
# Those of our types that SQL spells otherwise.
_SQL_TYPES = {
    **dict.fromkeys(("timestamp", "timestamp_ns"), "timestamptz"),
    **dict.fromkeys(("timestamp_ntz", "timestamp_ntz_ns"), "timestamp"),
    "binary": "varbinary",
}


class _Typed(frozenset[ColumnName]):
    """Takes the place of a column's origins, so that the tracer carries its type through subqueries and stars."""

    type: exp.DataType | None = None

    def __or__(self, other: Any) -> _Typed:
        return _typed(self.type if self.type == _type_of(other) else None)


def _typed(type_: exp.DataType | None) -> _Typed:
    typed = _Typed()
    typed.type = (
        type_ if type_ and not any(each.is_type(_UNKNOWN, "null") for each in type_.find_all(exp.DataType)) else None
    )
    return typed


def _type_of(origins: Origins | None) -> exp.DataType | None:
    return origins.type if isinstance(origins, _Typed) else None


class _TypeTracer(Tracer):
    dialect = ""

    def _origins(self, expression: exp.Expr, scope: Any, *, lenient: bool = False) -> Origins:
        if not (isinstance(expression, exp.Alias | exp.Column) and expression.arg_key in ("expressions", "replace")):
            return _typed(None)
        value = expression.unalias()
        if isinstance(value, exp.Column):
            return _typed(None if value.args.get("db") else self._column_type(value, scope))
        if value.find(exp.Query, exp.Lambda, exp.Comprehension):  # their names are not the select's
            return _typed(value.to if isinstance(value, exp.Cast) else None)

        def known(node: exp.Expr) -> exp.Expr:
            type_ = self._column_type(node, scope) if isinstance(node, exp.Column) else None
            return exp.Cast(this=exp.Null(), to=type_.copy()) if type_ else node

        try:
            return _typed(annotate_types(value.transform(known), dialect=self.dialect).type)
        except (SqlglotError, RecursionError):
            return _typed(None)

    def _column_type(self, column: exp.Column, scope: Any) -> exp.DataType | None:
        is_field = column.table and all(column.table.lower() not in each.sources for each in scope.chain())
        return None if is_field else _type_of(self._column(column, scope))


def with_types(graph: Graph, steps: Iterable[Step]) -> list[Step]:
    """The steps, with a type in place of `unknown` for each column of a model where one can be told."""
    shapes: dict[TableName, Shape] = {}
    for model in graph.ordered:
        shapes[model.target] = _model_shape(graph, model, shapes)

    def typed(step: Step) -> Step:
        if step.kind == "resource" or not step.tables:
            return step
        (table,) = step.tables
        types = shapes[graph.steps[step.name].target].columns
        columns = [
            replace(each, type=found.sql(graph.names.dialect).lower())
            if each.type == _UNKNOWN and (found := _type_of(types.get(each.name.lower())))
            else each
            for each in table.columns
        ]
        return replace(step, tables=(replace(table, columns=tuple(columns)),))

    return list(map(typed, steps))


def _model_shape(graph: Graph, model: Model, shapes: dict[TableName, Shape]) -> Shape:
    shape = Shape(open=[None])
    if model.language == "sql" and model.kind != "operation" and not model.dynamic and model.queries[0].tree:
        query = model.queries[0]

        def shape_of(table: exp.Table) -> Shape:
            name = (mention := query.mention(table)) and graph.names.resolve(mention, model)
            if name and (upstream := graph.names.model(name)):
                return shapes.get(upstream.target, Shape(open=[None]))
            return _table_shape(graph, name) if name else Shape(open=[None])

        tracer = _TypeTracer(shape_of)
        tracer.dialect = query.dialect
        shape = tracer.shape(query.tree)  # type: ignore[arg-type]
    return Shape(shape.columns | _described(model.columns, graph.names.dialect), shape.open)


def _table_shape(graph: Graph, table: TableName) -> Shape:
    names, columns = graph.names, dict[str, Origins]()
    for source in names.sources_of(table):
        columns |= _described(source.columns, names.dialect)
    if table.dataset == names.dataset and table.name in names.loaded:
        declared = names.loaded[table.name][0].columns
        columns |= {each.name.lower(): _parsed(_SQL_TYPES.get(each.type, each.type), None) for each in declared}
    return Shape(columns, [None])


def _described(columns: dict[str, Any], dialect: str) -> dict[str, Origins]:
    return {name.lower(): _parsed(str(e["data_type"]), dialect) for name, e in columns.items() if e.get("data_type")}


def _parsed(text: str, dialect: str | None) -> _Typed:
    try:
        return _typed(exp.DataType.build(text, dialect=dialect))
    except SqlglotError:
        return _typed(None)
