"""The destinations that `db` stands for, here and in the package's behaviour suite.

By default they are DuckDB and Postgres, and for a sample of the tests, Delta and Iceberg. DESTINATIONS=delta,parquet-s3
runs every test on those named.
"""

import os
import zlib

import pytest

from tests.destinations.s3_server import running_s3, use_dummy_credentials
from tests.servers import running_postgres

pytest_plugins = ["asset_lib.testing.plugin"]
use_dummy_credentials()

SAMPLED = [pytest.param(lake, marks=pytest.mark.sampled) for lake in ("delta", "iceberg")]
DESTINATIONS = (
    os.environ["DESTINATIONS"].split(",") if "DESTINATIONS" in os.environ else ["duckdb", "postgres", *SAMPLED]
)
ONE_IN = 8
ALWAYS = (
    "test_processes_backfill_a_new_table[delta-merge]",
    "test_threads_share_a_pipeline_and_load_different_tables[iceberg]",
    "test_a_killed_load_is_whole_or_absent_and_its_retry_is_exact[iceberg-merge-0]",
)


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        if not item.get_closest_marker("sampled") or item.name in ALWAYS:
            return True
        # The round trip alone would cost as much as the rest of the sample.
        cheap = item.path.parent.name == "behaviour" and item.path.stem != "test_round_trip"
        return cheap and zlib.crc32(item.name.encode()) % ONE_IN == 0

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with running_s3() as endpoint:
        yield endpoint


@pytest.fixture(params=DESTINATIONS)
def destination(request, tmp_path):
    kind = request.param.removesuffix("-s3")
    if kind == "postgres":
        return request.getfixturevalue("postgres").url()
    if kind == "duckdb":
        return f"duckdb:///{tmp_path}/warehouse.duckdb"
    if kind == request.param:
        return f"{kind}+file://{tmp_path}/lake"
    catalog = f"&catalog=sqlite:///{tmp_path}/catalog.db" if kind == "iceberg" else ""
    return f"{kind}+s3://lake/{os.urandom(4).hex()}?endpoint={request.getfixturevalue('s3')}&region=us-east-1{catalog}"
