"""An HTTP client for one run of a resource: logs in, retries, paces itself, and keeps secrets at home."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from asset_lib.context import Context
from asset_lib.errors import ConfigError, SourceError
from asset_lib.options import Record
from asset_lib.secrets import Secrets
from asset_lib.sources.rest.auth import Login
from asset_lib.sources.rest.messages import Request, Response, joined, without_params
from asset_lib.sources.rest.pacing import quota_wait, retry_after
from asset_lib.sources.rest.paging import Reading, Walk, status_rules
from asset_lib.sources.rest.plain_data import build
from asset_lib.sources.rest.settings import Settings, origin
from asset_lib.sources.rest.templates import Filler

_REDIRECTS, _MAX_REDIRECTS = (301, 302, 303, 307, 308), 10
_PASSING = {408, 425, 429, *range(500, 600)} - {501, 505}
_THROTTLED = re.compile(r"RATE_?LIMIT|THROTTLED")
_MAX_BACKOFF = 30
_RENEWALS = 3
_CREDENTIAL_NAME = re.compile("key|token|secret|auth|passw|signature", re.IGNORECASE)
_CREDENTIAL_LENGTH = 12
"""A shorter one could be ordinary data."""


class RestClient:
    """Takes the client keys of `rest_api`, such as `auth` and `rate_limit`. Threads may share one."""

    def __init__(self, ctx: Context, base_url: str | Settings, **settings: Any) -> None:
        from asset_lib.sources.rest.transport import Transport

        if not isinstance(ctx, Context):
            raise ConfigError("RestClient takes the resource's context first: RestClient(ctx, base_url).")
        if not isinstance(base_url, Settings):
            base_url = build(Settings, {"base_url": base_url, **settings}, "RestClient")
        self._ctx, self._settings = ctx, base_url
        self._base_url = base_url.url(ctx)
        self._headers = Filler(ctx).fill(base_url.headers)
        self._login = Login(ctx, self._send_login)
        self._closed, self._told_of_echo = Event(), False
        self._transport = Transport(ctx.secrets, base_url.timeout, base_url.max_response_bytes, base_url.concurrency)

    def get(self, path: str = "", **options: Any) -> Response:
        return self.request("GET", path, **options)

    def post(self, path: str = "", **options: Any) -> Response:
        return self.request("POST", path, **options)

    def request(
        self,
        method: str,
        path: str = "",
        *,
        statuses: Mapping[int, str] | None = None,
        idempotent: bool | None = None,
        allow_errors: bool = False,
        **parts: Any,
    ) -> Response:
        """Takes `params`, `headers`, `json` and `form`. A failed POST is sent again only if `idempotent`."""
        request = self.prepare(method, path, **parts)
        return self._send(
            request,
            status_rules(statuses or {}),
            idempotent=request.method in ("GET", "HEAD") if idempotent is None else idempotent,
            check_errors=request.is_graphql and not allow_errors,
        )

    def paginate(self, path: str = "", *, method: str | None = None, **options: Any) -> Generator[list[Record]]:
        """The records of each page. Takes an endpoint's keys, from `params` to `statuses`."""
        parts = {name: options[name] for name in ("params", "headers", "json", "form") if name in options}
        reading = build(Reading, options, "paginate", frozenset({"params", "headers", "json", "form"}))
        return self.read(self.prepare(method, path, **parts), reading, self._settings.concurrency)

    def prepare(
        self,
        method: str | None,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
    ) -> Request:
        url = path if re.match("https?://", path) else self._base_url
        if path and url is not path:
            url = f"{url.rstrip('/')}/{path.lstrip('/')}"
        method = method or ("GET" if json is None and form is None else "POST")
        texts = {name: str(value) for name, value in {**self._headers, **(headers or {})}.items() if value is not None}
        return Request(method.upper(), url, headers=texts, json=json, form=form).with_params(params or {})

    def read(self, request: Request, reading: Reading, concurrency: int) -> Generator[list[Record]]:
        fetch = partial(self._send, idempotent=reading.idempotent, check_errors=not reading.allow_errors)
        self._note_credentials(request)
        walk = Walk(fetch, reading, concurrency if reading.idempotent else 1)
        with closing(walk.pages(request)) as pages:
            while True:
                with self._ctx.secrets.masking():
                    page = next(pages, None)
                if page is None:
                    return
                if page.records:
                    yield self._without_credentials(page.records, page.response)

    def _send(self, request: Request, statuses: Mapping[int, str], idempotent: bool, check_errors: bool) -> Response:
        with self._ctx.secrets.masking():
            return self._retrying(partial(self._redirected, request), statuses, idempotent, check_errors)

    def _send_login(self, request: Request) -> Response:
        """Follows no redirect, since the body holds secrets. A refusal's reason is for the caller to read."""
        return self._retrying(partial(self._paced, request), {400: "end", 401: "end"}, True, False)

    def _retrying(
        self, send: Callable[[], Response], statuses: Mapping[int, str], idempotent: bool, check_errors: bool
    ) -> Response:
        from asset_lib.sources.rest.transport import Dropped, NotConnected

        settings, tries = self._settings, 0
        while True:
            tries += 1
            wait, refused = None, False
            try:
                response = send()
            except Dropped as error:
                problem, safe = str(error), isinstance(error, NotConnected)
            else:
                action, headers = statuses.get(response.status), response.headers
                errors = _errors(response) if check_errors and not action else None
                if action in ("ignore", "end") or (not action and not errors and response.status < 300):
                    return response
                wait = retry_after(headers)
                wait = quota_wait(headers) if wait is None else wait
                refused = response.status == 429 or (response.status == 403 and wait is not None)
                refused |= bool(errors and _THROTTLED.search(errors))
                shown = replace(response, content=errors.encode(errors="replace")) if errors else response
                problem, safe = response.describe(shown), refused or action == "retry"
                if action == "fail" or not (safe or response.status in _PASSING):
                    raise SourceError(problem + self._advice(response, bool(errors)))
            if not (idempotent or safe):
                raise SourceError(f"{problem}\nIt was not sent again, as it is not idempotent.", retryable=True)
            if wait is not None and wait > settings.max_wait:
                raise SourceError(
                    f"{problem}\nThe server asks for a wait of {wait:.0f} seconds, and max_wait is "
                    f"{settings.max_wait:g}. Run it again after that.",
                    retryable=True,
                )
            if tries > settings.retries:
                raise SourceError(f"{problem}\nThat was try {tries} of {tries}.", retryable=True)
            backoff = min(settings.backoff * 2 ** min(tries - 1, 30), _MAX_BACKOFF, settings.max_wait)
            for_all = refused or wait is not None
            wait = max(wait or 0, backoff * random.uniform(0.5, 1))
            self._ctx.log.info("%s. Trying again in %.1f seconds.", problem, wait)
            if for_all:
                settings.pacer.pause(wait, refused=refused)
            else:
                self._closed.wait(wait)

    def _advice(self, response: Response, errors: bool) -> str:
        if errors:
            return "\nThe response lists errors, so its data may be incomplete. To load it anyway, set allow_errors."
        if response.status in (401, 403) and not self._is_home(response.url):
            return "\nThat is another origin than base_url, so no credentials were sent to it."
        if response.status == 404:
            return "\nCheck the path. If this status means that there are no rows, set statuses={404: 'ignore'}."
        return "\nCheck auth, and what its secret may read." if response.status in (401, 403) else ""

    def _redirected(self, request: Request) -> Response:
        for _ in range(_MAX_REDIRECTS + 1):
            response = self._signed(request) if self._is_home(request.url) else self._paced(self._bare(request))
            if response.status not in _REDIRECTS or "location" not in response.headers:
                return response
            if response.status == 303:
                request = replace(request, method="GET", json=None, form=None)
            request = request.with_url(joined(response.url, response.headers["location"]))
        raise SourceError(f"{request} was redirected more than {_MAX_REDIRECTS} times.")

    def _signed(self, request: Request) -> Response:
        scheme = self._settings.scheme
        for _ in range(_RENEWALS):
            response = self._paced(signed := scheme.sign(request, self._login), self._settings.signer)
            if response.status != 401 or not scheme.expire(signed):
                break
        return response

    def _paced(self, request: Request, signer: Any = None) -> Response:
        pacer = self._settings.pacer
        with pacer.turn(self._closed):
            response = self._transport.send(request, signer)
            # A longer wait is left for the next response to ask for, since there may be no next request.
            if (wait := quota_wait(response.headers)) and wait <= self._settings.max_wait:
                pacer.pause(wait)
        return response

    def _is_home(self, url: str) -> bool:
        home, there = origin(self._base_url), origin(url)
        return there == home or bool(home and home[::2] == ("http", 80) and there == ("https", home[1], 443))

    def _bare(self, request: Request) -> Request:
        """The request as another origin may see it: no login, none of our headers, and no secret."""
        if not origin(request.url):
            raise SourceError("The API pointed to a link that is not a plain http or https address.")

        def is_secret(*values: object) -> bool:
            return self._ctx.secrets.mask(text := repr(values)) != text

        url = without_params(request.url, is_secret)
        params = {name: value for name, value in request.params.items() if not is_secret(value)}
        if is_secret(url, request.json, request.form):
            raise SourceError(f"{request} would take a secret to another origin than base_url, so it was not sent.")
        return replace(request, url=url, params=params, headers={})

    def _note_credentials(self, request: Request) -> None:
        """Secrets that are sent without `auth`. One under another name, such as an account's id, is data."""
        in_url = dict(parse_qsl(urlsplit(request.url).query))
        parts = (in_url, request.params, request.headers, request.form, request.json)
        for name, value in (pair for part in parts if isinstance(part, Mapping) for pair in part.items()):
            if isinstance(value, str) and _CREDENTIAL_NAME.search(str(name)):
                self._login.credentials.update(self._ctx.secrets.within(value))

    def _without_credentials(self, records: list[Record], response: Response) -> list[Record]:
        """Some APIs repeat the key in each record's links, and it must not reach a table."""
        echoed = Secrets()
        for value in self._login.credentials.copy():
            # Escaping leaves letters and digits as they are.
            run = max(re.findall("[A-Za-z0-9]+", value), key=len, default="")
            if len(value) >= _CREDENTIAL_LENGTH and run.encode() in response.content:
                echoed.hide(value)
                masked: list[Record] = _masked(records, echoed)
                if masked != records and not self._told_of_echo:
                    self._told_of_echo = True
                    self._ctx.log.warning("The API repeats its credentials in records. They are stored as ***.")
                records = masked
        return records

    def close(self) -> None:
        self._closed.set()
        self._settings.pacer.wake()
        self._transport.close()

    def __enter__(self) -> RestClient:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _errors(response: Response) -> str | None:
    """What a successful response lists under `errors`, as GraphQL servers do."""
    body = response.json() if response.status < 300 and b'"errors"' in response.content else None
    return f"errors: {body['errors']}" if isinstance(body, dict) and body.get("errors") else None


def _masked(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, dict):
        return {secrets.mask(key): _masked(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, secrets) for item in value]
    return secrets.mask(value) if isinstance(value, str) else value
