"""The workloads that set one job against another: mostly a large one of ours against a small one."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

import asset_lib as al
from benchmarks.inputs import Inputs, changes, flat_tables
from benchmarks.measure import Contender, measure
from benchmarks.model_project import write_project
from benchmarks.workload import BARE, OURS, Size, Workload, no_input, ours


def growth(size: Size) -> list[Workload]:
    title = "Merging 1,000 rows into 100,000, and into 10,000,000"
    rows = _streaming(size, "row-growth", "1,000,000 flat dicts, and 10,000,000", ("flat", 10**6), ("flat", 10**7))
    return [
        _merging(size, "merge-growth", title, status="changed", updated_at="2025-01-01T00:00:00Z"),
        _merging(size, "merge-growth-text", "The same, where only a text column differs", status="changed"),
        replace(rows, memory_target=1.3),
        _streaming(
            size, "column-growth", "50,000 dicts of 50 columns, and of 500", ("wide50", 50_000), ("wide500", 50_000)
        ),
        *_repeated_appends(size),
        _iceberg_loads(size),
        _model_builds(size),
        Workload(
            "arrow-delta",
            "5,000,000 Arrow rows → Delta, by `write_deltalake` and by asset-lib",
            "arrow",
            lambda inputs: {"table": inputs.arrow("rows", pa.concat_tables(flat_tables(size(5_000_000), typed=True)))},
            (BARE, OURS),
            1.5,
            "delta",
            growth=True,
        ),
    ]


def _merging(size: Size, name: str, title: str, **fields: str) -> Workload:
    def fill(contender: Contender, inputs: Inputs, folder: Path) -> None:
        rows = contender.options["stored"]
        if not (filled := inputs.folder / f"filled-{rows}.duckdb").exists():
            items = al.resource(flat_tables(rows), name="items", write_disposition="merge", primary_key="id")
            al.Pipeline("bench", items, destination=f"duckdb:///{filled}", dataset="bench").run()
        shutil.copy(filled, folder / "out.duckdb")
        inputs.pickled("changes", changes(rows, fields))

    def job(inputs: Inputs) -> dict[str, Any]:
        return {"pickled": str(inputs.folder / "changes.pickle")}

    sizes = tuple(ours(f"{rows:,}", stored=max(size(rows), 1000)) for rows in (100_000, 10_000_000))
    return Workload(name, title, "update", job, sizes, 3, growth=True, before=fill)


def _streaming(size: Size, name: str, title: str, *sizes: tuple[str, int]) -> Workload:
    jobs = tuple(ours(f"{rows:,} {shape}", shape=shape, count=size(rows // 1000) * 1000) for shape, rows in sizes)
    return Workload(name, title, "streamed", no_input, jobs, 11, growth=True, most_megabytes=1024)


def _repeated_appends(size: Size) -> list[Workload]:
    kind = "append_with_children"

    def first_try(contender: Contender, inputs: Inputs, folder: Path) -> None:
        if contender.options["repeated"]:
            job = {**contender.options, "to": "duckdb:///out.duckdb", "repeated": False}
            measure(OURS, kind, job, folder, whole_process=True)

    first = ours("first try", count=size(10**6), repeated=False)
    small, large = (ours(f"{rows:,} again", count=size(rows), repeated=True) for rows in (10**5, 10**6))
    title = "Repeating an append with three children a row, 100,000 rows and 1,000,000"
    sizes = Workload("repeat-growth", title, kind, no_input, (small, large), 11, growth=True, before=first_try)
    title = "The first try of those 1,000,000, and its repeat"
    return [
        sizes,
        replace(sizes, name="repeat", title=title, contenders=(first, large), target=None, memory_target=1.1),
    ]


def _iceberg_loads(size: Size) -> Workload:
    def fill(contender: Contender, inputs: Inputs, folder: Path) -> None:
        # Iceberg stores whole paths, so the lake is made in place, and later put back there.
        if (filled := inputs.folder / f"filled-{contender.label}").exists():
            shutil.copytree(filled, folder, dirs_exist_ok=True)
            return
        job = {"to": f"iceberg+file://{folder}/lake", "first": 0, "count": contender.options["first"]}
        measure(OURS, "small_loads", job, folder, whole_process=True)
        shutil.copytree(folder, filled)

    # Twenty, so that the upkeep that only some loads do is counted too.
    title = "Twenty 10-row appends to Iceberg, around the 30th and around the 300th"
    sizes = tuple(ours(f"{nth}th", first=size(nth - 10), count=20) for nth in (30, 300))
    return Workload("iceberg-growth", title, "small_loads", no_input, sizes, 1.2, "iceberg", growth=True, before=fill)


def _model_builds(size: Size) -> Workload:
    def project(contender: Contender, inputs: Inputs, folder: Path) -> None:
        write_project(folder, contender.options["count"])

    title = "Building and testing 100 models, and 1,000"
    sizes = tuple(ours(f"{count:,}", count=size(count // 10) * 10) for count in (100, 1000))
    return Workload("model-growth", title, "build_models", no_input, sizes, 11, growth=True, before=project)
