"""Several tables of one database: those listed, or all that it has when a run starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from asset_lib.definitions.context import Context
from asset_lib.definitions.options import Disposition, as_tuple, is_name
from asset_lib.definitions.resources import Resource
from asset_lib.errors import ConfigError, Error, did_you_mean, refuse_unknown
from asset_lib.load.run import Run
from asset_lib.schema import naming
from asset_lib.sources.sql.connect import server_at
from asset_lib.sources.sql.selection import DatabaseUrl, TableSelection, Url, check_name_list
from asset_lib.sources.sql.server import Reflection, Server
from asset_lib.sources.sql.table import TableOptions, sql_table, table_resource
from asset_lib.sources.sql.whole_schema import WholeSchema, listed_tables, needs_tables

# The others name columns, which belong to one table.
_FOR_ANY_TABLE = (
    *("name", "description", "schema", "write_disposition", "contract", "limit"),
    *("connections", "allow_row_security", "parallel"),
)


class Defaults(TypedDict, total=False):
    """Each applies to the tables that can take it."""

    write_disposition: Disposition
    cursor: str | Sequence[str]
    lookback: Any


def sql_database(
    url: Url,
    tables: Sequence[str] | Mapping[str, TableOptions | None] | None = None,
    *,
    excluded_tables: Sequence[str] = (),
    defaults: Defaults | None = None,
    **options: Unpack[TableOptions],
) -> list[Resource]:
    """A resource for each of `tables`, which may map each name to options of its own.

    With no `tables`, one resource that copies every table that the schema has when it runs, as `defaults` say.
    """
    refuse_unknown("sql_database", options, {*TableOptions.__optional_keys__, "tables", "excluded_tables", "defaults"})
    check_name_list("excluded_tables", excluded_tables)
    if tables is None:
        return [_whole_schema(url, excluded_tables, _checked(defaults or {}, options), dict(options))]
    if defaults is not None:
        raise ConfigError("defaults are for a whole schema. Beside a list of tables, give options as they are.")
    return [sql_table(url, name, **own) for name, own in listed_tables(tables, excluded_tables, options).items()]


def _checked(defaults: Defaults, options: Mapping[str, Any]) -> Defaults:
    if not isinstance(defaults, Mapping):
        raise ConfigError("defaults takes options, as in {'write_disposition': 'merge', 'cursor': 'updated_at'}.")
    refuse_unknown("defaults", defaults, Defaults.__optional_keys__)
    for name in options:
        if name in Defaults.__optional_keys__ and (defaults or name not in _FOR_ANY_TABLE):
            raise ConfigError(f"With no list of tables, give {name} as defaults={{{name!r}: {options[name]!r}}}.")
        if name not in _FOR_ANY_TABLE:
            raise needs_tables("sql_database", name)
    if not all(map(is_name, _cursors(defaults))):
        raise ConfigError("The cursor in defaults is a column's name, or a list of names to try in order.")
    return defaults


def _cursors(defaults: Defaults) -> tuple[str, ...]:
    return as_tuple(defaults.get("cursor") or ())


def _whole_schema(url: Url, excluded: Sequence[str], defaults: Defaults, options: dict[str, Any]) -> Resource:
    database, schema, cursors = DatabaseUrl(url), options.get("schema"), _cursors(defaults)
    options.setdefault("name", schema or "database")
    # Made to check the options. With a cursor, the default is to merge.
    checked = {"write_disposition": "merge" if cursors else "replace", **options, **defaults}
    template = table_resource(url, "any", checked | {"cursor": cursors[0] if cursors else None})

    def resources_for(whole: WholeSchema, names: Sequence[str], ctx: Context, run: Run) -> dict[str, Resource]:
        own: dict[str, dict[str, Any]] = {name: {"write_disposition": whole.write_disposition} for name in names}
        if defaults:
            server, hidden = server_at(database, ctx), options.get("allow_row_security", False)
            found = {name: _reflect(server, TableSelection(name, schema, allow_row_security=hidden)) for name in names}
            columns = {column for each in found.values() if each for column in each.types}
            if cursors and not (_has_any(cursors, columns) or _has_any(cursors, _former_cursors(whole, names, run))):
                raise ConfigError(f"No table has the cursor {cursors[0]!r}. {did_you_mean(cursors[0], columns)}")
            chosen = {**defaults, "write_disposition": whole.write_disposition}
            is_asked = "write_disposition" in defaults or whole.write_disposition != template.write_disposition
            own |= {name: _fitted(chosen, each, is_asked=is_asked) for name, each in found.items() if each}
        return {
            name: table_resource(url, name, options | own[name] | {"table_name": naming.table_name(name)}, names)
            for name in names
        }

    return WholeSchema.like(
        template,
        source="sql_database",
        schema=schema,
        excluded=excluded,
        list_tables=lambda ctx: server_at(database, ctx).tables(schema),
        resources_for=resources_for,
    )


def _has_any(cursors: Sequence[str], columns: set[str]) -> bool:
    return any(naming.find_name(name, columns) for name in cursors)


def _former_cursors(whole: WholeSchema, names: Sequence[str], run: Run) -> set[str]:
    """Those of the tables that have gone or are now excluded, even if their copies were dropped: no misspellings."""
    from asset_lib.state.catalog import STATE, Catalog
    from asset_lib.state.position import Position

    with run.pipeline.destination.read(run.pipeline.dataset) as session:
        catalog = Catalog(session)
        where = catalog.where(pipeline=run.pipeline.name, resource=whole.name)
        stored: dict[str, str] = dict(catalog.select(STATE, ("partition_key", "content"), where))
    former = stored.keys() - map(naming.table_name, names)
    return {column for key in former if (column := Position.decode(stored[key]).cursor_field)}


def _reflect(server: Server, selection: TableSelection) -> Reflection | None:
    """A table that cannot be read fails in its own load, which does not hold up the others."""
    try:
        return server.reflect(selection)
    except Error as error:
        if error.retryable:
            raise
        return None


def _fitted(defaults: Mapping[str, Any], table: Reflection, *, is_asked: bool) -> dict[str, Any]:
    """The defaults that a table can take. Where they would double its rows, it is replaced instead."""
    wanted, names = defaults["write_disposition"], as_tuple(defaults.get("cursor") or ())
    cursor = next((column for name in names if (column := naming.find_name(name, table.types))), None)
    can_merge = table.key and (cursor or is_asked)
    if wanted == "replace" or (wanted == "merge" and not can_merge) or (wanted == "append" and not cursor):
        return {"write_disposition": "replace"}
    return {"write_disposition": wanted, "cursor": cursor, "lookback": defaults.get("lookback") if cursor else None}
