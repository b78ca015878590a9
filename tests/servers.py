"""Throw-away database servers on loopback."""

import os

import pytest

from deployments import services
from deployments.services import free_port

__all__ = ["free_port", "require", "running_postgres"]


def require(found, package):
    """Skips where a system package is missing, except in CI, which must have them all."""
    if not found:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs the {package} package")
    return found


def running_postgres(*settings):
    require(services.postgres_programs(), "postgresql")
    return services.running_postgres(*settings)
