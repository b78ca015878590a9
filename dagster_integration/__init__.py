"""Translates an asset-lib pipeline to Dagster."""

from asset_lib import needs_extra

with needs_extra("dagster"):
    from dagster_integration.assets import build_assets
    from dagster_integration.component import PipelineComponent
    from dagster_integration.definitions import build_definitions
    from dagster_integration.resource import AssetLibResource

__all__ = ["AssetLibResource", "PipelineComponent", "build_assets", "build_definitions"]
