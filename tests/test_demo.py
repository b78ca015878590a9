import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import asset_lib as al
from local_servers.sample_api import serve
from local_servers.sample_issues import sample_issues

ROOT = Path(__file__).parents[1]


def run_demo(folder, **settings):
    inherited = {name: value for name, value in os.environ.items() if not re.match("GITHUB_|WAREHOUSE_", name)}
    environment = {**inherited, "PYTHONPATH": str(ROOT), "DAGSTER_DISABLE_TELEMETRY": "1", **settings}
    command = [sys.executable, "-m", "deployments.demo"]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=120)


def expected_facts(issue):
    created, updated, closed = (issue[f"{event}_at"] for event in ("created", "updated", "closed"))
    took = closed and datetime.fromisoformat(closed) - datetime.fromisoformat(created)
    return {
        "issue_id": issue["id"],
        "author": issue["user"]["login"],
        "state": issue["state"],
        "comments": issue["comments"],
        "updated_at": datetime.fromisoformat(updated),
        "hours_to_close": took and took // timedelta(hours=1),
        "labels": len(issue["labels"]),
        "is_bug": any(label["name"] == "bug" for label in issue["labels"]),
    }


def test_the_demo_loads_three_months_from_an_api_that_fails_one_request_in_five(tmp_path):
    output = run_demo(tmp_path)
    now = datetime.now(UTC)
    firsts = (divmod(now.year * 12 + now.month - 1 - back, 12) for back in (3, 2, 1))
    months = tuple(f"{year}-{month + 1:02}" for year, month in firsts)
    expected = [issue for issue in sample_issues() if issue["updated_at"].startswith(months)]

    warehouse = al.Pipeline("github", [], destination=f"duckdb:///{tmp_path / 'warehouse.duckdb'}")
    stored = warehouse.query("select id from raw.issues order by id")["id"].to_pylist()
    assert stored == [issue["id"] for issue in expected]
    assert re.findall(r"(\d{4}-\d\d): \d+ issues", output) == list(months)
    failures, requests = map(int, re.search(r"failed (\d+) of (\d+) requests", output).groups())
    assert failures == requests // 5 >= 3
    bugs = sum(label["name"] == "bug" for issue in expected for label in issue["labels"])
    assert re.search(rf"bug\W+{bugs}\W", output)
    facts = warehouse.query("select * from raw.issue_facts order by issue_id").to_pylist()
    assert facts == [expected_facts(issue) for issue in expected]
    assert f"raw.issue_facts: {len(expected)} rows" in output


def test_one_setting_points_the_demo_at_another_repository_even_a_quiet_one(tmp_path):
    with serve([]) as api:
        output = run_demo(tmp_path, GITHUB_REPO_URL=api.repository_url)
    assert len(api.queries) == 3
    assert output.count("nothing new") == 3
