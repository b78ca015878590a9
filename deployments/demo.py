"""Backfills the last three months through Dagster, from the API to the mart, and prints the tables."""

import os
from contextlib import ExitStack

import dagster as dg
from rich.console import Console
from rich.table import Table
from rich.text import Text

from deployments.dagster_definitions import assets, months
from deployments.github_issues import pipeline
from local_servers.sample_api import serve
from local_servers.sample_issues import sample_issues

QUERIES = {
    "issues": """
        select number, title, state, user__login, cast(updated_at as date) as updated
        from raw.issues order by updated_at desc limit 5""",
    "issues__labels": """
        select l.name as label, count(*) as issues, count(*) filter (where i.state = 'open') as open
        from raw.issues__labels l join raw.issues i on i._al_id = l._al_parent_id
        group by 1 order by 2 desc, 1 limit 5""",
    "issue_facts": """
        select author, count(*) as issues, count(*) filter (where is_bug) as bugs, max(hours_to_close) as longest_hours
        from raw.issue_facts group by 1 order by 2 desc, 1 limit 5""",
}


def main() -> None:
    console = Console(highlight=False, markup=False)
    with ExitStack() as stack:
        sample = None
        if not os.environ.get("GITHUB_REPO_URL"):
            sample = stack.enter_context(serve(sample_issues(), page_limit=30, fail_every=5))
            os.environ["GITHUB_REPO_URL"] = sample.repository_url
        console.print(f"Backfilling {os.environ['GITHUB_REPO_URL']} through Dagster")
        for month in months.get_partition_keys()[-4:-1]:
            console.print(f"  {month[:7]}: {_backfill(month)}")
        if sample:
            console.print(f"The sample API failed {sample.failures} of {sample.requests} requests; each was retried.")
    stored = pipeline.query("select table_name from information_schema.tables where table_schema = 'raw'")
    for table, sql in QUERIES.items():
        # A quiet repository may have no issues in these months, or no labels.
        exists = table in stored["table_name"].to_pylist()
        if exists and (count := pipeline.query(f"select count(*) from raw.{table}")[0][0].as_py()):
            console.print(_table(f"\nraw.{table}: {count} rows", sql))


def _backfill(month: str) -> str:
    quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    result = dg.materialize(assets, partition_key=month, run_config=quiet)
    events = [event.materialization for event in result.get_asset_materialization_events()]
    counts = {event.asset_key.path[-1]: event.metadata["rows_loaded"].value for event in events}
    return ", ".join(f"{rows} {table}" for table, rows in counts.items() if rows) or "nothing new"


def _table(title: str, sql: str) -> Table:
    rows = pipeline.query(sql)
    table = Table(*rows.column_names, title=title, title_justify="left")
    for row in rows.to_pylist():
        table.add_row(*(Text(str(value)) for value in row.values()))
    return table


if __name__ == "__main__":
    main()
