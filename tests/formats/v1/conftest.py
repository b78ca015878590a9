import os
from pathlib import Path

import pytest

from asset_lib.testing.warehouse import Warehouse
from tests.formats.copies import lines, open_copy
from tests.formats.v1.shop import Shop

KINDS = ["duckdb", "postgres", "delta", "iceberg", "parquet"]


class StoredShop(Shop):
    def __init__(self, kind, url, folder):
        super().__init__(url)
        self.kind, self.folder, self.warehouse = kind, folder, Warehouse(url, "shop")

    def lines(self, table, columns="*"):
        return lines(self.warehouse, table, columns)


def pytest_configure(config):
    config.addinivalue_line("markers", "lakes(*kinds): the lakes' fixtures that this test runs on by default")
    config.addinivalue_line("markers", "needs_keys: uses merge or scd2, which Parquet folders lack")


def pytest_collection_modifyitems(config, items):
    """A commit to a lake is slow, so each runs a sample of the tests. Those named in DESTINATIONS run them all."""

    def wanted(item):
        kind = item.callspec.params.get("stored_shop") if hasattr(item, "callspec") else None
        if kind in (None, "duckdb", "postgres"):
            return True
        if kind == "parquet" and item.get_closest_marker("needs_keys"):
            return False
        sampled = any(kind in mark.args for mark in item.iter_markers("lakes"))
        return sampled or kind in os.environ.get("DESTINATIONS", "").split(",")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="module", params=KINDS)
def stored_shop(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    url = open_copy(request, Path(__file__).parent / f"{request.param}.tar.xz", folder)
    return StoredShop(request.param, url, folder)


@pytest.fixture
def shop(stored_shop, monkeypatch):
    """The tests of one file share a copy, and each writes to tables of its own."""
    monkeypatch.chdir(stored_shop.folder)
    return stored_shop
