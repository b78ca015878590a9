"""A run keeps its DuckDB file open between quick commits, but never in anyone's way."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import asset_lib as al
from asset_lib.destinations.duckdb import file
from tests.models.folder import Folder, configured

COUNT = "import duckdb, sys; print(duckdb.connect(sys.argv[1], read_only=True).sql('from raw.first').fetchall()[0][0])"


@pytest.fixture
def opens(monkeypatch):
    """Whether each opening of the file was for reading. Only what a test does lets go of it."""
    seen, open_ = [], file.DatabaseFile._open
    monkeypatch.setattr(file, "IDLE_SECONDS", 600)
    monkeypatch.setattr(file, "LONGEST_HOLD_SECONDS", 600)
    monkeypatch.setattr(file.DatabaseFile, "_open", lambda *given: seen.append(given[2]) or open_(*given))
    return seen


def after_a_commit(duck, data, **options):
    pipeline = duck.pipeline(al.resource([{"n": 7}], name="first"), al.resource(data, name="second"), **options)
    pipeline.run()
    return duck.column("select n from second")


def path_of(duck):
    return duck.pipeline().destination.path


def from_another_process(duck):
    return int(subprocess.run([sys.executable, "-c", COUNT, path_of(duck)], capture_output=True, check=True).stdout)


def from_this_process(duck):
    with duckdb.connect(path_of(duck), read_only=True) as connection:
        return connection.sql("select n from raw.first").fetchall()[0][0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
def test_quick_commits_open_the_file_once_and_leave_it_closed(duck, opens):
    duck.pipeline([al.resource(lambda: [{"n": 7}], name=name) for name in ("first", "second", "third")]).run()
    assert opens == [False]
    assert [each.name for each in path_of(duck).parent.iterdir()] == ["warehouse.duckdb"]
    assert from_another_process(duck) == 7


def test_it_is_closed_during_a_slow_extract(duck):
    def slow():
        deadline = time.monotonic() + 60
        while path_of(duck).with_suffix(".duckdb.writing").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        yield {"n": from_another_process(duck)}

    assert after_a_commit(duck, slow) == [7]


def test_it_is_closed_after_each_commit_while_another_run_waits(duck, opens, monkeypatch):
    monkeypatch.setattr(file, "_WAITER_SECONDS", 600)
    path_of(duck).with_suffix(".duckdb.waiting").touch()
    assert after_a_commit(duck, lambda: [{"n": from_another_process(duck)}]) == [7]


def for_writing(duck):
    with duckdb.connect(path_of(duck)) as connection:
        return connection.sql("select n from raw.first").fetchall()[0][0]


def by_attaching(duck):
    with duckdb.connect() as connection:
        connection.execute(f"attach '{path_of(duck)}' as stored (read_only)")
        return connection.sql("select n from stored.raw.first").fetchall()[0][0]


def on_a_thread(duck):
    with ThreadPoolExecutor() as pool:
        return pool.submit(by_attaching, duck).result()


def forgiving(duck, read, calls):
    def copied():
        calls.append(read)
        try:
            yield {"n": read(duck)}
        except Exception:
            yield {"n": 0}

    return copied


@pytest.mark.parametrize("leases", [True, False], ids=["leases", "no leases"])
@pytest.mark.parametrize("read", [from_this_process, for_writing, from_another_process])
def test_a_source_that_would_catch_the_error_opens_the_file_at_its_first_try(duck, monkeypatch, read, leases):
    monkeypatch.setattr(file, "IDLE_SECONDS", 2)
    if not leases:
        monkeypatch.setattr(file.Lease, "take", lambda descriptor: None)
    assert after_a_commit(duck, forgiving(duck, read, calls := [])) == [7]
    assert len(calls) == 1


@pytest.mark.parametrize("read", [by_attaching, on_a_thread])
def test_a_source_that_is_refused_the_file_and_hides_that_is_read_again(duck, opens, read):
    assert after_a_commit(duck, forgiving(duck, read, [])) == [7]


def test_a_source_that_fails_to_attach_the_file_after_a_checkpoint_goes_on_from_there(duck, opens):
    def copied(ctx):
        if not ctx.checkpoint:
            yield from ({"n": 1}, al.Checkpoint(1))
        yield {"n": by_attaching(duck)}

    assert sorted(after_a_commit(duck, copied)) == [1, 7]


def test_an_iterator_finds_the_file_closed(duck, opens):
    assert after_a_commit(duck, forgiving(duck, by_attaching, [])()) == [7]


def test_a_source_that_is_in_its_own_way_fails(duck, opens):
    def copied():
        with duckdb.connect() as connection:
            connection.execute(f"attach '{path_of(duck)}' as one; attach '{path_of(duck)}' as two")
        return []

    with pytest.raises(duckdb.Error, match="file handle conflict"):
        after_a_commit(duck, copied)


def test_an_iterator_can_read_the_same_file_after_a_checkpoint(duck, opens):
    def copied():
        yield from ({"n": 7}, al.Checkpoint(1))
        yield {"n": from_this_process(duck)}

    assert after_a_commit(duck, copied()) == [7, 7]


def test_what_a_hook_attaches_ends_with_its_model(duck, opens, tmp_path):
    model = configured("select 1 as n", materialized="table", pre_hook="attach ':memory:' as other")
    assert list(Folder(tmp_path / "project", duck).write(a=model, b=model).run()) == ["a", "b"]


def test_a_hook_can_read_the_same_file(duck, opens):
    seen = []
    after_a_commit(duck, [{"n": 1}], on_schema_change=lambda changes: seen.append(from_this_process(duck)))
    assert seen == [7, 7]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_inherit_it(duck, opens):
    def forking():
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        yield {"n": from_another_process(duck)}

    assert after_a_commit(duck, forking) == [7]
