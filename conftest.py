"""Which tests are slow, and the destinations that `db` stands for, here and in the package's behaviour suite.

By default those are DuckDB and Postgres; for the behaviour suite, races and kills, Postgres as a warehouse too; and for
a sample of the tests, the other engines. DESTINATIONS=delta,parquet-s3,warehouse-snapshots runs all on those named.
"""

import os
import signal
import zlib
from fnmatch import fnmatchcase

import pytest
from hypothesis import is_hypothesis_test

from local_servers.clickhouse import running_clickhouse
from tests.destinations.bigquery.server import emptied_bigquery, running_bigquery
from tests.destinations.cloud_servers import running_azurite, running_gcs
from tests.destinations.s3_server import running_s3, use_dummy_credentials
from tests.destinations.snowflake.server import running_fakesnow
from tests.destinations.warehouse import PostgresAsWarehouse
from tests.servers import running_postgres
from tests.sql_databases import running_mariadb

pytest_plugins = ["asset_lib.testing.plugin"]
use_dummy_credentials()
# A script's background job starts with Ctrl-C ignored, and the tests that send one would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

ENGINES = ("delta", "iceberg", "snowflake", "bigquery", "clickhouse")
SAMPLED = [pytest.param(kind, marks=pytest.mark.sampled) for kind in (*ENGINES, "warehouse")]
DESTINATIONS = (
    os.environ["DESTINATIONS"].split(",") if "DESTINATIONS" in os.environ else ["duckdb", "postgres", *SAMPLED]
)
ONE_IN = 16
ALWAYS = (
    "test_erase_tells_of_json_in_other_rows[clickhouse]",
    "test_processes_backfill_a_new_table[delta-merge]",
    "test_threads_share_a_pipeline_and_load_different_tables[iceberg]",
    "test_a_killed_load_is_whole_or_absent_and_its_retry_is_exact[iceberg-merge-0]",
)
# `make test` leaves out the tests with the marker `slow`. These get it, as do the lakes' sample and Hypothesis's tests.
SLOW = (
    # Races, kills, and comparisons over many inputs
    "tests/stress/*",
    "*_fast_paths.py*",
    "*_under_a_live_writer_*",
    "*_equals_a_full_recompute_*",
    # Installs, the example project, and other programs that run for seconds
    "tests/test_packaging.py*",
    "tests/test_demo.py*",
    *(
        f"tests/test_docs.py::test_the_examples_run[[]{page}.md]"
        for page in ("change-capture", "coming-from-dlt", "connectors", "dagster", "lancedb", "snowflake")
    ),
    "tests/destinations/test_extending.py*",
    "tests/hosts/test_*_example.py*",
    "*::test_the_demo_*",
    "*::test_dg_*",
    # S3, Spark and MariaDB
    "tests/destinations/test_lake_s3.py*",
    "tests/models/test_spark.py*",
    "tests/sources/test_sql*[[-]maria*",
    # The rarer cases of parts whose main tests are quick
    "tests/destinations/test_commit_protocol.py::test_a_load_that_loses*",
    "*/behaviour/test_repairs_of_models.py*",
    *(f"*/behaviour/test_{name}.py::*[[]postgres*" for name in ("undo", "erase", "repairs")),
    "tests/connectors/test_streams.py*",
    "tests/destinations/test_function_deletions.py*",
    "tests/destinations/test_lake_commits.py*",
    "tests/destinations/test_lake_layout.py*",
    "tests/destinations/test_lake_neighbours.py*",
    "tests/formats/v1/test_models.py*[[]delta]",
    "tests/hosts/test_airflow_models.py*",
    "tests/hosts/test_airflow_sensor.py*",
    "tests/hosts/test_airflow_windows.py*",
    "tests/hosts/test_dagster_models.py*",
    "tests/models/test_changes_by_hand.py*",
    "tests/models/test_lakes.py*",
    "tests/models/test_late_rows.py*",
    "tests/sources/test_changes.py::test_a_slot_that_lost_*",
    "tests/sources/test_changes.py::test_the_copy_recovers*",
    "tests/sources/test_changes_source.py*",
    "tests/sources/test_files_cells.py*",
    "tests/sources/test_rest_moving_data.py*",
    "tests/sources/test_sql_keys.py*",
    "tests/sources/test_sql_late_commits.py*",
    "tests/sources/test_sql_recent_rows.py*",
)


@pytest.hookimpl(tryfirst=True)  # before -m reads the markers
def pytest_collection_modifyitems(config, items):
    def wanted(item):
        if not item.get_closest_marker("sampled") or item.name in ALWAYS:
            return True
        if item.callspec.params["destination"] == "warehouse":
            return item.path.parent.name == "behaviour" or item.path.stem in ("test_races", "test_kills")
        # The round trip alone would cost as much as the rest of the sample.
        cheap = item.path.parent.name == "behaviour" and item.path.stem != "test_round_trip"
        return cheap and zlib.crc32(item.name.encode()) % ONE_IN == 0

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
    for item in items:
        listed = any(fnmatchcase(item.nodeid, pattern) for pattern in SLOW)
        if listed or item.get_closest_marker("sampled") or is_hypothesis_test(item.obj):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with running_mariadb() as server:
        yield server


@pytest.fixture(scope="session")
def clickhouse():
    with running_clickhouse() as url:
        yield url


@pytest.fixture(scope="session")
def s3():
    with running_s3() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def gcs():
    with running_gcs() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def azurite():
    with running_azurite() as connection_string:
        yield connection_string


@pytest.fixture(scope="session")
def fakesnow(tmp_path_factory):
    with running_fakesnow(tmp_path_factory.mktemp("fakesnow")) as server:
        yield server


@pytest.fixture(scope="session")
def bigquery():
    with running_bigquery() as endpoint:
        yield endpoint


@pytest.fixture(params=DESTINATIONS)
def destination(request, tmp_path):
    kind, _, cloud = request.param.partition("-")
    if kind == "postgres":
        return request.getfixturevalue("postgres").url()
    if kind == "warehouse":
        return PostgresAsWarehouse(request.getfixturevalue("postgres").url(), snapshots=cloud == "snapshots")
    if kind == "clickhouse":
        return request.getfixturevalue("clickhouse")
    if kind == "snowflake":
        return request.getfixturevalue("fakesnow").url
    if kind == "bigquery":
        return emptied_bigquery(request)
    if kind == "duckdb":
        return f"duckdb:///{tmp_path}/warehouse.duckdb"
    if not cloud:
        return f"{kind}+file://{tmp_path}/lake"
    options = [f"catalog=sqlite:///{tmp_path}/catalog.db"] if kind == "iceberg" else []
    if cloud == "abfs":
        request.getfixturevalue("azurite")
    elif cloud == "gs":
        options += [f"endpoint={request.getfixturevalue('gcs')}"]
    else:
        options += [f"endpoint={request.getfixturevalue('s3')}", "region=us-east-1"]
    bucket = "lake@shop.dfs.core.windows.net" if cloud == "abfs" else "lake"
    return f"{kind}+{cloud}://{bucket}/{os.urandom(4).hex()}?{'&'.join(options)}"
