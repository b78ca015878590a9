"""A retry that is told by one pass over each table stores what matching row by row does."""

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
    "none": lambda rows: None,
    "text to null": lambda rows: rows[0].update(a=None),
    "sign of zero": lambda rows: rows[1].update(x=-0.0),
    "new column": lambda rows: rows[2].update(b=1),
    "order of rows": lambda rows: rows.reverse(),
    "order of items": lambda rows: rows[0]["items"].reverse(),
    "item moves": lambda rows: rows[1]["items"].insert(0, rows[0]["items"].pop()),
    "tags move": lambda rows: rows[0]["items"][1].update(tags=rows[0]["items"][0].pop("tags")),
    "no tags": lambda rows: [item.pop("tags") for row in rows for item in row["items"]],
    "one row fewer": lambda rows: rows.pop(),
    "one row more": lambda rows: rows.append(rows[-1]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_retry_that_may_have_changed(tmp_path, monkeypatch, change):
    again = deepcopy(ROWS)
    CHANGES[change](again)

    def outcome(dataset):
        db = Warehouse(f"duckdb:///{tmp_path}/w.duckdb", dataset)
        loads = [(ROWS[:1], "another"), (ROWS, "r"), (again, "r")]
        report = [db.load(deepcopy(rows), run_id=run_id) for rows, run_id in loads][-1]
        tables = ("t", "t__items", "t__items__tags")
        stored = [
            db.dicts(f"select columns(lambda c: c <> '_al_load_id') from {name} order by _al_id") for name in tables
        ]
        return report.rows_loaded, report.rows_skipped, repr(stored)

    answers, repeats_whole = [], append._repeats_whole
    monkeypatch.setattr(append, "_repeats_whole", lambda *args: answers.append(repeats_whole(*args)) or answers[-1])
    fast = outcome("fast")
    assert answers == [change == "none"]
    monkeypatch.setattr(append, "_repeats_whole", lambda *args: False)
    assert fast == outcome("plain")
