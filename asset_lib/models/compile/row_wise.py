"""Whether a select works row by row on one table, so that its result for all rows is the sum of those for any parts."""

from __future__ import annotations

from collections.abc import Mapping

from sqlglot import exp

from asset_lib.models.compile.columns import SYSTEM_COLUMNS
from asset_lib.models.project.sql import Query, is_cte
from asset_lib.schema.description import TableName

_CLAUSES = {
    "group": "group by",
    "having": "having",
    "distinct": "distinct",
    "qualify": "qualify",
    "limit": "a limit",
    "offset": "an offset",
}
_Ctes = Mapping[str, bool]
"""Whether each CTE in reach reads the table."""


class _NotRowWise(Exception):
    pass


def why_not_row_wise(query: Query, table: TableName, *, allow_distinct: bool = False) -> str | None:
    """What keeps a compiled select from working row by row. It completes the sentence "it has ..."."""
    if query.tree is None:
        return "SQL that cannot be parsed"
    if any(column.name.lower() in SYSTEM_COLUMNS for column in query.tree.find_all(exp.Column)):
        return "a system column"
    try:
        return None if _Walk(table, allow_distinct).reads(query.tree, {}) else f"no rows from {table}"
    except _NotRowWise as found:
        return str(found)


def own_nodes(select: exp.Select) -> list[exp.Expr]:
    """The nodes of a select's own expressions. A nested select is listed, but not entered."""
    return list(select.walk(prune=lambda node: node is not select and isinstance(node, exp.Query | exp.With)))[1:]


class _Walk:
    def __init__(self, table: TableName, allow_distinct: bool) -> None:
        self._table, self._allowed = table, {"distinct"} if allow_distinct else set()

    def reads(self, node: exp.Expr, ctes: _Ctes) -> bool:
        """Whether it reads the table. It raises if it does, but not row by row."""
        if not self._mentions(node, ctes):
            return False
        if clause := node.args.get("with_"):
            if clause.recursive:
                raise _NotRowWise("a recursive CTE")
            for cte in clause.expressions:
                ctes = {**ctes, cte.alias.lower(): self.reads(cte.this, ctes)}
        if node.args.get("pivots"):
            raise _NotRowWise("a pivot")
        if isinstance(node, exp.Select):
            found = self._select(node, ctes)
        elif isinstance(node, exp.SetOperation):
            sides = [self.reads(node.this, ctes), self.reads(node.expression, ctes)]
            if (found := any(sides)) and (not isinstance(node, exp.Union) or not all(sides)):
                raise _NotRowWise(f"{node.key} with other rows")
        elif node.args.get("joins"):
            raise _NotRowWise("joins in brackets")
        elif isinstance(node, exp.Subquery):
            found = self.reads(node.this, ctes)
        elif self._is_table(node, ctes):
            found = True
        else:
            raise _NotRowWise(f"a subquery on {self._table}")
        for key, words in _CLAUSES.items():
            if found and node.args.get(key) and (key not in self._allowed or _is_distinct_on(node)):
                raise _NotRowWise(words)
        return found

    def _select(self, select: exp.Select, ctes: _Ctes) -> bool:
        joins, own = select.args.get("joins") or [], own_nodes(select)
        sources = [each.this for each in (select.args.get("from_"), *joins) if each]
        for node in own:
            if isinstance(node, exp.Query) and not any(node is s for s in sources) and self._mentions(node, ctes):
                raise _NotRowWise(f"a subquery on {self._table}")
        places = [place for place, source in enumerate(sources) if self.reads(source, ctes)]
        if not places:
            return False
        if len(places) > 1:
            raise _NotRowWise(f"a join of {self._table} with itself")
        for place, join in enumerate(joins, 1):
            optional = join.side in ("LEFT", "FULL") or join.kind in ("SEMI", "ANTI") or join.method == "ASOF"
            if join.method == "POSITIONAL" or (place == places[0] and optional):
                raise _NotRowWise(f"a join that looks rows up in {self._table}")
            if place > places[0] and join.side in ("RIGHT", "FULL"):
                raise _NotRowWise(f"a {join.side.lower()} join")
        if any(isinstance(node, exp.Window) for node in own):
            raise _NotRowWise("a window function")
        if not select.args.get("group") and any(isinstance(node, exp.AggFunc) for node in own):
            raise _NotRowWise("an aggregate of all rows")
        return True

    def _mentions(self, node: exp.Expr, ctes: _Ctes) -> bool:
        return any(self._is_table(each, ctes) for each in node.find_all(exp.Table))

    def _is_table(self, node: exp.Expr, ctes: _Ctes) -> bool:
        if not isinstance(node, exp.Table):
            return False
        if is_cte(node):
            return ctes.get(node.name.lower(), False)
        return (node.db.lower(), node.name.lower()) == (self._table.dataset.lower(), self._table.name.lower())


def _is_distinct_on(node: exp.Expr) -> bool:
    return isinstance(distinct := node.args.get("distinct"), exp.Distinct) and bool(distinct.args.get("on"))
