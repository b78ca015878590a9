"""A whole pipeline as a group of tasks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from airflow.sdk import TaskGroup

import asset_lib as al
from airflow_provider.operators import LoadOperator


class PipelineTaskGroup(TaskGroup):
    """One `LoadOperator` for each selected resource, so that each runs and retries alone.

    Other arguments are `TaskGroup`'s. Operator settings go in its `default_args`.
    """

    def __init__(
        self,
        pipeline: al.Pipeline,
        *,
        select: str | Iterable[str] | None = None,
        group_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id=group_id or _key(pipeline.name), **kwargs)
        for step in pipeline.describe(select):
            LoadOperator(
                task_id=_key(step.name),
                pipeline=pipeline,
                select=step.name,
                doc_md=step.description,
                dag=self.dag,
                task_group=self,
            )


def _key(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)
