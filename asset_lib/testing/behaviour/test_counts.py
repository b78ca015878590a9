import pytest

import asset_lib as al
from asset_lib.testing.warehouse import day, days


def test_each_window_gets_the_count_of_its_rows_and_their_children(db):
    rows = [{"at": day(number), "tags": ["a"] * number} for number in (1, 2, 2, 3, 5, 5, 5, 9)]
    pipeline = db.pipeline(al.resource(rows, name="t", partition_by="at"))
    assert pipeline.count_rows("t", [days(1)]) == [{}]
    pipeline.run()
    counts = pipeline.count_rows("t", [days(2), days(4), days(5), days(6, 8)])
    assert [(each["t"], each["t__tags"]) for each in counts] == [(2, 4), (0, 0), (3, 15), (0, 0)]
    assert pipeline.count_rows("t") == [{"t": 8, "t__tags": 32}]


def test_other_partitions_and_other_resources_are_not_counted(db):
    pipeline = db.pipeline(
        al.resource([{"n": 1}, {"n": 2}], name="ios", table_name="events", partitioned=True),
        al.resource([{"n": 3}], name="web", table_name="events", partitioned=True),
    )
    for region in ("eu", "us"):
        pipeline.run(partition=region)
    assert pipeline.count_rows("ios", partition="eu") == [{"events": 2}]
    assert pipeline.count_rows("web") == [{"events": 2}]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"windows": [days(1)]}, "no partition_by"),
        ({}, {"partition": "eu"}, "by partition"),
        ({"cursor": "at"}, {"windows": [days(1, 2), days(2)]}, "must not overlap"),
    ],
)
def test_a_count_that_has_no_meaning_is_refused(duck, options, arguments, message):
    with pytest.raises(al.ConfigError, match=message):
        duck.pipeline(al.resource([], name="t", **options)).count_rows("t", **arguments)


def test_a_window_has_the_data_version_of_a_wider_load_that_changed_it(db):
    def version(rows, window):
        return db.load(rows, partition_by="at", window=window).data_version

    rows = [{"at": day(1)}, {"at": day(3)}]
    first, third = version(rows, days(1)), version(rows, days(3))
    rows.append({"at": day(1), "late": True})
    wider = version(rows, days(1, 2))
    assert version(rows, days(1)) == wider != first
    assert version(rows, days(3)) == third
