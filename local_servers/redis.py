"""A Redis server, for the Celery executors."""

import secrets
import shutil

from local_servers.processes import Processes, ServiceError, free_port, is_listening


def start_redis(processes: Processes) -> str:
    """Starts a Redis that keeps nothing on disk, and returns its URL."""
    if not shutil.which("redis-server"):
        raise ServiceError("Redis is not installed. On Debian: apt-get install redis-server")
    port, password = free_port(), secrets.token_hex(16)
    settings = processes.logs / "redis.conf"
    settings.touch(mode=0o600)
    settings.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
    processes.start("redis", ["redis-server", settings.resolve()], cwd=processes.logs)
    processes.wait_until(lambda: is_listening(port), "Redis")
    return f"redis://:{password}@127.0.0.1:{port}/0"
