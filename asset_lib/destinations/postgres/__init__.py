"""Postgres. Its drivers are imported on first use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from asset_lib.destinations.base import Capabilities, Destination, Session
from asset_lib.destinations.postgres.address import Address
from asset_lib.errors import needs_extra

if TYPE_CHECKING:
    import pyarrow as pa

    from asset_lib.destinations.postgres.session import PostgresSession


class Postgres(Destination):
    kind = "postgres"
    capabilities = Capabilities(
        nul_in_text=False,
        max_columns=1590,  # 1600, less our own
        reserved_columns=frozenset({"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}),
        dialect="postgres",
        parallel_builds=True,
    )

    def __init__(self, url: str) -> None:
        self._address = Address(url)

    @contextmanager
    def read(self, dataset: str) -> Iterator[Session]:
        with self._session(dataset, "repeatable read, read only") as session:
            yield session

    @contextmanager
    def write(self, dataset: str, locks: Sequence[str]) -> Iterator[Session]:
        # Each statement must see what was committed while this one waited for its locks.
        with self._session(dataset, "read committed") as session:
            session.lock(locks)
            session.create_dataset()
            yield session
            session.commit()

    def query(self, sql: str, dataset: str) -> pa.Table:
        with needs_extra("postgres"):
            from asset_lib.destinations.postgres.query import read_only_query
        return read_only_query(self._address, sql, dataset)

    def lineage_name(self, dataset: str, table: str) -> tuple[str, str]:
        with needs_extra("postgres"):
            from psycopg.conninfo import conninfo_to_dict
        given = conninfo_to_dict(self._address.url)
        database = given.get("dbname") or given.get("user")
        server = f"{given.get('host') or 'localhost'}:{given.get('port') or 5432}"
        return f"postgres://{server}", f"{database}.{dataset}.{table}"

    @contextmanager
    def _session(self, dataset: str, isolation: str) -> Iterator[PostgresSession]:
        with needs_extra("postgres"):
            from adbc_driver_postgresql import dbapi

        from asset_lib.destinations.postgres.relations import RelationSession

        with (
            self._address.translating(dbapi.Error),
            dbapi.connect(self._address.url) as connection,
            connection.cursor() as cursor,
        ):
            yield RelationSession(connection, cursor, dataset, isolation)

    def __repr__(self) -> str:
        return f"Postgres({self._address})"
