"""The example pipeline. Its settings are environment variables:

GITHUB_REPO_URL  the repository's API address, such as https://api.github.com/repos/duckdb/duckdb
GITHUB_TOKEN     optional; raises GitHub's rate limit
WAREHOUSE_URL    the destination, by default duckdb:///warehouse.duckdb
"""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import requests

import asset_lib as al


def issues(ctx: al.Context) -> Iterator[list[dict[str, Any]]]:
    """The issues and pull requests of a GitHub repository."""
    repository = os.environ.get("GITHUB_REPO_URL")
    if not repository:
        raise al.ConfigError("Set GITHUB_REPO_URL, for example to https://api.github.com/repos/duckdb/duckdb")
    url: str | None = f"{repository.rstrip('/')}/issues"
    params = {"state": "all", "sort": "updated", "direction": "asc", "per_page": "100"}
    if ctx.start:
        params["since"] = ctx.start.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    with requests.Session() as session:
        if os.environ.get("GITHUB_TOKEN"):
            session.headers["Authorization"] = f"Bearer {ctx.secret('github_token')}"
        while url:
            response = session.get(url, params=params, timeout=30)
            response.raise_for_status()
            page = response.json()
            yield page
            # GitHub has no "until". The oldest come first, so the page that passes the end is the last.
            if ctx.end and page and datetime.fromisoformat(page[-1]["updated_at"]) >= ctx.end:
                return
            url, params = response.links.get("next", {}).get("url"), {}


def build_pipeline(partition_by: str | None = None) -> al.Pipeline:
    """With `partition_by`, a host loads period by period. Without, each run goes on from the cursor."""
    resource = al.resource(
        issues, primary_key="id", write_disposition="merge", cursor="updated_at", partition_by=partition_by
    )
    destination = os.environ.get("WAREHOUSE_URL", "duckdb:///warehouse.duckdb")
    return al.Pipeline("github", [resource], destination=destination, dataset="raw")


pipeline = build_pipeline()
