"""Change capture from Postgres's logical replication. Drivers are imported when a run starts."""

from asset_lib.sources.postgres_changes.resource import postgres_changes

__all__ = ["postgres_changes"]
