"""A whole pipeline as a group of tasks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from airflow.sdk import TaskGroup

import asset_lib as al
from airflow_provider.operators import LoadOperator, check_pipeline


class PipelineTaskGroup(TaskGroup):
    """One `LoadOperator` for each selected resource and model, after those it needs. Each retries alone.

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
        """The tasks by the names of their resources and models."""


def add_load_tasks(
    pipeline: al.Pipeline, select: str | Iterable[str] | None, conn_id: str | None, **place: Any
) -> dict[str, LoadOperator]:
    """Makes a task for each selected step, in the DAG or group that `place` names, and orders them."""
    # Left out where it is not given, so that `default_args` can supply it.
    connection = {"conn_id": conn_id} if conn_id else {}
    tasks = {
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
    # A step that is not selected still orders those around it.
    nearest: dict[str, set[str]] = {}
    for step in pipeline.describe():
        before = {name for need in step.needs for name in nearest.get(need, ())}
        nearest[step.name] = {step.name} if step.name in tasks else before
        if step.name in tasks:
            tasks[step.name].set_upstream([tasks[name] for name in sorted(before)])
    return tasks


def airflow_id(name: str) -> str:
    """The name, with `_` for each character that Airflow refuses in an id."""
    return re.sub(r"[^\w-]", "_", name)
