"""A retry that is told by one pass over each table stores what matching row by row does."""

import shutil
from copy import deepcopy

import pytest

from asset_lib.testing.warehouse import Warehouse
from asset_lib.write import append

ROWS = [
    {"a": "NULL", "x": 0.0, "items": [{"n": 1, "tags": ["p", "q"]}, {"n": 2, "tags": []}]},
    {"a": None, "x": 0.0, "items": [{"n": 3, "tags": ["r"]}]},
    {"a": None, "x": 0.0, "items": [{"n": 3, "tags": ["r"]}]},
]
CHANGES = {
    "text to null": lambda rows: rows[0].update(a=None),
    "sign of zero": lambda rows: rows[1].update(x=-0.0),
    "both of two equal rows": lambda rows: [row.update(a="b") for row in rows[1:]],
    "both of two equal tags": lambda rows: [row["items"][0].update(tags=["s"]) for row in rows[1:]],
    "values swap rows": lambda rows: (rows[0].update(a=None), rows[1].update(a="NULL")),
    "new column": lambda rows: rows[2].update(b=1),
    "order of rows": lambda rows: rows.reverse(),
    "order of items": lambda rows: rows[0]["items"].reverse(),
    "item moves": lambda rows: rows[1]["items"].insert(0, rows[0]["items"].pop()),
    "tags move": lambda rows: rows[0]["items"][1].update(tags=rows[0]["items"][0].pop("tags")),
    "no tags": lambda rows: [item.pop("tags") for row in rows for item in row["items"]],
    "one row fewer": lambda rows: rows.pop(),
    "one row more": lambda rows: rows.append(rows[-1]),
}


@pytest.fixture(scope="module")
def first_try(tmp_path_factory):
    path = tmp_path_factory.mktemp("append") / "w.duckdb"
    for rows, run_id in ((ROWS[:1], "another"), (ROWS, "r")):
        Warehouse(f"duckdb:///{path}", "raw").load(deepcopy(rows), run_id=run_id)
    return path


@pytest.fixture
def answers(monkeypatch):
    given, repeats_whole = [], append._repeats_whole
    monkeypatch.setattr(append, "_repeats_whole", lambda *args: given.append(repeats_whole(*args)) or given[-1])
    return given


def test_a_whole_repeat_ends_as_matching_row_by_row_does(first_try, tmp_path, monkeypatch, answers):
    def outcome(name):
        db = Warehouse(f"duckdb:///{shutil.copy(first_try, tmp_path / name)}", "raw")
        report = db.load(deepcopy(ROWS), run_id="r")
        stored = [db.dicts(f"select * from {table} order by _al_id") for table in ("t", "t__items", "t__items__tags")]
        return report.rows_loaded, report.rows_skipped, report.changed, stored

    fast = outcome("fast.duckdb")
    assert answers == [True]
    monkeypatch.setattr(append, "_repeats_whole", lambda *args: False)
    assert fast == outcome("plain.duckdb")


@pytest.mark.parametrize("change", CHANGES)
def test_a_retry_that_has_changed_is_matched_row_by_row(first_try, tmp_path, answers, change):
    CHANGES[change](again := deepcopy(ROWS))
    Warehouse(f"duckdb:///{shutil.copy(first_try, tmp_path)}", "raw").load(again, run_id="r")
    assert answers == [False]


def test_stored_rows_that_have_no_ids_are_matched_row_by_row(duck, answers):
    duck.load([{"n": 1}], run_id="r")
    duck.execute(f"update {duck.dataset}.t set _al_id = null")
    assert duck.load([{"n": 1}], run_id="r").rows_skipped == 1
    assert answers == [False]
