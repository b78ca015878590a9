"""Decides where each arriving value goes, growing the schema as far as the contract allows.

This runs inside the commit, against the schema as it then stands, so racing loads always agree.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace

from asset_lib.destinations import Capabilities
from asset_lib.errors import ConfigError, DataError
from asset_lib.schema.contract import Contract, Mode
from asset_lib.schema.declared import Declared
from asset_lib.schema.model import Column, Family, Field, Table, column_name
from asset_lib.schema.naming import Path, TablePath, distinct, plain_name
from asset_lib.schema.plan import Breach, Plan, Probe, Route, Slot
from asset_lib.schema.types import ISO, base, can_convert, natural, widened


@dataclass
class Shape:
    """What arrived for one table."""

    rows: int = 0
    slots: dict[Slot, None] = field(default_factory=dict)
    empty: set[Path] = field(default_factory=set)


class Evolution:
    def __init__(
        self,
        family: Family,
        contract: Contract,
        probe: Probe,
        capabilities: Capabilities,
        other_tables: Collection[str],
    ) -> None:
        self._family = deepcopy(family)
        self._contract, self._probe, self._capabilities = contract, probe, capabilities
        self._other_tables = other_tables
        self._plan = Plan(self._family)
        self._declared: dict[str, dict[str, Declared]] = {}
        self._open_tables: set[str] = set()
        self._needed: set[Path] = set()
        self._typed_by_source: set[Path] = set()

    def depend_on(self, paths: Iterable[Path]) -> None:
        """Names the root fields that place a row, such as its key. They are approved, and never discarded alone."""
        self._needed.update(paths)

    def plan(
        self,
        shapes: dict[TablePath, Shape],
        declared: Collection[Declared],
        known: Family | None,
        source_types: Mapping[str, str],
    ) -> Plan:
        if source_types:
            shapes = self._expecting(shapes, source_types)
        if known:
            self._adopt(known)
        self._bind(shapes)
        for column in declared:
            self._declare(column)
        self._bind(shapes)
        if not self._family.established and not any(column.type for column in declared):
            self._open_tables.add(self._family.name)
        for path, shape in sorted(shapes.items(), key=lambda item: len(item[0])):
            if table := self._table(path):
                self._place_all(table, shape)
        for table in self._family.tables.values():
            self._note_untyped(table, shapes.get(table.path, Shape()).empty)
            self._require(table, shapes.get(table.path))
        for breach in self._plan.breaches:
            needed = not breach.table_path and breach.slot and breach.slot[0] in self._needed
            if needed and breach.mode == "discard_value":
                breach.mode = "discard_row"
        self._family.established |= bool(shapes)
        return self._plan

    def _expecting(self, shapes: dict[TablePath, Shape], source_types: Mapping[str, str]) -> dict[TablePath, Shape]:
        """As if a value of each source type had arrived first. "" stands for text that may not arrive at all."""
        root = shapes.get((), Shape())
        texts = {path for path, kind in root.slots if kind.startswith(ISO)}
        first: dict[Slot, None] = {
            ((name,), type_ or "text"): None for name, type_ in source_types.items() if type_ or (name,) in texts
        }
        self._typed_by_source = {path for path, _ in first}
        return {**shapes, (): replace(root, slots=first | root.slots)} if first else shapes

    def _adopt(self, known: Family) -> None:
        """Adds what the schema file has and the destination lacks, under the file's names."""
        self._family.established = True
        for path, wanted in known.tables.items():
            taken = {*self._other_tables, *(table.name for table in self._family.tables.values())}
            new = Table(distinct(wanted.name, path, taken), path, seen=wanted.seen)
            table = self._family.tables.setdefault(path, new)
            table.untyped |= wanted.untyped
            names = set(table.columns) | self._capabilities.reserved_columns
            for each in wanted.fields.values():
                have = table.fields.get(each.path) if each.seen else table.lookup(each.path)
                lacking = [c for c in each.variants if c.name not in names] if have else each.columns
                added = [Column(distinct(c.name, each.path, names), self._storable(c.type)) for c in lacking]
                names.update(column.name for column in added)
                if have is None:
                    table.fields[each.path] = replace(each, main=added[0], variants=added[1:])
                    continue
                have.variants += added
                if widened(have.main.type, each.main.type) == self._storable(each.main.type):
                    self._widen_stored(table, have.main, each.main.type)

    def _declare(self, column: Declared) -> None:
        if column.type:
            column = replace(column, type=self._storable(column.type))
        reserved = self._capabilities.reserved_columns
        table, found = self._family.declare(column, self._other_tables, reserved)
        self._declared.setdefault(table.name, {})[plain_name(found.path if found else column.path)] = column
        if found and column.type and found.main.type != column.type:
            unused = not found.seen or not self._probe.is_stored(table.name, found.main)
            convertible = unused or can_convert(found.main.type, column.type)
            if not (convertible and self._widen_stored(table, found.main, column.type)):
                raise ConfigError(
                    f"{table.name}.{found.main.name} is declared as {column.type}, but it is stored as "
                    f"{found.main.type}, and its values cannot be converted exactly. Declare it as "
                    f"{found.main.type}, or run a full refresh to load the table again."
                )

    def _bind(self, shapes: dict[TablePath, Shape]) -> None:
        """Points declared tables and fields at the source's own spelling, once it shows."""
        family = self._family
        for path in sorted(shapes, key=len):
            parent = family.tables.get(path[:-1]) if path else None
            child = parent and family.lookup_child(parent, path[-1])
            if child and not child.seen and (child.path == path or child.path not in shapes):
                old, child.seen = child.path, True
                for table in family.tables.values():
                    if table.path[: len(old)] == old:
                        table.path = (*path, *table.path[len(old) :])
                family.tables = {table.path: table for table in family.tables.values()}
            if path in family.tables:
                _bind_fields(family.tables[path], dict.fromkeys(slot[0] for slot in shapes[path].slots))

    def _table(self, path: TablePath) -> Table | None:
        if path in self._family.tables:
            return self._family.tables[path]
        parent = self._family.tables.get(path[:-1])
        if parent is None:  # under a refused table, whose breach covers it
            return None
        mode = self._contract.child_tables
        if self._contract.columns == "evolve" and not self._family.established:
            mode = "evolve"
        if mode == "evolve" or self._approved(parent, path[-1]):
            table = self._family.add_child(parent, path[-1], self._other_tables)
            self._open_tables.add(table.name)
            return table
        name = f"{parent.name}__{plain_name(path[-1])}"
        self._plan.breaches.append(Breach(mode, path, name, None, "no new table", "a new list"))
        return None

    def _approved(self, table: Table, path: Path) -> bool:
        if table.name in self._open_tables or (not table.path and path in self._needed):
            return True
        declared = self._declared.get(table.name, {})
        return any(
            prefix in table.untyped or ((found := declared.get(plain_name(prefix))) and not found.type)
            for prefix in (path[:length] for length in range(len(path) + 1))
        )

    def _place_all(self, table: Table, shape: Shape) -> None:
        routes = self._plan.routes[table.path] = {}
        kinds: dict[Path, list[str]] = {}
        for path, kind in shape.slots:
            kinds.setdefault(path, []).append(kind)
        names = set(table.columns)
        new = [path for path in kinds if path not in table.fields]
        if self._contract.columns != "evolve":
            new = [path for path in new if self._approved(table, path)]
        # A field that is already spelt like its column has first claim on the name.
        given: dict[Path, str] = {}
        for path in sorted(new, key=lambda path: path != (plain_name(path),)):
            given[path] = column_name(path, names, self._capabilities.reserved_columns)
            names.add(given[path])
        for path, arriving in kinds.items():
            if path in given:
                table.fields[path] = Field(path, Column(given[path], self._first_type(arriving)))
            if path in table.fields:
                routes.update(self._place(table, table.fields[path], arriving, path in given, names))
                continue
            for kind in arriving:
                found = f"a new {natural(kind)} column"
                breach = Breach(
                    self._contract.columns, table.path, table.name, plain_name(path), "no new column", found
                )
                self._plan.breaches.append(replace(breach, slot=(path, kind)))
        if len(names) > self._capabilities.max_columns:
            raise DataError(
                f"{table.name} would have {len(names)} columns, and the limit is "
                f"{self._capabilities.max_columns}. Keep a wide object whole with columns={{name: 'json'}}."
            )

    def _first_type(self, kinds: list[str]) -> str:
        texts = {self._storable(natural(k)).removesuffix("_ns") for k in kinds if k == "text" or ISO in k}
        return "text" if ISO in kinds[0] and len(texts) > 1 else self._storable(natural(kinds[0]))

    def _storable(self, type_: str) -> str:
        return "text" if type_.endswith("_ns") and not self._capabilities.nanoseconds else type_

    def _place(self, table: Table, target: Field, kinds: list[str], new: bool, names: set[str]) -> dict[Slot, Route]:
        declaration = self._declared.get(table.name, {}).get(plain_name(target.path))
        declared = bool(declaration and declaration.type and table.lookup(declaration.path) is target)
        free = self._contract.data_type == "evolve" or (not declared and not self._family.established)

        def fits(kind: str, *columns: Column) -> bool:
            return self._probe.arriving_fit(table.path, (target.path, kind), Route([*columns], declared))

        # Once a variant holds numbers or times, widening would move equal values between columns.
        fixed = declared or any(c.type not in ("text", "bool", "binary", "json") for c in target.variants)
        for kind in kinds if (free or new) and not fixed else ():
            wider = widened(target.main.type, self._storable(natural(kind)))
            guessed = new and (table.path or target.path not in self._typed_by_source)
            if wider and (guessed or not fits(kind, target.main)):
                holding = [other for other in kinds if other == kind or fits(other, target.main)]
                if all(fits(other, Column("", wider)) for other in holding):
                    self._widen_stored(table, target.main, wider)

        routes = {}
        for kind in kinds:
            route = routes[target.path, kind] = Route([target.main], declared)
            if fits(kind, target.main):
                continue
            type_ = self._storable(natural(kind))
            route.columns += [c for c in target.variants if base(c.type) == base(type_)]
            if len(route.columns) > 1 and fits(kind, *route.columns):
                continue
            if free:
                name = distinct(f"{target.main.name}__v_{base(type_)}", (target.path, type_), names)
                names.add(name)
                target.variants.append(Column(name, type_))
                route.columns.append(target.variants[-1])
            else:
                breach = Breach(
                    self._contract.data_type, table.path, table.name, target.main.name, target.main.type, natural(kind)
                )
                self._plan.breaches.append(replace(breach, slot=(target.path, kind)))
        return routes

    def _widen_stored(self, table: Table, column: Column, wider: str) -> bool:
        if exact := self._probe.stored_fit(table.name, column, wider):
            column.type = wider
        return exact

    def _note_untyped(self, table: Table, empty: Iterable[Path]) -> None:
        if self._contract.columns == "evolve" or table.name in self._open_tables:
            table.untyped.update(empty)
        if table.untyped:
            typed = [*table.fields, *(child.path[-1] for child in self._family.children(table))]
            table.untyped -= {path[:length] for path in typed for length in range(len(path) + 1)}

    def _require(self, table: Table, shape: Shape | None) -> None:
        # A missing value cannot be discarded or evolved away.
        mode: Mode = "discard_row" if self._contract.data_type.startswith("discard") else "freeze"
        for name, column in self._declared.get(table.name, {}).items():
            found = table.lookup(column.path)
            if found:
                found.nullable, found.description = column.nullable, column.description
            if shape and not column.nullable:
                path = found.path if found else column.path
                self._plan.required.append(Breach(mode, table.path, table.name, name, "a value", "null", required=path))


def _bind_fields(table: Table, arriving: Collection[Path]) -> None:
    waiting = {plain_name(each.path): each for each in table.fields.values() if not each.seen}
    if not waiting:
        return
    for path in sorted(arriving, key=lambda path: path not in table.fields):
        found = waiting.get(plain_name(path))
        if found and not found.seen and table.fields.get(path, found) is found:
            found.path, found.seen = path, True
    table.fields = {each.path: each for each in table.fields.values()}
