"""The shortcuts of a merge store, and count, what its plain way does."""

import random
from copy import deepcopy
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from asset_lib.extract import items
from asset_lib.write import equality, merge
from asset_lib.write.target import Write

MERGE = {"write_disposition": "merge", "primary_key": "id"}
KEYS = [range(9), ["", "A", "B", "a", "b", "z", "é", "😀"], [1, "1", 2, "b", None, 2.0, 3], [-0.0, 0.0, 0.5, 1.5, 2.5]]
VALUES = [
    [0.0, -0.0, float("nan"), 0.1, None],
    ["a", "A", "a ", "", "NULL", None],
    [Decimal("1.50"), Decimal("1.5"), Decimal("2"), 7, "7"],
    [datetime(2024, 1, 1, microsecond=n, tzinfo=UTC) for n in (0, 1)],
    [True, False, b"\x00", None],
    [[], [None], [None, None], [1], [1, 2], [2, 1], [0.0], [-0.0]],
    [[[1], [2]], [[1, 2]], [[2], [1]], [[], [1, 2]], [{"ys": [1]}], [{"ys": [2]}], [{"ys": []}], [{}]],
]


def outcome(db, loads, options):
    db = db.fresh()
    reports = [db.load(deepcopy(rows), **options) for rows in loads]
    tables = {
        name: [{k: repr(v) for k, v in row.items() if k != "_al_load_id" and "_al_valid" not in k} for row in rows]
        for name in reports[-1].tables
        for rows in [db.dicts(f'select * from "{name}" order by _al_id')]
    }
    return tables, [(each.rows_loaded, each.rows_skipped, each.rows_rejected, each.changed) for each in reports]


@pytest.mark.parametrize("seed", range(12))
def test_a_first_merge_that_finds_its_keys_distinct(db, monkeypatch, seed):
    chance = random.Random(seed)
    keys = list(KEYS[seed % len(KEYS)])
    # In order, in no order, and in order but for one repeat, which falls between two batches.
    keys = [keys, chance.sample(keys, len(keys)), [*keys[:2], *keys[1:]]][seed % 3]
    rows = [{"id": key, "part": 1, "u": chance.randrange(3), "xs": [n, n]} for n, key in enumerate(keys)]
    loads = [rows, [row | {"u": 1} for row in rows[::2]]]
    options = MERGE | chance.choice([{}, {"cursor": "u"}, {"primary_key": ["part", "id"]}])
    monkeypatch.setattr(items, "_FIRST_ROWS", 2)
    fast = outcome(db, loads, options)
    monkeypatch.setattr(merge, "_arrive_once_each", lambda write: False)
    assert fast == outcome(db, loads, options)


@pytest.mark.parametrize("few_rows", [0, equality.FEW_ROWS])
@pytest.mark.parametrize("disposition", ["merge", "scd2"])
def test_rows_compared_by_columns_and_by_fingerprint(db, monkeypatch, disposition, few_rows):
    chance = random.Random(few_rows)

    def values():
        return {f"x{n}": chance.choice(each) for n, each in enumerate(VALUES)} | {"whole": {"a": chance.randrange(2)}}

    first = [{"id": key, **values()} for key in range(400)]
    second = [row | dict([chance.choice(list(values().items()))]) for row in first]
    options = MERGE | {"write_disposition": disposition, "columns": {"whole": "json"}}
    monkeypatch.setattr(equality, "FEW_ROWS", few_rows)
    fast = outcome(db, [first, second], options)
    monkeypatch.setattr(Write, "own_types", False)
    assert fast == outcome(db, [first, second], options)
    loaded, skipped, _, _ = fast[1][1]
    assert loaded > skipped > 50
