"""The built-in sources go on from release 0.1.0's state, and tables that it left wrong come right."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from asset_lib.testing.warehouse import Warehouse
from tests.formats.archives import unpack
from tests.formats.copies import lines
from tests.formats.v1 import sources


@pytest.fixture
def stored(tmp_path, monkeypatch):
    unpack(Path(__file__).parent / "sources.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return Warehouse("duckdb:///warehouse.duckdb", "raw")


@pytest.fixture
def source(postgres):
    """The source database as the release last saw it, on another server and so without its slot."""
    url = postgres.create_database(sources.DATABASE)
    sources.execute(url, sources.SOURCE + sources.EDITS)
    yield url
    ours = f"from pg_replication_slots where database = '{sources.DATABASE}'"
    postgres.execute(f"select pg_drop_replication_slot(slot_name) {ours}")
    postgres.execute(f"drop database {sources.DATABASE} with (force)")


def test_a_table_read_by_its_cursor_goes_on(stored, source):
    sources.execute(source, "insert into readings values (3, 0.75)")
    report = sources.pipeline(sources.readings(source)).run()["readings"]
    assert (report.rows_read, report.rows_loaded) == (2, 1)
    assert lines(stored, "readings", "id, value") == ["1 0.5", "2 0.25", "3 0.75"]


def test_a_table_with_both_versions_of_an_edited_row_goes_on(stored, source):
    assert lines(stored, "products", "id, rev, price") == ["1 1 1.50", "1 3 1.75", "2 2 2.50"]
    sources.execute(source, "insert into products values (3, 4, 9.99)")
    sources.pipeline(sources.products(source)).run()
    assert lines(stored, "products", "id, rev, price") == ["1 1 1.50", "1 3 1.75", "2 2 2.50", "3 4 9.99"]


def test_a_captured_table_whose_slot_is_gone_is_copied_again(stored, source):
    assert lines(stored, "customers", "id, city") == ["1 Bergen", "3 Bern"]
    # The new server's WAL must be past the stored position, or it would count as restored from a backup.
    sources.execute(source, "select pg_switch_wal()")
    sources.execute(source, "delete from customers where id = 3; insert into customers values (2, 'Pisa')")
    pipeline = sources.pipeline(sources.customers(source))
    pipeline.run()
    assert lines(stored, "customers", "id, city") == ["1 Bergen", "2 Pisa"]
    sources.execute(source, "update customers set city = 'Bari' where id = 2")
    assert pipeline.run()["customers"].rows_read == 1
    assert lines(stored, "customers", "id, city") == ["1 Bergen", "2 Bari"]


def test_an_endpoint_finds_the_cursor_of_each_parent(stored):
    notes = {1: [*sources.NOTES[1], {"id": 12, "at": "2024-03-02T00:00:00Z"}], 2: sources.NOTES[2], 3: []}
    with sources.tracker(notes) as (resources, asked):
        sources.pipeline(resources).run()
    # Just before each cursor, in case the API leaves out the rows that tie with it.
    assert asked == {1: "2024-02-29T23:59:59Z", 2: "2024-03-04T23:59:59Z", 3: None}
    assert lines(stored, "notes", "issues_id, id") == ["1 11", "1 12", "2 21"]


def test_a_grown_file_in_a_hive_folder_is_not_doubled(stored):
    sources.HIVE_FILE.write_text(sources.HIVE_TEXT + "2,2.5\n")
    sources.pipeline(sources.exports()).run()
    assert lines(stored, "exports", "id, amount") == ["1 1.5", "2 2.5"]


def test_a_cursor_stored_in_the_future_stops_no_load(stored):
    now = [
        {"id": 2, "at": "2024-03-02T00:00:00Z", "note": "fixed"},
        {"id": 3, "at": "2024-03-03T00:00:00Z", "note": "new"},
    ]

    def since(ctx):
        return [row for row in now if ctx.start is None or datetime.fromisoformat(row["at"]) >= ctx.start]

    assert sources.pipeline(sources.tickets(since)).run()["tickets"].cursor == datetime(2024, 3, 3, tzinfo=UTC)
    assert lines(stored, "tickets", "id, note") == ["1 ok", "2 fixed", "3 new"]


def test_a_key_stored_in_a_variant_column_finds_its_row(stored):
    assert lines(stored, "parts", "code, code__v_text") == ["- A8", "7 -"]
    sources.pipeline(sources.parts([{"code": 7, "count": 2}, {"code": "A8", "count": 3}])).run()
    assert lines(stored, "parts", "code, count") == ["7 2", "A8 3"]
