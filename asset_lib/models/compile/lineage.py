"""The columns of every model, where each comes from, and the names that lead nowhere."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from sqlglot import exp

from asset_lib.errors import did_you_mean
from asset_lib.models.compile.columns import NOWHERE, Shape, Tracer
from asset_lib.models.compile.names import Names
from asset_lib.models.project.nodes import Model, Node
from asset_lib.models.project.seeds import seed_header
from asset_lib.models.project.settings import BATCH_ID, history_columns, is_enforced
from asset_lib.models.project.sql import Query
from asset_lib.schema.description import ColumnInfo, ColumnName, TableName


class Lineage:
    """Column lineage of a whole graph. `problems` lists unknown columns and SQL that cannot be parsed."""

    def __init__(self, names: Names, ordered: Sequence[Model]) -> None:
        self._names = names
        self.problems: list[str] = []
        self.used: dict[Node, set[ColumnName]] = {}
        self.shapes: dict[Model, Shape] = {}
        for model in ordered:
            self.shapes[model] = self._model_shape(model)

    def columns(self, model: Model) -> tuple[ColumnInfo, ...]:
        """The model's columns, each with its description and its upstream columns."""
        shape = self.shapes[model]
        described = {name.lower(): entry for name, entry in model.columns.items()}
        names = dict.fromkeys([*shape.columns, *(described if shape.open else ())])
        found = []
        for name in names:
            entry = described.get(name, {})  # type: ignore[var-annotated]
            constraints = {each.get("type") for each in entry.get("constraints") or ()}
            found.append(
                ColumnInfo(
                    shape.spellings.get(name, name),
                    str(entry.get("data_type") or "unknown"),
                    not (is_enforced(model) and constraints & {"not_null", "primary_key"}),
                    entry.get("description"),
                    tuple(sorted(shape.find(name) or ())),
                )
            )
        return tuple(found)

    @cached_property
    def used_of(self) -> dict[TableName, set[str]]:
        """The columns that any model uses of each table."""
        found: dict[TableName, set[str]] = {}
        for column in (column for each in self.used.values() for column in each):
            found.setdefault(column.table, set()).add(column.name)
        return found

    def table_shape(self, table: TableName) -> Shape:
        """The columns that a select on this table can use."""
        if model := self._names.model(table):
            shape = self.shapes.get(model, Shape(open=[None]))
            if model.kind == "ephemeral":
                return shape
            is_open = bool(shape.open) or "post_hook" in model.config
            return _own(table, [shape.spellings.get(name, name) for name in shape.columns], is_open)
        sources = self._names.sources_of(table)
        if table.dataset != self._names.dataset or table.name not in self._names.loaded:
            return _own(table, [name for source in sources for name in source.columns], is_open=True)
        info, loaders = self._names.loaded[table.name]
        exported = any(table.name in family.layout() for family in self._names.pipeline.known.values())
        resources = [self._names.resources[name] for name in loaders]
        fixed = all(
            each.contract and each.contract.columns != "evolve" and each.declared and all(c.type for c in each.declared)
            for each in resources
        )
        return _own(table, [column.name for column in info.columns], is_open=not (exported or fixed))

    def trace(self, node: Node, query: Query) -> Shape:
        """The columns of one query. It also notes those that it uses, and any problems."""
        if query.tree is None or node.dynamic:
            if query.problem and not node.dynamic:
                self.problems.append(f"{query.place(query.problem[1], '', node.code)}: {query.problem[0]}.")
            return Shape(open=[None])

        def shape_of(table: exp.Table) -> Shape:
            name = (mention := query.mention(table)) and self._names.resolve(mention, node)
            return self.table_shape(name) if name else Shape(open=[None])

        tracer = Tracer(shape_of)
        shape = tracer.shape(query.tree)
        self.used.setdefault(node, set()).update(tracer.used)
        for column, known in tracer.unknown:
            place = query.place(column.this.meta.get("start", 0), column.name, node.code)
            written = ".".join(part.name for part in column.parts)
            self.problems.append(f"{place}: there is no column {written!r}. {did_you_mean(column.name, set(known))}")
        return shape

    def _model_shape(self, model: Model) -> Shape:
        if model.language == "csv":
            header = seed_header(model)
            return Shape(dict.fromkeys(map(str.lower, header), NOWHERE), [], {name.lower(): name for name in header})
        if model.language != "sql" or model.kind == "operation":
            return Shape(open=[None])
        traced = self.trace(model, model.queries[0])
        shape = self.shapes[model] = Shape(dict(traced.columns), traced.open, traced.spellings)
        shape.columns |= dict.fromkeys(history_columns(model).values(), NOWHERE)
        shape.columns |= {BATCH_ID: NOWHERE} if model.kind == "streaming_table" else {}
        for later in model.queries[1:]:
            self.trace(model, later)
        return shape


def _own(table: TableName, names: Iterable[str], is_open: bool) -> Shape:
    spellings = {name.lower(): name for name in names}
    columns = {folded: frozenset([ColumnName(table, name)]) for folded, name in spellings.items()}
    return Shape(columns, [table] if is_open else [], spellings)
