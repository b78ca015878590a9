"""A table as replication sees it, and the reasons why some tables cannot be captured."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from asset_lib.errors import ConfigError
from asset_lib.schema.naming import find_path, tag
from asset_lib.sources.postgres_changes import CHANGED_AT, DELETED, VERSION
from asset_lib.sources.sql.postgres import Connection, Relation, describe, index_columns
from asset_lib.sources.sql.selection import Selection


@dataclass(frozen=True)
class CapturedTable:
    relation: Relation
    oid: int
    key: Sequence[str]
    shape: dict[str, str]
    """Digests of the `columns` and key, of the last `edits` to any column, and of the table's `file`."""

    def altered_since(self, shape: dict[str, str]) -> bool:
        """Altering a column rewrites rows without a word to replication."""
        changed = {part for part, digest in self.shape.items() if shape[part] != digest}
        # `alter column ... using` may keep the type. A new file alone is a truncate; an edit alone, a new default.
        return "columns" in changed or changed == {"edits", "file"}


def captured_table(connection: Connection, selection: Selection, chosen_key: Sequence[str]) -> CapturedTable:
    relation = describe(connection, selection)
    ((oid, file, logged, plain, identity, wal_level),) = connection.execute(
        "select oid, relfilenode, relpersistence = 'p', "
        "relkind = 'r' and not exists (select from pg_inherits where inhparent = oid), "
        "cast(relreplident as text), current_setting('wal_level') from pg_class where oid = %s",
        [relation.oid],
    )
    if wal_level != "logical":
        raise ConfigError(f"Change capture needs wal_level = logical, not {wal_level}. Set it and restart Postgres.")
    if not (plain and logged):
        raise ConfigError(
            f"{selection} is a view, is unlogged or has partitions, so replication does not tell of all its changes. "
            "Capture the tables under it, or read it with sql_table."
        )
    # Generated columns are not replicated, so they would go stale.
    stored = {
        name: rest
        for name, *rest in connection.execute(
            "select attname, xmin, attnum, atttypid, atttypmod from pg_attribute "
            "where attrelid = %s and attgenerated = ''",
            [oid],
        )
    }
    relation = replace(relation, columns=[column for column in relation.columns if column.name in stored])
    names = [column.name for column in relation.columns]
    for name in {VERSION, CHANGED_AT, DELETED}.intersection(names):
        raise ConfigError(f"{selection} has a column {name}, which change capture adds. Put it in excluded_columns.")
    key = _key(connection, selection, relation, identity, chosen_key)
    columns, edits = [(name, stored[name][1:]) for name in names], [stored[name][0] for name in names]
    return CapturedTable(relation, oid, key, {"columns": tag([key, columns]), "edits": tag(edits), "file": tag(file)})


def _key(
    connection: Connection, selection: Selection, relation: Relation, identity: str, chosen: Sequence[str]
) -> list[str]:
    # A deferrable key may repeat within a transaction, so it does not tell rows apart.
    which = "indisreplident" if identity == "i" else "indisprimary and indimmediate"
    unique, names = index_columns(connection, relation.oid, which), [column.name for column in relation.columns]
    # Checked before anything is published: Postgres refuses to update a published table that has no identity.
    if identity == "n" or not (unique or (identity == "f" and chosen)):
        raise ConfigError(
            f"{selection} has no replica identity that tells its rows apart. Give it a primary key that is not "
            f"deferrable, or run `alter table {relation.sql} replica identity full` and name one with primary_key=."
        )
    key = [(find_path(name, [(each,) for each in names]) or (name,))[0] for name in chosen or unique]
    for name in key:
        if name not in names:
            raise ConfigError(f"{selection} is keyed by {name!r}, which is not among the columns read: {names}.")
        if identity != "f" and name not in unique:
            raise ConfigError(
                f"Postgres names a deleted row by {', '.join(unique)}, not by {name!r}. Leave primary_key out, "
                f"or run `alter table {relation.sql} replica identity full`."
            )
    return key
