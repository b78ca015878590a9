"""Joins each step to the assets that it reads or waits for, down to their columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

import asset_lib as al


class Lineage:
    """Takes the steps in an order in which they can run, so that it knows the keys that `map_spec` chose."""

    def __init__(self) -> None:
        self._specs: dict[str, Mapping[str, dg.AssetSpec]] = {}
        self._keys: dict[al.TableName, list[dg.AssetKey]] = {}
        self._loaded: set[al.TableName] = set()
        self._partitioned: dict[str, list[dg.AssetKey]] = {}
        """By step: its own key if it has partitions, else the nearest such keys upstream."""

    def add(self, step: al.Step, specs: Mapping[str, dg.AssetSpec]) -> None:
        """Records a step's assets, for the steps after it."""
        self._specs[step.name] = specs
        for table in step.tables:
            name = al.TableName(table.dataset, table.name)
            self._keys.setdefault(name, []).append(specs[table.name].key)
            if step.kind == "resource":
                self._loaded.add(name)
        first = next(iter(specs.values()))
        self._partitioned[step.name] = [first.key] if first.partitions_def else self._partitioned_above(step)

    def deps(self, step: al.Step, *, partitioned: bool) -> list[dg.AssetKey]:
        """The keys of the assets that a step reads or waits for."""
        found = [key for table in step.upstream for key in self._keys_of(table)]
        for name in (name for name in step.needs if name in self._specs):
            keys = [spec.key for spec in self._specs[name].values()]
            if set(keys).isdisjoint(found):
                found.append(keys[0])
        # A backfill follows partitioned assets only, and would not reach a mart behind a staging view.
        behind = (name for name in step.needs if partitioned and not self._is_partitioned(name))
        found += [key for name in behind for key in self._partitioned.get(name, ())]
        return list(dict.fromkeys(found))

    def metadata(self, columns: Sequence[al.ColumnInfo]) -> dict[str, Any]:
        """Dagster's column lineage, for the columns whose sources are known."""
        by_column = {
            column.name: [
                dg.TableColumnDep(key, name) for table, name in column.sources for key in self._keys_of(table)
            ]
            for column in columns
            if column.sources
        }
        return {"dagster/column_lineage": dg.TableColumnLineage(by_column)} if by_column else {}

    def _keys_of(self, table: al.TableName) -> list[dg.AssetKey]:
        """A child table that is not an asset gets its parent's key. A table made elsewhere gets `[schema, table]`."""
        if table in self._keys:
            return self._keys[table]
        parent = table
        while parent.name and parent not in self._loaded:
            parent = parent._replace(name=parent.name.rpartition("__")[0])
        return self._keys.get(parent) or [dg.AssetKey(list(table))]

    def _is_partitioned(self, name: str) -> bool:
        return any(spec.partitions_def for spec in self._specs.get(name, {}).values())

    def _partitioned_above(self, step: al.Step) -> list[dg.AssetKey]:
        return list(dict.fromkeys(key for name in step.needs for key in self._partitioned.get(name, ())))
