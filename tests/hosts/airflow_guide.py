"""What the examples of docs/airflow.md need."""

from contextlib import contextmanager


@contextmanager
def models_folder(request, folder):
    (folder / "models").mkdir()
    (folder / "models" / "issue_days.sql").write_text(
        "{{ config(materialized='incremental', partition_by='updated_at') }} select id, updated_at from issues"
    )
    yield {}
