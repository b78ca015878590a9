"""Another process holds the DuckDB file."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import duckdb
import pytest

import asset_lib as al
from asset_lib.testing.warehouse import Warehouse
from tests.stress.workers import processes, running


def hold(path, read_only, pipe):
    with duckdb.connect(path, read_only=read_only):
        pipe.send("held")
        pipe.recv()


@contextmanager
def held(db, *, read_only):
    ours, theirs = processes.Pipe()
    with ours, theirs, running(hold, db.pipeline().destination.path, read_only, theirs) as holder:
        assert ours.poll(60)
        yield holder


@pytest.mark.parametrize("read_only", [False, True], ids=["writer", "reader"])
def test_a_load_waits_for_the_file(duck, read_only):
    duck.load([{"n": 1}])
    with ThreadPoolExecutor(1) as pool:
        with held(duck, read_only=read_only):
            loading = pool.submit(duck.load, [{"n": 2}])
            assert not wait([loading], timeout=0.5).done
        loading.result()
    assert duck.column("select n from t order by n") == [1, 2]


@pytest.mark.parametrize("read_only", [False, True], ids=["writer", "reader"])
def test_past_the_limit_the_error_is_retryable_and_names_the_holder(duck, read_only):
    impatient = Warehouse(f"{duck.url}?lock_timeout=0.2", duck.dataset)
    duck.load([{"n": 1}])
    with held(duck, read_only=read_only) as holder, pytest.raises(al.DestinationError) as failure:
        impatient.load([{"n": 2}])
    assert failure.value.retryable
    for part in ("warehouse.duckdb stayed locked for 0.2 s", "?lock_timeout=", f"PID {holder.pid}"):
        assert part in str(failure.value)
    impatient.load([{"n": 2}])
    assert duck.column("select n from t order by n") == [1, 2]
