"""`postgres_changes`: its options, and the resources that it makes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack, overload

from asset_lib.definitions.context import Context
from asset_lib.definitions.options import Options
from asset_lib.definitions.probe import Probe, States
from asset_lib.definitions.report import LoadReport
from asset_lib.definitions.resources import Resource
from asset_lib.destinations.postgres.address import Address
from asset_lib.errors import ConfigError, needs_extra, refuse_unknown
from asset_lib.load.run import Run, RunsItself
from asset_lib.schema import naming
from asset_lib.sources.change_capture import FIXED, Captured, check_options
from asset_lib.sources.postgres_changes.members import Member
from asset_lib.sources.sql.connect import server_at
from asset_lib.sources.sql.selection import DatabaseUrl, TableSelection, Url, check_name_list, is_postgres
from asset_lib.sources.sql.table import ColumnOptions, take_column_options
from asset_lib.sources.sql.whole_schema import WholeSchema, listed_tables, needs_tables

if TYPE_CHECKING:
    from asset_lib.sources.postgres_changes.readers import SoleReader
    from asset_lib.sources.postgres_changes.shared_slot import SharedSlot

_SOURCE = "postgres_changes"
_FOR_ANY_TABLE = ("name", "description", "schema", "slot", "write_disposition", "contract", "limit")


class ChangeOptions(Options, ColumnOptions, total=False):
    slot: str | None


@dataclass(eq=False, repr=False, kw_only=True)
class _Table(Captured, RunsItself):
    source = _SOURCE
    database: DatabaseUrl
    selection: TableSelection
    slot: str | None
    shares_slot: bool
    reader: SoleReader | None = None
    """During a load."""

    def execute(self, run: Run) -> LoadReport:
        from asset_lib.load.resource_run import load

        with needs_extra("postgres"):
            from asset_lib.sources.postgres_changes.readers import SharingReader, SoleReader
            from asset_lib.sources.postgres_changes.shared_slot import stored_copies
        own = stored_copies(run, resource=self.name, partition_key=run.position_key or "") if run.full_refresh else []
        stored = own[0].state if own else {}
        reader = SharingReader(stored, _shared_slot(self, run)) if self.shares_slot else SoleReader(stored)
        with reader.loading():
            return load(replace(self, reader=reader), run)


@dataclass(eq=False, repr=False, kw_only=True)
class _Schema(WholeSchema):
    database: DatabaseUrl
    slot: str | None

    def execute(self, run: Run) -> LoadReport:
        _shared_slot(self, run)  # even if it finds no table
        return super().execute(run)


def _shared_slot(resource: _Table | _Schema, run: Run) -> SharedSlot:
    with needs_extra("postgres"):
        from asset_lib.sources.postgres_changes.shared_slot import SharedSlot
    assert resource.probe
    key = _SOURCE, naming.tag(resource.probe.arguments["url"]), resource.slot
    if not isinstance(shared := run.at_end.get(key), SharedSlot):
        shared = run.at_end[key] = SharedSlot(run, resource.database, resource.slot, _members(run, resource.slot))
    return shared


def _members(run: Run, slot: str | None) -> list[Member]:
    """All that the pipeline defines, whether or not this run loads them."""
    members = []
    for each in run.pipeline.resources:
        if isinstance(each, _Table) and each.shares_slot and each.slot == slot:
            members.append(Member(each.name, each.selection.schema, each.selection.table))
        elif isinstance(each, _Schema) and each.slot == slot:
            members.append(Member(each.name, each.schema, excluded=each.excluded))
    return members


Tables = list[str] | tuple[str, ...] | Mapping[str, ChangeOptions | None]


@overload
def postgres_changes(url: Url, tables: str, **options: Unpack[ChangeOptions]) -> Resource: ...
@overload
def postgres_changes(url: Url, *, table: str, **options: Unpack[ChangeOptions]) -> Resource: ...
@overload
def postgres_changes(
    url: Url, tables: Tables | None = None, *, excluded_tables: Sequence[str] = (), **options: Unpack[ChangeOptions]
) -> list[Resource]: ...
def postgres_changes(
    url: Url,
    tables: str | Tables | None = None,
    *,
    table: str | None = None,
    excluded_tables: Sequence[str] = (),
    **options: Unpack[ChangeOptions],
) -> Resource | list[Resource]:
    """Keeps a copy of each table, or with `scd2` its history: a snapshot first, then each change since the last run.

    One name gives a resource with a slot of its own. A list, or a mapping of names to their options, gives a resource
    for each, on one slot. With no `tables`, one resource captures every table that the schema has when it runs.
    """
    refuse_unknown(_SOURCE, options, {*ChangeOptions.__optional_keys__, "tables", "excluded_tables"})
    check_name_list("excluded_tables", excluded_tables)
    if table is not None and tables is not None:
        raise ConfigError("postgres_changes takes table= or tables=, not both.")
    if (name := tables if isinstance(tables, str) else table) is not None:
        if excluded_tables:
            raise needs_tables(_SOURCE, "excluded_tables")
        return _table(url, name, options, shares_slot=False)
    if tables is None:
        return [_schema(url, excluded_tables, dict(options))]
    return [_table(url, name, own) for name, own in listed_tables(tables, excluded_tables, options).items()]


def _table(url: Url, table: str, options: Mapping[str, Any], *, shares_slot: bool = True) -> Resource:
    given: dict[str, Any] = {"name": table, "write_disposition": "merge", **FIXED, **options}
    refuse_unknown(_SOURCE, given, ChangeOptions.__optional_keys__)
    database, slot = DatabaseUrl(url), given.pop("slot", None)
    selection = TableSelection(table, **take_column_options(given))
    if slot is not None and not (isinstance(slot, str) and re.fullmatch(r"[a-z0-9_]{1,63}", slot)):
        raise ConfigError(f"slot takes up to 63 lower-case letters, digits and underscores, not {slot!r}.")
    check_options(_SOURCE, given)

    def reflect(resource: Resource, ctx: Context) -> Resource:
        check_options(_SOURCE, vars(resource))  # with_options may have changed it
        _check_url(database, ctx)
        with needs_extra("postgres"):
            from asset_lib.sources.postgres_changes.capture import prepare_capture
        assert isinstance(resource, _Table)
        return prepare_capture(resource, ctx, database, selection, slot, resource.reader)

    given |= {"probe": _probe(url), "database": database}
    return _Table((), reflect=reflect, selection=selection, slot=slot, shares_slot=shares_slot, **given)


def _schema(url: Url, excluded: Sequence[str], options: dict[str, Any]) -> Resource:
    if others := [name for name in options if name not in _FOR_ANY_TABLE]:
        raise needs_tables(_SOURCE, others[0])
    database, schema = DatabaseUrl(url), options.get("schema")
    template = _table(url, "any", {"name": schema or "database", **options})

    def list_tables(ctx: Context) -> Sequence[str]:
        _check_url(database, ctx)
        return server_at(database, ctx).tables(schema)

    def resources_for(whole: WholeSchema, names: Sequence[str], *_: object) -> dict[str, Resource]:
        own = {**options, "write_disposition": whole.write_disposition}
        return {name: _table(url, name, {**own, "table_name": naming.table_name(name)}) for name in names}

    return _Schema.like(
        template,
        probe=_probe(url, template.name, whole={"schema": schema, "excluded": list(excluded)}),
        source=_SOURCE,
        schema=schema,
        excluded=excluded,
        list_tables=list_tables,
        resources_for=resources_for,
        database=database,
        slot=options.get("slot"),
    )


def _probe(url: Url, *names: str, **arguments: Any) -> Probe:
    database = Address(url).parts()["dbname"] if isinstance(url, str) else url["secret"]
    return Probe(naming.snake_case("_".join([database, *names, "changes"])), waiting, {"url": url, **arguments})


def waiting(ctx: Context, states: States, url: Url, whole: Mapping[str, Any] | None = None) -> dict[str, list[str]]:
    if isinstance(url, str) and re.search(r"://[^/]*:.*@|password=", url):
        ctx.secrets.hide(url)
    _check_url(database := DatabaseUrl(url), ctx)
    with needs_extra("postgres"):
        from asset_lib.sources.postgres_changes.waiting import waiting_in_schema, waiting_in_tables
        from asset_lib.sources.sql.postgres import PostgresServer
    server = PostgresServer(database.resolve(ctx))
    if whole:
        return {name: waiting_in_schema(server, **whole, states=tables) for name, tables in states.items()}
    return waiting_in_tables(server, states)


def _check_url(database: DatabaseUrl, ctx: Context) -> None:
    if not is_postgres(database.resolve(ctx)):
        raise ConfigError("postgres_changes needs a postgresql:// URL. For other databases, use sql_table.")
