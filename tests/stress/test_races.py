"""Many writers at once, into a table that does not exist yet."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

import asset_lib as al
from tests.stress.model import Load, Model
from tests.stress.readback import assert_matches
from tests.stress.scale import sized
from tests.stress.workers import load_in_turn, processes, running

WORKERS = 8
KEYED = {"primary_key": ("id",), "cursor": "u", "partition_by": "u"}
CASES = {
    "append": {"partition_by": "u"},
    "replace": {"write_disposition": "replace", "partition_by": "u"},
    "replace-partition": {"write_disposition": "replace", "partitioned": True},
    "merge": {"write_disposition": "merge", **KEYED},
    "scd2": {"write_disposition": "scd2", **KEYED},
}


def partitions(count, options):
    """Each shares keys with the next. Columns, a wider type, a variant and a child table come on the way."""
    loads = []
    for number in range(count):
        start = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)
        records = [
            {
                "id": id_,
                "u": start + timedelta(minutes=id_),
                "n": {3: 0.5, 6: "many"}.get(number % 8, id_),
                f"column_{number // 3}": number,
                "xs": [{f"field_{number // 5}": id_, "tags": ["a", "b"] * (number % 4 == 1)}] * (id_ % 3),
            }
            for id_ in range(10 * number, 10 * number + 20)
        ]
        partition = f"{start:%Y-%m-%d}" if options.get("partitioned") else None
        loads.append(Load(records, al.Window(start, start + timedelta(days=1)), partition))
    random.Random(count).shuffle(loads)
    return loads


def assert_all_loaded(db, options, loads):
    model = Model(**options)
    for load in loads:
        model.apply(load)
    assert_matches(db, model)
    assert db.value("select count(*) from _al_loads") == len(loads)


@pytest.mark.parametrize("case", sized(["replace", "merge"], CASES))
def test_processes_backfill_a_new_table(db, case):
    options, barrier = CASES[case], processes.Barrier(WORKERS)
    db.pipeline(al.resource([], name="t", **options))  # which skips here, where a child process could not
    loads = partitions(64 if case == "replace" else sized(WORKERS, 64), options)
    with ExitStack() as stack:
        workers = [
            stack.enter_context(running(load_in_turn, db, options, loads[n::WORKERS], barrier)) for n in range(WORKERS)
        ]
        for worker in workers:
            worker.join()
    assert [worker.exitcode for worker in workers] == [0] * WORKERS
    assert_all_loaded(db, options, loads)


def in_threads(function, shares):
    barrier = threading.Barrier(len(shares))
    with ThreadPoolExecutor(len(shares)) as pool:
        list(pool.map(lambda share: function(share, barrier), shares))


@pytest.mark.parametrize("case", sized(["append"], CASES))
def test_threads_load_at_once_and_each_partition_twice(db, case):
    options = CASES[case]
    loads = [load for load in partitions(sized(4, 32), options) for _ in range(2)]
    shares = [loads[n::WORKERS] for n in range(WORKERS)]
    in_threads(lambda share, barrier: load_in_turn(db, options, share, barrier), shares)
    assert_all_loaded(db, options, loads)


def test_threads_share_a_pipeline_and_load_different_tables(db):
    names = [f"t{number}" for number in range(4)]
    pipeline = db.pipeline(*(al.resource([{"name": name, "xs": [1, 2]}], name=name) for name in names))

    def run(name, barrier):
        barrier.wait()
        pipeline.run(name)

    in_threads(run, names)
    for name in names:
        joined = f"{name} t join {name}__xs x on x._al_root_id = t._al_id"
        assert db.rows(f"select name, value from {joined} order by 2") == [(name, 1), (name, 2)]
