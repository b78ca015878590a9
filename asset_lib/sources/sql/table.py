"""One table, view or query as a resource."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from asset_lib.context import Context
from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.options import Options
from asset_lib.resources import Resource
from asset_lib.schema.naming import PARTITION, find_path
from asset_lib.sources.sql.selection import Location, Selection, Url
from asset_lib.sources.sql.server import Reflection, server_at

MAX_CONNECTIONS = 32


class ColumnOptions(TypedDict, total=False):
    schema: str | None
    included_columns: Sequence[str] | None
    excluded_columns: Sequence[str] | None


class TableOptions(Options, ColumnOptions, total=False):
    query: str | None
    connections: int


def sql_table(url: Url, table: str, **options: Unpack[TableOptions]) -> Resource:
    """Reads a table or a view, or with `query`, a select that `table` names."""
    given: dict[str, Any] = {"name": table, **options}
    check_options("sql_table", given, TableOptions.__optional_keys__)
    location, connections = Location(url), given.pop("connections", 2)
    selection = Selection(table, query=given.pop("query", None), **take_column_options(given))
    if type(connections) is not int or not 1 <= connections <= MAX_CONNECTIONS:
        raise ConfigError(f"connections is a whole number from 1 to {MAX_CONNECTIONS}, not {connections!r}.")
    if not given.get("cursor"):
        given.setdefault("write_disposition", "replace")  # to append the whole table again would double it

    def reflect(resource: Resource, ctx: Context) -> Resource:
        from asset_lib.sources.sql.ranges import range_of

        found = server_at(location, ctx).reflect(selection)
        resource = completed(resource, selection, found)

        def read(ctx: Context) -> Iterator[Any]:
            return server_at(location, ctx).read(selection, range_of(resource, ctx, found.types), connections)

        return replace(resource, data=read)

    return Resource((), reflect=reflect, **given)


def check_options(source: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in set(given) - set(known):
        raise ConfigError(f"{source} has no option {name!r}. {did_you_mean(name, known)}")


def take_column_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name, None) for name in ColumnOptions.__optional_keys__}


def completed(resource: Resource, selection: Selection, found: Reflection) -> Resource:
    """The resource with the source's types, and with its key where the load has a use for one."""
    needed = resource.write_disposition in ("merge", "scd2") or resource.version
    # A row that has moved from one window to another must not end up in both.
    useful = resource.write_disposition == "replace" and (resource.cursor or resource.partition_by)
    key = resource.primary_key
    if not key and (needed or (useful and set(found.key) <= found.types.keys())):
        key = found.key
    if needed and not key:
        raise ConfigError(
            f"{selection} has no primary key, which {resource.write_disposition} needs. Name one with primary_key=."
        )
    named = [("primary_key", name) for name in key if name != PARTITION]
    named += [(option, getattr(resource, option)) for option in ("cursor", "partition_by", "version", "delete_flag")]
    for option, name in () if resource.maps_records else named:
        if name and not find_path(name, [(column,) for column in found.types]):
            raise ConfigError(
                f"Resource {resource.name!r} has {option}={name!r}, but reads no such column. "
                + did_you_mean(name, found.types, "Its columns")
            )
    types = {name: type_ for name, type_ in found.types.items() if type_}
    return replace(resource, reflect=None, primary_key=key, source_types=types)
