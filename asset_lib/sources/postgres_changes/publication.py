"""The publication of one captured table, and keeping it from breaking the application's writes."""

from __future__ import annotations

from typing import Any

from psycopg import errors
from psycopg.sql import quote as literal

from asset_lib.destinations.postgres.dialect import quote
from asset_lib.errors import ConfigError
from asset_lib.sources.sql.postgres_catalog import Connection, Relation

_ALL_CHANGES = "pubinsert and pubupdate and pubdelete and pubtruncate"
_OWNER = "asset-lib: the slot of this name feeds "
PUBLISHES_GENERATED = 180000
"""From this server version on, a publication can send stored generated columns, and must if they identify a row."""


class Publication:
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name

    def publish(self, table: Relation) -> int:
        """Returns the id of the table's place in the publication. With a new one, changes may have been missed."""
        connection, name = self._connection, quote(self.name)
        found = self._tables()
        if not found:
            new = connection.info.server_version >= PUBLISHES_GENERATED
            options = " with (publish_generated_columns = stored)" if new else ""
            connection.execute(f"create publication {name} for table only {table.sql}{options}")
        elif [oid for oid, *_ in found] == [None] and found[0][2]:  # its table was dropped or withdrawn
            self._enable_generated_columns()
            connection.execute(f"alter publication {name} add table only {table.sql}")
        found = self._tables()
        if len(found) != 1 or found[0][0] != table.oid or not found[0][2]:
            raise ConfigError(
                f"The publication {self.name} must send every change of {table.sql}, whole, and of no "
                f"other table. Give each table its own slot=, or run `drop publication {name}`."
            )
        self._enable_generated_columns()
        return int(found[0][1])

    def _tables(self) -> list[Any]:
        # Row filters and column lists came with version 15.
        whole = "coalesce(to_json(r) ->> 'prqual', to_json(r) ->> 'prattrs') is null"
        return self._connection.execute(
            f"select prrelid, r.oid, {_ALL_CHANGES} and not puballtables and {whole} from pg_publication p "
            "left join pg_publication_rel r on prpubid = p.oid where pubname = %s",
            [self.name],
        ).fetchall()

    def _enable_generated_columns(self) -> None:
        is_possible = self._connection.info.server_version >= PUBLISHES_GENERATED and self.is_alterable()
        if is_possible and not self._sends_generated_columns():
            self._connection.execute(f"alter publication {quote(self.name)} set (publish_generated_columns = stored)")

    def can_send_generated(self) -> bool:
        """Whether it sends them, or `publish` would make it."""
        return not self._tables() or self.is_alterable() or self._sends_generated_columns()

    def _sends_generated_columns(self) -> bool:
        return bool(self._value("to_json(p) ->> 'pubgencols' = 's'"))

    def is_alterable(self) -> bool:
        return bool(self._value("pg_has_role(pubowner, 'usage')"))

    def withdraw(self, table: Relation) -> str:
        """Takes out a table that cannot be updated while it is published. Returns what to tell the user of that."""
        if [oid for oid, *_ in self._tables()] != [table.oid]:
            return ""
        statement = f"alter publication {quote(self.name)} drop table only {table.sql}"
        try:
            self._connection.execute(statement)
        except errors.InsufficientPrivilege:
            return f" Postgres refuses its updates and deletes until you do, or run `{statement}`."
        return f" It was taken out of the publication {self.name}, since Postgres would refuse its updates and deletes."

    def owner(self) -> str | None:
        """The `ctx.target` that the slot of the same name feeds, as the publication's comment records it."""
        comment = self._value("obj_description(oid, 'pg_publication')") or ""
        return comment.removeprefix(_OWNER) if comment.startswith(_OWNER) else None

    def set_owner(self, target: str) -> None:
        self._connection.execute(f"comment on publication {quote(self.name)} is {literal(_OWNER + target)}")

    def _value(self, expression: str) -> Any:
        found = self._connection.execute(f"select {expression} from pg_publication p where pubname = %s", [self.name])
        return (found.fetchone() or [None])[0]
