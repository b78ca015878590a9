"""One resource for all the tables that a schema has when a run starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from asset_lib.definitions.context import Context
from asset_lib.definitions.report import CheckResult, LoadReport
from asset_lib.definitions.resources import Resource
from asset_lib.errors import ConfigError, Error, did_you_mean
from asset_lib.load.run import HasParts, Run, RunsItself
from asset_lib.schema import naming
from asset_lib.schema.contract import REJECTED_CHECK
from asset_lib.schema.description import CheckInfo
from asset_lib.secrets import Secrets
from asset_lib.sources.sql.selection import check_name_list

GONE_CHECK = "no_table_has_gone"


@dataclass(eq=False, repr=False, kw_only=True)
class WholeSchema(Resource, RunsItself, HasParts):
    """Loads each table in commits of its own and from a position of its own."""

    source: str
    """The function that made it, for messages."""
    schema: str | None
    excluded: Sequence[str]
    list_tables: Callable[[Context], Sequence[str]]
    resources_for: Callable[[WholeSchema, Sequence[str], Context, Run], Mapping[str, Resource]]
    """By the source's name of each table. It gets this resource, whose options may have been changed."""

    @classmethod
    def like(cls, template: Resource, **fields: Any) -> Self:
        """With those options of one table's resource that suit every table."""
        shared = {name: getattr(template, name) for name in ("write_disposition", "contract", "limit", "parallel")}
        return cls((), template.name, template.description, **shared, **fields)

    def __post_init__(self) -> None:
        self.table_name, self.reflect = "{table}", partial(_refuse_reading, self.source)
        super().__post_init__()
        of_one_table = ("primary_key", "cursor", "partition_by", "partitioned", "columns", "expectations")
        if any(getattr(self, name) for name in (*of_one_table, "version", "delete_flag", "pii")):
            raise needs_tables(self.source, "options about columns")
        if self.contract and self.contract.tables != "evolve":  # to take in new tables is what it is for
            raise needs_tables(self.source, f"a contract with tables={self.contract.tables!r}")

    def _add_step(self, kind: Any, function: Any) -> Resource:
        raise needs_tables(self.source, f"add_{kind}")

    def checks(self) -> Iterator[CheckInfo]:
        yield from super().checks()
        yield CheckInfo(GONE_CHECK, "The source still has every table that was copied.", blocking=False)

    def execute(self, run: Run) -> LoadReport:
        copies = self._copies(run)
        found = self._find(run, copies)
        gone = _gone(copies - {naming.table_name(name) for name in (*found, *self.excluded)})
        if not gone.passed:
            run.logger.warning("%s: %s", self.name, " ".join(gone.lines))
        report = self._load_each(found, run)
        report.checks[GONE_CHECK], report.cursor, report.partition = gone, None, None
        return report

    def parts(self, run: Run) -> list[tuple[Resource, Run]]:
        return [self._part(each, run) for each in self._find(run, self._copies(run)).values()]

    def _find(self, run: Run, copies: set[str]) -> Mapping[str, Resource]:
        ctx = Context(secrets=Secrets(run.secrets), log=run.log, is_trial=run.pipeline.destination.is_trial)
        run.pipeline.destination.make_way()
        with ctx.secrets.masking_errors():
            found = self.resources_for(self, self._wanted(ctx, copies), ctx, run)
        _check_table_names(found, run)
        return found

    def _part(self, resource: Resource, run: Run) -> tuple[Resource, Run]:
        own = replace(run, position_key=resource.table)
        if resource.cursor:  # by windows, a table that is found later would lack its earlier rows
            own = replace(own, window=None, partition=None)
        return replace(resource, name=self.name, contract=self.contract, limit=self.limit, parallel=self.parallel), own

    def _copies(self, run: Run) -> set[str]:
        from asset_lib.state.catalog import Catalog

        with run.pipeline.destination.read(run.pipeline.dataset) as session:
            catalog = Catalog(session)
            positions = catalog.positions(run.pipeline.name, self.name)
            return {name for each in positions.values() for name in each.tables if name in catalog.tables}

    def _wanted(self, ctx: Context, copies: set[str]) -> list[str]:
        names = [name for name in self.list_tables(ctx) if not name.startswith(naming.OUR_PREFIX)]
        for name in self.excluded:
            if name not in names and naming.table_name(name) not in copies:
                raise ConfigError(f"excluded_tables names {name!r}, which does not exist. {did_you_mean(name, names)}")
        if not (names := [name for name in names if name not in self.excluded]):
            where = f"the schema {self.schema!r}" if self.schema else "the default schema"
            raise ConfigError(
                f"{self.source} found no tables in {where}. Check the URL, schema= and the user's grants."
            )
        return names

    def _load_each(self, found: Mapping[str, Resource], run: Run) -> LoadReport:
        """A table that cannot be loaded does not hold up the others."""
        from asset_lib.load.resource_run import execute
        from asset_lib.load.scheduler import Scheduler
        from asset_lib.load.waiting_rows import waiting_rows

        def load(name: str, run: Run) -> LoadReport | Error:
            try:
                return execute(*self._part(found[name], run))
            except Error as error:
                error.args = (f"{self.name}, table {name!r}: {error}",)
                return error

        def skips(name: str) -> bool:
            """A server is away or busy, so each further table would only wait for it too."""
            return any(error.retryable for error in errors.values())

        report, loads, errors = LoadReport(self.name), dict[str, LoadReport](), dict[str, Error]()
        parts = {name: self._part(resource, run)[0] for name, resource in found.items()}
        with closing(Scheduler(run, dict.fromkeys(found, ()), parts, load, skips).outcomes()) as outcomes:
            for name, outcome in outcomes:
                if isinstance(outcome, Error):
                    errors[name] = outcome
                elif outcome:
                    loads[name] = outcome
        if errors:
            raise _first_of({name: errors[name] for name in found if name in errors})
        for name in found:
            report.absorb(loads[name])
        report.checks[REJECTED_CHECK] = waiting = waiting_rows(self, run)[0]  # also of tables that have gone
        report.rows_waiting = waiting.failed_rows
        return report


def _check_table_names(found: Mapping[str, Resource], run: Run) -> None:
    owners = {asset.table: f"the asset {asset.name!r}" for asset in run.pipeline.resources}
    for name, resource in found.items():
        if resource.table in owners:
            raise ConfigError(
                f"The table {name!r} and {owners[resource.table]} would both load into {resource.table}. "
                f"Add {name!r} to excluded_tables, and give it a resource of its own if it has none."
            )
        owners[resource.table] = f"the table {name!r}"


def _gone(tables: set[str]) -> CheckResult:
    details = tuple(f"The source no longer has {name}, or hides it from this user." for name in sorted(tables))
    advice = "Its copy stays as it was. Drop the copy, or to keep it, add the table to excluded_tables."
    return CheckResult(GONE_CHECK, len(tables), details, advice=advice if tables else "")


def _first_of(errors: Mapping[str, Error]) -> Error:
    """One that is worth a retry comes first, since the tables after it are not loaded yet."""
    first, *others = sorted(errors.values(), key=lambda error: not error.retryable)
    for error in others:
        first.add_note(str(error))
    if not first.retryable:
        first.add_note(f"Any other tables were loaded. To go without these, set excluded_tables={list(errors)}.")
    return first


def _refuse_reading(source: str, resource: Resource, ctx: Context) -> Resource:
    raise needs_tables(source, "reading its rows from another resource")


def needs_tables(source: str, what: str) -> ConfigError:
    return ConfigError(f"For {what}, {source} needs a list of tables: {source}(url, ['orders', 'customers']).")


def listed_tables(
    tables: Sequence[str] | Mapping[str, Any], excluded: Sequence[str], options: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """The options of each table that is named in place of a whole schema."""
    if not isinstance(tables, Mapping):
        check_name_list("tables", tables)
        tables = dict.fromkeys(tables)
    if not tables or not all(isinstance(own, Mapping | None) for own in tables.values()):
        raise ConfigError("tables lists at least one name, or maps each to its options: {'orders': {'name': 'sales'}}.")
    return {name: {**options, **(own or {})} for name, own in tables.items() if name not in excluded}
