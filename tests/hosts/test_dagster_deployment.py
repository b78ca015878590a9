"""The files of the deployment. `make check-dagster-ui` and `make check-dagster-celery` run it."""

import os
import shutil
import subprocess

import dagster as dg
import pytest
import yaml
from dagster._core.workspace.autodiscovery import loadable_targets_from_python_module

from deployments.dagster_cluster.cluster import HERE, running_dagster
from local_servers.processes import ServiceError
from local_servers.sample_api import serve
from tests.servers import require


def test_the_code_server_finds_the_example():
    (target,) = loadable_targets_from_python_module("deployments.dagster_definitions", None)
    dg.Definitions.validate_loadable(target.target_definition)
    keys = {key.path[-1] for key in target.target_definition.resolve_all_asset_keys()}
    models = {"stg_issues", "stg_issue_labels", "issue_facts"}
    assert keys == {"issues", "issues__labels", "issues__assignees", "label_report", *models}


def test_a_port_in_use_is_refused_before_anything_starts(tmp_path):
    with serve([]) as other, pytest.raises(ServiceError, match="PORT="):
        running_dagster(tmp_path, other.server_port, celery=False).__enter__()
    assert not list(tmp_path.iterdir())


def test_the_compose_file_is_valid_and_publishes_only_the_ui_on_loopback():
    command = [require(shutil.which("docker-compose"), "docker-compose"), "--file", HERE / "compose.yaml", "config"]
    settings = {"PATH": os.environ["PATH"], "POSTGRES_PASSWORD": "pw", "GITHUB_REPO_URL": "https://example.org"}
    services = yaml.safe_load(subprocess.run(command, env=settings, check=True, stdout=subprocess.PIPE).stdout)[
        "services"
    ]
    assert [name for name, service in services.items() if "ports" in service] == ["webserver"]
    assert "127.0.0.1" in str(services["webserver"]["ports"])
    assert services["worker"]["deploy"]["replicas"] == 2
