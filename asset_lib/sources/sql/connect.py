"""Picks the `Server` for a URL. Its driver is imported only then."""

from __future__ import annotations

from asset_lib.definitions.context import Context
from asset_lib.errors import needs_extra
from asset_lib.sources.sql.selection import DatabaseUrl, is_postgres
from asset_lib.sources.sql.server import Server


def server_at(database: DatabaseUrl, ctx: Context) -> Server:
    url = database.resolve(ctx)
    if is_postgres(url):
        with needs_extra("postgres"):
            from asset_lib.sources.sql.postgres import PostgresServer
        return PostgresServer(url)
    with needs_extra("mysql" if url.startswith(("mysql", "mariadb")) else "sql"):
        from asset_lib.sources.sql.alchemy import AlchemyServer
    return AlchemyServer(url, ctx.secrets)
