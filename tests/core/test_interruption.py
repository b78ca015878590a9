"""A load that is stopped while it waits in Postgres gives its place up at once."""

import signal
import subprocess
import sys
import time

import psycopg
import pytest

from asset_lib.testing.warehouse import Warehouse

LOAD = """
import signal, sys
from asset_lib.testing.warehouse import Warehouse

signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
Warehouse(*sys.argv[1:]).load([{"n": 2, "xs": [2]}])
"""


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 7), (signal.SIGKILL, -9)])
def test_a_load_that_waits_for_a_table_can_be_stopped(postgres, pytestconfig, stop, status):
    db = Warehouse(f"{postgres.url()}?application_name=stopped", "stopped").fresh()
    db.load([{"n": 1, "xs": [1]}])
    sessions = "select wait_event_type from pg_stat_activity where application_name = 'stopped'"
    with psycopg.connect(postgres.url()) as holder:
        holder.execute(f"lock table {db.dataset}.t__xs in share mode")
        load = subprocess.Popen([sys.executable, "-c", LOAD, db.url, db.dataset], cwd=pytestconfig.rootpath)
        try:
            assert eventually(lambda: postgres.execute(sessions) == [("Lock",)])
            load.send_signal(stop)
            assert load.wait(60) == status
        finally:
            load.kill()
            load.wait()
        assert eventually(lambda: postgres.execute(sessions) == [])
    assert db.column("select n from t") == db.column("select value from t__xs") == [1]
