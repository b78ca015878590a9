"""The dataset's log: crashes between two tables' commits, races at chosen moments, and its upkeep."""

import json
from contextlib import contextmanager

import pytest

import asset_lib as al
from asset_lib.destinations import LostRace, Rows
from asset_lib.destinations.lake import commit, log
from asset_lib.destinations.lake.dataset import Dataset
from asset_lib.destinations.lake.session import LakeSession
from tests.destinations.lakes import FORMATS, LAKES, MERGE, catalog, folder, kind, live_files, on, outside

REPLACE = {"write_disposition": "replace"}
FAMILY = "select id, value from t join t__xs x on x._al_root_id = t._al_id order by 1"


@contextmanager
def before_next(owner, method, action):
    """Runs `action` once, ahead of the method's next call."""
    original = getattr(owner, method)
    with pytest.MonkeyPatch.context() as patch:

        def interrupted(*arguments):
            patch.undo()
            action(*arguments)
            return original(*arguments)

        patch.setattr(owner, method, interrupted)
        yield


@contextmanager
def crashing_before(table):
    original = Dataset._publish_table

    def publish(self, record, name):
        if name == table:
            raise ConnectionError("gone")
        original(self, record, name)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(al.DestinationError, match="is committed") as error:
        patch.setattr(Dataset, "_publish_table", publish)
        yield
    assert error.value.retryable


@on(*LAKES)
def test_a_crash_between_child_and_parent_shows_whole_in_a_query_and_heals(db):
    db.load([{"id": 1, "xs": [1]}], **REPLACE, cursor="id")
    with crashing_before("t"):
        db.load([{"id": 2, "xs": [2]}], **REPLACE, cursor="id")
    assert (outside(db), outside(db, "t__xs")) == ([{"id": 1}], [{"value": 2}])
    assert db.rows(FAMILY) == [(2, 2)]
    db.load([{"n": 1}], "another")
    assert (outside(db), outside(db, "t__xs"), db.rows(FAMILY)) == ([{"id": 2}], [{"value": 2}], [(2, 2)])


@on(*LAKES)
def test_a_first_load_that_crashed_after_its_commit_is_not_doubled(db):
    with crashing_before("t__xs"):
        db.load([{"id": 1, "xs": [1]}], run_id="a")
    assert db.rows(FAMILY) == [(1, 1)]
    assert db.load([{"id": 1, "xs": [1]}], run_id="a").rows_skipped == 1
    assert (outside(db), outside(db, "t__xs")) == ([{"id": 1}], [{"value": 1}])


@on(*LAKES)
@pytest.mark.parametrize("first", [True, False])
def test_a_slow_writer_does_not_apply_its_record_over_a_later_one(db, first):
    if not first:
        db.load([{"id": 0}], **REPLACE)
    with db.pipeline().destination.read(db.dataset) as session:
        format_ = type(session.pinned.format)
    with before_next(format_, "commit", lambda *_: db.load([{"id": 2}], **REPLACE)):
        db.load([{"id": 1}], **REPLACE)
    assert outside(db) == db.records() == [{"id": 2}]


@on(*FORMATS)
def test_a_reader_stays_at_its_record_while_loads_go_on(db):
    db.load([{"id": 1, "xs": [1]}], **MERGE)
    with db.pipeline().destination.read(db.dataset) as session:
        db.load([{"id": 1, "new": 0.5, "xs": [0.5]}], **MERGE)
        assert session.fetch(f"select value from {session.table('t__xs')}") == [(1,)]
        assert session.fetch(f"select _al_id from {session.table('t')}") == [(1,)]


@on("parquet")
def test_a_query_starts_again_if_its_files_are_replaced(db):
    db.load([{"id": 1, "xs": [1]}], **REPLACE)
    with before_next(LakeSession, "arrow", lambda *_: db.load([{"id": 2, "xs": [2]}], **REPLACE)):
        assert db.rows(FAMILY) == [(2, 2)]


@on("delta")
def test_the_loser_of_a_race_commits_again_without_reading_its_source_again(db):
    reads = []

    def source():
        reads.append(1)
        yield {"id": 1, "by": "loser"}

    with before_next(log.Log, "put", lambda *_: db.load([{"id": 1, "by": "winner"}, {"id": 2}], **MERGE)):
        db.load(source, **MERGE)
    assert (outside(db), len(reads)) == ([{"id": 2}, {"id": 1, "by": "loser"}], 1)
    assert len(list(folder(db).glob("*.parquet"))) == 3  # the first try's file is gone


@on("delta")
def test_a_load_of_another_table_costs_no_second_try(db):
    def load(name, cursor):
        return db.load([{"u": cursor}], name, cursor="u")

    for cursor in (1, 2):
        with before_next(log.Log, "put", lambda *_, cursor=cursor: load("other", 10 * cursor)):
            pipeline, tries = db.pipeline(al.resource([{"u": cursor}], name="t", cursor="u")), []
            write = pipeline.destination.write
            pipeline.destination.write = lambda *given, tries=tries, write=write: tries.append(1) or write(*given)
            pipeline.run()
        assert len(tries) == 1
    both = db.pipeline(*(al.resource([], name=name, cursor="u") for name in ("t", "other")))
    assert [state["cursor"] for state in both.state()] == [2, 20]
    assert db.rows("select (select count(*) from _al_loads), count(*) from _al_schemas") == [(4, 2)]
    assert outside(db, "other") == [{"u": 10}, {"u": 20}]


def note(db, number, table="_al_notes"):
    def work(session):
        if table not in session.tables():
            session.create_table(table, {"n": "bigint"})
        if table == "_al_notes":
            session.delete(table, "true")
        session.append(table, Rows.of({"n": "bigint"}, [{"n": number}]))

    db.pipeline().destination.transact(db.dataset, [table], work)


@pytest.fixture
def short_log(monkeypatch):
    monkeypatch.setattr(log, "KEPT", 4)
    monkeypatch.setattr(log, "_TRIM_EVERY", 2)


@on("delta")
def test_the_log_and_its_files_stay_bounded(db, short_log):
    note(db, 7, "_al_old")
    for number in range(21):
        note(db, number)
    assert len(list(folder(db, "_al_log/records").iterdir())) == 5
    assert len(list(folder(db, "_al_log/tables").rglob("*.parquet"))) == 9
    assert db.rows("select * from _al_notes, _al_old") == [(20, 7)]


@on("delta")
def test_a_writer_whose_number_was_trimmed_does_not_think_it_won(db, short_log):
    with (
        before_next(log.Log, "put", lambda *_: [note(db, number) for number in range(8)]),
        pytest.raises(al.DestinationError, match="stalled") as error,
    ):
        db.load([{"n": 1}])
    assert error.value.retryable and "t" not in db.tables()
    with pytest.raises(LostRace), db.pipeline().destination.write(db.dataset, []) as session:
        session.create_table("t", {"n": "bigint"})
        for number in range(4):
            note(db, number)


@on(*FORMATS)
def test_small_files_are_merged(db, monkeypatch):
    monkeypatch.setattr(commit, "_FILES_TO_MERGE", 4)
    for number in range(10):
        note(db, number, "t")
    assert len(live_files(db)) == 1
    assert sorted(db.column("select n from t")) == list(range(10))
    if kind(db) == "delta":
        commits = [path.read_text() for path in folder(db).glob("_delta_log/*.json")]
        actions = [json.loads(line) for text in commits for line in text.splitlines()]
        assert {action["remove"]["dataChange"] for action in actions if "remove" in action} == {False}
        assert list(folder(db).glob("_delta_log/*.checkpoint.parquet"))
    else:
        with catalog(db) as opened:
            snapshots = opened.load_table((db.dataset, "t")).snapshots()
        assert {snapshot.summary.operation.value for snapshot in snapshots} == {"append", "replace"}


@on("iceberg")
def test_old_iceberg_snapshots_expire(db, monkeypatch):
    monkeypatch.setattr("asset_lib.destinations.lake.iceberg_snapshots._KEPT_SNAPSHOTS", 2)
    monkeypatch.setattr("asset_lib.destinations.lake.iceberg_snapshots._KEPT_MILLISECONDS", 0)
    for number in range(4):
        note(db, number, "t")
    with db.pipeline().destination.read(db.dataset) as session:
        assert len(session.open("t").base.native.snapshots()) == 2
    assert sorted(db.column("select n from t")) == [0, 1, 2, 3]


@on("delta")
def test_a_load_that_needs_more_memory_gets_it_or_says_so(db, monkeypatch):
    rows = [{f"c{n}": "x" for n in range(300)}]
    with pytest.raises(al.DestinationError, match="memory_limit"):
        db.pipeline(al.resource(rows, name="t")).with_destination(f"{db.url}?memory_limit=1MB").run()
    monkeypatch.setattr("asset_lib.destinations.lake._BYTES_PER_THREAD", 10**6)
    assert db.load(rows).rows_loaded == 1
