"""A whole pipeline as a group of tasks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from airflow.sdk import TaskGroup

import asset_lib as al
from airflow_provider.operators import LoadOperator, check_pipeline


class PipelineTaskGroup(TaskGroup):
    """One `LoadOperator` for each selected resource, so that each runs and retries alone.

    Other arguments are `TaskGroup`'s. Operator settings go in its `default_args`.
    """

    def __init__(
        self,
        pipeline: al.Pipeline,
        *,
        select: str | Iterable[str] | None = None,
        conn_id: str | None = None,
        group_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id=group_id or airflow_id(check_pipeline(pipeline).name), **kwargs)
        self.tasks = add_load_tasks(pipeline, select, conn_id, dag=self.dag, task_group=self)
        """The tasks by the names of their resources."""


def add_load_tasks(
    pipeline: al.Pipeline, select: str | Iterable[str] | None, conn_id: str | None, **place: Any
) -> dict[str, LoadOperator]:
    # Left out where it is not given, so that `default_args` can supply it.
    connection = {"conn_id": conn_id} if conn_id else {}
    return {
        step.name: LoadOperator(
            task_id=airflow_id(step.name),
            pipeline=pipeline,
            select=step.name,
            doc_md=step.description,
            **connection,
            **place,
        )
        for step in pipeline.describe(select)
    }


def airflow_id(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)
