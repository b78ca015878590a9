import os

import pytest

from asset_lib.testing.warehouse import Warehouse
from tests.models.folder import Folder


@pytest.fixture(params=["duckdb", "postgres"])
def each(request, tmp_path):
    """An empty folder of models, and an empty dataset in each database."""
    return request.getfixturevalue("on_postgres" if request.param == "postgres" else "one")


@pytest.fixture
def one(tmp_path, duck):
    """For tests that do not depend on the database."""
    return Folder(tmp_path / "project", duck)


@pytest.fixture
def on_postgres(tmp_path, postgres):
    return Folder(tmp_path / "project", Warehouse(postgres.url(), f"test_{os.urandom(4).hex()}"))
