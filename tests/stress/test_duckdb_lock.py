"""Another process holds the DuckDB file."""

import fcntl
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import duckdb
import psutil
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


@pytest.mark.skipif(sys.platform != "linux", reason="needs file leases")
@pytest.mark.parametrize("dataset", ["raw", "warehouse"])
def test_a_commit_made_while_another_load_opens_the_file_is_kept(duck, dataset):
    """A lease stops the slow load just before it locks the file, as a busy machine may."""
    db = Warehouse(duck.url, dataset)
    db.load([{"n": 1}])
    with db.pipeline().destination.path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # ignored, unlike SIGIO
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        with running(db.load, [{"n": 3}]) as slow:
            while slow.is_alive() and fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_RDLCK:
                time.sleep(0.01)
            process = psutil.Process(slow.pid)
            process.suspend()
            while process.status() != psutil.STATUS_STOPPED:
                time.sleep(0.01)
            file.close()
            db.load([{"n": 2}])
            process.resume()
            slow.join()
    assert slow.exitcode == 0
    assert db.column("select n from t order by n") == [1, 2, 3]
    assert db.value("select current_setting('temp_directory')") == f"{file.name}.tmp"
