"""Runs the example on Dagster until Ctrl-C. Without GITHUB_REPO_URL, it serves sample issues."""

import argparse
import os
import sys
from contextlib import ExitStack

from deployments.dagster_cluster.cluster import GRAPH, running_dagster
from local_servers.processes import ROOT, ServiceError
from local_servers.sample_api import serve
from local_servers.sample_issues import sample_issues


def main(port: int, celery: bool) -> None:
    folder = ROOT / "build" / ("dagster-celery" if celery else "dagster")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        source = {}
        if not os.environ.get("GITHUB_REPO_URL"):
            issues = sample_issues()
            source["GITHUB_REPO_URL"] = stack.enter_context(serve(issues)).repository_url
            source["FIRST_MONTH"] = f"{issues[0]['updated_at'][:7]}-01"
        print(f"Starting Dagster. Its logs are in {folder / 'logs'}.", flush=True)
        cluster = stack.enter_context(running_dagster(folder, port, celery=celery, **source))
        print(f"\nOpen {cluster.url}{GRAPH}")
        print("Choose Materialize all, Show all partitions, All, and Launch backfill.")
        if not os.environ.get("WAREHOUSE_URL"):
            print(f"The tables will be in the schema raw of {cluster.warehouse}")
        also = ", and deletes the Postgres that it started" if celery else ""
        print(f"Ctrl-C stops everything{also}.", flush=True)
        cluster.processes.wait_for_interrupt()
        print("\nStopping.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=3000)
    parser.add_argument("--celery", action="store_true", help="run steps on two Celery workers")
    try:
        main(**vars(parser.parse_args()))
    except KeyboardInterrupt:
        pass
    except ServiceError as error:
        sys.exit(str(error))
