"""A Postgres server in a temporary folder."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from local_servers.processes import ServiceError, free_port


def postgres_programs() -> Path | None:
    on_path = shutil.which("initdb")
    found = Path(on_path) if on_path else max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found.parent if found else None


class PostgresServer:
    def __init__(self, folder: str | Path, *settings: str) -> None:
        programs = postgres_programs()
        if not programs:
            raise ServiceError("Postgres is not installed. On Debian: apt-get install postgresql")
        self.programs, self.folder, self.port = programs, Path(folder), free_port()
        self.password = secrets.token_hex(16)
        self.settings = ["wal_level=logical", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]
        (self.folder / "password").write_text(self.password)
        if os.geteuid() == 0:
            shutil.chown(self.folder, "postgres")
        options = ["-U", "loader", "-A", "md5", "--pwfile", "password", "-E", "UTF8", "--locale=C", "--no-sync"]
        self._run("initdb", "-D", "data", *options)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://loader:{self.password}@127.0.0.1:{self.port}/{database}"

    def create_database(self, name: str) -> str:
        """Returns the new database's URL."""
        self.execute(f"create database {name}")
        return self.url(name)

    def execute(self, sql: Any, database: str = "postgres") -> list[Any] | None:
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def start(self) -> None:
        options = " ".join(f"-c {setting}" for setting in (f"port={self.port}", *self.settings))
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self) -> None:
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def _run(self, program: str, *arguments: str) -> None:
        # Postgres refuses to run as root.
        user: dict[str, Any] = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **user)


@contextmanager
def running_postgres(*settings: str) -> Iterator[PostgresServer]:
    """A Postgres whose data is deleted when it stops."""
    with tempfile.TemporaryDirectory(prefix="asset-lib-postgres-") as folder:
        server = PostgresServer(folder, *settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()
