"""Runs the example on Dagster: on one machine, or on Celery workers."""
