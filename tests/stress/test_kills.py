"""Kills loads with SIGKILL at random moments, and retries each in a new process and an empty folder."""

import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest

import asset_lib as al
from asset_lib.testing.warehouse import days
from tests.stress.model import Load, Model
from tests.stress.readback import assert_matches, select
from tests.stress.scale import FULL, sized
from tests.stress.workers import Phase, load_telling_phase, processes, running

SEEDS, KILLS = sized(1, 2), sized(2, 100)
LOADS_PER_DATASET = 4
CASES = {
    "append": {},
    "replace": {"write_disposition": "replace", "partition_by": "u"},
    "merge": {"write_disposition": "merge", "primary_key": ("id",), "cursor": "u", "delete_flag": "gone"},
    "scd2": {"write_disposition": "scd2", "primary_key": ("id",), "cursor": "u", "delete_flag": "gone"},
    "snapshot": {"write_disposition": "scd2", "primary_key": ("id",)},
}
BROKEN_FAMILIES = """
select count(*) as rows_seen, count(case when t.children is distinct from coalesce(x.found, 0) then 1 end) as broken
from t full join (select _al_root_id, count(*) as found from t__xs group by 1) x on x._al_root_id = t._al_id
"""


def nth_load(number, options):
    """Overlaps the load before it, and adds a column. The second one also widens a column."""
    records = [
        {"id": id_, "gone": True, "u": datetime(2024, 3, 1 + number, tzinfo=UTC)}
        if "delete_flag" in options and id_ % 10 == number
        else {
            "id": id_,
            "u": datetime(2024, 3, 1 + number, tzinfo=UTC),
            "n": id_ + 0.5 if number else id_,
            f"new_{number}": "x",
            "children": 1 + (id_ + number) % 3,
            "xs": [{"n": number, "tags": [id_]}] * (1 + (id_ + number) % 3),
        }
        for id_ in range(50 * number, 50 * number + 100)
    ]
    window = days(max(number, 1), number + 1) if "partition_by" in options else None
    return Load(records, window, run_id=f"run {number}")


class Killer:
    def __init__(self, options, folder, seed):
        self.options, self.folder, self.random = options, folder, random.Random(seed)
        self.kills = Counter()
        self.seconds = {}
        """From the start of each phase to the end of the process, in the last try that was left to finish."""

    def attempt(self, db, load, *, kill):
        """Returns whether the process was killed before it ended."""
        phase, folder = processes.RawValue("i", Phase.STARTING), Path(tempfile.mkdtemp(dir=self.folder))
        with running(load_telling_phase, db, self.options, load, folder, phase) as process:

            def reach(wanted):
                while phase.value < wanted and process.is_alive():
                    time.sleep(0.001)
                return time.monotonic()

            if kill:
                # The first is in the transaction for certain, however few follow.
                aim = self.random.choice(list(self.seconds)) if self.kills else Phase.WRITING
                reach(aim)
                time.sleep(self.random.uniform(0, self.seconds[aim]) if self.kills else 0)
                process.kill()
                process.join()
            else:
                starts = {each: reach(each) for each in (Phase.EXTRACTING, Phase.WRITING, Phase.COMMITTING)}
                process.join()
                self.seconds = {each: time.monotonic() - start for each, start in starts.items()}
        assert process.exitcode in (0, -signal.SIGKILL), "a try failed by itself"
        assert not list(folder.iterdir())
        if process.exitcode:
            self.kills[Phase(phase.value)] += 1
        return bool(process.exitcode)


@contextmanager
def reading(db, reads):
    """Meanwhile, keeps checking that each parent has exactly its children."""
    done = threading.Event()

    def read():
        last = False
        while not last:
            last = done.wait(0.4)
            for row in select(db, BROKEN_FAMILIES):
                assert row["broken"] == 0
                reads["with rows"] += row["rows_seen"] > 0

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            yield
        finally:
            done.set()
        reader.result()


def settle(db, model, load, recorded):
    """Checks that the load is all there or not at all, as `_al_loads` says. Returns the number of loads there."""
    while True:
        count = len(select(db, "select load_id from _al_loads"))
        if count > recorded:
            model.apply(load)
            recorded = count
        try:
            assert_matches(db, model)
        except AssertionError:
            # A server may still carry out the commit of a client that has died, between two of our queries.
            if len(select(db, "select load_id from _al_loads")) == count:
                raise
        else:
            return count


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("case", sized(["append", "replace", "merge", "scd2"], CASES))
def test_a_killed_load_is_whole_or_absent_and_its_retry_is_exact(db, case, seed, tmp_path):
    options, reads, landed = CASES[case], Counter(), 0
    db.pipeline(al.resource([], name="t", **options))  # which skips here, where a child process could not
    killer = Killer(options, tmp_path, f"{case} {seed}")
    killer.attempt(db, nth_load(0, options), kill=False)
    while killer.kills.total() < KILLS:
        db, model, recorded = db.fresh(), Model(**options), 0
        with reading(db, reads):
            for number in range(LOADS_PER_DATASET):
                load = nth_load(number, options)
                # A retry may be killed too, up to three times.
                for _ in range(min(killer.random.randint(1, sized(1, 4)), KILLS - killer.kills.total())):
                    killed = killer.attempt(db, load, kill=True)
                    before, recorded = recorded, settle(db, model, load, recorded)
                    landed += killed and recorded > before
                killer.attempt(db, load, kill=False)
                before, recorded = recorded, settle(db, model, load, recorded)
                assert recorded > before
                if killer.kills.total() == KILLS:
                    break
    phases = ", ".join(f"{killer.kills[each]} {each.name.lower()}" for each in list(Phase)[1:])
    print(f"{KILLS} kills: {phases}; {landed} had landed; {reads['with rows']} reads")
    assert reads["with rows"]
    if FULL:
        assert killer.kills[Phase.WRITING] + killer.kills[Phase.COMMITTING] > KILLS / 3
        assert 0 < landed < KILLS
