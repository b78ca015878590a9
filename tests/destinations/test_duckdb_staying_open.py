"""A run keeps its DuckDB file open between quick commits, but never in anyone's way."""

import os
import subprocess
import sys
import time

import duckdb
import pytest
from duckdb import connect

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


def test_quick_commits_open_the_file_once_and_leave_it_closed(duck, opens):
    duck.pipeline([al.resource([{"n": 7}], name=name) for name in ("first", "second", "third")]).run()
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


@pytest.mark.parametrize("once", [False, True], ids=["function", "iterator"])
def test_a_source_can_read_the_same_file(duck, opens, once):
    def copied():
        yield {"n": from_this_process(duck)}

    assert after_a_commit(duck, copied() if once else copied) == [7]


def by_imported_name(duck):
    with connect(path_of(duck), read_only=True) as connection:
        return connection.sql("select n from raw.first").fetchall()[0][0]


def test_a_source_that_would_catch_the_error_finds_the_file_closed(duck, opens):
    def copied():
        try:
            return [{"n": by_imported_name(duck)}]
        except Exception:
            return [{"n": 0}]

    assert after_a_commit(duck, copied) == [7]


def test_a_source_that_hides_how_it_opens_the_file_is_started_again(duck, opens):
    openers = [from_this_process]
    assert after_a_commit(duck, lambda: [{"n": openers[0](duck)}]) == [7]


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
