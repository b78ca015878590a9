"""On Postgres the work of a load grows with its own size, whatever the planner believes. Counted in rows, not time."""

import json
import os
import re

import pytest

import asset_lib as al
from asset_lib.destinations.server.script import Script
from asset_lib.sources import files
from asset_lib.testing.warehouse import Warehouse

ROWS = 1500
MERGE = {"write_disposition": "merge", "primary_key": "id"}
HISTORY = {"write_disposition": "scd2", "primary_key": "id"}
OPTIONS = {
    "merge": MERGE,
    "versions": MERGE | {"cursor": "u"},
    "deletes": MERGE | {"cursor": "u", "delete_flag": "gone"},
    "omitted": MERGE | {"cursor": "u", "keep_omitted": True},
    "snapshots": HISTORY,
    "history": HISTORY | {"cursor": "u", "delete_flag": "gone"},
    "append": {"cursor": "id"},
    "append by a repeated value": {"cursor": "u"},
    "append in a partition": {"partitioned": True},
    "replace": {"write_disposition": "replace", "primary_key": "id", "partition_by": "id"},
}


def rows_visited(node):
    own = sum(count for name, count in node.items() if name == "Actual Rows" or name.startswith("Rows Removed"))
    return own * node["Actual Loops"] + sum(map(rows_visited, node.get("Plans", ())))


@pytest.fixture
def visits(monkeypatch):
    """For each statement on scratch or stored tables, the rows that its plan went through."""
    found, queue = {}, Script.queue

    def counting(script, sql):
        if re.match(
            r"(?s)(select|insert|delete|create temporary .* as select).*(from|join) (_al_scratch_|\"test_)", sql
        ):
            queue(script, "savepoint trial")
            explained = queue(script, f"explain (analyze, format json) {sql}")
            queue(script, "rollback to trial")
            (plan,) = json.loads(script.answer(explained).rows[0][0])
            found[sql] = max(found.get(sql, 0), rows_visited(plan["Plan"]))
        return queue(script, sql)

    monkeypatch.setattr(Script, "queue", counting)
    return found


def rows(first, count, u):
    return [{"id": n, "u": u, "gone": n % 7 == u, "s": "text", "xs": [n, u]} for n in range(first, first + count)]


@pytest.fixture
def db(postgres):
    return Warehouse(postgres.url(), f"test_{os.urandom(4).hex()}")


@pytest.mark.parametrize("name", OPTIONS)
def test_a_repeat_of_rows_that_are_newer_than_the_statistics(db, visits, name):
    for load in (rows(-4 * ROWS, 4 * ROWS, 0), rows(0, ROWS, 1), rows(0, ROWS, 1), rows(0, ROWS, 2)):
        window = al.Window(load[0]["id"], load[-1]["id"] + 1) if name == "replace" else None
        db.load(load, window=window, partition=str(load[0]["id"]) if "partition" in name else None, **OPTIONS[name])
    worst = max(visits, key=visits.get)
    assert ROWS < visits[worst] < 100 * ROWS, worst


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("name", ["merge", "versions", "deletes", "omitted", "history", "append", "replace"])
def test_a_small_load_looks_its_rows_up(db, visits, name, count):
    def load(rows):
        window = al.Window(rows[0]["id"], rows[-1]["id"] + 1) if name == "replace" else None
        return db.load(rows, window=window, **OPTIONS[name])

    load(rows(0, 20 * ROWS, 0))
    load(rows(1, 1, 0))
    visits.clear()
    repeated, changed = load(rows(12 * ROWS, count, 0)), load(rows(18 * ROWS, count, 1))
    worst = max(visits, key=visits.get)
    assert (repeated.changed, changed.changed) == (False, True)
    assert visits[worst] < 2 * ROWS, worst


def test_a_new_file_does_not_read_the_rows_of_others(db, visits, tmp_path):
    pipeline = db.pipeline(files(tmp_path / "*.csv", name="t"))
    for name, count in (("first", 20 * ROWS), ("second", 5)):
        (tmp_path / f"{name}.csv").write_text("n,m\n" + "1,2\n" * count)
        visits.clear()
        assert pipeline.run()["t"].rows_loaded == count
    assert max(visits.values()) < ROWS


def test_a_long_history_of_one_key(db, visits):
    options = OPTIONS["history"] | {"keep_omitted": True}
    for versions in (range(ROWS), [ROWS]):
        db.load([{"id": 1, "u": u, "gone": False} for u in versions], **options)
    assert max(visits.values()) < 100 * ROWS
