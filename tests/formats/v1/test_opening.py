"""Today's code sees all that release 0.1.0 stored, before it has written anything."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import asset_lib as al
from asset_lib.cli import main as cli
from tests.formats.v1 import expected, inputs
from tests.formats.v1.shop import Shop

on_lakes = pytest.mark.lakes("delta", "iceberg", "parquet")


@pytest.fixture
def command(shop, capsys):
    """Runs the command line on the shop, and returns what it printed."""
    program = shop.folder / "program.py"
    program.write_text(f"from {Shop.__module__} import Shop\npipeline = Shop({shop.url!r}).whole()\n")

    def run(name, *arguments):
        assert cli([*name.split(), str(program), *arguments]) == 0
        return capsys.readouterr().out

    return run


@on_lakes
def test_every_table_has_its_columns_and_rows(shop):
    tables = expected.TABLES | (expected.KEYED_TABLES if shop.has_keys else {})
    ours = expected.OUR_TABLES | (expected.OUR_KEYED_TABLES if shop.has_keys else set())
    assert shop.warehouse.tables() == tables.keys() | ours
    for name, (compared, others, rows) in tables.items():
        stored = shop.warehouse.dicts(f"select * from {name}")
        cells = [["-" if row[column] is None else str(row[column]) for column in compared.split()] for row in stored]
        assert (name, sorted(map(" ".join, cells))) == (name, rows)
        assert (name, set(stored[0])) == (name, {*compared.split(), *others.split()})


@on_lakes
def test_the_fixture_has_rows_in_every_table_that_the_release_can_write(shop):
    ours = expected.OUR_TABLES | (expected.OUR_KEYED_TABLES if shop.has_keys else set())
    filled = " union ".join(f"select '{name}' from {name}" for name in ours)
    assert set(shop.warehouse.column(filled)) == ours


@on_lakes
def test_times_and_json_keep_their_types(shop):
    ((instant, naive, interval, raw),) = shop.warehouse.rows('select instant, naive, "interval", raw from samples')
    assert (instant, naive) == (datetime(2024, 3, 1, 9, 0, 0, 123456, UTC), datetime(2024, 3, 1, 9))
    assert interval in (timedelta(hours=1), (0, 0, 3600 * 10**9))  # DuckDB gives months, days and nanoseconds
    assert json.loads(raw) == {"a": [1]}


@on_lakes
def test_cursors_and_state_keep_their_types(shop):
    stored = {(row["resource"], row["partition"]): row for row in shop.whole().state()}
    cursors = {key: row["cursor"] for key, row in stored.items() if row["cursor"] is not None}
    assert cursors == expected.CURSORS
    assert {key: type(cursor) for key, cursor in cursors.items()} == {k: type(v) for k, v in expected.CURSORS.items()}
    assert repr(stored["samples", None]["state"]) == repr(inputs.STATE)


@on_lakes
def test_rejected_rows_are_listed(shop):
    rows = shop.whole().rejected().select(["resource", "action", "reason", "record"]).to_pylist()
    wanted = expected.REJECTED + (expected.KEYED_REJECTED if shop.has_keys else [])
    assert sorted(tuple(row.values()) for row in rows) == wanted


@on_lakes
def test_loads_and_test_results_are_listed(shop):
    loads = shop.whole().loads(["logs", "daily", "regions"]).to_pylist()
    assert [(row["resource"], row["run_id"], row["scope"], row["rows_loaded"]) for row in loads] == [
        ("regions", None, "us", 1),
        ("regions", None, "eu", 1),
        ("daily", None, "[2024-03-02T00:00:00+00:00, 2024-03-03T00:00:00+00:00)", 1),
        ("daily", None, "[2024-03-01T00:00:00+00:00, 2024-03-02T00:00:00+00:00)", 1),
        ("logs", "night-1", "", 2),
    ]
    assert shop.lines("_al_checks", "step, check_name, status, failed_rows") == [
        "largest accepted_values_largest_shop warn 1",
        "largest not_null_largest_shop pass 0",
    ]


def test_status_shows_the_last_loads(command):
    rows = map(json.loads, command("status", "regions", "payments", "visits", "pages_seen", "--json").splitlines())
    assert {row["asset"]: (row["window"], row["loaded"], row["cursor"], row["rejected"]) for row in rows} == {
        "regions": ("us", 1, None, 0),
        "payments": (None, 1, None, 4),
        "visits": (None, 1, 2, 0),
        "pages_seen": (None, 0, None, 0),
    }


@on_lakes
def test_the_schema_is_the_one_that_the_release_exported(command):
    assert command("schema diff", "schema.json") == "No differences.\n"


def test_the_schema_file_gives_a_new_destination_the_same_columns(duck):
    rows = [{"id": 3, "user_id": 4, "userID": 5, "size": 7}]
    pipeline = duck.pipeline(
        al.resource(rows, name="shapes", contract=al.Contract(columns="freeze")),
        al.resource([], name="orders"),
        schema_file=Path(__file__).parent / "schema.json",
    )
    assert [each.name for each in pipeline.describe("orders")[0].tables] == [
        "orders",
        "orders__items",
        "orders__items__notes",
    ]
    pipeline.run("shapes")
    assert duck.records("shapes") == [{"id": 3, "size": 7, "user_id": 5, "user_id_da80": 4}]
