"""Text is stored as it is, whatever encoding the database or the connection has."""

import psycopg
import pytest

from asset_lib.testing.warehouse import Warehouse


@pytest.mark.parametrize(("database", "option"), [("LATIN1", ""), ("UTF8", "?client_encoding=LATIN1")])
def test_other_clients_read_the_same_text(postgres, database, option):
    name = f"in_{database.lower()}"
    postgres.execute(f"create database {name} encoding '{database}' locale 'C' template template0")
    db = Warehouse(postgres.url(name) + option, "raw")
    db.load([{"city": "São"}])
    with psycopg.connect(postgres.url(name), client_encoding="UTF8") as other:
        assert other.execute("select city from raw.t").fetchall() == db.rows("select city from t") == [("São",)]
