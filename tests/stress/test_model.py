"""Random loads, windows, repeats and failures: after each, the tables agree with the reference model."""

import pytest
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import asset_lib as al
from asset_lib.testing.warehouse import days
from tests.stress.model import Load, Model
from tests.stress.readback import assert_matches
from tests.stress.records import KEY, records
from tests.stress.scale import examples, sized

REPLACE = {"write_disposition": "replace"}
MERGE = {"write_disposition": "merge", "primary_key": KEY, "delete_flag": "gone"}
SCD2 = {"write_disposition": "scd2", "primary_key": KEY, "delete_flag": "gone"}
CASES = {
    "append": {},
    "append-cursor": {"cursor": "u"},
    "append-partition": {"partitioned": True},
    "replace-window": {**REPLACE, "partition_by": "u"},
    "replace-window-key": {**REPLACE, "cursor": "u", "primary_key": KEY},
    "replace-partition": {**REPLACE, "partitioned": True},
    "replace-partition-key": {**REPLACE, "partitioned": True, "primary_key": KEY},
    "merge-arrival": MERGE,
    "merge-version": {**MERGE, "cursor": "u", "version": "rev"},
    "merge-patches": {**MERGE, "cursor": "u", "keep_omitted": True},
    "merge-patches-arrival": {**MERGE, "keep_omitted": True},
    "scd2-cursor": {**SCD2, "cursor": "u"},
    "scd2-patches": {**SCD2, "cursor": "u", "version": "rev", "keep_omitted": True},
    "scd2-snapshot": {**SCD2, "partition_by": "u"},
}
WINDOWS = st.sampled_from([None, days(1, 2), None, days(2, 4), days(1), days(3), days(1, 4)])


@st.composite
def loads(draw, options, earlier):
    fresh = records(deletes="delete_flag" in options)
    batch = draw(st.lists(fresh, min_size=draw(st.sampled_from([3, 0, 1])), max_size=4))
    if seen := batch + [record for load in earlier for record in load.records]:
        batch = draw(st.permutations(batch + draw(st.lists(st.sampled_from(seen), max_size=3))))
    if options.get("partitioned"):
        return Load(batch, partition=draw(st.sampled_from(["eu", "us"])))
    window = draw(WINDOWS)
    return Load(batch, window, run_id=None if window else draw(st.sampled_from([None, "a", "b"])))


class Loader(RuleBasedStateMachine):
    def __init__(self, db, options, steps):
        super().__init__()
        self.db, self.options, self.model, self.done, self.steps = db.fresh(), options, Model(**options), [], steps

    @initialize(worth_running=st.booleans())
    def skip_the_simplest_example(self, worth_running):
        assume(worth_running)

    def run(self, load, checkpoint_at=None):
        def source(ctx):
            if "cursor" in self.options and (ctx.window or not load.window):  # not the look at an empty first window
                assert ctx.start == self.model.start(load)
            for number, record in enumerate(load.records):
                if number == checkpoint_at:
                    yield al.Checkpoint()
                yield record

        report = self.db.load(source, **self.options, **load.run_options)
        self.model.apply(load)
        self.done.append(load)
        self.steps.append(load)
        assert (report.rows_read, report.rows_rejected) == (len(load.records), 0)
        assert_matches(self.db, self.model)

    @rule(data=st.data(), checkpoint_at=st.sampled_from([None, None, None, 1, 2]))
    def load(self, data, checkpoint_at):
        self.run(data.draw(loads(self.options, self.done)), checkpoint_at)

    @precondition(lambda self: self.done)
    @rule(data=st.data(), then=st.sampled_from(["load", "load", "repeat", "fail"]))
    def load_or_repeat_or_fail(self, data, then):
        """One rule, since Hypothesis would often turn all but one off, and repeats alone show little."""
        load = data.draw(st.sampled_from(self.done) if then == "repeat" else loads(self.options, self.done))
        if then != "fail":
            self.run(load)
            return

        def broken():
            yield from load.records
            raise ConnectionError

        with pytest.raises(ConnectionError):
            self.db.load(broken, **self.options, **load.run_options)
        assert_matches(self.db, self.model)


@pytest.mark.parametrize("case", CASES)
def test_the_tables_agree_with_the_model(db, case):
    steps = []
    run_state_machine_as_test(
        lambda: Loader(db, CASES[case], steps),
        settings=examples(2, 40, stateful_step_count=sized(5, 9)),
    )
    print(f"{len(steps)} loads of {sum(len(load.records) for load in steps)} records")
