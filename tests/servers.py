"""Throw-away database servers on loopback."""

import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import pytest

from local_servers import postgres
from local_servers.processes import free_port

__all__ = ["free_port", "require", "running_postgres", "running_postgres_18"]


def require(found, package):
    """Skips where a system package is missing, except in CI, which must have them all."""
    if not found:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs the {package} package")
    return found


def running_postgres(*settings):
    require(postgres.postgres_programs(), "postgresql")
    return postgres.running_postgres(*settings)


@contextmanager
def running_postgres_18(*settings):
    """From the programs in the folder PG18_BIN, which .ci/run installs."""
    if not (programs := os.environ.get("PG18_BIN")):
        pytest.skip("needs PG18_BIN, the folder of PostgreSQL 18's programs")
    with ExitStack() as stack:
        with patch.dict(os.environ, PATH=os.pathsep.join([programs, os.environ["PATH"]])):
            server = stack.enter_context(postgres.running_postgres(*settings))
        assert server.execute("show server_version")[0][0].startswith("18.")
        yield server
