"""The lakes on an S3 emulator."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from pyiceberg.catalog import load_catalog

import asset_lib as al
from asset_lib.testing.warehouse import day, days
from tests.destinations.lakes import MERGE, kind, on
from tests.destinations.test_lake_commits import FAMILY, crashing_before


def outside(db, endpoint, tmp_path):
    place = f"{db.pipeline().destination.address.root}/{db.dataset}/t"
    options = {"aws_endpoint_url": endpoint, "aws_allow_http": "true", "aws_region": "us-east-1"}
    options |= {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    if kind(db) == "iceberg":
        settings = {"s3.endpoint": endpoint, "s3.region": "us-east-1"}
        settings |= {"s3.access-key-id": "dummy", "s3.secret-access-key": "dummy"}
        with load_catalog("default", uri=f"sqlite:///{tmp_path}/catalog.db", **settings) as catalog:
            return pl.from_arrow(catalog.load_table((db.dataset, "t")).scan().to_arrow())
    scan = pl.scan_delta if kind(db) == "delta" else pl.scan_parquet
    return scan(f"{place}/", storage_options=options, credential_provider=None).collect()


@on("delta-s3", "iceberg-s3", "parquet-s3")
def test_loads_race_crash_and_are_read_back(db, s3, tmp_path):
    def load(number, id_):
        options = {"write_disposition": "replace", "partition_by": "at", "file_partitions": ["region", "day(at)"]}
        db.load([{"id": id_, "at": day(number), "region": "a b", "xs": [id_]}], **options, window=days(number))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(load, (1, 2, 3), (1, 2, 3)))
    with crashing_before("t"):
        load(2, 4)
    assert db.rows(FAMILY) == [(1, 1), (3, 3), (4, 4)]
    load(3, 5)
    assert sorted(outside(db, s3, tmp_path).select("id", "region").rows()) == [(1, "a b"), (4, "a b"), (5, "a b")]


@on("delta-s3")
def test_a_merge_rewrites_a_file(db, s3, tmp_path):
    db.load([{"id": 1, "n": 1}, {"id": 2, "n": 2}], **MERGE)
    db.load([{"id": 2, "n": 3}], **MERGE)
    assert sorted(outside(db, s3, tmp_path).select("id", "n").rows()) == [(1, 1), (2, 3)]


def test_a_missing_bucket_is_final(s3):
    pipeline = al.Pipeline("p", [al.resource([{"n": 1}], name="t")], destination=f"delta+s3://absent?endpoint={s3}")
    with pytest.raises(al.DestinationError, match="bucket") as error:
        pipeline.run()
    assert not error.value.retryable
