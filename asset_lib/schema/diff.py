"""Compares two schemas, and tells which differences would break a query written for the first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from asset_lib.schema.model import Family, Table
from asset_lib.schema.types import can_convert


@dataclass(frozen=True)
class Difference:
    description: str
    breaking: bool


def differences(old: Mapping[str, Family], new: Mapping[str, Family]) -> list[Difference]:
    before, after = ({t.name: t for family in side.values() for t in family.tables.values()} for side in (old, new))
    found = [Difference(f"table {name} is gone", True) for name in before if name not in after]
    for name, table in after.items():
        found += _columns(before[name], table) if name in before else [Difference(f"table {name} is new", False)]
    return found


def _columns(old: Table, new: Table) -> Iterator[Difference]:
    before, after = old.columns, new.columns
    fields = {each.main.name: each for each in old.fields.values()}
    for name in before:
        if name not in after:
            yield Difference(f"{new.name}.{name} is gone", True)
    for each in new.fields.values():
        earlier = fields.get(each.main.name)
        for column in each.columns:
            place, was = f"{new.name}.{column.name}", before.get(column.name)
            if was is None and earlier:
                # Queries of the main column now miss the values that went here.
                yield Difference(f"{place} is a new variant: some {each.main.name} values are {column.type}", True)
            elif was is None:
                yield Difference(f"{place} is new ({column.type})", False)
            elif was != column.type:
                yield Difference(f"{place} changed from {was} to {column.type}", not can_convert(was, column.type))
        if earlier and each.nullable and not earlier.nullable:
            yield Difference(f"{new.name}.{each.main.name} may now be null", True)
        if earlier and earlier.seen and each.seen and earlier.path != each.path:
            yield Difference(f"{new.name}.{each.main.name} now comes from {'.'.join(each.path)!r}", True)
