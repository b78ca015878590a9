"""A second program, with the built-in sources and with tables that the release left wrong. It loads into DuckDB."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import psycopg

import asset_lib as al
from asset_lib.sources import files, postgres_changes, rest_api, sql_table

DATABASE = "formats_source"
"""The default name of a slot comes from this."""
SOURCE = """
    create table products (id bigint primary key, rev bigint, price numeric(8, 2));
    create table readings (id bigint primary key, value double precision);
    create table customers (id bigint primary key, city text);
    insert into products values (1, 1, 1.50), (2, 2, 2.50);
    insert into readings values (1, 0.5), (2, 0.25);
    insert into customers values (1, 'Oslo'), (2, 'Rome'), (3, 'Bern');
"""
EDITS = """
    update products set rev = 3, price = 1.75 where id = 1;
    update customers set city = 'Bergen' where id = 1;
    delete from customers where id = 2;
"""
NOTES = {1: [{"id": 11, "at": "2024-03-01T00:00:00Z"}], 2: [{"id": 21, "at": "2024-03-05T00:00:00Z"}]}
HIVE_FILE, HIVE_TEXT = Path("exports/region=eu/part.csv"), "id,amount\n1,1.5\n"
TICKETS = [
    {"id": 1, "at": "2024-03-01T00:00:00Z", "note": "ok"},
    {"id": 2, "at": "2204-03-01T00:00:00Z", "note": "typo"},
]


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)


def pipeline(*assets):
    return al.Pipeline("sources", assets, destination="duckdb:///warehouse.duckdb", dataset="raw")


def products(url):
    return sql_table(url, "products", cursor="rev")


def readings(url):
    return sql_table(url, "readings", cursor="id")


def customers(url):
    return postgres_changes(url, "customers")


def exports():
    return files("exports/**/*.csv", name="exports")


def tickets(rows):
    return al.resource(rows, name="tickets", write_disposition="merge", primary_key="id", cursor="at")


def parts(rows):
    return al.resource(rows, name="parts", write_disposition="merge", primary_key="code")


@contextmanager
def tracker(notes):
    """The resources of an API on loopback, and the `since` that it was last asked for each issue."""
    asked = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = urlsplit(self.path), [{"id": issue} for issue in notes]
            if url.path != "/issues":
                issue = int(url.path.split("/")[2])
                asked[issue], body = dict(parse_qsl(url.query)).get("since"), notes[issue]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    issues = {"name": "issues", "primary_key": "id", "selected": False}
    each = {"name": "notes", "parent": "issues", "path": "issues/{parent.id}/notes"}
    each |= {"cursor": "at", "params": {"since": "{start}"}}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield rest_api({"base_url": f"http://127.0.0.1:{server.server_port}", "resources": [issues, each]}), asked
        finally:
            server.shutdown()
