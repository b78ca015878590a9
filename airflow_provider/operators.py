"""The task that loads."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

import asset_lib as al
from airflow_provider.periods import run_period

log = logging.getLogger(__name__)


class LoadOperator(BaseOperator):
    """Runs the selected resources of a pipeline in turn, each with its own commit.

    :param pipeline: The pipeline to run.
    :param select: The name of one resource or of several. All of them by default.
    :param partition: The key to load, for a resource whose partitions are not periods.
    """

    # Airflow deep-copies tasks, and a pipeline's sources may hold data or clients.
    shallow_copy_attrs = ("pipeline",)

    def __init__(
        self,
        *,
        pipeline: al.Pipeline,
        select: str | Iterable[str] | None = None,
        partition: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pipeline = pipeline
        self.select = [step.name for step in pipeline.describe(select)]
        self.partition = partition
        if partition is not None and not any(step.keyed for step in pipeline.describe(self.select)):
            raise al.ConfigError(
                f"Task {self.task_id!r} has a partition, but none of its resources has partitioned=True."
            )

    def execute(self, context: Context) -> None:
        try:
            for step in self.pipeline.describe(self.select):
                self._load(step, context)
        except al.Error as error:
            if error.retryable:
                raise
            raise AirflowFailException(str(error)) from error

    def _load(self, step: al.Step, context: Context) -> None:
        task, dag_run = context["ti"], context["dag_run"]
        partition = self.partition if step.keyed else None
        # A named partition takes the place of the period, unless there is also a column to cut by.
        takes_window = step.takes_window(backfill=dag_run.run_type == "backfill") and (
            partition is None or step.windowed
        )
        window = run_period(context) if takes_window else None
        log.info("Loading %s, window: %s", step.name, window or "none")
        # No try number: a retry or a cleared task is the same work, and must not append it again.
        run_id = f"airflow/{task.dag_id}/{task.run_id}/{task.task_id}/{task.map_index}/{step.name}"
        self.pipeline.run(step.name, window=window, partition=partition, run_id=run_id, log=log)
