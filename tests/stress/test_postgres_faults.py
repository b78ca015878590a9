"""A real server restarts, hangs up or deadlocks in the middle of a commit."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

import asset_lib as al
from asset_lib.testing.warehouse import Warehouse
from tests.servers import running_postgres
from tests.stress.model import Load, Model
from tests.stress.readback import assert_matches

OLD = Load([{"id": n, "u": 1, "xs": [{"n": 1}]} for n in range(10)], run_id="old")
NEW = Load([{"id": n, "u": 2, "new": "x", "xs": [{"n": 2}]} for n in range(5, 500)], run_id="new")
CASES = {"append": {}, "merge": {"write_disposition": "merge", "primary_key": ("id",), "cursor": "u"}}


@pytest.fixture(scope="module")
def server():
    """Not the shared one, since it is stopped; and with fsync on."""
    with running_postgres() as server:
        yield server


@pytest.fixture
def db(server):
    return Warehouse(server.url(), "raw").fresh()


@contextmanager
def surviving(db, options):
    """Yields a load for the block to break. It must fail retryably and change nothing, and then succeed."""
    model, errors = Model(**options), []

    def load():
        with pytest.raises(al.DestinationError) as failure:
            db.load(NEW.records, **options, **NEW.run_options)
        errors.append(failure.value)
        return str(failure.value)

    db.load(OLD.records, **options, **OLD.run_options)
    model.apply(OLD)
    yield load
    (error,) = errors
    assert error.retryable, error
    assert_matches(db, model)
    db.load(NEW.records, **options, **NEW.run_options)
    model.apply(NEW)
    assert_matches(db, model)


def holding(db, table):
    """A connection that makes writers of the table wait."""
    connection = psycopg.connect(db.url)
    connection.execute(f"set deadlock_timeout = '1h'; lock {db.dataset}.{table} in share mode")
    return connection


def until_waiting(server, count):
    deadline = time.monotonic() + 60
    while server.execute("select count(*) from pg_locks where not granted") != [(count,)]:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("case", "table"), [("append", "t__xs"), ("merge", "_al_loads")])
def test_a_restart_between_two_tables(db, server, case, table):
    with surviving(db, CASES[case]) as load, ThreadPoolExecutor(1) as pool:
        blocker = holding(db, table)
        try:
            loading = pool.submit(load)
            until_waiting(server, 1)
            server.stop()
        finally:
            blocker.close()
        server.start()
        loading.result()


def test_a_server_that_is_down(db, server):
    with surviving(db, {}) as load:
        server.stop()
        try:
            assert "refused" in load()
        finally:
            server.start()


def test_a_restart_while_the_source_is_read_goes_unnoticed(db, server):
    def source():
        yield {"n": 1}
        yield al.Checkpoint()
        server.stop()
        server.start()
        yield {"n": 2}

    db.load(source)
    assert db.column("select n from t order by n") == [1, 2]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("when", ["immediate", "deferred"], ids=["writing", "committing"])
def test_a_dropped_connection(db, server, case, when):
    with surviving(db, CASES[case]) as load:
        server.execute(
            f"create function {db.dataset}.hang_up() returns trigger language plpgsql as "
            "'begin perform pg_terminate_backend(pg_backend_pid()), pg_sleep(60); return null; end';"
            f"create constraint trigger hang_up after insert on {db.dataset}.t__xs deferrable initially {when} "
            f"for each row execute function {db.dataset}.hang_up()"
        )
        load()
        server.execute(f"drop function {db.dataset}.hang_up cascade")


def test_a_connection_dropped_while_waiting_for_another_load(db, server):
    with surviving(db, {}) as load, ThreadPoolExecutor(1) as pool, db.pipeline().destination.write(db.dataset, ["t"]):
        loading = pool.submit(load)
        until_waiting(server, 1)
        server.execute("select pg_terminate_backend(pid) from pg_locks where not granted")
        loading.result()


def test_a_deadlock(db, server):
    with surviving(db, {}) as load, ThreadPoolExecutor(2) as pool, holding(db, "_al_loads") as rival:
        # The gate makes the load the last to wait, so that it is the one to find the cycle.
        with holding(db, "t__xs"):
            loading = pool.submit(load)
            until_waiting(server, 1)
            closing_the_cycle = pool.submit(rival.execute, f"lock {db.dataset}.t in share mode")
            until_waiting(server, 2)
        assert "deadlock detected" in loading.result()
        closing_the_cycle.result()
