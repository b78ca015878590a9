"""The destination lives on a small tmpfs, which really fills up."""

import os
import re
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

import asset_lib as al
from asset_lib.extract import spool
from local_servers.postgres import PostgresServer, postgres_programs
from tests.servers import require
from tests.stress.model import Load, Model
from tests.stress.readback import assert_matches
from tests.stress.scale import sized

NO_SPACE = "No space left|free disk space|could not write"
CASES = {
    "replace": {"write_disposition": "replace"},
    "append": {"cursor": "u"},
    "merge": {"write_disposition": "merge", "primary_key": ("id",), "cursor": "u"},
    "scd2": {"write_disposition": "scd2", "primary_key": ("id",), "cursor": "u"},
}


@pytest.fixture
def tmp_path():
    """Takes the place of pytest's, so that `destination` puts its files here."""
    with tempfile.TemporaryDirectory(prefix="asset-lib-disk-") as folder:
        mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m,mode=755", "none", folder], text=True)
        if mount.returncode:
            pytest.skip("needs the right to mount a tmpfs")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def postgres(tmp_path):
    require(postgres_programs(), "postgresql")
    server = PostgresServer(tmp_path)
    server.start()
    yield server
    server.stop()


@contextmanager
def filled(disk, leaving):
    with tempfile.TemporaryFile(dir=disk) as ballast:
        space = os.statvfs(disk)
        os.posix_fallocate(ballast.fileno(), 0, space.f_bavail * space.f_frsize - leaving)
        yield


def revive(db, request):
    """Postgres itself may go down with its disk."""
    if db.url.startswith("postgres"):
        server = request.getfixturevalue("postgres")
        try:
            server.execute("checkpoint")
        except psycopg.OperationalError:
            with suppress(subprocess.CalledProcessError):
                server.stop()
            server.start()


def bulky(version, count):
    extra = {f"new_{version}": 1}
    return Load([{"id": n, "u": version, **extra, "xs": [{"n": os.urandom(500).hex()}]} for n in range(count)])


@pytest.mark.parametrize("case", sized(["replace"], CASES))
def test_a_load_that_runs_out_of_space_leaves_the_old_data(db, tmp_path, case, request):
    """Leaves more room each time, so that the load fails later and later, until it fits."""
    options, old, new = CASES[case], bulky(1, 50), bulky(2, 1000)
    model, room, failures = Model(**options), 0, 0
    db.load(old.records, **options)
    model.apply(old)
    while True:
        try:
            with filled(tmp_path, leaving=room):
                db.load(new.records, **options)
            break
        except al.DestinationError as error:
            assert error.retryable, error
            failures += bool(re.search(NO_SPACE, str(error)))
        revive(db, request)
        assert_matches(db, model)
        room += sized(400_000, 50_000)
    model.apply(new)
    assert_matches(db, model)
    print(f"{failures} failures")
    assert failures > 1
    db.load(new.records, **options)
    assert_matches(db, model)


@pytest.mark.parametrize("room", sized([0], [0, 4096, 8192, 12288, 16384, 65536]))
def test_a_first_load_that_runs_out_of_space_does_not_block_the_next(db, tmp_path, room, request):
    load, model = bulky(1, 200), Model()
    with filled(tmp_path, leaving=room), pytest.raises(al.DestinationError, match=NO_SPACE) as failure:
        db.load(load.records)
    assert failure.value.retryable
    revive(db, request)
    db.load(load.records)
    model.apply(load)
    assert_matches(db, model)


def test_a_load_that_cannot_spill_says_where(tmp_path, tmp_path_factory, monkeypatch):
    destination = f"duckdb:///{tmp_path_factory.mktemp('roomy')}/warehouse.duckdb"
    pipeline = al.Pipeline("test", al.resource(bulky(1, 200).records, name="t"), destination=destination)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with filled(tmp_path, leaving=50_000), pytest.raises(al.Error, match=f"{tmp_path}: No space left") as failure:
        pipeline.run()
    assert failure.value.retryable
    assert pipeline.run()["t"].rows_loaded == pipeline.query("select * from t__xs").num_rows == 200
