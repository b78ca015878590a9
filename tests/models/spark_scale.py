"""Builds a table, a window and a keyed merge on Spark, each several times the size of the worker's memory cap.

    python -m tests.models.spark_scale [--apache .venv-spark] [--lake delta]

Each step is a process of its own, under RLIMIT_DATA, which Linux enforces. The server runs outside that cap.
"""

import argparse
import json
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import asset_lib as al
from asset_lib.testing.warehouse import Warehouse, day
from tests.models.folder import Folder, configured, loaded
from tests.models.spark_server import running_apache_spark, running_sail

ROW_BYTES = 4096
# The cap also counts what is reserved and never used: these libraries' arenas, and each thread's stack.
SMALL_RESERVES = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "2"}
# A row for each pair of numbers. In the second edition, every other row has another text.
SELECT = f"""
    select a.n * 1000000 + b.n as id, a.ts, b.n % 2 * a.edition as edition,
        replace('{"x" * (ROW_BYTES // 32)}', 'x', md5(concat(a.n, '-', b.n, '-', b.n % 2 * a.edition))) as payload
    from numbers a cross join numbers b
"""
MODELS = {
    "whole": configured(SELECT, materialized="table"),
    "windows": configured(SELECT, materialized="incremental", partition_by="ts"),
    "merged": configured(SELECT, materialized="incremental", unique_key="id", incremental_strategy="merge"),
}


def work(folder, side, model, edition):
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    if model == "in_memory":
        return folder.db.pipeline().query("from whole").num_rows
    numbers = loaded("numbers", *({"n": n, "ts": day(1 + n % 20), "edition": edition} for n in range(side)))
    window = al.Window(day(1), day(21)) if model == "windows" else None
    return folder.run(numbers, select=["numbers", model], window=window)[model].rows_loaded


def capped(megabytes, *job):
    """Returns the finished process, whose last line has its result and its peak resident memory."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 10**6,) * 2)
        resource.setrlimit(resource.RLIMIT_STACK, (2**21,) * 2)

    command = [sys.executable, "-m", __spec__.name, "--job", json.dumps(job)]
    return subprocess.run(
        command,
        preexec_fn=cap,
        env=os.environ | SMALL_RESERVES,
        capture_output=True,
        text=True,
        check=False,
        timeout=1800,
    )


def show(root, address, lake, megabytes, times, models):
    side = 2 * math.ceil(math.sqrt(times * megabytes * 10**6 / ROW_BYTES) / 2)
    url, rows = f"{lake}+file://{root}/lake?spark={address}&memory_limit=200MB", side**2
    folder = Folder(root / "project", Warehouse(url, "raw")).write(**{name: MODELS[name] for name in models})
    print(f"{lake}: {rows:,} rows with {rows * ROW_BYTES / 10**6:,.0f} MB of text. The cap is {megabytes:,} MB.")
    for model, edition in [(name, edition) for name in models for edition in range(1 + (name != "whole"))]:
        done = capped(megabytes, str(folder.path), url, side, model, edition)
        assert not done.returncode, done.stderr
        written, peak = json.loads(done.stdout.splitlines()[-1])
        assert written == (rows // 2 if model == "merged" and edition else rows)
        text = f"repeat(md5(concat(id // 1000000, '-', id % 1000000, '-', edition)), {ROW_BYTES // 32})"
        found = folder.db.rows(
            f"select count(*), count(distinct id), sum(edition), bool_and(payload = {text}) from {model}"
        )
        assert found == [(rows, rows, edition * rows // 2, True)], found
        print(
            f"{model}, build {edition + 1}: {written:,} rows written, all right; the worker's peak was {peak} MB",
            flush=True,
        )
    if "whole" in models:
        done = capped(megabytes, str(folder.path), url, side, "in_memory", 0)
        assert done.returncode, "The cap is not enforced."
        failure = re.search("(Out of Memory|MemoryError).*", done.stderr)
        assert failure, done.stderr
        print(f"Reading it into memory fails under that cap: {failure[0]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apache", metavar="VENV", help="Apache Spark from there, in place of Sail's cluster mode")
    parser.add_argument("--lake", choices=["delta", "iceberg", "parquet"], default="delta")
    parser.add_argument("--cap", type=int, default=600, metavar="MB")
    parser.add_argument("--times", type=float, default=4, help="the size of a result, in caps")
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        path, url, *rest = given.job
        result = work(Folder(Path(path), Warehouse(url, "raw")), *rest)
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        print(json.dumps([result, int(status["VmHWM"].split()[0]) * 1024 // 10**6]))
        return
    models = given.models or [name for name in MODELS if (given.lake, name) != ("parquet", "merged")]
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        server = (
            running_apache_spark(root, given.apache, "-XX:+UseParallelGC")
            if given.apache
            else running_sail(root, "local-cluster")
        )
        with server as address:
            show(root, address, given.lake, given.cap, given.times, models)


if __name__ == "__main__":
    main()
