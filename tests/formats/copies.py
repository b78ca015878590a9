"""A copy of a fixture, to look at and to load into."""

import os

from asset_lib.testing.warehouse import Warehouse
from tests.formats.archives import URLS, restore, unpack


def open_copy(request, archive, folder):
    """Returns the URL of the copy's destination."""
    kind = archive.name.partition(".")[0]
    unpack(archive, folder)
    if kind == "postgres":
        return restore(request.getfixturevalue("postgres"), f"formats_{os.urandom(4).hex()}", folder / "dump.sql")
    return URLS[kind].format(folder=folder)


def lines(warehouse: Warehouse, table, columns="*"):
    """The rows as sorted text. A row's cells are joined by spaces, with - for a null."""
    rows = warehouse.rows(f"select {columns} from {table}")
    return sorted(" ".join("-" if value is None else str(value) for value in row) for row in rows)
