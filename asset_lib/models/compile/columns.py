"""Follows the columns of one select back to the tables that it reads.

sqlglot's optimizer needs every table's columns, and a loaded table's are known only once rows arrive. So this
walks the tree itself, and calls a name unknown only where every table in reach is known in full.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from sqlglot import exp

from asset_lib.schema.description import ColumnName, TableName
from asset_lib.schema.naming import OUR_PREFIX

Origins = frozenset[ColumnName]
NOWHERE: Origins = frozenset()
SYSTEM_COLUMNS_OF = {"duckdb": {"rowid"}, "postgres": {"ctid", "xmin", "xmax", "tableoid"}}
SYSTEM_COLUMNS = set[str]().union(*SYSTEM_COLUMNS_OF.values())
_PSEUDO_COLUMNS = {*SYSTEM_COLUMNS, "user", "current_schema", "current_role", "default"}
_NOT_EXPRESSIONS = {"expressions", "from_", "joins", "with_", "laterals"}


@dataclass
class Shape:
    """The columns of a table or select, by lower-case name."""

    columns: dict[str, Origins] = field(default_factory=dict)
    open: list[TableName | None] = field(default_factory=list)
    """Tables whose further, unknown columns it has too. `None` stands for a source that cannot be followed."""
    spellings: dict[str, str] = field(default_factory=dict)
    """The names that were quoted."""

    def find(self, name: str) -> Origins | None:
        """The upstream columns that a column comes from. `None` if there is no such column."""
        if name in self.columns:
            return self.columns[name]
        if len(set(self.open)) == 1 and (table := self.open[0]):
            return frozenset([ColumnName(table, name)])
        return NOWHERE if self.open else None

    def renamed(self, names: list[str]) -> Shape:
        """After an alias with a list of columns, as in `t(a, b)`."""
        if not names:
            return self
        if self.open:
            return Shape(dict.fromkeys(map(str.lower, names), NOWHERE), [None])
        renamed = [*map(str.lower, names), *list(self.columns)[len(names) :]]
        return Shape(dict(zip(renamed, self.columns.values(), strict=False)), [], self.spellings)


@dataclass
class _Scope:
    outer: _Scope | None
    ctes: dict[str, Shape]
    sources: dict[str, Shape] = field(default_factory=dict)
    aliases: dict[str, Origins] = field(default_factory=dict)

    def chain(self) -> Iterator[_Scope]:
        yield self
        yield from self.outer.chain() if self.outer else ()


class Tracer:
    """Walks one select. `shape_of` gives the columns of each table that it reads."""

    def __init__(self, shape_of: Callable[[exp.Table], Shape]) -> None:
        self._shape_of = shape_of
        self.unknown: list[tuple[exp.Column, list[str]]] = []
        """Each column that no table has, with the names that it might have meant."""
        self.used: set[ColumnName] = set()
        """Every upstream column that the select names, in conditions too."""

    def shape(self, query: exp.Expr, outer: _Scope | None = None, ctes: dict[str, Shape] | None = None) -> Shape:
        """The columns of a query's result."""
        ctes = dict(ctes or {})
        if clause := query.args.get("with_"):
            for cte in clause.expressions:
                if clause.recursive:
                    ctes[cte.alias.lower()] = Shape(open=[None])
                ctes[cte.alias.lower()] = self.shape(cte.this, outer, ctes).renamed(cte.alias_column_names)
        if isinstance(query, exp.Select):
            return self._select(query, _Scope(outer, ctes))
        if isinstance(query, exp.SetOperation):
            return self._combined(query, outer, ctes)
        if isinstance(query, exp.Subquery) and not query.args.get("pivots"):
            return self.shape(query.this, outer, ctes)
        return Shape(open=[None])

    def _combined(self, query: exp.SetOperation, outer: _Scope | None, ctes: dict[str, Shape]) -> Shape:
        chain = [query]  # a loop, since a macro may union hundreds of selects
        while isinstance(left := chain[-1].this, exp.SetOperation) and not left.args.get("with_"):
            chain.append(left)
        first = self.shape(left, outer, ctes)
        shape = Shape(dict(first.columns), list(first.open), first.spellings)
        for operation in reversed(chain):
            right = self.shape(operation.expression, outer, ctes)
            if not isinstance(operation, exp.Union):
                continue
            by_name = operation.args.get("by_name")
            names: Iterable[str] = right.columns if by_name else () if shape.open or right.open else list(shape.columns)
            for name, origins in zip(names, right.columns.values(), strict=False):
                shape.columns[name] = shape.columns.get(name, NOWHERE) | origins
            shape.open += right.open if by_name or shape.open else []
        return shape

    def _select(self, select: exp.Select, scope: _Scope) -> Shape:
        joins = select.args.get("joins") or []
        for clause in filter(None, [select.args.get("from_"), *joins]):
            self._add_source(clause.this, scope)
        shape = Shape(open=[] if select.expressions else [None])
        for item in select.expressions:
            if item.is_star and isinstance(item, exp.Star | exp.Column):
                self._expand(item, scope, shape, joins)
                continue
            origins = self._origins(item, scope)
            named = item.args.get("alias") if isinstance(item, exp.Alias) else item.this
            if isinstance(item, exp.Alias | exp.Column) and isinstance(named, exp.Identifier):
                name = named.name.lower()
                shape.columns[name] = scope.aliases[name] = origins
                shape.spellings |= {name: named.name} if named.quoted else {}
                if isinstance(item.this, exp.Explode | exp.Unnest) and item.this.find(exp.PropertyEQ):
                    shape.open.append(None)  # as with max_depth, where DuckDB makes a column of each field
            else:
                shape.open.append(None)  # the engine chooses its name, or it expands to several
        conditions = [value for key, value in select.args.items() if key not in _NOT_EXPRESSIONS]
        for value in (*conditions, *(join.args.get("on") for join in joins)):
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, exp.Expr):
                    self._origins(each, scope, lenient=bool(shape.open) and isinstance(each, exp.Order | exp.Group))
        for key in (key for join in joins for key in join.args.get("using") or ()):
            self.used.update(*(source.find(key.name.lower()) or () for source in scope.sources.values()))
        return shape

    def _add_source(self, node: exp.Expr, scope: _Scope) -> None:
        inner = node.this if isinstance(node, exp.Lateral) else node
        if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table) and not node.alias:
            return self._add_source(node.this, scope)  # joins in brackets
        if node.args.get("pivots"):
            shape = Shape(open=[None])
        elif isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            shape = (not node.db and scope.ctes.get(node.name.lower())) or self._shape_of(node)
        elif isinstance(inner, exp.Subquery):
            shape = self.shape(inner, scope, scope.ctes)
        else:
            origins = self._origins(inner, scope, lenient=True)
            named = dict.fromkeys(map(str.lower, node.alias_column_names), origins)
            shape = Shape(named, [] if named and isinstance(node, exp.Values) else [None])
        if isinstance(inner, exp.Subquery) or isinstance(node.this, exp.Identifier):
            shape = shape.renamed(node.alias_column_names)
        scope.sources[node.alias_or_name.lower() or f"?{len(scope.sources)}"] = shape
        for join in node.args.get("joins") or ():
            self._add_source(join.this, scope)
        return None

    def _expand(self, item: exp.Expr, scope: _Scope, shape: Shape, joins: list[exp.Join]) -> None:
        star, table = (item.this, item.table.lower()) if isinstance(item, exp.Column) else (item, "")
        filters = {join.this.alias_or_name.lower() for join in joins if join.kind in ("SEMI", "ANTI")}
        everything = [source for name, source in scope.sources.items() if name not in filters]
        sources = [scope.sources.get(table, Shape(open=[None]))] if table else everything
        excluded = {(each.text("table").lower(), each.name.lower()) for each in star.args.get("except_") or ()}
        replaced = {each.alias.lower(): self._origins(each, scope) for each in star.args.get("replace") or ()}
        renamed = {each.this.name.lower(): each.alias.lower() for each in star.args.get("rename") or ()}
        merges = any(join.args.get("using") or join.method == "NATURAL" for join in joins)
        for source in sources:
            shape.open += source.open
            shape.spellings |= source.spellings
            aliases = {"", *(name for name, each in scope.sources.items() if each is source)}
            for name, origins in source.columns.items():
                if not any((alias, name) in excluded for alias in aliases):
                    if name in shape.columns and not merges:
                        shape.open.append(None)  # the engine renames the second column of one name
                    shape.columns.setdefault(renamed.get(name, name), replaced.get(name, origins))
        shape.columns |= {name: origins for name, origins in replaced.items() if shape.open}
        if shape.open and renamed:
            shape.open.append(None)

    def _origins(self, expression: exp.Expr, scope: _Scope, *, lenient: bool = False) -> Origins:
        found: set[ColumnName] = set()
        lenient_below = (exp.Comprehension, exp.Lambda, exp.JSONExtract, exp.PropertyEQ, exp.Kwarg, exp.Collate)
        for node in expression.walk(prune=lambda each: isinstance(each, exp.Query | exp.Column)):
            if isinstance(node, exp.Query):
                found.update(*self.shape(node, scope, scope.ctes).columns.values())
            elif isinstance(node, exp.Column) and not node.is_star:
                origins = self._column(node, scope)
                found.update(origins or ())
                if origins is None and not lenient and not node.find_ancestor(*lenient_below):
                    own = scope.sources.get(node.table.lower())
                    known = [name for each in ([own] if own else scope.sources.values()) for name in each.columns]
                    self.unknown.append((node, known))
        self.used |= found
        return frozenset(found)

    def _column(self, column: exp.Column, scope: _Scope) -> Origins | None:
        parts = [part.name.lower() for part in column.parts]
        for each in scope.chain():
            for table, name in pairwise(parts):
                if table in each.sources:
                    found = each.sources[table].find(name)
                    return NOWHERE if found is None and _is_implicit(name) else found
        name = parts[0]  # a column, or a struct whose field is meant
        for each in scope.chain():
            sources = each.sources.values()
            if known := [source.columns[name] for source in sources if name in source.columns]:
                return known[0]
            if name in each.aliases:
                return each.aliases[name]
            if name in each.sources:
                return NOWHERE  # a whole row
            if unknown := [table for source in sources for table in source.open]:
                return Shape(open=unknown).find(name)
        return NOWHERE if _is_implicit(name) else None


def _is_implicit(name: str) -> bool:
    return name in _PSEUDO_COLUMNS or name.startswith(OUR_PREFIX)
