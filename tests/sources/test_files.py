"""Which files a run reads, and what becomes of their rows."""

import bz2
import gzip
import lzma
import os
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest

import asset_lib as al
from asset_lib.sources import files
from asset_lib.testing.warehouse import day, days
from tests.sources.http_server import Reply, serving


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text, modified=None):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    if modified:
        os.utime(path, (modified, modified))


def pipeline_of(db, glob="in/*", **options):
    return db.pipeline(files(glob, name="t", **options))


def test_a_new_file_is_loaded_whatever_its_modified_time(db):
    pipeline = pipeline_of(db)
    write("in/b.csv", "id\n1\n", modified=2_000_000_000)
    assert pipeline.run()["t"].rows_loaded == 1
    write("in/a.csv", "id\n2\n", modified=1_000_000_000)
    assert pipeline.run()["t"].rows_read == 1
    assert pipeline.run()["t"].rows_read == 0
    assert db.records() == [{"id": 1, "source_file": "in/b.csv"}, {"id": 2, "source_file": "in/a.csv"}]


def test_a_changed_file_takes_the_place_of_its_rows_on_request(db):
    pipeline = pipeline_of(db, on_overwrite="replace")
    write("in/a.jsonl", '{"id":1,"xs":[1]}\n{"id":2}\n', modified=1_000_000_000)
    write("in/b.jsonl", '{"id":9}\n')
    pipeline.run()
    write("in/a.jsonl", '{"id":1,"xs":[5]}\n{"id":3}\n', modified=1_000_000_000)  # the same size and time
    assert pipeline.run()["t"].rows_read == 2
    assert db.column("select id from t order by 1") == [1, 3, 9]
    assert db.column("select value from t__xs") == [5]


def test_a_touched_file_does_not_undo_a_later_one(duck):
    pipeline = pipeline_of(duck, primary_key="id", write_disposition="merge")
    write("in/1.csv", "id,v\n1,old\n")
    write("in/2.csv", "id,v\n1,new\n")
    pipeline.run()
    write("in/1.csv", "id,v\n1,old\n", modified=2_000_000_000)
    assert pipeline.pending() == {"t": []}
    assert pipeline.run()["t"].rows_read == 0
    assert duck.column("select v from t") == ["new"]


def test_rows_do_not_double_after_a_sample_a_reset_or_a_move(duck):
    write("v1/a.csv", "id\n1\n2\n")
    first = pipeline_of(duck, "v1/*.csv")
    first.run(limit=1)
    first.run()
    first.reset_state()
    first.run()
    write("v2/a.csv", "id\n1\n2\n")
    moved = pipeline_of(duck, "./v2/*.csv")
    assert moved.run()["t"].rows_read == 0
    assert duck.column("select id from t order by 1") == [1, 2]
    write("v2/a.csv", "id\n1\n2\n3\n")
    moved.run()
    write("v3/a.csv", "id\n4\n")  # other content in another folder is another file
    pipeline_of(duck, "v3/*.csv").run()
    assert duck.rows("select id, source_file from t where id > 2 order by 1") == [(3, "v1/a.csv"), (4, "v3/a.csv")]


def test_parallel_runs_load_each_file_once(duck):
    write("in/a.csv", "id\n1\n")
    both_read = threading.Barrier(2)
    racing = duck.pipeline(files("in/*", name="t").add_filter(lambda record: both_read.wait(60) >= 0))
    with ThreadPoolExecutor(2) as pool:
        errors = [run.exception() for run in [pool.submit(racing.run), pool.submit(racing.run)]]
    assert {type(error) for error in errors} == {type(None), al.StateConflict}
    assert racing.run()["t"].rows_read == 0
    assert duck.column("select id from t") == [1]


def test_replace_reads_every_file(duck):
    pipeline = duck.pipeline(files("in/*", name="t").with_options(write_disposition="replace"))
    write("in/a.csv", "id\n1\n")
    pipeline.run()
    write("in/b.csv", "id\n2\n")
    pipeline.run()
    assert duck.column("select id from t order by 1") == [1, 2]
    os.remove("in/a.csv")
    assert pipeline.pending() == {"t": ["in/a.csv@deleted"]}
    pipeline.run()
    assert (duck.column("select id from t"), pipeline.pending()) == ([2], {"t": []})


@pytest.mark.parametrize("spoil", [partial(os.remove, "in/a.csv"), partial(write, "in/a.csv", "")])
def test_a_failed_export_does_not_empty_the_table(duck, spoil):
    pipeline = pipeline_of(duck, write_disposition="replace")
    write("in/a.csv", "id\n1\n")
    pipeline.run()
    spoil()
    with pytest.raises(al.Error, match=r"No file matches|in/a.csv: the file is empty"):
        pipeline.run()
    assert duck.column("select id from t") == [1]


def test_empty_json_lines_empty_the_table_only_if_allowed(duck):
    pipeline = pipeline_of(duck, write_disposition="replace")
    write("in/a.jsonl", '{"id":1}')
    write("in/b.jsonl", "")
    pipeline.run()
    write("in/a.jsonl", "")
    with pytest.raises(al.DataError, match="allow_empty"):
        pipeline.run()
    assert pipeline_of(duck, write_disposition="replace", allow_empty=True).run()["t"].rows_deleted == 1


def test_a_snapshot_under_a_new_name_is_no_change(db):
    pipeline = pipeline_of(db, write_disposition="scd2", primary_key="id")
    write("in/monday.csv", "id,v\n1,a\n2,b\n")
    pipeline.run()
    assert pipeline.run()["t"].rows_read == 2
    os.remove("in/monday.csv")
    write("in/tuesday.csv", "id,v\n1,a\n2,c\n")
    pipeline.run()
    assert db.rows("select v, _al_valid_to is null from t order by 1") == [("a", True), ("b", False), ("c", True)]


def test_windows_keep_no_record_and_withdraw_only_their_own_rows(db):
    pipeline = pipeline_of(db, partition_by="at")
    write("in/a.csv", f"at,v\n{day(1)},a\n{day(2)},b\n")
    for window in (days(2), days(1), days(1)):
        pipeline.run(window=window)
    write("in/a.csv", f"at,v\n{day(1)},c\n{day(2)},b\n")
    with pytest.raises(al.DataError, match="1 row that it brought is gone"):
        pipeline.run(window=days(1))
    pipeline_of(db, partition_by="at", on_overwrite="replace").run(window=days(1))
    assert db.column("select v from t order by 1") == ["b", "c"]
    assert [each["state"] for each in pipeline.state()] == [{}]
    assert not pipeline.describe()[0].pollable


def test_the_glob_takes_the_window_or_the_partition(duck):
    for number in (1, 2, 3):
        write(f"in/2024-03-0{number}/a.csv", f"at\n{day(number)}\n")
    pipeline = pipeline_of(duck, "in/{start:%Y-%m-%d}/*.csv", partition_by="at")
    assert pipeline.run(window=days(1, 2))["t"].rows_read == 2
    assert (pipeline.run()["t"].rows_read, duck.value("select count(*) from t")) == (3, 3)

    regions = duck.pipeline(files("by/{partition}.csv", name="r", partitioned=True))
    write("by/e[u].csv", "id\n1\n")
    write("by/eu.csv", "id\n2\n")
    regions.run(partition="e[u]")
    assert duck.rows("select id, _al_partition from r") == [(1, "e[u]")]


def test_files_per_commit_keeps_what_a_failed_run_finished(duck):
    pipeline = pipeline_of(duck, files_per_commit=1, on_malformed="fail")
    write("in/a.csv", "zip,n\n00501,1\n")
    write("in/b.csv", "zip,n\n10001,2\n")
    write("in/c.csv", "zip,n\n10002,3\n3\n")
    with pytest.raises(al.DataError, match=r"in/c.csv, line 3"):
        pipeline.run()
    write("in/c.csv", "zip,n\n10002,3\n")
    assert pipeline.run()["t"].rows_read == 1
    assert duck.column("select zip from t order by 1") == ["00501", "10001", "10002"]


def test_a_glob_that_matches_nothing_says_so(duck, caplog):
    with pytest.raises(al.SourceError, match=r"No file matches in/\* in .*allow_empty") as error:
        pipeline_of(duck).run()
    assert error.value.retryable
    assert pipeline_of(duck, allow_empty=True).run()["t"].rows_read == 0
    write("in/a.csv", "id\n1\n")
    pipeline_of(duck).run()
    os.remove("in/a.csv")
    pipeline_of(duck).run()
    assert caplog.text.count("No file matches in/*") == 2
    assert duck.column("select id from t") == [1]


def test_pending_names_new_and_changed_files_and_writes_nothing(duck):
    pipeline = duck.pipeline(files("in/*", name="t"), al.resource([{"a": 1}], name="other"))
    assert [step.pollable for step in pipeline.describe()] == [True, False]
    assert pipeline.pending() == {"t": []}
    write("in/a.csv", "id\n1\n")
    (first,) = pipeline.pending()["t"]
    assert (first.partition("@")[0], pipeline.pending("t"), os.listdir()) == ("in/a.csv", {"t": [first]}, ["in"])
    pipeline.run()
    assert pipeline.pending() == {"t": []}
    write("in/a.csv", "id\n22\n")
    (second,) = pipeline.pending()["t"]
    assert second != first
    with pytest.raises(al.ConfigError, match="can tell what is new"):
        pipeline.pending("other")


def test_compressed_files(duck):
    text = b"id\n1\n"
    write("in/a.csv.gz", gzip.compress(b"id\n") + gzip.compress(b"1\n"))
    write("in/b.CSV.bz2", bz2.compress(text))
    write("in/c.jsonl.xz", lzma.compress(b'{"id":1}'))
    write("in/d.json.zst", pa.compress(b'[{"id":1}]', "zstd", asbytes=True))
    with zipfile.ZipFile("in/e.csv.zip", "w") as archive:
        archive.writestr("e.csv", text)
    for litter in (".DS_Store", "~$a.xlsx", "_SUCCESS", "folder/x"):
        write(f"in/{litter}", "x")
    pipeline_of(duck).run()
    assert duck.rows("select count(distinct source_file), sum(id) from t") == [(5, 5)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(b"id\n" + b"1\n" * 99)[:-12], "in/a.csv.gz is damaged"),
        ("a.jsonl.xz", lzma.compress(b'{"id":1}')[:-12], "in/a.jsonl.xz is damaged"),
        ("a.parquet", b"PAR1", "in/a.parquet is damaged"),
        ("a.xlsx", b"id\n1\n", "in/a.xlsx is damaged, still being written, or not xlsx"),
        ("a.dat", b"id\n1\n", "pass format="),
        ("a.csv", "name\nZoë\n".encode("cp1252"), "encoding='cp1252'"),
        ("a.jsonl", '{"a":"Zoë"}'.encode("cp1252"), "encoding='cp1252'"),
        ("a.csv", b"source_file\nx\n", "another name as file_column"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_fails_the_load(duck, name, content, message):
    write(f"in/{name}", content)
    with pytest.raises(al.Error, match=message):
        pipeline_of(duck).run()


def test_other_stores(duck):
    folder = f"memory://{os.urandom(4).hex()}"
    memory = fsspec.filesystem("memory")
    pipeline = pipeline_of(duck, f"{folder}/**/*.csv", on_overwrite="replace")
    for content in (b"id\n1\n", b"id\n2\n"):
        memory.pipe(f"{folder}/x/a.csv", content)
        assert (pipeline.run()["t"].rows_read, pipeline.run()["t"].rows_read) == (1, 0)
    assert duck.column("select id from t") == [2]

    with zipfile.ZipFile("all.csv.zip", "w") as archive:
        archive.writestr("a.csv", "id\n1\n")
        archive.writestr("b.csv", "id\n2\n")
    with pytest.raises(al.DataError, match="holds 2 files"):
        duck.pipeline(files("all.csv.zip", name="z")).run()
    duck.pipeline(files("zip://*.csv::all.csv.zip", name="z")).run()
    assert duck.column("select source_file from z order by id") == [f"zip://{n}.csv::all.csv.zip" for n in "ab"]


def test_credentials_reach_the_store_and_nothing_else(duck, tmp_path):
    seen = set()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            seen.add(self.headers["X-Token"])

        def send_head(self):
            return self.send_error(503) if "b.csv" in self.path else super().send_head()

    write("a.csv", "id\n1\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            base = f"http://127.0.0.1:{server.server_port}"
            options = {"storage_options": {"headers": {"X-Token": {"secret": "token"}}}}
            pipeline = pipeline_of(duck, f"{base}/a.csv?signature=s3cr3t-s1gn", **options)
            assert [pipeline.run(secrets={"token": "t0k3n"}.get)["t"].rows_read for _ in range(2)] == [1, 0]
            with pytest.raises(al.SourceError, match="503") as error:
                pipeline_of(duck, f"{base}/b.csv?signature=s3cr3t-s1gn", **options).run(secrets=lambda name: "t0k3n")
        finally:
            server.shutdown()
    assert (seen, duck.column("select source_file from t")) == ({"t0k3n"}, [f"{base}/a.csv"])
    assert "s3cr3t" not in f"{error.value} {pipeline.state()} {pipeline.assets} {pipeline.describe()}"


def test_a_frozen_contract_allows_the_file_column(duck):
    write("in [2024]/a.csv", "id\n1\n")
    pipeline_of(duck, Path("in [2024]/*.csv"), columns={"id": "bigint"}, contract={"columns": "freeze"}).run()
    assert duck.records() == [{"id": 1, "source_file": "in [2024]/a.csv"}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimeter": ";"}, "Did you mean 'delimiter'"),
        ({"format": "ndjson"}, "Choose from: csv, json, jsonl"),
        ({"delimiter": "||"}, "one character"),
        ({"encoding": "ansii"}, "not an encoding"),
        ({"null_values": "NA"}, "list of texts"),
        ({"header": False}, "list of column names"),
        ({"skip_rows": -1}, "whole number"),
        ({"file_column": "_al_file"}, "cannot start with"),
        ({"file_column": None}, "append needs the file_column"),
        ({"partitioned": True}, "every partition would load the same files"),
        ({"write_disposition": "merge"}, "needs a primary_key"),
    ],
)
def test_bad_options_fail_at_definition(options, message):
    with pytest.raises(al.ConfigError, match=message):
        files("in/*.csv", name="t", **options)


def test_defining_imports_no_data_library():
    code = (
        "import sys, asset_lib as al; from asset_lib.sources import files\n"
        "al.Pipeline('p', [files('memory://x/*.csv', name='t')]).describe()\n"
        "print({'pyarrow', 'duckdb', 'pandas', 'numpy', 'fsspec', 'openpyxl', 'clevercsv'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("disposition", ["append", "replace", "merge"])
def test_a_changed_files_earlier_malformed_lines_are_withdrawn(duck, disposition):
    pipeline = pipeline_of(duck, write_disposition=disposition, primary_key="id" if disposition == "merge" else ())
    write("in/a.csv", "id,v\n1,a\n2\n")
    write("in/b.jsonl", '{"id": 3}\n{"id":\n')
    pipeline.run()
    write("in/a.csv", "id,v\n1,a\n2,b\n4\n")
    pipeline.run()
    places = [reason.partition(":")[0] for reason in pipeline.rejected()["reason"].to_pylist()]
    assert sorted(places) == ["in/a.csv, line 4", "in/b.jsonl, line 2"]
    assert duck.column("select id from t order by id") == [1, 2, 3]


@pytest.mark.parametrize("login", ["t0ken-t0ken", "ada:p@ss-t0ken"])
def test_a_login_in_the_address_is_in_no_name_or_error(duck, login):
    with serving() as server:
        server.answers(Reply(b"id\n1\n"))
        url = server.url.replace("://", f"://{login}@")
        pipeline_of(duck, f"{url}/a.csv").run()
    assert duck.records() == [{"id": 1, "source_file": f"{server.url}/a.csv"}]
