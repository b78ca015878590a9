"""An HTTP client for one run of a resource. It logs in, retries, limits its rate, and sends secrets only to the API."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from threading import Event
from typing import Any
from urllib.parse import unquote, urlsplit

from asset_lib.definitions.context import Context
from asset_lib.definitions.options import Record
from asset_lib.destinations.interruption import woken_by
from asset_lib.errors import ConfigError, SourceError
from asset_lib.sources.rest.auth import Login
from asset_lib.sources.rest.config import build
from asset_lib.sources.rest.credential_masks import CREDENTIAL_NAME, CredentialMask, mask_credentials
from asset_lib.sources.rest.failures import Failure
from asset_lib.sources.rest.messages import Request, Response, method_for
from asset_lib.sources.rest.nested_lists import complete_lists
from asset_lib.sources.rest.paging import PageReader, PageWatcher
from asset_lib.sources.rest.rate_limits import http_date, quota_wait, retry_after
from asset_lib.sources.rest.response_options import ResponseOptions, TargetTable
from asset_lib.sources.rest.response_rules import Decision, Rules, error_rules, status_rules
from asset_lib.sources.rest.settings import ClientSettings
from asset_lib.sources.rest.templates import TemplateFiller
from asset_lib.sources.rest.urls import BAD_LINK, joined, origin, query_params, without_params

_REDIRECTS, _MAX_REDIRECTS = (301, 302, 303, 307, 308), 10
_MAX_BACKOFF = 30
_RENEWALS = 3
REQUEST_PARTS = ("params", "headers", "json", "form")


class RestClient:
    """Takes the client keys of `rest_api`, such as `auth` and `rate_limit`. Threads may share one."""

    def __init__(self, ctx: Context, base_url: str | ClientSettings, **settings: Any) -> None:
        from asset_lib.sources.rest.transport import Transport

        if not isinstance(ctx, Context):
            raise ConfigError("RestClient takes the resource's context first: RestClient(ctx, base_url).")
        if not isinstance(base_url, ClientSettings):
            base_url = build(ClientSettings, {"base_url": base_url, **settings}, "RestClient")
        self._ctx, self._settings = ctx, base_url
        self._base_url = base_url.url(ctx)
        self._headers = TemplateFiller(ctx).fill(base_url.headers)
        self._login = Login(ctx, self._send_login)
        self._closed, self._warned_of_credentials, self._limited_cursor = Event(), False, False
        self._entered = ExitStack()
        self._masks: dict[str, CredentialMask] = {}
        self._credential_names = {getattr(base_url.scheme, "name", "token")}
        self._numbered_from_one: set[ResponseOptions] = set()
        self._transport = Transport(ctx.secrets, base_url.timeout, base_url.max_response_bytes, base_url.concurrency)

    def get(self, path: str = "", **options: Any) -> Response:
        """Sends a GET request. It takes the options of `request`."""
        return self.request("GET", path, **options)

    def post(self, path: str = "", **options: Any) -> Response:
        """Sends a POST request. It takes the options of `request`."""
        return self.request("POST", path, **options)

    def request(
        self,
        method: str,
        path: str = "",
        *,
        statuses: Mapping[int, str] | None = None,
        errors: Mapping[str, str] | None = None,
        idempotent: bool | None = None,
        allow_errors: bool = False,
        **parts: Any,
    ) -> Response:
        """Sends one request, with `params`, `headers`, `json` or `form`. A POST is retried only if `idempotent`."""
        request = self.prepare(method, path, **parts)
        rules = Rules(status_rules(statuses or {}), error_rules(errors or {}), allow_errors)
        if request.is_graphql or errors:
            find_failure = (
                _graphql_errors if request.is_graphql else ResponseOptions().rules(TargetTable()).find_failure
            )
            rules = replace(rules, find_failure=find_failure)
        return self._send(
            request,
            rules,
            idempotent=request.method in ("GET", "HEAD") if idempotent is None else idempotent,
        )

    def paginate(self, path: str = "", *, method: str | None = None, **options: Any) -> Generator[list[Record]]:
        """The records of each page. Takes an endpoint's keys, from `params` to `statuses`."""
        parts = {name: options[name] for name in REQUEST_PARTS if name in options}
        how = build(ResponseOptions, options, "paginate", frozenset(REQUEST_PARTS))
        return self.read(self.prepare(method, path, **parts), how, TargetTable(), self._settings.concurrency)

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
        """Builds a request without sending it. With no method, it is a POST if it has a body, and else a GET."""
        url = path if re.match("https?://", path) else self._base_url
        if path and url is not path:
            url = f"{url.rstrip('/')}/{path.lstrip('/')}"
        texts = {name: str(value) for name, value in {**self._headers, **(headers or {})}.items() if value is not None}
        return Request(method_for(method, json, form), url, headers=texts, json=json, form=form).with_params(
            params or {}
        )

    def read(
        self,
        request: Request,
        options: ResponseOptions,
        target: TargetTable,
        concurrency: int,
        watcher: PageWatcher | None = None,
    ) -> Generator[list[Record]]:
        """The records of each page, from `request` on. `rest_api` calls this; in your own code, use `paginate`."""
        self._note_credentials(request)
        fetch, at_once = partial(self._send, idempotent=options.idempotent), concurrency if options.idempotent else 1
        pages = PageReader(fetch, options, target, at_once, starts_at_one=options in self._numbered_from_one)
        rest_of_list = partial(self._rest_of_list, request)
        with closing(pages.batches(request, watcher or PageWatcher())) as batches:
            while True:
                with self._ctx.secrets.masking():
                    if (batch := next(batches, None)) is None:
                        break
                    records, response = batch
                    if target.keeps_lists:
                        complete_lists(records, options.partial_lists, rest_of_list, request)
                if records:
                    yield self._without_credentials(records, response)
        if pages.starts_at_one:
            self._numbered_from_one.add(options)

    def _rest_of_list(self, first: Request, link: str) -> Any:
        """The body at a link in a record. Such a link is data, so it is followed only within the API's origin."""
        request = Request("GET", joined(first.url, link), headers=first.headers)
        if not self._is_api_origin(request.url):
            return None
        response = self._send(request, ResponseOptions().rules(TargetTable()), idempotent=True)
        return None if response.status == 204 else self._without_credentials([response.json()], response)[0]

    def _send(self, request: Request, rules: Rules, idempotent: bool) -> Response:
        if not idempotent:
            self._ctx.refuse_trial("send a request that is not idempotent")
        with self._ctx.secrets.masking():
            return self._retrying(partial(self._redirected, request), rules, idempotent)

    def _send_login(self, request: Request) -> Response:
        """Follows no redirect, since the body holds secrets. A refusal's reason is for the caller to read."""
        return self._retrying(partial(self._rate_limited, request), Rules({400: "end", 401: "end"}), True)

    def _retrying(self, send: Callable[[], Response], rules: Rules, idempotent: bool) -> Response:
        from asset_lib.sources.rest.transport import NoResponse, NotConnected

        settings, tries = self._settings, 0
        while True:
            tries += 1
            wait, refused = None, False
            try:
                response = send()
            except NoResponse as error:
                problem, safe = str(error), isinstance(error, NotConnected)
            else:
                decision = rules.decide(response)
                if decision.action not in ("retry", "fail"):
                    response.action = None if decision.action == "load" else decision.action
                    return response
                wait = retry_after(response.headers)
                wait = quota_wait(response.headers) if wait is None else wait
                refused = decision.throttled or (response.status == 403 and wait is not None)
                said = decision.failure and replace(response, content=str(decision.failure).encode(errors="replace"))
                problem, safe = response.describe(said or response), refused or decision.by_user_rule
                if decision.action == "fail" and (decision.by_user_rule or not refused):
                    raise SourceError(problem + self._advice(response, decision))
                if response.status == 202:
                    problem += " (its data is not ready)"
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
            pause_all = refused or wait is not None
            wait = max(wait or 0, backoff * random.uniform(0.5, 1))
            self._ctx.log.info("%s. Trying again in %.1f seconds.", problem, wait)
            if pause_all:
                settings.rate_limiter.pause(wait, refused=refused)
            else:
                self._closed.wait(wait)

    def _advice(self, response: Response, decision: Decision) -> str:
        if decision.by_user_rule:
            return ""
        if decision.failure:
            return f"\n{decision.failure.advice}"
        if response.status < 300:
            return f"\nThat status does not promise the data. If it has it, set statuses={{{response.status}: 'load'}}."
        if response.status in (401, 403) and not self._is_api_origin(response.url):
            return "\nThat is another origin than base_url, so no credentials were sent to it."
        if response.status == 404:
            return "\nCheck the path. If this status means that there are no rows, set statuses={404: 'ignore'}."
        return "\nCheck auth, and what its secret may read." if response.status in (401, 403) else ""

    def _redirected(self, request: Request) -> Response:
        for _ in range(_MAX_REDIRECTS + 1):
            response = (
                self._signed(request)
                if self._is_api_origin(request.url)
                else self._rate_limited(self._for_other_origin(request))
            )
            if response.status not in _REDIRECTS or "location" not in response.headers:
                return response
            if response.status == 303:
                request = replace(request, method="GET", json=None, form=None)
            request = request.with_url(joined(response.url, response.headers["location"]))
        raise SourceError(f"{request} was redirected more than {_MAX_REDIRECTS} times.")

    def _signed(self, request: Request) -> Response:
        scheme = self._settings.scheme
        for _ in range(_RENEWALS):
            response = self._rate_limited(signed := scheme.sign(request, self._login), self._settings.signer)
            if response.status != 401 or not scheme.expire(signed):
                break
        return response

    def _rate_limited(self, request: Request, signer: Any = None) -> Response:
        rate_limiter = self._settings.rate_limiter
        with rate_limiter.turn(self._closed):
            sent_at = time.monotonic()
            response = self._transport.send(request, signer)
            self._limit_cursor(response, time.monotonic() - sent_at)
            # A longer wait is left for the next response to ask for, since there may be no next request.
            if (wait := quota_wait(response.headers)) and wait <= self._settings.max_wait:
                rate_limiter.pause(wait)
        return response

    def _limit_cursor(self, response: Response, seconds: float) -> None:
        """Holds the cursor to the server's time at the first response: later edits may be on pages already read."""
        if self._limited_cursor or not self._is_api_origin(response.url):
            return
        answered_at = http_date(response.headers.get("date", "")) or 0
        # A server with no clock of its own may say 1970, which would hold the cursor for ever.
        if 1e9 < answered_at < 1e10:
            self._limited_cursor = True
            self._ctx.limit_cursor(datetime.fromtimestamp(int(answered_at - seconds), UTC))

    def _is_api_origin(self, url: str) -> bool:
        home, there = origin(self._base_url), origin(url)
        return there == home or bool(home and home[::2] == ("http", 80) and there == ("https", home[1], 443))

    def _for_other_origin(self, request: Request) -> Request:
        """The request as another origin may see it: no login, none of our headers, and no secret."""
        if not origin(request.url):
            raise SourceError(BAD_LINK)

        def is_secret(*values: object) -> bool:
            return self._ctx.secrets.mask(text := repr(values)) != text

        url = without_params(request.url, is_secret)
        params = {name: value for name, value in request.params.items() if not is_secret(value)}
        if is_secret(url, request.json, request.form):
            raise SourceError(f"{request} would take a secret to another origin than base_url, so it was not sent.")
        return replace(request, url=url, params=params, headers={})

    def _note_credentials(self, request: Request) -> None:
        """Finds credentials that are sent without `auth`. A secret under a name such as `account_id` is data."""
        secrets = self._ctx.secrets
        parts = (dict(query_params(request.url)), request.params, request.headers, request.form, request.json)
        for name, value in (pair for part in parts for pair in _members(part)):
            if CREDENTIAL_NAME.search(name) and (found := secrets.within(value)):
                self._login.credentials.update(found)
                self._credential_names.add(name)
        # A path gives its values no names, so there the secret's own name decides.
        in_path = secrets.within(unquote(urlsplit(request.url).path))
        self._login.credentials.update(value for value in in_path if CREDENTIAL_NAME.search(secrets.name_of(value)))

    def _without_credentials(self, records: list[Record], response: Response | None) -> list[Record]:
        for value in self._login.credentials.copy() - self._masks.keys() - {""}:
            self._masks[value] = CredentialMask(value, self._credential_names.copy())
        # The longest first, since one may hold another.
        masks = [self._masks[value] for value in sorted(self._masks.copy(), key=len, reverse=True)]
        masked = mask_credentials(records, masks, response.content if response else None)
        if not self._warned_of_credentials and masked is not records and masked != records:
            self._warned_of_credentials = True
            self._ctx.log.warning("The API repeats its credentials in records. They are stored as ***.")
        return masked

    def close(self) -> None:
        """Closes its connections, and stops any thread that waits to send. A `with` block does this too."""
        self._stop_waiting()
        self._transport.close()

    def _stop_waiting(self) -> None:
        self._closed.set()
        self._settings.rate_limiter.wake()

    def __enter__(self) -> RestClient:
        self._entered.enter_context(woken_by(self._stop_waiting))
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.close()
        self.close()


def _graphql_errors(response: Response) -> Failure | None:
    body = response.json() if b'"errors"' in response.content else None
    failed = isinstance(body, dict) and body.get("errors")
    return Failure({"errors": failed}, has_records=True) if failed else None


def _members(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text at any depth, with the key that it is under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, Mapping):
        yield from (pair for key, item in value.items() for pair in _members(item, str(key)))
    elif isinstance(value, list | tuple):
        yield from (pair for item in value for pair in _members(item, name))
