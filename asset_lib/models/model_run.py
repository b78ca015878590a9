"""A run of a pipeline that has models."""

from __future__ import annotations

from dataclasses import dataclass

from asset_lib.load.run import Run
from asset_lib.models.graph import Graph


@dataclass(kw_only=True)
class ModelRun(Run):
    graph: Graph
