"""Throw-away Spark Connect servers on loopback: Sail, and Apache Spark where `make check-spark` has installed it."""

import os
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

from local_servers.processes import Processes, free_port, is_listening

_SAIL = (
    "import sys; from pysail.spark import SparkConnectServer; "
    "SparkConnectServer('127.0.0.1', int(sys.argv[1])).start(background=False)"
)
_SAIL_SETTINGS = {
    **{f"SAIL_TELEMETRY__EXPORT_{kind}": "false" for kind in ("LOGS", "METRICS", "TRACES")},
    **{f"SAIL_CLUSTER__{role}_LISTEN_HOST": "127.0.0.1" for role in ("DRIVER", "WORKER")},
    "SAIL_CLUSTER__WORKER_INITIAL_COUNT": "2",
}


@contextmanager
def _running(folder, port, command, environment):
    with Processes(folder, environment) as processes:
        processes.start("spark", command, cwd=folder)
        try:
            processes.wait_until(lambda: is_listening(port), "Spark Connect")
            yield f"sc://127.0.0.1:{port}"
        finally:
            processes.kill("spark")


def running_sail(folder, mode="local"):
    port = free_port()
    return _running(folder, port, [sys.executable, "-c", _SAIL, port], {**_SAIL_SETTINGS, "SAIL_MODE": mode})


def running_apache_spark(folder, environment, java_options="-XX:TieredStopAtLevel=1"):
    """`environment` is a virtual environment that has pyspark. The default options suit small jobs."""
    port, (home,) = free_port(), Path(environment).resolve().glob("lib/*/site-packages/pyspark")
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
    }
    command = [
        *(home / "bin" / "spark-submit", "--master", "local[2]", "--driver-java-options", java_options),
        *(f"--conf={name}={value}" for name, value in settings.items()),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"),
    ]
    return _running(folder, port, command, {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1"})


def running_spark(folder, mode="local"):
    """Sail, or Apache Spark with APACHE_SPARK=venv. TEST_SPARK names a server that is up, and shares this disk."""
    if address := os.environ.get("TEST_SPARK"):
        return nullcontext(address)
    apache = os.environ.get("APACHE_SPARK")
    return running_apache_spark(folder, apache) if apache else running_sail(folder, mode)


@contextmanager
def for_docs(request, folder):
    with running_sail(folder) as address:
        yield {"SPARK_ADDRESS": address}
