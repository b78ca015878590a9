"""The example on a real Airflow: on this machine, with or without Celery workers, and in Compose."""
