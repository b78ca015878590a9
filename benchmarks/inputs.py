"""The inputs of the workloads, made on first use and kept for the run."""

import json
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import records
from local_servers.postgres import PostgresServer, running_postgres
from tests.relay import Relay, relaying

_BLOCK = 100_000


class Inputs:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack = folder, stack

    def pickled(self, name: str, rows: Iterator[records.Record]) -> str:
        path = self.folder / f"{name}.pickle"
        path.write_bytes(pickle.dumps(list(records.pages(rows))))
        return str(path)

    def arrow(self, name: str, table: pa.Table) -> str:
        path = str(self.folder / f"{name}.arrow")
        with pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table)
        return path

    def file(self, suffix: str, rows: int, start: int = 0) -> str:
        """Flat records: one block of them again and again, with new ids. Another `start` gives other quantities."""
        path = self.folder / f"{start}-{suffix}" / f"items.{suffix}"
        path.parent.mkdir(exist_ok=True)
        with duckdb.connect() as connection:
            connection.register("block", pa.Table.from_pylist(list(records.generate(records.flat, _BLOCK))))
            connection.execute(
                f"copy (select block.* replace (id + first + {start} as id, quantity + sign({start}) as quantity) "
                f"from range(0, {rows}, {_BLOCK}) r(first), block "
                f"where id + first < {rows} order by id) to '{path}' (format {'csv' if suffix == 'csv' else 'json'})"
            )
        return str(path)

    @cached_property
    def postgres(self) -> PostgresServer:
        return self._stack.enter_context(running_postgres())

    @cached_property
    def _relay(self) -> Relay:
        return self._stack.enter_context(relaying(urlsplit(self.postgres.url()).port, delay=0.02))

    def at_a_distance(self, url: str) -> str:
        """Each round trip to the server takes 20 ms longer."""
        return url.replace(f":{self._relay.target[1]}", f":{self._relay.port}")

    def table(self, rows: int) -> str:
        self.postgres.execute(
            "create table if not exists items as select n as id, cast(n * 7919 % 100000 as int) as account, "
            "'customer ' || n % 999983 as name, md5(cast(n as text)) as token, "
            "cast(n % 99991 / 100.0 as numeric(12, 2)) as amount, cast(n % 1009 as float8) / 8 as weight, "
            "n % 5 > 0 as active, timestamptz '2024-01-01 00:00Z' + n * interval '1 second' as updated_at "
            f"from generate_series(cast(1 as bigint), {rows}) n"
        )
        self.postgres.execute("vacuum (freeze, analyze) items")
        return self.postgres.url()

    def api(self, pages: int, delay: float) -> str:
        items = list(records.generate(records.flat, pages * 100))

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_GET(self) -> None:
                query = dict(parse_qsl(urlsplit(self.path).query))
                offset = int(query.get("offset", 0))
                body = json.dumps({"total": len(items), "items": items[offset : offset + 100]}).encode()
                time.sleep(delay)
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        server = self._stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}/"


def changes(stored: int, fields: records.Record) -> Iterator[records.Record]:
    """1,000 rows of `flat_tables`, spread evenly, with other values in these fields."""
    block = list(records.generate(records.flat, _BLOCK))
    return ({**block[n % _BLOCK], "id": n, **fields} for n in range(0, stored, stored // 1000)[:1000])


def revised_text(rows: int, first: int, key: str) -> pa.Table:
    """Rows from id `first` on. Unless that is 0, every second one has another status than in `flat_tables`."""
    table = pa.concat_tables(flat_tables(first + rows, typed=True))[first:]
    if key != "id":
        table = table.append_column(key, [[md5(b"%d" % n).hexdigest() for n in range(first, first + rows)]])
    status = pc.if_else(pc.equal(pc.bit_wise_and(table["id"], 1), 1), "changed", table["status"])
    return table.set_column(table.column_names.index("status"), "status", status) if first else table


def flat_tables(rows: int, typed: bool = False) -> Iterator[pa.Table]:
    """For filling a table quickly. If `typed`, times are timestamps and not text."""
    block = pa.Table.from_pylist(list(records.generate(records.flat, _BLOCK)))
    if typed:
        times = block["updated_at"].cast(pa.timestamp("us", "UTC"))
        block = block.drop_columns("updated_at").append_column("updated_at", times)
    for first in range(0, rows, _BLOCK):
        yield block.set_column(0, "id", pa.array(range(first, first + _BLOCK)))[: rows - first]
