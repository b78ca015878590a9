"""Translates an asset-lib pipeline to Dagster."""

from asset_lib import ConfigError

try:
    from dagster_integration.assets import build_assets
    from dagster_integration.component import PipelineComponent
    from dagster_integration.definitions import build_definitions
    from dagster_integration.resource import AssetLibResource
except ModuleNotFoundError as error:
    if error.name != "dagster":
        raise
    raise ConfigError(
        "Dagster is missing. Install the dagster extra, asset-lib[dagster]: "
        'in a checkout of asset-lib, run pip install ".[dagster]"'
    ) from error

__all__ = ["AssetLibResource", "PipelineComponent", "build_assets", "build_definitions"]
