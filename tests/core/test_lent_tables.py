"""Arrow tables that a resource gives all at once are neither copied nor spilled."""

import numpy as np
import pyarrow as pa
import pytest

import asset_lib as al
from asset_lib.extract import spool
from asset_lib.sources.dependent import dependent


@pytest.fixture
def spilled(monkeypatch):
    items, spill = [], spool.Spool._spill
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(spool.Spool, "_spill", lambda self, item: items.append(item) or spill(self, item))
    return items


def table(type_):
    chance = np.random.default_rng(1)
    numbers = {f"n{k}": pa.array(chance.integers(0, 99, 3000), type_, mask=chance.random(3000) < 0.1) for k in range(9)}
    return pa.table({**numbers, "text": [f"row {n:040}" for n in range(3000)]})[7:]


@pytest.mark.parametrize("form", [lambda whole: whole, lambda whole: whole.to_batches(1000)], ids=["table", "batches"])
def test_they_load_as_yielded_ones_do_with_no_spill(duck, spilled, form):
    duck.load(lambda: form(table(pa.int64())), "lent")
    assert not spilled
    duck.load(lambda: iter(table(pa.int64()).to_batches(1000)), "yielded")
    assert spilled
    assert duck.records("lent") == duck.records("yielded")


def test_columns_that_had_to_be_converted_still_count(duck, spilled):
    duck.load(table(pa.int8()))
    assert spilled


def test_a_dependent_may_fill_its_buffer_again_for_each_parent_and_its_rows_spill(duck, spilled):
    buffer = np.zeros(5000, np.int64)

    def children(parent):
        buffer[:] = parent["id"]
        return pa.table({"n": buffer})

    parents = al.resource([{"id": n} for n in range(4)], name="parents")
    duck.pipeline(dependent(parents, children, name="t", concurrency=1)).run()
    assert duck.column("select distinct n from t order by n") == [0, 1, 2, 3]
    assert spilled
