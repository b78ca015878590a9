"""What the path of a file says: its Hive columns, and whether it is data at all."""

import os
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sources.test_files import in_folder, pipeline_of, write  # noqa: F401


def test_hive_folders_give_typed_columns(duck):
    keys = {"region": ["a/b c", None], "day": [date(2024, 3, 1)] * 2, "n": [7, -1], "zip": ["00501", "10001"]}
    pq.write_to_dataset(pa.table({"id": [1, 2], **keys}), "in", partition_cols=list(keys))
    pipeline_of(duck, "in/**/*.parquet", write_disposition="merge", primary_key=["id", "n"]).run()
    assert duck.rows("select region, day, n, zip from t order by id") == list(zip(*keys.values(), strict=True))


@pytest.mark.parametrize(
    ("extension", "text"),
    [
        ("csv", "id,Region\n1,own\n2,\n"),
        ("jsonl", '{"id":1,"Region":"own"}\n{"id":2}\n'),
        ("json", '[{"id":1,"Region":"own"},{"id":2,"Region":null}]'),
    ],
)
def test_a_rows_own_value_comes_before_its_folders(duck, extension, text):
    write(f"in/region=eu/month=01/a.{extension}", text)
    pipeline_of(duck, "in/region=eu/*/*", columns={"month": "bigint"}).run()
    assert duck.rows("select region, month from t order by id") == [("own", 1), ("eu", 1)]


def test_equal_files_of_two_partitions_are_two_files(duck):
    write("in/n=1/a.csv", "id\n1\n", modified=1_000_000_000)
    pipeline_of(duck, "in/*/*").run()
    os.remove("in/n=1/a.csv")
    write("in/n=2/a.csv", "id\n1\n")
    pipeline_of(duck, "in/*/*", folder_columns=False).run()
    assert duck.rows("select id, n from t order by n nulls last") == [(1, 1), (1, None)]


def test_hidden_and_working_folders_are_read_only_by_name(duck, caplog):
    folders = ("_temporary/0", ".ipynb_checkpoints", "x/_delta_log", "__MACOSX", "_old", "_n=1", "a_b")
    for number, folder in enumerate(folders):
        write(f".data/{folder}/a.csv", f"id\n{number}\n")
    for name in ("_committed_12", "_metadata", "b.csv.crdownload", "Thumbs.db", "_b.csv"):
        write(f".data/{name}", "id\n1\n")
    os.symlink("nowhere", ".data/.#a.csv")
    pipeline_of(duck, ".data/**/*").run()
    assert duck.column("select source_file from t order by 1") == [
        ".data/_b.csv",
        ".data/_n=1/a.csv",
        ".data/a_b/a.csv",
    ]
    assert "passed over the folders _old." in caplog.text
    assert pipeline_of(duck, ".data/_o*/*.csv").run()["t"].rows_loaded == 1


def test_odd_file_names(db):
    names = ["a::b", 'it\'s "x"', "[1]", "a*b?", "two\nlines", "100%s {0}", "a\\b", " é ", "~a", "a#2", "x=1", "$1 :a"]
    for number, name in enumerate([*names, os.fsdecode(b"caf\xe9")]):
        write(f"in/{name}/{name}.csv", f"id,v\n{number},a\nbroken\n")
    pipeline = pipeline_of(db, "in/**/*.csv")
    assert (len(pipeline.pending()["t"]), pipeline.run()["t"].rows_rejected) == (len(names) + 1,) * 2
    assert db.column("select source_file from t order by id") == [f"in/{n}/{n}.csv" for n in (*names, "caf\\xe9")]
    pipeline.reset_state()
    assert pipeline.run()["t"].rows_loaded == 0
