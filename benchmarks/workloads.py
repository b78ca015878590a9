"""What is measured, against whom, and the target for each."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asset_lib as al
from benchmarks.inputs import Inputs, flat_tables
from benchmarks.measure import Contender, measure
from benchmarks.model_project import write_project

Size = Callable[[int], int]
OURS, BARE = Contender("asset-lib", "ours"), Contender("bare", "bare")
DLT = Contender("dlt", "with_dlt", rival=True)
TUNED = Contender("dlt tuned", "with_dlt", {"tuned": True}, rival=True)
FOR_DICTS = (OURS, TUNED, Contender("dlt default", "with_dlt"), BARE)


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    kind: str
    """A function of each contender's module."""
    job: Callable[[Inputs], dict[str, Any]]
    contenders: tuple[Contender, ...]
    target: float | None
    """How many times faster than the best rival. For `growth`, how many times slower the second may be."""
    destination: str | None = "duckdb"
    whole_process: bool = False
    growth: bool = False
    """Compares asset-lib with itself, on a small job and a large one."""
    before: Callable[[Contender, Inputs, Path], object] | None = None
    """Fills the empty destination. It is not timed."""


def _dlt(label: str, **options: Any) -> Contender:
    return Contender(f"dlt {label}", "with_dlt", options, rival=True)


def _ours(label: str, **options: Any) -> Contender:
    return Contender(label, "ours", options)


def _first_increment(contender: Contender, inputs: Inputs, folder: Path) -> None:
    measure(contender, "increment", {"first": 0, "to": "duckdb:///out.duckdb"}, folder, whole_process=True)


def _fill(contender: Contender, inputs: Inputs, folder: Path) -> None:
    rows = contender.options["stored"]
    if not (filled := inputs.folder / f"filled-{rows}.duckdb").exists():
        items = al.resource(flat_tables(rows), name="items", write_disposition="merge", primary_key="id")
        al.Pipeline("bench", items, destination=f"duckdb:///{filled}", dataset="bench").run()
    shutil.copy(filled, folder / "out.duckdb")


def workloads(size: Size) -> list[Workload]:
    def dicts(shape: str, count: int) -> Callable[[Inputs], dict[str, Any]]:
        return lambda inputs: {"pickled": inputs.pickled(shape, size(count))}

    def file(suffix: str, rows: int, **job: Any) -> Callable[[Inputs], dict[str, Any]]:
        return lambda inputs: {"path": inputs.file(suffix, size(rows)), **job}

    def table(inputs: Inputs) -> dict[str, Any]:
        return {"source": inputs.table(size(2_000_000))}

    def nothing(inputs: Inputs) -> dict[str, Any]:
        return {}

    def project(contender: Contender, inputs: Inputs, folder: Path) -> None:
        write_project(folder, size(300))

    def compiled_once(contender: Contender, inputs: Inputs, folder: Path) -> None:
        project(contender, inputs, folder)
        measure(contender, "compile_models", {}, folder, whole_process=True)

    def models(name: str, title: str, before: Any) -> Workload:
        kind, target, to = ("build_models", None, "duckdb") if name == "build" else ("compile_models", 5, None)
        rivals = (OURS, Contender("dbt-core", "with_dbt", rival=True))
        return Workload(name, f"{title}, whole process", kind, nothing, rivals, target, to, True, before=before)

    connectorx, pyarrow = _dlt("connectorx", backend="connectorx"), _dlt("pyarrow", backend="pyarrow")
    as_csv = {"loader_file_format": "csv"}
    return [
        Workload("flat", "300,000 flat dicts → DuckDB, first merge", "dicts", dicts("flat", 300_000), FOR_DICTS, 7),
        Workload("nested", "30,000 nested dicts → DuckDB, first merge", "dicts", dicts("nested", 30_000), FOR_DICTS, 4),
        Workload(
            "sparse",
            "30,000 sparse dicts of 500 columns → DuckDB, first merge",
            "dicts",
            dicts("sparse", 30_000),
            FOR_DICTS,
            4,
        ),
        Workload(
            "jsonl", "1 GB of JSON Lines → DuckDB", "file", file("jsonl", 4_800_000), (OURS, _dlt("tuned"), BARE), 8
        ),
        Workload("csv", "1 GB of CSV → DuckDB", "file", file("csv", 9_000_000), (OURS, _dlt("DuckDB reader"), BARE), 2),
        Workload(
            "pg-duckdb", "2,000,000 Postgres rows → DuckDB", "table", table, (OURS, connectorx, pyarrow, BARE), 1.3
        ),
        Workload(
            "pg-pg",
            "2,000,000 Postgres rows → Postgres",
            "table",
            table,
            (
                OURS,
                _dlt("connectorx, ADBC", backend="connectorx"),
                _dlt("connectorx, CSV", backend="connectorx", **as_csv),
                BARE,
            ),
            1.3,
            "postgres",
        ),
        Workload(
            "csv-pg",
            "1,000,000 CSV rows → Postgres, first merge",
            "file",
            file("csv", 1_000_000, merge=True),
            (OURS, Contender("Sling", "with_sling", rival=True), _dlt("ADBC"), _dlt("CSV", **as_csv), BARE),
            1,
            "postgres",
        ),
        Workload(
            "rest",
            "200 REST pages at 50 ms",
            "api",
            lambda inputs: {"url": inputs.api(size(200), 0.05)},
            (OURS, DLT),
            4,
        ),
        Workload(
            "delta",
            "300,000 flat dicts → Delta, first merge",
            "dicts",
            dicts("flat", 300_000),
            (OURS, TUNED),
            None,
            "delta",
        ),
        Workload(
            "increment",
            "A 10-row incremental run, whole process",
            "increment",
            lambda inputs: {"first": 10},
            (OURS, DLT),
            2,
            whole_process=True,
            before=_first_increment,
        ),
        Workload(
            "import", "Import and define 200 resources, against importing dlt", "define", nothing, (OURS, DLT), 4, None
        ),
        models("compile", "Compiling 300 models, cold", project),
        models("recompile", "Compiling 300 models, warm", compiled_once),
        models("build", "Building and testing 300 models", project),
        Workload(
            "merge-growth",
            "Merging 1,000 rows into 100,000, and into 10,000,000",
            "update",
            nothing,
            (_ours("100,000", stored=size(100_000)), _ours("10,000,000", stored=size(10_000_000))),
            3,
            growth=True,
            before=_fill,
        ),
        Workload(
            "row-growth",
            "1,000,000 flat dicts, and 10,000,000",
            "streamed",
            lambda inputs: {"shape": "flat"},
            (_ours("1,000,000", count=size(1_000_000)), _ours("10,000,000", count=size(10_000_000))),
            11,
            growth=True,
        ),
        Workload(
            "column-growth",
            "50,000 dicts of 50 columns, and of 500",
            "streamed",
            lambda inputs: {"count": size(50_000)},
            (_ours("50", shape="wide50"), _ours("500", shape="wide500")),
            11,
            growth=True,
        ),
    ]
