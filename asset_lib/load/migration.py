"""Changes stored tables to match a new schema, and says what changed."""

from __future__ import annotations

from collections.abc import Iterator

from asset_lib.destinations import Session
from asset_lib.report import SchemaChange
from asset_lib.schema.model import Family, Layout
from asset_lib.schema.plan import Plan


def apply_plan(session: Session, stored: Family | None, layout: Layout, plan: Plan) -> None:
    """`layout` is that of the tables as they exist now."""
    migrate(session, layout, plan.family.layout())
    describe_columns(session, stored, plan.family)


def migrate(session: Session, old: Layout, new: Layout) -> None:
    for table in old.keys() - new.keys():
        session.drop_table(table)
    for table, columns in new.items():
        if table not in old:
            session.create_table(table, columns)
            continue
        session.add_columns(table, {name: type_ for name, type_ in columns.items() if name not in old[table]})
        for name, type_ in columns.items():
            if old[table].get(name, type_) != type_:
                session.convert_column(table, name, type_)


def describe_columns(session: Session, old: Family | None, new: Family) -> None:
    before = _descriptions(old) if old else {}
    for (table, column), description in _descriptions(new).items():
        if before.get((table, column)) != description:
            session.describe_column(table, column, description)


def _descriptions(family: Family) -> dict[tuple[str, str], str | None]:
    return {(t.name, f.main.name): f.description for t in family.tables.values() for f in t.fields.values()}


def planned_changes(old: Layout, plan: Plan) -> list[SchemaChange]:
    return list(schema_changes(old, plan.family))


def schema_changes(old: Layout, new: Family) -> Iterator[SchemaChange]:
    """A new table stands for its columns too, but not for its variants."""
    for table in new.tables.values():
        before = old.get(table.name)
        if before is None:
            yield SchemaChange("new_table", table.name)
        for field in table.fields.values():
            for column in field.columns:
                was = (before or {}).get(column.name)
                if was is None and column is not field.main:
                    yield SchemaChange("variant", table.name, column.name, column.type)
                elif was is None and before is not None:
                    yield SchemaChange("new_column", table.name, column.name, column.type)
                elif was not in (None, column.type):
                    yield SchemaChange("widened", table.name, column.name, column.type, was)
