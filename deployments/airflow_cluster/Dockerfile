FROM python:3.11-slim
COPY . /opt/asset-lib
RUN pip install --no-cache-dir "/opt/asset-lib[airflow,postgres]" \
        apache-airflow-providers-celery "celery[redis]<5.7" psycopg2-binary \
    && useradd --create-home airflow
USER airflow
ENV AIRFLOW_HOME=/home/airflow PYTHONPATH=/opt/asset-lib
WORKDIR /home/airflow
# A volume takes the owner of the folder that it is mounted on.
RUN mkdir logs inbox
