import os

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import running_postgres
from tests.warehouse import Warehouse

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    with running_postgres("fsync=off") as server:
        yield server


@pytest.fixture(params=os.environ.get("DESTINATIONS", "duckdb,postgres").split(","))
def destination(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").url()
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
