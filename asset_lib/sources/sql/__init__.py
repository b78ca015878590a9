"""Tables and queries of SQL databases. Drivers are imported when a run starts."""

from asset_lib.sources.sql.database import sql_database
from asset_lib.sources.sql.table import sql_table

__all__ = ["sql_database", "sql_table"]
