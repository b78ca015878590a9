"""asset-lib, on default settings."""

from typing import Any

import asset_lib as al
from benchmarks import records

MERGE: Any = {"write_disposition": "merge", "primary_key": "id"}
IMPORTS = {
    "file": ["asset_lib.sources.filesystem.reader", "clevercsv", "fsspec"],
    "table": ["asset_lib.sources.sql.postgres"],
    "api": ["asset_lib.sources.rest.client"],
    "endpoints": ["asset_lib.sources.rest.client"],
    "build_mart": ["asset_lib.models.running", "asset_lib.models.build.runner"],
    "build_models": ["asset_lib.cli", "asset_lib.models.running", "asset_lib.models.build.runner"],
    "postgresql": ["psycopg"],
    "delta+file": ["deltalake"],
    "iceberg+file": ["pyiceberg.catalog.sql", "pyiceberg.io.pyarrow"],
    "clickhouse+file": ["chdb"],
}
"""What a kind of job or a destination imports, which is done before the clock starts."""


def _run(resources: Any, to: str, expected_rows: int | None = None, run_id: str | None = None) -> None:
    loaded = al.Pipeline("bench", resources, destination=to, dataset="bench").run(run_id=run_id)["items"].rows_loaded
    if expected_rows not in (None, loaded):
        raise SystemExit(f"{loaded} rows were loaded, not {expected_rows}")


def warm_up() -> None:
    import pandas  # noqa: F401  (as dlt's warm-up does, through pyarrow)

    dicts([[{"id": 1}]], "duckdb:///warm.duckdb")


def dicts(pages: Any, to: str, expected_rows: int | None = None) -> None:
    _run(al.resource(lambda: iter(pages), name="items", **MERGE), to, expected_rows)


def streamed(shape: str, count: int, to: str) -> None:
    """Makes its records as it goes, from one page, so that neither they nor their making count for much."""
    page = list(records.generate(records.flat if shape == "flat" else records.wide(int(shape[4:])), 1000))
    dicts(([{**row, "id": row["id"] + n} for row in page] for n in range(0, count, 1000)), to, count)


def arrow(table: Any, to: str, key: str | None = None) -> None:
    _run(
        al.resource(table, name="items", **(MERGE | {"primary_key": key} if key else {})),
        to,
        None if key else len(table),
    )


def append_with_children(count: int, to: str, repeated: bool) -> None:
    import numpy as np
    import pyarrow as pa

    lines = pa.StructArray.from_arrays([np.arange(3 * count) % 7], ["quantity"])
    rows = pa.table({"id": np.arange(count), "lines": pa.ListArray.from_arrays(np.arange(count + 1) * 3, lines)})
    _run(al.resource(rows, name="items"), to, 0 if repeated else count, run_id="the same")


def small_loads(first: int, count: int, to: str) -> None:
    for n in range(first, first + count):
        _run(al.resource(records.increment(n * 10, False), name="items"), to, 10)


def file(path: str, to: str, merge: bool = False) -> None:
    from asset_lib.sources import files

    _run(files(path, name="items", **(MERGE if merge else {})), to)


def table(source: str, to: str) -> None:
    from asset_lib.sources import sql_table

    _run(sql_table(source, "items", write_disposition="replace"), to)


def api(url: str, to: str) -> None:
    from asset_lib.sources import rest_api

    paginator = {"type": "offset", "limit": 100, "total_path": "total"}
    endpoint = {"name": "items", "path": "items", "data_selector": "items", "paginator": paginator, **MERGE}
    _run(rest_api({"base_url": url, "resources": [endpoint]}), to)


def endpoints(url: str, count: int, to: str) -> None:
    from asset_lib.sources import rest_api

    names = ["items", *(f"items_{n}" for n in range(1, count))]
    _run(rest_api({"base_url": url, "resource_defaults": {"data_selector": "items"}, "resources": names}, **MERGE), to)


def increment(first: int, to: str, tags: bool = False) -> None:
    _run(al.resource(records.increment(first, tags), name="items", cursor="updated_at", **MERGE), to)


def update(pages: Any, to: str, stored: int) -> None:
    dicts(pages, to, expected_rows=1000)


def _command(name: str) -> None:
    from asset_lib.cli import main

    with open("project.py", "w") as file:
        file.write("import asset_lib as al\n")
        file.write("pipeline = al.Pipeline('bench', al.models('.'), destination='duckdb:///out.duckdb')\n")
    if main([name, "project.py"]):
        raise SystemExit(f"asset-lib {name} failed")


def compile_models() -> None:
    _command("compile")


def build_models(to: str, count: int | None = None) -> None:
    _command("run")


def build_mart(kind: str, to: str) -> None:
    report = al.Pipeline("bench", al.models("models"), destination=to, dataset="bench").run()["mart"]
    if report.action != ("built" if kind == "table" else "refreshed the affected rows"):
        raise SystemExit(f"The mart was {report.action}")


def define() -> None:
    resources = [al.resource(list, name=f"table_{n}", cursor="updated_at", **MERGE) for n in range(200)]
    al.Pipeline("bench", resources, destination="duckdb:///never.duckdb")


def many(count: int, to: str) -> None:
    def table(name: str) -> al.Resource:
        return al.resource(lambda: records.generate(records.flat, 20), name=name, **MERGE)

    _run([table("items"), *(table(f"items_{n}") for n in range(1, count))], to)
