"""Translates an asset-lib pipeline to Dagster."""

from asset_lib import ConfigError

try:
    from dagster_integration.assets import build_assets
except ModuleNotFoundError as error:
    if error.name != "dagster":
        raise
    raise ConfigError(
        "Dagster is missing. Install the dagster extra, asset-lib[dagster]: "
        'in a checkout of asset-lib, run pip install ".[dagster]"'
    ) from error

__all__ = ["build_assets"]
