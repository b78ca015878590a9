"""dlt. Tuned, it has Parquet files, rotated between two normalize workers, larger buffers, and no deduplication."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dlt

from benchmarks import records

MERGE: Any = {"write_disposition": "merge", "primary_key": "id"}
DISTINCT: Any = {**MERGE, "write_disposition": {"disposition": "merge", "deduplicated": True}}
IMPORTS = {
    "file": ["dlt.sources.filesystem"],
    "table": ["dlt.sources.sql_database", "connectorx", "sqlalchemy.dialects.postgresql.psycopg2", "psycopg2"],
    "api": ["dlt.sources.rest_api"],
    "endpoints": ["dlt.sources.rest_api"],
    "postgresql": ["dlt.destinations.impl.postgres.postgres", "adbc_driver_postgresql.dbapi"],
    "delta+file": ["dlt.common.libs.deltalake", "dlt.destinations.impl.filesystem.filesystem"],
    "iceberg+file": [
        "dlt.common.libs.pyiceberg",
        "dlt.destinations.impl.filesystem.filesystem",
        "pyiceberg.catalog.sql",
    ],
}


def _run(source: Any, to: str, tuned: bool, file_rows: int = 100_000, **options: Any) -> None:
    if tuned:
        os.environ |= {
            "NORMALIZE__WORKERS": "2",
            "EXTRACT__DATA_WRITER__FILE_MAX_ITEMS": str(file_rows),
            "DATA_WRITER__BUFFER_MAX_ITEMS": str(min(file_rows, 50_000)),
        }
        options.setdefault("loader_file_format", "parquet")
    if to.startswith("duckdb"):
        destination = dlt.destinations.duckdb(to.removeprefix("duckdb:///"))
    elif "+file:" in to:
        options["table_format"], _, folder = to.partition("+")
        destination = dlt.destinations.filesystem(folder)
    else:
        destination = dlt.destinations.postgres(to)
    name = "warm" if "warm" in to else "pipeline"
    dlt.pipeline(name, destination=destination, dataset_name="bench", pipelines_dir="dlt").run(source, **options)


def warm_up() -> None:
    _run(dlt.resource([{"id": 1}], name="items", **MERGE), "duckdb:///warm.duckdb", False, loader_file_format="parquet")


def dicts(pages: Any, to: str, tuned: bool = False) -> None:
    _run(
        dlt.resource(iter(pages), name="items", **(DISTINCT if tuned else MERGE)), to, tuned, sum(map(len, pages)) // 2
    )


def arrow(table: Any, to: str, tuned: bool, key: str) -> None:
    _run(dlt.resource(table.to_batches(), name="items", **DISTINCT | {"primary_key": key}), to, tuned, 500_000)


def file(path: str, to: str, merge: bool = False, **options: Any) -> None:
    from dlt.sources.filesystem import filesystem, read_csv_duckdb, read_jsonl

    reader = (
        read_csv_duckdb(chunk_size=100_000, use_pyarrow=True) if path.endswith("csv") else read_jsonl(chunksize=10_000)
    )
    source = (filesystem(str(Path(path).parent), file_glob=Path(path).name) | reader).with_name("items")
    _run(source, to, True, 500_000, **options, **(DISTINCT if merge else {}))


def table(source: str, to: str, backend: str, reading: dict[str, Any] | None = None, **options: Any) -> None:
    from dlt.sources.sql_database import sql_table

    credentials = source.replace("postgresql:", "postgresql+psycopg2:")
    settings = {"conn": source, **(reading or {})} if backend == "connectorx" else None
    rows = sql_table(credentials, "items", backend=backend, backend_kwargs=settings, chunk_size=100_000)
    _run(rows, to, True, 500_000, write_disposition="replace", **options)


def _deferred_pages(url: str) -> Iterator[Any]:
    """Its paginators are serial, so this is how its users fetch pages concurrently."""
    from dlt.sources.helpers import requests

    def page(offset: int) -> Any:
        return requests.get(f"{url}items", params={"offset": offset, "limit": 100}).json()

    first = page(0)
    yield first["items"]
    for offset in range(100, first["total"], 100):
        yield dlt.defer(lambda at: page(at)["items"])(offset)


def api(url: str, to: str, by_hand: bool = False) -> None:
    from dlt.sources.rest_api import rest_api_source

    if by_hand:
        os.environ["EXTRACT__WORKERS"] = "8"
        _run(dlt.resource(_deferred_pages(url), name="items", **DISTINCT), to, True)
        return
    paginator = {"type": "offset", "limit": 100, "total_path": "total"}
    merging = {**MERGE, "write_disposition": {**DISTINCT["write_disposition"], "strategy": "delete-insert"}}
    endpoint = {"path": "items", "data_selector": "items", "paginator": paginator}
    _run(
        rest_api_source(
            {"client": {"base_url": url}, "resources": [{"name": "items", "endpoint": endpoint, **merging}]}
        ),
        to,
        True,
    )


def endpoints(url: str, count: int, to: str, parallelized: bool = False) -> None:
    from dlt.sources.rest_api import rest_api_source

    os.environ["EXTRACT__WORKERS"] = "8"
    names = ["items", *(f"items_{n}" for n in range(1, count))]
    merging = {**MERGE, "write_disposition": {**DISTINCT["write_disposition"], "strategy": "delete-insert"}}
    defaults = {"endpoint": {"data_selector": "items", "paginator": "single_page"}, **merging}
    config: Any = {"client": {"base_url": url}, "resource_defaults": defaults, "resources": names}
    _run(rest_api_source(config, parallelized=parallelized), to, False)


def increment(first: int, to: str, tags: bool = False) -> None:
    rows = dlt.resource(records.increment(first, tags), name="items", **MERGE)
    rows.apply_hints(incremental=dlt.sources.incremental("updated_at"))
    _run(rows, to, False)


def define() -> None:
    """Importing dlt is all that is compared."""


def many(count: int, to: str, **options: Any) -> None:
    def table(name: str) -> Any:
        return dlt.resource((row for row in records.generate(records.flat, 20)), name=name, **DISTINCT)

    _run([table("items"), *(table(f"items_{n}") for n in range(1, count))], to, False, **options)
