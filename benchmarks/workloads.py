"""What is measured, against whom, and the target for each."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import records
from benchmarks.events import event
from benchmarks.growth import growth
from benchmarks.inputs import Inputs, revised_text
from benchmarks.materialized_view import prepare_mart
from benchmarks.measure import Contender
from benchmarks.model_project import write_project
from benchmarks.workload import BARE, OURS, Job, Size, Workload, no_input, ours

DLT = Contender("dlt", "with_dlt", rival=True)
TUNED = Contender("dlt tuned", "with_dlt", {"tuned": True}, rival=True)


def _dlt(label: str, **options: Any) -> Contender:
    return Contender(f"dlt {label}", "with_dlt", options, rival=True)


def workloads(size: Size) -> list[Workload]:
    kinds = (_dicts, _text_merges, _files, _databases, _small_runs, _models, growth)
    return [workload for kind in kinds for workload in kind(size)]


def _dicts(size: Size) -> list[Workload]:
    def merges(
        name: str, shape: records.Shape, count: int, title: str, target: float, again: float | None = None
    ) -> list[Workload]:
        """A first merge, and a second one if it has the target `again`."""

        def job(inputs: Inputs) -> dict[str, Any]:
            return {"pickled": inputs.pickled("first", records.generate(shape, size(count)))}

        def revision(inputs: Inputs) -> dict[str, Any]:
            return {"pickled": inputs.pickled("second", records.revised(shape, size(count)))}

        first = Workload(name, f"{title} → DuckDB, first merge", "dicts", job, (OURS, TUNED, BARE), target)
        title = f"{title} → DuckDB, second merge"
        second = Workload(f"{name}-again", title, "dicts", revision, (OURS, TUNED), again, earlier=job)
        return [first, second] if again else [first]

    flat, flat_again = merges("flat", records.flat, 300_000, "300,000 flat dicts", 7, again=7)
    return [
        replace(flat, contenders=(OURS, TUNED, Contender("dlt default", "with_dlt"), BARE)),
        flat_again,
        *merges("tickets", records.ticket, 300_000, "300,000 dicts of text, nulls and ISO times", 12),
        *merges("nested", records.nested, 30_000, "30,000 nested dicts", 4, again=4),
        *merges("sparse", records.sparse, 30_000, "30,000 sparse dicts of 500 columns", 4),
        *merges("events", event, 12_000, "12,000 nested events of 12 types", 6, again=1.5),
        Workload("delta", "300,000 flat dicts → Delta, first merge", "dicts", flat.job, (OURS, TUNED), None, "delta"),
    ]


def _text_merges(size: Size) -> list[Workload]:
    """Arrow input, so that dlt has nothing to normalize and the merge itself is compared."""

    def second(engine: str, rows: int, key: str = "id") -> Workload:
        def job(first: int) -> Job:
            return lambda inputs: {"table": inputs.arrow(str(first), revised_text(size(rows), first, key)), "key": key}

        title, to = f"{rows:,} Arrow rows → {engine}, second merge, of text only", engine.lower()
        return Workload(f"text-{to}", title, "arrow", job(size(rows // 3)), (OURS, TUNED), 1.5, to, earlier=job(0))

    return [
        second("DuckDB", 10**6),
        second("Postgres", 10**6),
        replace(second("Postgres", 10**6, "token"), name="random-keys", title="The same, by random text keys"),
        second("Delta", 10**6),
        second("Iceberg", 15_000),  # dlt merges into Iceberg 1,000 rows at a time, which is slow
    ]


def _files(size: Size) -> list[Workload]:
    def file(suffix: str, rows: int, start: int = 0, **job: Any) -> Job:
        return lambda inputs: {"path": inputs.file(suffix, size(rows), start and size(start)), **job}

    rivals = (OURS, Contender("Sling", "with_sling", rival=True), _dlt("ADBC"), _dlt("CSV", loader_file_format="csv"))
    first, second = file("csv", 1_000_000, merge=True), file("csv", 1_000_000, 500_000, merge=True)
    title = "1,000,000 CSV rows → Postgres, {} merge"
    # dlt needs ClickHouse's native protocol, which the embedded engine lacks.
    embedded, appended = "2,000,000 CSV rows → embedded ClickHouse, {}", file("csv", 2_000_000)
    merged = file("csv", 2_000_000, merge=True)
    return [
        Workload(
            "jsonl", "1 GB of JSON Lines → DuckDB", "file", file("jsonl", 4_800_000), (OURS, _dlt("tuned"), BARE), 8
        ),
        Workload(
            "csv", "1 GB of CSV → DuckDB", "file", file("csv", 9_000_000), (OURS, _dlt("DuckDB reader"), BARE), 1.7
        ),
        Workload("csv-pg", title.format("first"), "file", first, (*rivals, BARE), 1, "postgres"),
        Workload("csv-pg-again", title.format("second"), "file", second, rivals, 1.5, "postgres", earlier=first),
        Workload("csv-ch", embedded.format("append"), "file", appended, (OURS, BARE), None, "clickhouse"),
        Workload("csv-ch-merge", embedded.format("first merge"), "file", merged, (OURS, BARE), None, "clickhouse"),
    ]


def _databases(size: Size) -> list[Workload]:
    def table(inputs: Inputs) -> dict[str, Any]:
        return {"source": inputs.table(size(2_000_000))}

    in_parts = {"partition_on": "id", "partition_num": 2}
    readings = {"": {}, " in 2 parts": in_parts, " streaming 2 parts": {**in_parts, "return_type": "arrow_stream"}}
    rivals = [_dlt(f"connectorx{how}", backend="connectorx", reading=reading) for how, reading in readings.items()]
    pyarrow = _dlt("pyarrow", backend="pyarrow")
    return [
        Workload("pg-duckdb", "2,000,000 Postgres rows → DuckDB", "table", table, (OURS, *rivals, pyarrow, BARE), 1.3),
        Workload("pg-pg", "2,000,000 Postgres rows → Postgres", "table", table, (OURS, *rivals, BARE), 1.3, "postgres"),
    ]


def _small_runs(size: Size) -> list[Workload]:
    def api(inputs: Inputs) -> dict[str, Any]:
        return {"url": inputs.api(size(200), 0.05)}

    by_hand = Contender("dlt with threads written by hand", "with_dlt", {"by_hand": True})
    return [
        Workload("rest", "200 REST pages at 50 ms", "api", api, (OURS, DLT, by_hand), 4),
        Workload(
            "endpoints",
            "24 REST endpoints at 500 ms",
            "endpoints",
            lambda inputs: {"url": inputs.api(1, 0.5), "count": size(24)},
            (OURS, _dlt("parallelized", parallelized=True), Contender("dlt default", "with_dlt")),
            None,
        ),
        Workload(
            "increment",
            "A 10-row incremental run, whole process",
            "increment",
            lambda inputs: {"first": 10},
            (OURS, DLT),
            2,
            whole_process=True,
            earlier=lambda inputs: {"first": 0},
        ),
        Workload(
            "distant",
            "A 10-row merge with a child table → Postgres 20 ms away, whole process",
            "increment",
            lambda inputs: {"first": 10, "tags": True},
            (OURS, DLT),
            1.5,
            "distant postgres",
            whole_process=True,
            earlier=lambda inputs: {"first": 0, "tags": True},
        ),
        Workload(
            "many",
            "100 resources of 20 rows → DuckDB",
            "many",
            lambda inputs: {"count": size(100)},
            (OURS, DLT, _dlt("Parquet", loader_file_format="parquet")),
            1.5,
        ),
        Workload(
            "import", "Import and define 200 resources, against importing dlt", "define", no_input, (OURS, DLT), 4, None
        ),
    ]


def _models(size: Size) -> list[Workload]:
    def project(contender: Contender, inputs: Inputs, folder: Path) -> None:
        write_project(folder, size(300))

    rivals = (OURS, Contender("dbt-core", "with_dbt", rival=True))
    title = "Compiling 300 models, {}, whole process"
    cold = Workload("compile", title.format("cold"), "compile_models", no_input, rivals, 5, None, True, before=project)
    building = "Building and testing 300 models, whole process"
    return [
        cold,
        replace(cold, name="recompile", title=title.format("warm"), earlier=no_input),
        replace(cold, name="build", title=building, kind="build_models", target=3, destination="duckdb"),
        Workload(
            "refresh",
            "A materialized view over a join, after 1,000 of 10,000,000 orders change",
            "build_mart",
            no_input,
            (
                ours("asset-lib", kind="materialized_view"),
                Contender("recomputed as a table", "ours", {"kind": "table"}, rival=True),
            ),
            10,
            before=lambda contender, inputs, folder: prepare_mart(
                contender.options["kind"], max(size(10_000_000), 1000), inputs.folder, folder
            ),
        ),
    ]
