"""Which window and partition each kind of Airflow run gives to a load."""

from types import SimpleNamespace

import pytest

import asset_lib as al
from tests.hosts import airflow_process
from tests.hosts.airflow_process import run

# One worker takes all of Airflow's tests, so that it starts once.
pytestmark = pytest.mark.xdist_group("airflow")

SUCCESS = ("success", 1)
FAILED = ("failed", 1)
needs_partitions = pytest.mark.skipif(airflow_process.VERSION < (3, 3), reason="partitioned runs need Airflow 3.3")


def utc(start, end):
    return f"[{start}:00:00+00:00, {end}:00:00+00:00)"


@pytest.mark.parametrize(
    ("dag", "date", "run_after", "window"),
    [
        ("daily", "2024-03-02T00:00Z", None, utc("2024-03-01T00", "2024-03-02T00")),
        ("daily", None, "2024-03-09T15:30Z", utc("2024-03-08T00", "2024-03-09T00")),
        ("berlin", "2024-03-31T22:00Z", None, "[2024-03-31T00:00:00+01:00, 2024-04-01T00:00:00+02:00)"),
        ("delta", "2024-03-02T00:00Z", None, utc("2024-03-01T18", "2024-03-02T00")),
        ("interval", "2024-03-02T00:00Z", None, utc("2024-02-01T00", "2024-03-01T00")),
        ("core", "2024-03-31T22:00Z", None, "[2024-03-31T00:00:00+01:00, 2024-04-01T00:00:00+02:00)"),
        pytest.param(
            "mornings", None, "2024-03-09T15:30Z", utc("2024-03-08T06", "2024-03-09T06"), marks=needs_partitions
        ),
        ("assets", None, None, "None"),
    ],
)
def test_only_a_partitioned_resource_gets_the_period(in_airflow, stored, dag, date, run_after, window):
    outcome = in_airflow(run, f"windows({dag!r})", date, run_after)
    assert outcome.tasks == {"load": SUCCESS}
    assert stored("select asked from windowed") == [(window,)]
    assert stored("select asked from incremental") == [("None",)]
    assert f"window: {window.replace('None', 'none')}\n" in outcome.log
    assert "window: none, from the stored cursor" in outcome.log


def test_a_backfill_gives_its_period_to_a_resource_with_only_a_cursor(in_airflow, stored):
    assert in_airflow(run, "windows('daily')", "2024-02-02T00:00Z", run_type="backfill").tasks == {"load": SUCCESS}
    window = utc("2024-02-01T00", "2024-02-02T00")
    assert stored("select asked from windowed union all select asked from incremental") == [(window,)] * 2


@needs_partitions
@pytest.mark.parametrize(
    ("dag", "kind", "key", "date", "window"),
    [
        (
            "partitions",
            "scheduled",
            "2024-10-27T00:00:00",
            "2024-10-26T22:00Z",
            "[2024-10-27T00:00:00+02:00, 2024-10-28T00:00:00+01:00)",
        ),
        ("mornings", "manual", "2024-03-05", None, utc("2024-03-05T06", "2024-03-06T06")),
        ("forecasts", "scheduled", "2099-01-01T00:00:00", "2099-01-01T00:00Z", utc("2099-01-01T00", "2099-01-02T00")),
        ("months", "asset_triggered", "2024-02", "2024-02-01T00:00Z", utc("2024-02-01T00", "2024-03-01T00")),
        ("fanned", "asset_triggered", "2024-02-06", "2024-02-06T00:00Z", utc("2024-02-06T00", "2024-02-07T00")),
    ],
)
def test_airflows_own_partition_is_the_window(in_airflow, stored, dag, kind, key, date, window):
    outcome = in_airflow(run, f"windows({dag!r})", run_type=kind, partition_key=key, partition_date=date)
    assert outcome.tasks == {"load": SUCCESS}
    assert stored("select asked from windowed") == [(window,)]
    assert {event[:2] for event in outcome.events} == {("raw.windowed", key), ("raw.incremental", key)}


@needs_partitions
@pytest.mark.parametrize(
    ("dag", "kind"), [("partitions", "scheduled"), ("identity", "asset_triggered")], ids=["not over", "no length"]
)
def test_a_partition_that_would_lose_rows_fails_for_good(in_airflow, warehouse, tmp_path, dag, kind):
    fields = {"run_type": kind, "partition_key": "2099-01-01T00:00:00", "partition_date": "2098-12-31T23:00Z"}
    assert in_airflow(run, f"windows({dag!r}, **RETRIES)", **fields).tasks == {"load": FAILED}
    assert not list(tmp_path.glob("*.duckdb"))


@needs_partitions
def test_a_consumer_inherits_the_period_of_an_upstream_load(in_airflow, stored):
    fields = {"partition_key": "2024-03-31T00:00:00", "partition_date": "2024-03-30T23:00Z"}
    assert in_airflow(run, "follows_partitions()", dag_id="producer", **fields).tasks == {"days": SUCCESS}
    outcome = in_airflow(run, "follows_partitions()", dag_id="consumer", consumes="raw.days", **fields)
    assert outcome.tasks == {"windowed": SUCCESS}
    window = "[2024-03-31T00:00:00+01:00, 2024-04-01T00:00:00+02:00)"
    assert stored("select _al_partition, asked from days") == [("2024-03-31", window)]
    assert stored("select asked from windowed") == [(window,)]


@needs_partitions
def test_a_key_that_is_no_period_is_the_partition(in_airflow, stored):
    assert in_airflow(run, "named_partitions()", partition_key="eu").tasks == {"regions": SUCCESS}
    assert stored("select _al_partition, asked from regions") == [("eu", "None")]


def test_a_partitioned_run_of_airflow_3_2_is_refused(in_airflow):
    with pytest.raises(al.ConfigError, match=r"Upgrade to Airflow 3\.3"):
        in_airflow(airflow_process.period_of, SimpleNamespace(partition_key="2024-03-01"))


def test_the_partition_key_is_the_local_day_or_the_one_given(in_airflow, stored):
    assert in_airflow(run, "keys()", "2024-03-02T00:00+09:00").tasks == {"days": SUCCESS, "regions": SUCCESS}
    assert stored("select _al_partition from days") == [("2024-03-01",)]
    assert stored("select _al_partition, asked from regions") == [("eu", "None")]


@pytest.mark.parametrize(
    ("schedule", "ends"),
    [("'@daily'", ["2024-03-30T23", "2024-03-31T22"]), ("timedelta(hours=23)", ["2024-03-30T22", "2024-03-31T21"])],
)
def test_the_backfill_dates_of_a_built_dag_are_the_datas_dates(in_airflow, warehouse, schedule, ends):
    dates = "2024-03-30T00:00+01:00", "2024-03-31T00:00+01:00"
    first, middle, last = (f"{hour}:00:00+00:00" for hour in ("2024-03-29T23", *ends))
    intervals = in_airflow(airflow_process.backfill_intervals, f"built({schedule})", *dates)
    assert intervals == [(first, middle), (middle, last)]


@pytest.mark.parametrize("start", ["2024-03-30T23:00Z", "2024-10-26T23:00Z"])
@pytest.mark.parametrize(
    "crons",
    [["@daily"], ["@hourly"], ["*/20 * * * *"], ["30 2 * * *"], ["0 9 * * 1-5"], ["0 6 * * *", "0 20 * * 0"]],
)
def test_periods_join_the_schedulers_runs_across_a_clock_change(in_airflow, crons, start):
    runs = in_airflow(airflow_process.scheduled_periods, crons, "Europe/Berlin", start, 15)
    times, starts, ends = zip(*runs, strict=True)
    assert ends == times
    assert starts[1:] == times[:-1]


def test_a_manual_run_stores_no_partition_between_those_of_a_duration(in_airflow, stored):
    for moment, state in [("2024-03-02T00:00Z", "success"), ("2024-03-02T15:20Z", "failed")]:
        assert in_airflow(run, "days_by_duration()", moment, moment).tasks == {"days": (state, 1)}
    assert stored("select _al_partition from days") == [("2024-03-01",)]
