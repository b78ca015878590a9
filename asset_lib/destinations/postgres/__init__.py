"""Postgres. Its driver is imported on first use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from asset_lib.destinations.base import Destination
from asset_lib.destinations.postgres.address import Address
from asset_lib.destinations.postgres.pool import Pool
from asset_lib.destinations.session import Session
from asset_lib.errors import needs_extra
from asset_lib.schema.capabilities import Capabilities

if TYPE_CHECKING:
    import pyarrow as pa


class Postgres(Destination):
    kind = "postgres"
    capabilities = Capabilities(
        nul_in_text=False,
        max_columns=1590,  # 1600, less our own
        reserved_columns=frozenset({"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}),
        dialect="postgres",
        most_rows_to_scan=1_000_000,
        scans_views=False,
        parallel_builds=True,
    )

    def __init__(self, url: str) -> None:
        self._address, self._pool = Address(url), Pool()

    def staying_connected(self) -> AbstractContextManager[None]:
        return self._pool.keeping()

    def read(self, dataset: str) -> AbstractContextManager[Session]:
        return self._transaction(dataset, None)

    def write(self, dataset: str, locks: Sequence[str]) -> AbstractContextManager[Session]:
        return self._transaction(dataset, locks)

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
    def _transaction(self, dataset: str, locks: Sequence[str] | None) -> Iterator[Session]:
        with needs_extra("postgres"):
            import psycopg

        from asset_lib.destinations.postgres.connection import Connection
        from asset_lib.destinations.postgres.relations import RelationSession

        with self._address.translating(psycopg.Error):
            connection = self._pool.take() or Connection(self._address.url)
            try:
                session = RelationSession(connection, dataset, locks)
                yield session
                session.commit()
            except BaseException:
                connection.close()  # which rolls back
                raise
            self._pool.give_back(connection)

    def __repr__(self) -> str:
        return f"Postgres({self._address})"
