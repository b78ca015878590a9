"""Real processes that run loads. They are forked from one that has done the imports and nothing else."""

import multiprocessing
import os
import tempfile
from contextlib import contextmanager
from enum import IntEnum

import asset_lib as al

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        *("pytest", "pandas", "pyarrow.dataset", "duckdb", "psycopg"),
        *("asset_lib.load.attempt", "asset_lib.destinations.duckdb", "asset_lib.destinations.postgres.session"),
        *(f"asset_lib.destinations.lake.{name}" for name in ("access", "delta", "iceberg")),
        *("tests.stress.model", "tests.destinations.warehouse", "asset_lib.testing.warehouse", __name__),
    ]
)


class Phase(IntEnum):
    STARTING = 0
    EXTRACTING = 1
    WRITING = 2
    """The transaction is open."""
    COMMITTING = 3
    """All is written, and the destination is making it durable."""
    COMMITTED = 4


@contextmanager
def running(target, *arguments):
    process = processes.Process(target=target, args=arguments)
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            process.kill()
        process.join()


def load_in_turn(db, options, loads, barrier):
    barrier.wait()
    for load in loads:
        db.load(load.records, **options, **load.run_options)


def load_telling_phase(db, options, load, folder, phase):
    os.chdir(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    pipeline = db.pipeline(al.resource(load.records, name="t", **options))
    write = pipeline.destination.write

    @contextmanager
    def watched(*arguments):
        with write(*arguments) as session:
            phase.value = Phase.WRITING
            yield session
            phase.value = Phase.COMMITTING
        phase.value = Phase.COMMITTED

    pipeline.destination.write = watched
    phase.value = Phase.EXTRACTING
    pipeline.run(**load.run_options)
