"""100 real GitHub issues, and what a warehouse must hold once they are loaded."""

import json
from pathlib import Path

import pytest

FILE = Path(__file__).parents[3] / "shared" / "data" / "github_issues.json"
EDITED_AT = "2023-03-05T08:00:00Z"


def read_issues():
    if not FILE.exists():
        pytest.skip("../shared/data/github_issues.json is absent")
    return json.loads(FILE.read_text())


def rows(pipeline, sql):
    return [tuple(row.values()) for row in pipeline.query(sql).to_pylist()]


def assert_figures(pipeline):
    """The figures that the data's README gives, which were counted with plain Python."""
    for table, count in [("issues", 100), ("issues__labels", 34), ("issues__assignees", 31)]:
        assert rows(pipeline, f"select count(*) from raw.{table}") == [(count,)]
    sums = "select sum(comments), sum(reactions__plus_1), sum(reactions__minus_1) from raw.issues"
    assert rows(pipeline, sums) == [(703, 44, 0)]
    states = "select state, count(*) from raw.issues group by 1 order by 1"
    assert rows(pipeline, states) == [("closed", 85), ("open", 15)]
    times = [time.isoformat() for (time,) in rows(pipeline, "select updated_at from raw.issues")]
    months = ["2022-10", "2022-11", "2022-12", "2023-01", "2023-02"]
    assert [sum(time.startswith(month) for time in times) for month in months] == [9, 9, 7, 6, 9]
    assert max(times) == "2023-02-21T10:10:32+00:00"


def contents(pipeline):
    """Every stored value, including the id of the load that wrote each root row."""
    tables = ["issues", "issues__labels", "issues__assignees"]
    return {table: rows(pipeline, f"select * from raw.{table} order by _al_id") for table in tables}


def edit_an_issue(issues):
    """Gives an issue that has two labels a new title and one other label. Returns it as it was."""
    index, old = next((index, issue) for index, issue in enumerate(issues) if len(issue["labels"]) == 2)
    label = {**old["labels"][0], "id": 1, "name": "regression"}
    issues[index] = {**old, "title": "Edited", "labels": [label], "updated_at": EDITED_AT}
    return old


def assert_edited(pipeline, old):
    joined = f"""
        select i.title, l.name from raw.issues i join raw.issues__labels l on l._al_parent_id = i._al_id
        where i.id = {old["id"]}"""
    assert rows(pipeline, joined) == [("Edited", "regression")]
    assert rows(pipeline, "select count(*) from raw.issues") == [(100,)]
    assert rows(pipeline, "select count(*) from raw.issues__labels") == [(33,)]
