"""A fixture is a compressed folder. This packs and unpacks one."""

import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

from pyiceberg.avro.file import AvroFile, AvroOutputFile
from pyiceberg.io.pyarrow import PyArrowFileIO

NEUTRAL_FOLDER = "/fixture"
"""Where an archive's Iceberg tables say they are. Iceberg takes only absolute paths."""

URLS = {
    "duckdb": "duckdb:///{folder}/warehouse.duckdb",
    "delta": "delta+file://{folder}/lake",
    "iceberg": "iceberg+file://{folder}/lake",
    "parquet": "parquet+file://{folder}/lake",
}


def pack(folder, archive):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    _move_iceberg(folder, str(folder), NEUTRAL_FOLDER)
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name, filter=anonymous)


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    _move_iceberg(folder, NEUTRAL_FOLDER, str(folder))


def dump(server, database, path):
    _run(server, "pg_dump", "--no-owner", "--no-privileges", "--file", path, server.url(database))


def restore(server, database, path):
    """Returns the new database's URL."""
    url = server.create_database(database)
    _run(server, "psql", "--no-psqlrc", "--single-transaction", "--set", "ON_ERROR_STOP=1", "--file", path, url)
    return url


def _run(server, program, *arguments):
    # The programs of the server's own version lie beside initdb, which may be on the path as a link.
    folder = (server.programs / "initdb").resolve().parent
    subprocess.run([folder / program, *arguments], check=True, stdout=subprocess.DEVNULL)


def _move_iceberg(folder, old, new):
    """Rewrites the paths in Iceberg's own files. Nothing in asset-lib's formats is touched."""
    catalog = folder / "lake/catalog.db"
    if not catalog.exists():
        return
    old, new = f"file://{old}/", f"file://{new}/"
    with closing(sqlite3.connect(catalog, isolation_level=None)) as connection:
        for column in ("metadata_location", "previous_metadata_location"):
            connection.execute(f"update iceberg_tables set {column} = replace({column}, ?, ?)", (old, new))
        connection.execute("vacuum")
    for path in folder.glob("lake/*/*/metadata/*.json"):
        path.write_text(path.read_text().replace(old, new))
    # Manifests before their lists (snap-*), which hold their lengths.
    for path in sorted(folder.glob("lake/*/*/metadata/*.avro"), key=lambda path: path.name.startswith("snap-")):
        _move_avro(path, old, new)


def _move_avro(path, old, new):
    io = PyArrowFileIO()
    with AvroFile(io.new_input(str(path))) as file:
        header, schema, records = file.header, file.schema, list(file)
    names = schema.as_struct().fields
    for record in records:
        if path.name.startswith("snap-"):
            record[0] = record[0].replace(old, new)
            record[1] = (path.parent / Path(record[0]).name).stat().st_size
        else:
            data_file = record[[field.name for field in names].index("data_file")]
            data_file[1] = data_file[1].replace(old, new)
    metadata = {key: value for key, value in header.meta.items() if key != "avro.schema"}
    name = "manifest_file" if path.name.startswith("snap-") else "manifest_entry"
    with AvroOutputFile(io.new_output(str(path)), schema, name, metadata=metadata) as file:
        if records:
            file.write_block(records)
