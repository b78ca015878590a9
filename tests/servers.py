"""Throw-away database servers on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


def require(found, package):
    """Skips where a system package is missing, except in CI, which must have them all."""
    if not found:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs the {package} package")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def postgres_programs():
    on_path = shutil.which("initdb")
    found = Path(on_path) if on_path else max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return require(found, "postgresql").parent


class PostgresServer:
    password = "s3cr3t-pw"

    def __init__(self, folder, *settings):
        self.programs, self.folder, self.port = postgres_programs(), Path(folder), free_port()
        self.settings = ["wal_level=logical", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]
        (self.folder / "password").write_text(self.password)
        if os.geteuid() == 0:
            shutil.chown(self.folder, "postgres")
        options = ["-U", "loader", "-A", "md5", "--pwfile", "password", "-E", "UTF8", "--locale=C", "--no-sync"]
        self._run("initdb", "-D", "data", *options)

    def url(self, database="postgres"):
        return f"postgresql://loader:{self.password}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        options = " ".join(f"-c {setting}" for setting in (f"port={self.port}", *self.settings))
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def _run(self, program, *arguments):
        # Postgres refuses to run as root.
        user = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **user)


@contextmanager
def running_postgres(*settings):
    with tempfile.TemporaryDirectory(prefix="asset-lib-postgres-") as folder:
        server = PostgresServer(folder, *settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()
