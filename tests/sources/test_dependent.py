import asyncio
import itertools
import threading
from contextlib import closing
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

import asset_lib as al
from asset_lib.sources import dependent
from asset_lib.testing.warehouse import day, days
from tests.sources.http_server import context, records, things


def parents(data, **options):
    return al.resource(data, **{"name": "parents", "primary_key": "id", **options})


class Family:
    """Parents with the cursor values of their children, and the start that each was last asked from."""

    def __init__(self, **children):
        self.children, self.starts = children, {}

    def resource(self, **options):
        listed = parents(lambda: [{"id": name} for name in self.children])
        return dependent(listed, self.read, name="t", **{"cursor": "u", **options})

    def read(self, parent, ctx):
        self.starts[parent["id"]] = ctx.start
        return [{"id": f"{parent['id']}{u}", "u": u} for u in self.children[parent["id"]]]


def test_a_has_children_to_10_and_b_to_3_and_then_b_gains_4(db):
    children = {"a": [4, 10], "b": [3]}

    @dependent(parents([{"id": "a"}, {"id": "b"}]), cursor="u")
    def t(parent, ctx):
        yield from ({"u": u} for u in children[parent["id"]] if u >= (ctx.start or 0))

    db.pipeline(t).run()
    children["b"].append(4)
    assert db.pipeline(t).run()["t"].rows_loaded == 1
    assert db.rows("select parents_id, u from t order by 1, 2") == [("a", 4), ("a", 10), ("b", 3), ("b", 4)]


@pytest.mark.parametrize(
    ("values", "options", "start"),
    [
        (["9", "10"], {}, 10),
        (["2024-03-01T12:00:00+02:00", "2024-03-01T11:00:00Z", None], {}, datetime(2024, 3, 1, 11, tzinfo=UTC)),
        ([date(2024, 3, 5)], {"lookback": "2 days"}, date(2024, 3, 3)),
        (["b", "a"], {}, "b"),
        ([7], {"write_disposition": "replace", "initial_value": 2}, 2),
    ],
)
def test_a_parents_cursor_is_read_by_type_and_a_new_parent_starts_from_the_beginning(duck, values, options, start):
    family = Family(a=values)
    pipeline = duck.pipeline(family.resource(**options))
    pipeline.run()
    family.children = {"a": [], "new": []}
    pipeline.run()
    pipeline.run()
    assert family.starts == {"a": start, "new": options.get("initial_value")}


def test_a_window_neither_reads_nor_moves_the_cursors(duck):
    family = Family(a=[day(5)])
    pipeline = duck.pipeline(family.resource())
    pipeline.run()
    before = pipeline.state()
    family.children["a"] += [day(2), day(9)]
    assert pipeline.run(window=days(2))["t"].rows_loaded == 1
    assert (family.starts["a"], pipeline.state()) == (days(2).start, before)


def test_a_failure_or_a_limit_moves_no_cursor(duck):
    family = Family(a=list(range(200)), b=None)
    pipeline = duck.pipeline(family.resource(concurrency=1))
    with pytest.raises(TypeError):
        pipeline.run()
    family.children["b"] = [1]
    pipeline.run(limit=200)
    pipeline.run()
    assert family.starts == {"a": None, "b": None}
    assert duck.value("select count(*) from t") == 201


def test_the_cursor_may_be_made_by_a_step_and_changed_later(duck):
    family = Family(a=[3])
    resource = family.resource().add_map(lambda row: {**row, "meta": {"doubleU": row.pop("u") * 2}})
    for cursor, start in [("u", None), ("meta.doubleU", None), ("meta__double_u", None), ("meta__double_u", 6)]:
        duck.pipeline(resource.with_options(cursor=cursor)).run()
        assert family.starts == {"a": start}


def test_the_parent_is_read_whole_through_its_steps_and_left_as_it_was(duck):
    seen = []

    def listed(ctx):
        seen.append((ctx.start, ctx.window, dict(ctx.state)))
        ctx.state["read"] = True
        yield pa.table({"id": [1, 2, 2, 3], "u": [day(1)] * 4})
        yield al.Checkpoint()

    parent = parents(listed, cursor="u").add_filter(lambda row: row["id"] > 1)
    child = dependent(parent, lambda row: {"n": row["id"], "u": day(4)}, name="t", partition_by="u")
    pipeline = duck.pipeline(parent, child)
    pipeline.run("parents")
    pipeline.run("t", window=days(4))
    assert seen[1] == (None, None, {})
    assert duck.column("select n from t order by n") == [2, 3]
    assert [each["state"] for each in pipeline.state("t")] == [{}]


def test_children_may_be_arrow_tables(duck):
    child = dependent(parents(things(2)), lambda row, ctx: pa.table({"u": [5 + row["id"]]}), name="t", cursor="u")
    duck.pipeline(child).run()
    assert duck.rows("select parents_id, u from t order by 1") == [(0, 5), (1, 6)]


def test_generators_run_at_once_up_to_the_concurrency():
    together, threads = threading.Barrier(4, timeout=20), set()

    @dependent(parents(things(12)), concurrency=4)
    def child(parent):
        threads.add(threading.get_ident())
        together.wait()
        yield parent

    assert sorted(row["id"] for row in records(child)) == list(range(12))
    assert len(threads) == 4


def test_async_resources_run_at_once_on_one_loop():
    together = asyncio.Barrier(4)

    async def listed():
        for row in things(8):
            yield row

    @dependent(parents(listed), primary_key="id", concurrency=4)
    async def child(parent):
        await asyncio.wait_for(together.wait(), 20)
        yield parent

    @dependent(child)
    async def grandchild(parent, ctx):
        return [parent, parent]

    assert sorted(row["id"] for row in records(grandchild)) == sorted([*range(8)] * 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_endless_parents_and_children_stream_and_are_closed_with_the_run(is_async):
    made, running, threads = itertools.count(), set(), threading.active_count()

    def child(parent):
        running.add(parent["id"])
        try:
            while True:
                yield [{"n": next(made)} for _ in range(64)]
        finally:
            running.remove(parent["id"])

    async def async_child(parent):
        with closing(child(parent)) as pages:
            for page in pages:
                yield page

    endless = parents(lambda: ({"id": n} for n in itertools.count()))
    with closing(dependent(endless, async_child if is_async else child).read(context())) as items:
        assert len(list(itertools.islice(items, 10))) == 10
    assert next(made) <= 64 * (10 + 3 * 8)
    assert not running
    assert threading.active_count() <= threads


@pytest.mark.parametrize(
    ("parent", "function", "options", "message"),
    [
        ([{"id": 1}], lambda row: row, {}, "parent must be a resource"),
        (parents([]), lambda: things(1), {}, r"function of \(record\)"),
        (parents([]), lambda row: row, {"cursr": "u"}, "Did you mean 'cursor'"),
        (parents([]), lambda row: row, {"concurency": 2}, "Did you mean 'concurrency'"),
        (parents([]), lambda row: row, {"concurrency": 0}, "concurrency is a whole number"),
        (parents([], primary_key=()), lambda row, ctx: row, {"cursor": "u"}, "needs parent_key"),
        (parents([], pii={"user.email": "hash"}), lambda row: row, {"include_from_parent": "user"}, "personal field"),
    ],
)
def test_a_bad_definition_fails_at_once(parent, function, options, message):
    with pytest.raises(al.ConfigError, match=message):
        dependent(parent, function, name="t", **options)


@pytest.mark.parametrize(("item", "message"), [({"parents_id": 9}, "of their own"), (al.Checkpoint(), "Checkpoint")])
def test_what_a_child_cannot_yield(item, message):
    with pytest.raises(al.Error, match=message):
        records(dependent(parents(things(1)), lambda row: [item], name="t", include_from_parent="id"))


def test_a_parent_that_cannot_be_read_is_rejected(duck):
    rows = parents([{"id": 1}, al.Unreadable("2;", "line 3")])
    pipeline = duck.pipeline(dependent(rows, lambda parent: [{"of": parent["id"]}], name="t"))
    assert pipeline.run()["t"].rows_loaded == 1
    assert pipeline.rejected()["reason"].to_pylist() == ["its parent 'parents': line 3"]
