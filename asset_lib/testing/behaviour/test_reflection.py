"""A source that learns its key and types when a run starts."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

import asset_lib as al
from asset_lib.testing.warehouse import day, days

TYPES = {"id": "bigint", "note": "text", "price": "decimal(10,2)"}


def source(rows, types=TYPES, **options):
    def reflect(resource, ctx):
        return replace(resource, reflect=None, data=rows, primary_key="id", source_types=types)

    return al.Resource((), "t", write_disposition="merge", reflect=reflect, **options)


def types_of(report):
    return {column.name: column.type for column in report["t"].tables["t"].columns if column.name[0] != "_"}


@pytest.mark.parametrize("rows", [[], [{"id": 1, "note": day(1), "price": Decimal("1.5")}]])
def test_columns_take_the_sources_types_whatever_arrives(db, rows):
    for _ in range(2):
        assert types_of(db.pipeline(source(rows)).run()) == TYPES
    assert db.records() == rows


def test_a_type_that_changes_in_the_source_evolves(duck):
    duck.pipeline(source([{"id": 1, "price": Decimal("1.5")}])).run()
    duck.pipeline(source([{"id": 2, "price": "free"}], {**TYPES, "price": "text"})).run()
    assert duck.records() == [{"id": 1, "price": "1.5"}, {"id": 2, "price": "free"}]


def test_a_source_type_approves_nothing_and_a_replay_knows_the_key(duck):
    duck.pipeline(source([{"id": 1}])).run()
    rows, types = [{"id": 1, "new": day(1)}], {**TYPES, "new": "text"}
    assert duck.pipeline(source(rows, types, contract={"columns": "discard_row"})).run()["t"].rows_rejected == 1
    duck.pipeline(source([], types)).replay()
    assert duck.records() == rows


def test_fields_that_are_mapped_or_scrubbed_leave_no_column_behind(duck):
    rows = [{"id": 1, "note": day(1), "price": Decimal(1)}]
    mapped = source(rows).add_map(lambda row: {"id": str(row["id"]), "note": row["note"]})
    assert types_of(duck.pipeline(mapped).run()) == {"id": "text", "note": "text"}
    scrubbed = source(rows, pii={"note": "drop", "price": "hash"})
    assert types_of(duck.fresh().pipeline(scrubbed).run()) == {"id": "bigint", "price": "text"}


def test_a_numeric_cursor_is_never_given_a_window_of_times(duck):
    starts = []
    duck.pipeline(source(lambda ctx: starts.append(ctx.start) or [], cursor="id")).run(window=days(1))
    assert starts == [None]


def test_each_type_of_an_arrow_union_finds_its_column(duck):
    dates, texts = pa.array([date(2024, 3, n) for n in (1, 2, 3)]), pa.array(["a", "b", "never"])
    mixed = pa.UnionArray.from_sparse(pa.array([1, 0, 1], pa.int8()), [dates, texts])
    duck.load(pa.record_batch({"on": mixed}).slice(1))
    assert duck.records() == [{"on": date(2024, 3, 2)}, {"on__v_text": "never"}]
