"""What other tools set on an Iceberg table, and what catalogs lack."""

import threading
from contextlib import contextmanager

import pytest
from flask import Flask, request
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table import CommitTableRequest, Transaction
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.transforms import BucketTransform, IdentityTransform
from werkzeug.serving import make_server

import asset_lib as al
from tests.destinations.lakes import MERGE, catalog, folder, on, outside
from tests.destinations.test_lake_commits import before_next, note

pytestmark = on("iceberg")


@contextmanager
def table(db):
    with catalog(db) as opened:
        yield opened.load_table((db.dataset, "t"))


def test_the_users_properties_stay_and_other_writers_may_retry(db):
    db.load([{"n": 1}])
    theirs = {"commit.retry.num-retries": "9", "write.metadata.delete-after-commit.enabled": "false", "team": "ops"}
    with table(db) as iceberg:
        assert "commit.retry.num-retries" not in iceberg.properties
        iceberg.transaction().set_properties(theirs).commit_transaction()
    # With their retries, the slower of two writers would apply the same record again.
    with before_next(Transaction, "commit_transaction", lambda *_: db.load([{"n": 1}], "another")):
        db.load([{"n": 2}])
    with table(db) as iceberg:
        assert theirs.items() <= iceberg.properties.items()
    assert outside(db) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("keeper", ["gc.enabled", "a branch"])
def test_snapshots_that_the_user_keeps_do_not_expire(db, monkeypatch, keeper):
    db.load([{"n": 1}])
    db.load([{"n": 2}])
    with table(db) as iceberg:
        if keeper == "gc.enabled":
            iceberg.transaction().set_properties({keeper: "false"}).commit_transaction()
        else:
            iceberg.manage_snapshots().create_branch(iceberg.current_snapshot().snapshot_id, "audit").commit()
    monkeypatch.setattr("asset_lib.destinations.lake.iceberg_snapshots._KEPT_SNAPSHOTS", 1)
    monkeypatch.setattr("asset_lib.destinations.lake.iceberg_snapshots._KEPT_MILLISECONDS", 0)
    db.load([{"n": 3}])
    with table(db) as iceberg:
        assert len(iceberg.snapshots()) == 3


def commit_to_a_branch(db):
    with table(db) as iceberg:
        if "audit" not in iceberg.refs():
            iceberg.manage_snapshots().create_branch(iceberg.current_snapshot().snapshot_id, "audit").commit()
        iceberg.append(iceberg.scan().to_arrow(), branch="audit")


@pytest.mark.slow
def test_a_branchs_snapshots_do_not_count_among_those_that_main_keeps(db, monkeypatch):
    monkeypatch.setattr("asset_lib.destinations.lake.iceberg_snapshots._KEPT_SNAPSHOTS", 2)
    monkeypatch.setattr("asset_lib.destinations.lake.iceberg_snapshots._KEPT_MILLISECONDS", 0)
    note(db, 1, "t")
    commit_to_a_branch(db)
    note(db, 2, "t")
    note(db, 3, "t")
    commit_to_a_branch(db)
    note(db, 4, "t")
    with table(db) as iceberg:
        history = ancestors_of(iceberg.current_snapshot(), iceberg.metadata)
        assert [each.summary["total-records"] for each in history] == ["4", "3"]


@pytest.mark.slow
def test_a_commit_to_a_branch_may_take_the_loads_sequence_number(db):
    db.load([{"n": 1}])
    with before_next(Transaction, "commit_transaction", lambda *_: commit_to_a_branch(db)):
        db.load([{"n": 2}])
    assert outside(db) == [{"n": 1}, {"n": 2}]


@pytest.mark.slow
def test_a_commit_that_lands_but_is_reported_as_a_conflict_keeps_its_manifests(db):
    db.load([{"n": 1}])
    # A client or proxy that gets no answer sends the request again, which then conflicts with the first.
    with before_next(SqlCatalog, "commit_table", SqlCatalog.commit_table):
        db.load([{"n": 2}])
    assert outside(db) == db.records() == [{"n": 1}, {"n": 2}]


def test_the_users_partitions_are_not_removed(db):
    db.load([{"n": 1}])
    with table(db) as iceberg:
        iceberg.update_spec().add_field("n", BucketTransform(4), "bucket").commit()
    with pytest.raises(al.DestinationError, match=r"other partitions .*\(bucket\)"):
        db.load([{"n": 2}])
    assert db.records() == [{"n": 1}]


def test_required_and_sorted_columns_are_kept(db):
    db.load([{"id": 1, "n": 1}], **MERGE)
    with table(db) as iceberg:
        iceberg.update_schema(allow_incompatible_changes=True).update_column("n", required=True).commit()
        iceberg.update_sort_order().asc("n", IdentityTransform()).commit()
    db.load([{"id": 1, "n": 2}], **MERGE)
    with pytest.raises(al.DataError, match="NOT NULL"):
        db.load([{"id": 2}], **MERGE)
    with pytest.raises(al.DestinationError, match="sort order"):
        db.load([{"id": 2, "n": 0.5}], **MERGE)
    assert outside(db) == db.records() == [{"id": 1, "n": 2}]


def test_a_table_that_a_crash_left_empty_is_filled(db):
    def crash(*_):
        raise ConnectionError

    with before_next(Transaction, "commit_transaction", crash), pytest.raises(al.DestinationError, match="committed"):
        db.load([{"n": 1}])
    assert db.records() == [{"n": 1}]
    db.load([{"n": 2}])
    assert outside(db) == [{"n": 1}, {"n": 2}]


def rest_catalog(backend):
    """A REST front for `backend` that cannot stage a table's creation."""
    app, tables = Flask("catalog"), "/v1/namespaces/<space>/tables"

    def described(iceberg):
        metadata = iceberg.metadata.model_dump(mode="json")
        return {"metadata-location": iceberg.metadata_location, "metadata": metadata}

    def error(code, message):
        return {"error": {"code": code, "type": "Refused", "message": str(message)}}, code

    for missing in (NoSuchTableError, NoSuchNamespaceError):
        app.register_error_handler(missing, lambda problem: error(404, problem))
    app.add_url_rule("/v1/config", "config", lambda: {"defaults": {}, "overrides": {}})

    @app.post("/v1/namespaces")
    def create_namespace():
        backend.create_namespace_if_not_exists(tuple(request.json["namespace"]))
        return request.json

    @app.get(tables)
    def list_tables(space):
        return {"identifiers": [{"namespace": [space], "name": name} for _, name in backend.list_tables(space)]}

    @app.post(tables)
    def create_table(space):
        asked = CreateTableRequest.model_validate_json(request.data)
        if asked.stage_create:
            return error(400, "Stage create is not supported")
        name, schema = (space, asked.name), asked.table_schema
        return described(backend.create_table(name, schema, asked.location, properties=asked.properties))

    @app.route(f"{tables}/<name>", methods=["GET", "POST"])
    def load_or_commit(space, name):
        if request.method == "POST":
            asked = CommitTableRequest.model_validate_json(request.data)
            backend.commit_table(backend.load_table((space, name)), asked.requirements, asked.updates)
        return described(backend.load_table((space, name)))

    return app


def test_a_rest_catalog_need_not_stage_tables(db):
    folder(db).parents[1].mkdir()
    with catalog(db) as backend, make_server("127.0.0.1", 0, rest_catalog(backend)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            db.url += f"?catalog=http://127.0.0.1:{server.port}"
            db.load([{"id": 1, "k": "a"}, {"id": 2, "k": "a"}], **MERGE, file_partitions="k")
            db.load([{"id": 2, "k": "b", "n": 1}], **MERGE)
            assert outside(db) == db.records() == [{"id": 1, "k": "a"}, {"id": 2, "k": "b", "n": 1}]
        finally:
            server.shutdown()
