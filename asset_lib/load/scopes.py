"""Which stored rows of a table a load concerns, as SQL conditions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from asset_lib.definitions.markers import Truncate
from asset_lib.destinations import Rows
from asset_lib.errors import DataError, did_you_mean
from asset_lib.load.table_fields import TableFields
from asset_lib.load.work import Work
from asset_lib.schema.model import Family
from asset_lib.schema.naming import ID, LOAD_ID, PARTITION
from asset_lib.state.catalog import Catalog
from asset_lib.write.fields import identity, in_window


class Scopes:
    def __init__(self, catalog: Catalog, work: Work, family: Family, fields: TableFields) -> None:
        self._catalog, self._session = catalog, catalog.session
        self._work, self._family, self._fields = work, family, fields
        self._partition = catalog.where(**{PARTITION: work.partition}) if work.partition else "true"

    def own(self) -> str:
        """In the run's window and partition, and not brought by the pipeline's other resources."""
        work, tests = self._work, [self._partition]
        if work.run.siblings(work.resource):
            tests.append(f"not {self._catalog.loaded_by(self._siblings())}")
        if work.window:
            along = self._fields.find(work.resource.partition_by or work.resource.cursor)
            tests.append(in_window(self._session, along, work.window))
        return _all_of(tests)

    def _siblings(self) -> str:
        """A condition on loads."""
        work = self._work
        names = self._session.one_of("resource", [each.name for each in work.run.siblings(work.resource)])
        return f"{self._catalog.where(pipeline=work.run.pipeline.name)} and {names}"

    def earlier(self) -> str | None:
        """The rows that an appended row may be a repeat of."""
        work, catalog, session = self._work, self._catalog, self._session
        same_name = catalog.where(resource=work.resource.name)
        # A resource that the pipeline no longer has is this one under a former name.
        ours = f"({same_name} or {catalog.where(pipeline=work.run.pipeline.name)} and not ({self._siblings()}))"
        if work.overlaps or work.partition or work.may_repeat:
            # Rows with a key are the same rows whichever resource brought them.
            theirs = "false" if work.resource.primary_key else catalog.loaded_by(f"not {ours}")
            tests = [self._partition, f"not {theirs}"]
        else:
            loads = [session.one_of("load_id", work.tentative_loads)] if work.tentative_loads else []
            if work.scope:
                loads.append(f"{ours} and {catalog.where(scope=work.scope)}")
            elif work.run.run_id:
                loads.append(f"{same_name} and {catalog.where(run_id=work.run.run_id)}")
            if not loads:
                return None
            tests = [catalog.loaded_by(" or ".join(loads))]
        if work.own_loads:
            tests.append(f"not {session.one_of(LOAD_ID, work.own_loads)}")
        if used := work.matched.get(self._family.name):
            ids = Rows({"id": "bigint"}, lambda: (batch for table in used for batch in table.to_batches()))
            tests.append(f"not exists (select 1 from {session.stage(ids)} used where used.id = {ID})")
        return _all_of(tests)

    def truncated(self, truncations: Sequence[Truncate], *, empty: bool) -> Iterator[tuple[str, Any]]:
        """Each one's condition and version. Those that differ only in one value are taken together."""
        grouped: dict[tuple[Any, ...], list[Any]] = {}
        for each in truncations:
            *others, (name, value) = list(each.where.items()) or [("", None)]
            grouped.setdefault((each.version, tuple(others), name), []).append(value)
        for (version, others, name), values in grouped.items():
            wanted = [(other, [value]) for other, value in others]
            if name:
                wanted.append((name, values))
            yield _all_of([self.own(), *(self._has_value(*each, empty) for each in wanted)]), version

    def _has_value(self, name: str, values: list[Any], empty: bool) -> str:
        found = self._fields.find(name)
        if found is None and not empty:
            choices = did_you_mean(name, self._family.root.columns)
            raise DataError(f"Truncate names {name!r}, which {self._family.name} does not have. {choices}")
        if found is None:
            return "false"
        column = identity(self._session, found)
        if column.type == "bigint" and all(isinstance(value, int) for value in values):
            return self._session.one_of(column.sql, values)
        if column.type not in ("text", "bigint", "date"):
            raise DataError(f"Truncate picks rows by text, integer or date, but {name!r} holds {column.type} values.")
        return self._session.one_of(self._session.cast(column.sql, "text"), map(str, values))


def _all_of(tests: list[str]) -> str:
    return " and ".join(test for test in tests if test != "true") or "true"
