"""The file that a kill leaves when it cuts one of a checkpoint's writes short. Random kills meet this rarely."""

import json
import shutil
import subprocess
import sys

import duckdb
import pytest

import asset_lib as al
from asset_lib.testing.warehouse import Warehouse

HEADERS, BLOCK, PAGE = 3 * 4096, 256 * 1024, 4096


def crashed_copy(duck, folder):
    """The files as they are during a write, with only the first page of each block that it goes on to change."""
    duck.load([{"c0": 0, "c1": 1}])
    destination = duck.pipeline().destination
    with destination.write(duck.dataset, []) as session:
        shutil.copytree(destination.path.parent, folder)
        session.insert("t", ["c1"], "select 7")
    path = folder / destination.path.name
    torn, finished = bytearray(path.read_bytes()), destination.path.read_bytes()
    for start in range(HEADERS, min(len(torn), len(finished)), BLOCK):
        torn[start : start + PAGE] = finished[start : start + PAGE]
    path.write_bytes(torn)
    return Warehouse(f"duckdb:///{path}", duck.dataset), path


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("crashed") / "copy"


@pytest.mark.parametrize("first", ["read", "load"])
def test_a_torn_block_is_mended(duck, folder, first):
    crashed, path = crashed_copy(duck, folder)
    if first == "read":
        assert crashed.column("select c1 from t") == [1]
    crashed.load([{"c1": 2}])
    assert list(folder.iterdir()) == [path]
    with duckdb.connect(path) as connection:
        assert [row[1] for row in connection.sql("select * from raw.t order by c1").fetchall()] == [1, 2]


def test_a_block_that_duckdb_reads_only_later_is_mended(duck, tmp_path):
    destination = duck.pipeline().destination
    with duckdb.connect() as connection:  # many row groups make much metadata, which opening does not read
        columns = ", ".join(f"true as c{n}" for n in range(100))
        connection.execute(
            f"attach '{destination.path}' as file (row_group_size 2048); "
            f"create table file.long as select {columns} from range(100 * 2048); "
            f"create table file.gone as select {columns} from range(2048); checkpoint file; "
            f"drop table file.gone; create schema file.{duck.dataset}"
        )
    note = tmp_path / f"{destination.path.name}.writing"
    with destination.write(duck.dataset, []):
        at_risk = note.read_text()
    whole = destination.path.read_bytes()
    blocks = json.loads(at_risk)["blocks"]
    assert len(blocks) > 1
    for start in (block["offset"] for block in blocks):
        destination.path.write_bytes(whole[:start] + b"bad sum!" + whole[start + 8 :])
        note.write_text(at_risk)
        duck.value("select 1")
        assert destination.path.read_bytes() == whole


def test_damage_that_no_killed_load_explains_is_an_error(duck, folder):
    crashed, path = crashed_copy(duck, folder)
    (folder / f"{path.name}.writing").unlink()
    with pytest.raises(al.DestinationError, match="checksum") as failure:
        crashed.dicts("select * from t")
    assert not failure.value.retryable


@pytest.mark.parametrize("view_made", ["before the kill", "after the kill"])
def test_damage_is_not_taken_for_a_killed_loads(duck, tmp_path, view_made):
    duck.load([{"n": 1}])
    path, view = duck.pipeline().destination.path, "create view raw.price as select 'price=100' as v"
    note = tmp_path / f"{path.name}.writing"
    if view_made == "before the kill":
        duck.execute(view)
    with duck.pipeline().destination.write(duck.dataset, []):
        left = note.read_text()
    if view_made == "after the kill":
        duck.execute(view)
    note.write_text(left)
    path.write_bytes(damaged := path.read_bytes().replace(b"price=100", b"price=900"))
    with pytest.raises(al.DestinationError, match="checksum"):
        duck.value("select v from price")
    assert path.read_bytes() == damaged


def test_mending_keeps_the_lock_of_the_users_own_connection(duck, tmp_path):
    duck.load([{"n": 1}])
    path = duck.pipeline().destination.path
    (tmp_path / f"{path.name}.writing").write_text("{")
    with duckdb.connect(path) as mine:
        mine.execute("begin; create table notes as select 1 as n")
        duck.load([{"n": 2}])
        mine.execute("commit")
        lock = "import fcntl, sys; fcntl.lockf(open(sys.argv[1]), fcntl.LOCK_SH | fcntl.LOCK_NB)"
        assert (
            "BlockingIOError" in subprocess.run([sys.executable, "-c", lock, path], capture_output=True).stderr.decode()
        )
    assert duck.column("select n from raw.t order by n") == [1, 2]
