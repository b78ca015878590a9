"""An HTTP server on loopback whose answers each test writes."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pytest

import asset_lib as al
from asset_lib.extract.items import Chunker
from asset_lib.secrets import Secrets
from asset_lib.sources import rest_api
from local_servers.sample_api import running

DROP = object()
"""Closes the connection without an answer."""
SECRETS = {"token": "s3cr3t/T0ken+value==", "password": "hunter2-hunter2", "refresh": "refresh-token-0"}


@dataclass
class Reply:
    body: Any = None
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    method: str
    target: str
    headers: Any
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class Api(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = lambda call: []
        self.calls, self.lock = [], Lock()
        self.busy = self.most_busy = 0

    def answers(self, *replies):
        """One for each request in turn. The last is repeated."""
        waiting = list(replies)
        self.answer = lambda call: waiting.pop(0) if len(waiting) > 1 else waiting[0]

    def resources(self, *endpoints, **client):
        return rest_api({"base_url": self.url, "backoff": 0, **client, "resources": list(endpoints)})

    def read(self, ctx=None, client=None, **endpoint):
        """The records of one endpoint, without a destination."""
        (resource,) = self.resources({"name": "things", **endpoint}, **client or {})
        return records(resource, ctx)

    def handle_error(self, request, address):
        """A client that has had enough hangs up, which is no fault."""


def context(**options):
    return al.Context(secrets=Secrets(SECRETS.get), **options)


def records(resource, ctx=None):
    return [row for chunk in Chunker(None).chunks(resource.read(ctx or context())) for row in chunk.records()]


def things(stop, start=0):
    return [{"id": number} for number in range(start, stop)]


def serving():
    return running(Api())


@pytest.fixture(name="api")
def api_fixture():
    with serving() as server:
        yield server


@contextmanager
def tracker(request, folder):
    """The issue tracker that the manual's examples read."""
    issues = [{"id": n, "number": n, "updated_at": f"2024-03-0{n}T12:00:00Z"} for n in range(1, 6)]

    def answer(call):
        if call.headers["Authorization"] != "Bearer example-token":
            return Reply({"message": f"bad credentials: {call.headers['Authorization']}"}, 401)
        if call.path == "/graphql":
            after = call.json.get("variables", {}).get("after", 0)
            info = {"endCursor": after + 2, "hasNextPage": after + 2 < 3}
            return {"data": {"users": {"nodes": things(min(after + 2, 3), after), "pageInfo": info}}}
        rows = issues
        if call.path.endswith("/comments"):
            number = int(call.path.split("/")[2])
            if number == 5:
                return Reply({}, 404)
            rows = [{"id": number * 10 + n, "updated_at": f"2024-03-0{number + n}T08:00:00Z"} for n in range(2)]
        rows = [row for row in rows if row["updated_at"] >= call.query.get("since", "")]
        offset = int(call.query.get("offset", 0))
        return {"items": rows[offset : offset + 2], "total": len(rows)}

    with serving() as server:
        server.answer = answer
        yield {"API_URL": server.url, "API_TOKEN": "example-token", "OLD_TOKEN": "expired-token"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        call = Call(self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        with server.lock:
            server.calls.append(call)
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        try:
            reply = server.answer(call)
        finally:
            with server.lock:
                server.busy -= 1
        if reply is DROP:
            self.close_connection = True
            return
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format, *args):
        """Requests are kept in `calls` instead."""
