"""What Airflow's provider registry is told."""

from typing import Any

CONNECTION_FORM = {
    "hidden-fields": ["port", "schema"],
    "relabeling": {"host": "Destination URL"},
    "placeholders": {
        "host": "postgresql://db.example.org:5432/warehouse",
        "extra": '{"secrets": {"api_token": "..."}}',
    },
}


def get_provider_info() -> dict[str, Any]:
    """The entry point through which Airflow finds the hook, the operators and the task decorator."""
    modules = {
        kind: [{"integration-name": "asset-lib", "python-modules": [f"airflow_provider.{kind}"]}]
        for kind in ("operators", "sensors", "triggers", "hooks")
    }
    return {
        "package-name": "asset-lib",
        "name": "asset-lib",
        "description": "Loads data with asset-lib pipelines.",
        **modules,
        "task-decorators": [{"name": "asset_lib", "class-name": "airflow_provider.decorators.load_task"}],
        "connection-types": [
            {
                "connection-type": "assetlib",
                "hook-name": "asset-lib",
                "hook-class-name": "airflow_provider.hooks.AssetLibHook",
                "ui-field-behaviour": CONNECTION_FORM,
            }
        ],
    }
