"""Follows a select's `partition_by` column down to the tables, to say which period each of their rows belongs to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope

from asset_lib.models.project.sql import Query, quote
from asset_lib.schema.description import TableName
from asset_lib.window import Window

_MARK = "1111-11-1"
MARKED_WINDOW = Window(f"{_MARK}1", f"{_MARK}2")
"""Render the select with this, so that its conditions on the window can be told from its other filters."""
_NOT_OF_ONE_ROW = (exp.AggFunc, exp.Window, exp.Query, exp.Explode, exp.GenerateSeries)


class Period(NamedTuple):
    """SQL for the period of a table's row, and for whether the select uses that row."""

    table: TableName
    sql: str
    where: str = "true"


def periods_of(
    query: Query, column: str, tables: Mapping[TableName, Mapping[str, str]], *, marked: bool
) -> list[Period]:
    """By the column's own expression, or for other tables by what the select compares with its window's start."""
    schema: dict[str, dict[str, object]] = {}
    for table, columns in tables.items():
        names = {quote(name, query.dialect): "unknown" for name in columns}
        schema.setdefault(quote(table.dataset, query.dialect), {})[quote(table.name, query.dialect)] = names
    try:
        tree = query.tree and qualify(
            query.tree.copy(), dialect=query.dialect, schema=dict(schema), validate_qualify_columns=False
        )
        root = tree and build_scope(tree)
    except SqlglotError:
        return []
    if not root:
        return []
    walk = _Walk(query.dialect, tables, marked)
    names_given = [name for name in _outputs(root) if name.lower() == column.lower()]
    found = [each for name in names_given for each in walk.outside(root, exp.column(name))]
    followed = {each.table for each in found}
    for scope in root.traverse():
        for test in scope.find_all(exp.GTE, exp.GT, exp.EQ, exp.Between):
            if _MARK in test.sql():
                found += [each for each in walk.inside(scope, test.this) if each.table not in followed]
    return list(dict.fromkeys(found))


def _outputs(scope: Scope) -> list[str]:
    return scope.outer_columns or (scope.expression.named_selects if isinstance(scope.expression, exp.Query) else [])


def _swapped(value: exp.Expr, columns: Mapping[str, exp.Expr]) -> exp.Expr:
    return value.transform(lambda node: exp.paren(columns[node.name]) if isinstance(node, exp.Column) else node)


class _Walk:
    def __init__(self, dialect: str, tables: Mapping[TableName, object], marked: bool) -> None:
        self._dialect, self._marked = dialect, marked
        self._tables = {(table.dataset.lower(), table.name.lower()): table for table in tables}

    def outside(self, scope: Scope, value: exp.Expr, names: list[str] | None = None) -> Iterator[Period]:
        """`value` is made of the columns that the scope gives, which a union names after its first side."""
        names = names or _outputs(scope)
        if isinstance(scope.expression, exp.SetOperation):
            sides = [side.unnest() for side in (scope.expression.left, scope.expression.right)]
            for inner in scope.traverse():
                if any(inner.expression is side for side in sides):
                    yield from self.outside(inner, value, names)
        elif isinstance(scope.expression, exp.Select):
            given = dict(zip(names, (each.unalias() for each in scope.expression.selects), strict=False))
            if all(each.name in given for each in value.find_all(exp.Column)):
                yield from self.inside(scope, _swapped(value, given))

    def inside(self, scope: Scope, value: exp.Expr) -> Iterator[Period]:
        """`value` is made of the columns of the scope's sources. What a join makes equal to it has its period too."""
        waiting = [value.unnest()]
        pairs = [(test.this.unnest(), test.expression.unnest()) for test in scope.find_all(exp.EQ)]
        joined = [pair for pair in pairs if len({frozenset(_sources(side)) for side in pair} - {frozenset()}) == 2]
        for each in waiting:
            sources = _sources(each)
            more = [other for pair in joined for one, other in (pair, pair[::-1]) if one == each]
            if isinstance(each, exp.Min | exp.Max | exp.AnyValue) or (
                isinstance(each, exp.Coalesce) and len(sources) > 1
            ):
                more += [part.unnest() for part in each.iter_expressions()]
            elif len(sources) == 1 and self._is_of_one_row(each):
                yield from self._of_source(scope, sources.pop(), each)
            waiting += [other for other in more if other not in waiting]

    def _of_source(self, scope: Scope, alias: str, value: exp.Expr) -> Iterator[Period]:
        source = scope.sources.get(alias)
        if isinstance(source, Scope):
            yield from self.outside(source, value)
        elif isinstance(source, exp.Table) and (table := self._tables.get((source.db.lower(), source.name.lower()))):
            where = " and ".join(f"({self._sql(test)})" for test in self._filters(scope, alias))
            yield Period(table, self._sql(value), where or "true")

    def _filters(self, scope: Scope, alias: str) -> list[exp.Expr]:
        """They may keep out rows for which the period cannot be computed."""
        where, joins = scope.expression.args.get("where"), scope.expression.args.get("joins") or ()
        # Rows that an outer join's filter leaves out still matter: they keep other rows from being unmatched.
        is_first = next(iter(scope.selected_sources)) == alias and all(join.side in ("", "LEFT") for join in joins)
        if not where or not self._marked or not (is_first or not any(join.side or join.method for join in joins)):
            return []
        tests = where.this.flatten() if isinstance(where.this, exp.And) else [where.this]
        return [test for test in tests if _sources(test) == {alias} and self._is_of_one_row(test)]

    def _is_of_one_row(self, value: exp.Expr) -> bool:
        text = value.sql(self._dialect)
        return not (value.find(*_NOT_OF_ONE_ROW) or _MARK in text or Query(f"select {text}", self._dialect).volatile)

    def _sql(self, value: exp.Expr) -> str:
        plain = value.transform(lambda node: exp.column(node.this) if isinstance(node, exp.Column) else node)
        return plain.sql(self._dialect)


def _sources(value: exp.Expr) -> set[str]:
    return {column.table for column in value.find_all(exp.Column)}
