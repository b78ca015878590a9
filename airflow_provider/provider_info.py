"""What Airflow's provider registry is told."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "asset-lib",
        "name": "asset-lib",
        "description": "Loads data with asset-lib pipelines.",
        "operators": [{"integration-name": "asset-lib", "python-modules": ["airflow_provider.operators"]}],
    }
