"""A fixture is small, and tells nothing of the machine that wrote it."""

import io
import re
import tarfile
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from pyiceberg.avro.file import AvroFile
from pyiceberg.io.pyarrow import PyArrowFileIO

from tests.formats.archives import NEUTRAL_FOLDER

ARCHIVES = sorted(Path(__file__).parent.glob("v*/*.tar.xz"))
LOCAL = re.compile(
    rf"asset-lib-fixtures-|/(?:tmp|home|root|Users|var)/|localhost|127\.0\.0\.1|file://(?!{NEUTRAL_FOLDER}/)"
)


def readable(name, content, folder):
    """The text inside a file whose format compresses it."""
    if name.endswith(".parquet"):
        return str(pq.ParquetFile(io.BytesIO(content)).read(use_threads=False).to_pydict())
    path = folder / Path(name).name
    if name.endswith(".avro"):
        path.write_bytes(content)
        with AvroFile(PyArrowFileIO().new_input(str(path))) as file:
            return str(list(file))
    if name.endswith(".duckdb"):
        path.write_bytes(content)
        with duckdb.connect(path, read_only=True) as connection:
            tables = connection.execute("select schema_name || '.' || table_name from duckdb_tables()").fetchall()
            return str([connection.execute(f"select t::text from {table} t").fetchall() for (table,) in tables])
    return ""


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_an_archive_names_no_local_folder_user_or_host(archive, tmp_path):
    assert archive.stat().st_size < 200_000
    with tarfile.open(archive) as tar:
        for member in tar:
            assert (member.uid, member.uname, member.gname) == (0, "", "")
            content = tar.extractfile(member).read() if member.isfile() else b""
            text = content.decode("latin-1") + readable(member.name, content, tmp_path)
            assert (member.name, LOCAL.findall(text)) == (member.name, [])
