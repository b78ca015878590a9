"""`@task.asset_lib`: a task whose function builds the pipeline to load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

from airflow.sdk import Context
from airflow.sdk.bases.decorator import DecoratedOperator, TaskDecorator, task_decorator_factory

import asset_lib as al
from airflow_provider import outlets
from airflow_provider.compat import determine_kwargs
from airflow_provider.failures import reporting_errors
from airflow_provider.operators import BaseLoadOperator, check_pipeline


class _DecoratedLoadOperator(DecoratedOperator, BaseLoadOperator):
    template_fields: Sequence[str] = (*DecoratedOperator.template_fields, *BaseLoadOperator.template_fields)
    custom_operator_name = "@task.asset_lib"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outlets = [*self.outlets, outlets.other_tables(self.task_id)]

    def execute(self, context: Context) -> dict[str, dict[str, Any]]:
        with reporting_errors():
            arguments = determine_kwargs(self.python_callable, self.op_args, {**context, **self.op_kwargs})
            pipeline = check_pipeline(self.python_callable(*self.op_args, **arguments))
            if context["ti"].map_index not in (None, -1):
                for step in pipeline.describe(self.select):
                    self._refuse_shared_state(pipeline, step, context)
        return self.load(pipeline, context)

    def _refuse_shared_state(self, pipeline: al.Pipeline, step: al.Step, context: Context) -> None:
        """Mapped copies that shared a cursor, or replaced the same rows, would lose each other's data."""
        resource, (window, partition) = pipeline.assets[step.name], self.scope(step, context)
        if getattr(resource, "is_whole", False):
            shared, owner = "rows that each run replaces", [table.name for table in step.tables] or step.name
        elif step.incremental and window is None:
            shared, owner = "a cursor", [pipeline.name, step.name]
        else:
            return
        place = self.conn_id or pipeline.destination
        key = "claim_" + sha256(f"{place} {pipeline.dataset} {owner} {window} {partition}".encode()).hexdigest()[:16]
        task = context["ti"]
        task.xcom_push(key, task.map_index)
        claims = task.xcom_pull(task.task_id, key=key)
        if any(index not in (None, task.map_index) for index in (claims if isinstance(claims, list) else [claims])):
            raise al.ConfigError(
                f"Several mapped copies of task {task.task_id!r} load {step.name!r}, and would share {shared}. "
                "Give each copy's resource a name of its own; or define it with partitioned=True, and give the "
                "task a partition such as '{{ task.op_kwargs.account }}'."
            )


def load_task(python_callable: Callable[..., al.Pipeline] | None = None, **kwargs: Any) -> TaskDecorator:
    """Loads the pipeline that the function returns. Takes `LoadOperator`'s other arguments."""
    return task_decorator_factory(python_callable, decorated_operator_class=_DecoratedLoadOperator, **kwargs)
