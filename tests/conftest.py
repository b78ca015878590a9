import os

import pytest
from hypothesis import HealthCheck, settings

from tests.destinations.s3_server import running_s3, use_dummy_credentials
from tests.servers import running_postgres
from tests.warehouse import Warehouse

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
use_dummy_credentials()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with running_s3() as endpoint:
        yield endpoint


@pytest.fixture(params=os.environ.get("DESTINATIONS", "duckdb,postgres").split(","))
def destination(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").url()
    if request.param.endswith("-s3"):
        kind, endpoint = request.param.removesuffix("-s3"), request.getfixturevalue("s3")
        catalog = f"&catalog=sqlite:///{tmp_path}/catalog.db" if kind == "iceberg" else ""
        return f"{kind}+s3://lake/{os.urandom(4).hex()}?endpoint={endpoint}&region=us-east-1{catalog}"
    if request.param != "duckdb":
        return f"{request.param}+file://{tmp_path}/lake"
    return f"duckdb:///{tmp_path}/warehouse.duckdb"


@pytest.fixture
def db(destination):
    """An empty dataset in each destination."""
    return Warehouse(destination, f"test_{os.urandom(4).hex()}")


@pytest.fixture
def duck(tmp_path):
    """An empty dataset, for tests that do not depend on the destination."""
    return Warehouse(f"duckdb:///{tmp_path}/warehouse.duckdb", "raw")
