"""The fixtures leave out nothing that release 0.1.0 names with _al_. names.txt lists those words of its source."""

import re
import tarfile
from pathlib import Path

import duckdb

from tests.formats.archives import unpack

HERE = Path(__file__).parent
# Aliases and working tables, which end with their statement or transaction.
NEVER_STORED = """
    affected arriving deleted file garbled holder holder_root input_ key key_ model new__ nothing pair parent print
    record repeat root row scratch_ set_fields step times version
"""


def members(kind):
    with tarfile.open(HERE / f"{kind}.tar.xz") as tar:
        return tar.getnames()


def test_every_stored_name_of_the_release_is_in_a_fixture(tmp_path):
    found = set()
    for kind, file in (("duckdb", "warehouse.duckdb"), ("function", "state.duckdb")):
        unpack(HERE / f"{kind}.tar.xz", tmp_path)
        with duckdb.connect(tmp_path / file, read_only=True) as connection:
            found.update(*connection.execute("select table_name, column_name from duckdb_columns()").fetchall())
    unpack(HERE / "postgres.tar.xz", tmp_path)
    found.update(re.findall(r"CREATE INDEX (_al_index_)", (tmp_path / "dump.sql").read_text()))
    found.update(Path(name).name for name in members("delta"))

    # A table that belongs to another is named by its prefix, as in _al_deleted__.
    stored = {"".join(name.partition("__")[:2]) for name in found if name.startswith("_al_")}
    never_stored = {f"_al_{word}" for word in NEVER_STORED.split()}
    assert stored == set((HERE / "names.txt").read_text().split()) - never_stored


def test_each_lake_ends_with_a_record_that_is_not_yet_published():
    for kind in ("delta", "iceberg", "parquet"):
        records = sorted(name for name in members(kind) if "/_al_log/records/" in name)
        assert records[-1].endswith(".json")
        assert records[-1].replace(".json", ".done") not in records
