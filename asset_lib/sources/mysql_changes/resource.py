"""`mysql_changes`: its options, and the resources that it makes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack, overload

from asset_lib.definitions.context import Context
from asset_lib.definitions.options import Options
from asset_lib.definitions.probe import Probe, States
from asset_lib.definitions.resources import Resource
from asset_lib.errors import needs_extra, refuse_unknown
from asset_lib.load.run import AdaptsToRun, Run
from asset_lib.schema import naming
from asset_lib.secrets import Secrets
from asset_lib.sources.change_capture import FIXED, Captured, check_options
from asset_lib.sources.sql.connect import server_at
from asset_lib.sources.sql.selection import DatabaseUrl, TableSelection, Url, check_name_list
from asset_lib.sources.sql.table import ColumnOptions, take_column_options
from asset_lib.sources.sql.whole_schema import WholeSchema, listed_tables, needs_tables

_FOR_ANY_TABLE = ("name", "description", "schema", "write_disposition", "contract", "limit")


class ChangeOptions(Options, ColumnOptions, total=False):
    pass


@dataclass(eq=False, repr=False, kw_only=True)
class _Table(Captured, AdaptsToRun):
    source = "mysql_changes"
    database: DatabaseUrl
    selection: TableSelection
    is_one_of_many: bool

    def for_run(self, run: Run) -> Resource:
        with needs_extra("mysql"):
            from asset_lib.sources.mysql_changes.binlog import Binlog, server_of
            from asset_lib.sources.mysql_changes.capture import Reading, prepare_capture
        check_options(self.source, vars(self))  # with_options may have changed them
        ctx = Context(secrets=Secrets(run.secrets), log=run.log)
        with ctx.secrets.masking_errors():
            server = server_of(self.database, ctx)
            if self.database not in run.shared:
                run.shared[self.database] = Reading(Binlog(server), self.is_one_of_many)
            return prepare_capture(self, run.shared[self.database], self.selection)


@overload
def mysql_changes(url: Url, tables: str, **options: Unpack[ChangeOptions]) -> Resource: ...
@overload
def mysql_changes(
    url: Url,
    tables: list[str] | tuple[str, ...] | Mapping[str, ChangeOptions | None] | None = None,
    *,
    excluded_tables: Sequence[str] = (),
    **options: Unpack[ChangeOptions],
) -> list[Resource]: ...
def mysql_changes(
    url: Url, tables: Any = None, *, excluded_tables: Sequence[str] = (), **options: Unpack[ChangeOptions]
) -> Resource | list[Resource]:
    """Keeps a copy of tables, or with `scd2` their history: a snapshot first, then each change since the last run.

    `tables` is one name, a list, or a mapping to each one's options. Without it, one resource follows the whole schema.
    """
    refuse_unknown("mysql_changes", options, {*ChangeOptions.__optional_keys__, "tables", "excluded_tables"})
    check_name_list("excluded_tables", excluded_tables)
    database, schema = DatabaseUrl(url), options.get("schema")
    arguments = {"url": url, "schema": schema, "excluded": list(excluded_tables) if tables is None else None}
    label = url["secret"] if isinstance(url, Mapping) else url.rpartition("@")[2].partition("?")[0].rpartition("/")[2]
    whole = options.get("name", "database") if tables is None else None
    probe = Probe(naming.snake_case("_".join(filter(None, [label, schema, whole, "changes"]))), waiting, arguments)

    def table(name: str, own: Mapping[str, Any]) -> Resource:
        given: dict[str, Any] = {"name": name, "write_disposition": "merge", **FIXED, **own}
        refuse_unknown("mysql_changes", given, ChangeOptions.__optional_keys__)
        selection = TableSelection(name, **take_column_options(given))
        check_options("mysql_changes", given)
        given |= {"database": database, "selection": selection, "is_one_of_many": not isinstance(tables, str)}
        return _Table((), reflect=lambda resource, ctx: resource, probe=probe, **given)

    if isinstance(tables, str):
        if excluded_tables:
            raise needs_tables("mysql_changes", "excluded_tables")
        return table(tables, options)
    if tables is not None:
        return [table(name, own) for name, own in listed_tables(tables, excluded_tables, options).items()]
    return [_whole_schema(database, excluded_tables, options, table, probe)]


def _whole_schema(
    database: DatabaseUrl,
    excluded: Sequence[str],
    options: Mapping[str, Any],
    table: Callable[[str, Mapping[str, Any]], Resource],
    probe: Probe,
) -> Resource:
    if others := [name for name in options if name not in _FOR_ANY_TABLE]:
        raise needs_tables("mysql_changes", others[0])
    schema = options.get("schema")
    template = table("any", {"name": schema or "database", **options})

    def resources_for(whole: WholeSchema, names: Sequence[str], *_: object) -> dict[str, Resource]:
        own = {"schema": schema, "name": whole.name, "write_disposition": whole.write_disposition}
        return {name: table(name, own | {"table_name": naming.table_name(name)}) for name in names}

    return WholeSchema.like(
        template,
        probe=probe,
        source="mysql_changes",
        schema=schema,
        excluded=excluded,
        list_tables=lambda ctx: server_at(database, ctx).tables(schema),
        resources_for=resources_for,
    )


def waiting(ctx: Context, states: States, **arguments: Any) -> dict[str, list[str]]:
    with needs_extra("mysql"):
        from asset_lib.sources.mysql_changes.waiting import waiting
    return waiting(ctx, states, **arguments)
