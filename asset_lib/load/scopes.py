"""Which stored rows of a table a load concerns, as SQL conditions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from asset_lib.definitions.markers import Truncate
from asset_lib.destinations import Rows
from asset_lib.errors import ConfigError, DataError, did_you_mean
from asset_lib.load.table_fields import TableFields
from asset_lib.load.work import Work
from asset_lib.schema.model import Family
from asset_lib.schema.naming import ID, LOAD_ID, PARTITION, table_name
from asset_lib.state.catalog import WRITES, Catalog
from asset_lib.write.fields import identity, in_window
from asset_lib.write.target import Write


def loads_of(catalog: Catalog, work: Work) -> str:
    """A condition on loads: this resource's, under its present name or one that it is declared to have had."""
    pipeline, resource = work.run.pipeline.name, work.resource
    former = [each.rpartition("/") for each in resource.renamed_from or ()]
    owners = [(pipeline, resource.name), *((of or pipeline, table_name(name)) for of, _, name in former)]
    return f"({' or '.join(catalog.where(pipeline=of, resource=name) for of, name in owners)})"


def doubtful_loads(catalog: Catalog, work: Work) -> str | None:
    """Those that it may have made before it or its pipeline was renamed. `None` where that makes no difference."""
    pipeline, resource, where = work.run.pipeline, work.resource, catalog.where
    if resource.write_disposition != "append" or resource.primary_key or resource.renamed_from == ():
        return None
    present = catalog.session.one_of("resource", [each.name for each in pipeline.resources])
    alike = f"{where(resource=resource.name)} or {where(pipeline=pipeline.name)} and not ({present})"
    return f"({alike}) and not {loads_of(catalog, work)}"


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
        # Rows with a key are the same rows whichever resource brought them.
        ours = "true" if work.resource.primary_key else loads_of(catalog, work)
        if self._repeats_any_run():
            return self._unmatched("true" if ours == "true" else f"not {catalog.loaded_by(f'not {ours}')}")
        loads = [session.one_of("load_id", work.tentative_loads)] if work.tentative_loads else []
        if work.scope:
            loads.append(f"{ours} and {catalog.where(scope=work.scope)}")
        elif work.run.run_id:
            loads.append(f"{loads_of(catalog, work)} and {catalog.where(run_id=work.run.run_id)}")
        return self._unmatched(catalog.loaded_by(" or ".join(loads))) if loads else None

    def refuse_doubtful_repeats(self, write: Write, earlier: str | None) -> None:
        """Fails an append whose result depends on whether another name was this resource's."""
        work, catalog, session = self._work, self._catalog, self._session
        loads = doubtful_loads(catalog, work) if work.has_doubtful_loads else None
        if not loads or write.empty or write.root.source is None or not (self._repeats_any_run() or work.scope):
            return
        loads = _all_of([loads, "true" if self._repeats_any_run() else catalog.where(scope=work.scope)])
        doubtful = self._unmatched(catalog.loaded_by(loads))
        if not session.value(f"select 1 from {write.stored} where {doubtful} limit 1"):
            return
        arriving, ours = (
            write.fingerprints("true", arriving=True),
            write.fingerprints(earlier or "false", arriving=False),
        )
        new = f"select print from ({arriving}) a except all select print from ({ours}) s"
        equal = f"select id from ({write.fingerprints(doubtful, arriving=False)}) d where print in ({new})"
        if found := session.fetch(
            f"select distinct pipeline, resource from {session.table(WRITES)} "
            f"where load_id in (select {LOAD_ID} from {write.stored} where {ID} in ({equal})) order by 1, 2"
        ):
            names = [name if of == work.run.pipeline.name else f"{of}/{name}" for of, name in found]
            raise ConfigError(
                f"Resource {work.resource.name!r} brings rows that equal those which {', '.join(names)} loaded into "
                f"{self._family.name}, so nothing was written. If that is this resource under a former name, set "
                f"renamed_from={[*(work.resource.renamed_from or ()), *names]} to skip them. "
                "If it is another, set renamed_from=[] to add them."
            )

    def _repeats_any_run(self) -> bool:
        return bool(self._work.overlaps or self._work.partition or self._work.may_repeat)

    def _unmatched(self, rows: str) -> str:
        """Those of the run's partition that this try has neither stored nor matched."""
        work, session, tests = self._work, self._session, [self._partition, rows]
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
