"""Serves issues on loopback as GitHub does: filtered by `since`, in pages, with Link headers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

REPOSITORY = "/repos/example/sample"


class SampleApi(ThreadingHTTPServer):
    def __init__(self, issues: list[dict[str, Any]], page_limit: int, fail_every: int | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issues = issues
        self.page_limit = page_limit
        self.repository_url = f"http://127.0.0.1:{self.server_port}{REPOSITORY}"
        self.queries: list[dict[str, str]] = []
        """The parameters of each request that was answered so far."""
        self.fail_every = fail_every
        self.requests = self.failures = 0

    def page(self, query: dict[str, str]) -> tuple[list[dict[str, Any]], str | None]:
        """The issues asked for, and the address of the next page."""
        state, since = (
            query.get("state", "open"),
            datetime.fromisoformat(query.get("since", "1970-01-01T00Z")),
        )
        found = [
            issue
            for issue in self.issues
            if state in ("all", issue["state"]) and datetime.fromisoformat(issue["updated_at"]) >= since
        ]
        order = "updated_at" if query.get("sort") == "updated" else "created_at"
        found.sort(key=lambda issue: issue[order], reverse=query.get("direction") != "asc")
        number, size = int(query.get("page", 1)), min(int(query.get("per_page", 30)), self.page_limit)
        following = f"{self.repository_url}/issues?{urlencode({**query, 'page': number + 1})}"
        return found[(number - 1) * size : number * size], following if number * size < len(found) else None


@contextmanager
def serve(issues: list[dict[str, Any]], page_limit: int = 100, fail_every: int | None = None) -> Iterator[SampleApi]:
    """Runs the API on a free port. Changes to `issues` show in later requests.

    With `fail_every=5`, one request in five fails: in turn with a 503, a dropped connection and a 429.
    """
    with running(api := SampleApi(issues, page_limit, fail_every)):
        yield api


@contextmanager
def running(server: ThreadingHTTPServer) -> Iterator[ThreadingHTTPServer]:
    with server:
        thread = Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    server: SampleApi

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path != f"{REPOSITORY}/issues":
            return self.send_error(404)
        self.server.requests += 1
        if self.server.fail_every and self.server.requests % self.server.fail_every == 0:
            self.server.failures += 1
            status = (429, 503, None)[self.server.failures % 3]
            return self.send_error(status) if status else None
        query = dict(parse_qsl(url.query))
        self.server.queries.append(query)
        try:
            issues, following = self.server.page(query)
        except (TypeError, ValueError):
            return self.send_error(422)
        body = json.dumps(issues).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if following:
            self.send_header("Link", f'<{following}>; rel="next"')
        self.end_headers()
        self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are kept in `queries` instead."""
