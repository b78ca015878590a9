FROM python:3.11-slim
COPY . /opt/asset-lib
RUN pip install --no-cache-dir "/opt/asset-lib[dagster,postgres]" \
        dagster-celery dagster-postgres dagster-webserver "celery[redis]" \
    && useradd --create-home dagster
USER dagster
ENV DAGSTER_HOME=/home/dagster PYTHONPATH=/opt/asset-lib DAGSTER_DISABLE_TELEMETRY=1
COPY deployments/dagster_cluster/dagster-celery.yaml /home/dagster/dagster.yaml
WORKDIR /home/dagster
