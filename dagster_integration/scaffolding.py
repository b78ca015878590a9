"""What `dg scaffold defs` writes for a new pipeline."""

from typing import Any, Literal

import dagster as dg
from pydantic import BaseModel

_SOURCES: dict[str, dict[str, Any]] = {
    "rest": {
        "rest_api": {
            "base_url": "https://api.example.org/",
            "auth": {"type": "bearer", "secret": "api_token"},
            "resources": [
                {
                    "name": "issues",
                    "params": {"since": "{start}"},
                    "primary_key": "id",
                    "write_disposition": "merge",
                    "cursor": "updated_at",
                }
            ],
        },
        "schedule": "@hourly",
    },
    "sql": {
        "sql_database": {
            "url": {"secret": "source_url"},
            "tables": {"orders": {"write_disposition": "merge", "cursor": "updated_at"}},
        },
        "schedule": "@hourly",
    },
    "files": {"files": [{"name": "orders", "glob": "data/orders/*.csv"}]},
}


class ScaffoldParams(BaseModel):
    """The options of `dg scaffold defs`."""

    source: Literal["rest", "sql", "files"] = "rest"


class PipelineScaffolder(dg.Scaffolder[ScaffoldParams]):
    """Writes a `defs.yaml` with a sample source."""

    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldParams]:
        """Tells `dg` to offer `--source`."""
        return ScaffoldParams

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldParams]) -> None:
        """Names the pipeline after its folder, and points it at a DuckDB file."""
        name = (request.target_path.parent if request.append else request.target_path).name
        place = {"name": name, "destination": "duckdb:///warehouse.duckdb", "dataset": "raw"}
        dg.scaffold_component(request, place | _SOURCES[request.params.source])
