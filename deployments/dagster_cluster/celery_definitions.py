"""The example, with each step sent to a Celery worker."""

import dagster as dg
from dagster_celery import celery_executor

from deployments import dagster_definitions

redis = {"env": "REDIS_URL"}
executor = celery_executor.configured({"broker": redis, "backend": redis})
defs = dg.Definitions.merge(dagster_definitions.defs, dg.Definitions(executor=executor))
