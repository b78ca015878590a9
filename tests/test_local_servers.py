import shutil
import socket
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from local_servers.processes import Processes, ServiceError, is_listening
from local_servers.redis import start_redis
from tests.servers import require

LEAVES_A_CHILD = """
import subprocess, time
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_descendant_that_left_the_group_ends_too(tmp_path, how):
    with Processes(tmp_path) as processes:
        processes.start("parent", [sys.executable, "-c", LEAVES_A_CHILD])
        child = psutil.Process(int(processes.wait_until(processes.log("parent").read_text, "its child")))
        getattr(processes, how)("parent")
        processes.wait_until(lambda: not is_alive(child), "the child's end", 30)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_process_that_ends_early_is_reported_with_its_log(tmp_path):
    with (
        Processes(tmp_path) as processes,
        pytest.raises(ServiceError, match=r"(?s)server ended with status 3.*no disk"),
    ):
        processes.start("server", ["sh", "-c", "echo no disk; exit 3"])
        processes.wait_until(lambda: False, "the server")


def test_redis_wants_its_password_and_stops_with_the_block(tmp_path):
    require(shutil.which("redis-server"), "redis-server")
    with Processes(tmp_path) as processes:
        url = urlsplit(start_redis(processes))
        with socket.create_connection((url.hostname, url.port)) as client, client.makefile("rb") as replies:
            client.sendall(f"PING\r\nAUTH {url.password}\r\nPING\r\n".encode())
            assert [replies.readline().split()[0] for _ in range(3)] == [b"-NOAUTH", b"+OK", b"+PONG"]
    assert not is_listening(url.port)
