"""The Celery app of a worker: celery --app deployments.dagster_cluster.worker worker"""

import os

from dagster_celery.app import app

app.conf.update(
    broker_url=os.environ["REDIS_URL"],
    result_backend=os.environ["REDIS_URL"],
    # Dagster waits for ever for a step whose worker died. With these, Redis hands that step to another worker.
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_prefetch_multiplier=1,
    # Also a step that merely takes longer than this is handed out again.
    broker_transport_options={"visibility_timeout": int(os.environ.get("REDELIVER_SECONDS", 3600))},
)
