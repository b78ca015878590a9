"""Walks an endpoint's pages in order, and makes sure that the walk neither loops nor ends early."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from asset_lib.errors import ConfigError, SourceError, did_you_mean
from asset_lib.sources.rest import selectors
from asset_lib.sources.rest.messages import Request, Response
from asset_lib.sources.rest.paginators import Checked, HeaderLink, Page, Paginator, SinglePage, paginator_from
from asset_lib.sources.rest.signs import Signs, read_signs

ACTIONS = ("ignore", "end", "retry", "fail")
MAX_EMPTY_PAGES = 1000
_PAST_THE_END = dict.fromkeys((400, 404, 416, 422), "end")
Fetch = Callable[[Request, Mapping[int, str]], Response]


@dataclass(kw_only=True, repr=False)
class Reading:
    """How to read an endpoint's responses."""

    data_selector: str | None = None
    paginator: Any = None
    statuses: Mapping[Any, str] = field(default_factory=dict)
    allow_errors: bool = False
    idempotent: bool = True

    def __post_init__(self) -> None:
        self.paginator, self.statuses = paginator_from(self.paginator), status_rules(self.statuses)
        # A body that is itself the record may have a field of that name.
        if self.data_selector is not None and selectors.steps(self.data_selector)[:1] in ([], ["errors"]):
            self.allow_errors = True


def status_rules(given: Mapping[Any, str]) -> dict[int, str]:
    for status, action in given.items():
        if not (str(status).isdecimal() and 200 <= int(status) < 600):
            raise ConfigError(f"statuses maps HTTP statuses to actions, as in {{404: 'ignore'}}, not {status!r}.")
        if action not in ACTIONS:
            raise ConfigError(f"{action!r} is not an action for a status. {did_you_mean(action, ACTIONS)}")
    return {int(status): action for status, action in given.items()}


class Walk:
    def __init__(self, fetch: Fetch, reading: Reading, concurrency: int) -> None:
        self._fetch, self._reading, self._lookahead = fetch, reading, concurrency
        self._paginator: Paginator = reading.paginator
        self._selector = reading.data_selector
        self._threads = ThreadPoolExecutor(concurrency, "asset-lib")
        self._early: deque[tuple[Request, Future[Response]]] = deque()
        self._first = Signs()
        self._total_rows: int | None = None

    def pages(self, request: Request) -> Generator[Page]:
        try:
            yield from self._pages(self._paginator.first(request))
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)

    def _pages(self, request: Request | None) -> Iterator[Page]:
        page, empty_pages = None, 0
        content: int | None = None
        asked: set[int] = set()
        numbered = isinstance(self._paginator, Checked) and self._paginator.numbered
        # Where the end is likely but not certain, one more page is asked for, to be sure.
        end_likely = False
        while request is not None:
            repeated = _identity(request) in asked
            asked.add(_identity(request))
            statuses = _PAST_THE_END | dict(self._reading.statuses) if end_likely else self._reading.statuses
            response = self._response(request, statuses)
            if action := statuses.get(response.status):
                if page and action == "ignore" and not end_likely:
                    raise SourceError(
                        f"{response.describe(response)}\nThat was page {page.number + 1}, so ignoring it would cut "
                        "the rows short. If this status marks the end of the pages, give it the action 'end'.",
                        retryable=True,
                    )
                return
            page = self._page(request, response, page)
            signs = self._signs(page)
            request = self._next(page)
            loops = request is not None and _identity(request) in asked
            earlier, content = content, hash(repr(page.records)) if numbered or loops or repeated else None
            same = content is not None and content == earlier
            if page.records and same and end_likely:
                return
            if page.records and ((same and numbered) or repeated):
                raise SourceError(
                    f"{page.request}: page {page.number} repeats an earlier page or its token, so paging would never "
                    "end. Check the names in the paginator against the API's.",
                )
            if not page.records and (loops or signs.finished):
                request = None
            empty_pages = 0 if page.records else empty_pages + 1
            if empty_pages > MAX_EMPTY_PAGES:
                raise SourceError(f"{page.request} gave {MAX_EMPTY_PAGES} empty pages in a row. Set has_more_path.")
            if request is None or loops:
                self._check_end(page, signs, loops)
            else:
                self._send_ahead(page, request)
            end_likely = loops or signs.finished or (not signs.more and _total_reached(page, signs))
            yield page

    def _next(self, page: Page) -> Request | None:
        request = self._paginator.next(page)
        if not isinstance(request, Request | None):
            raise ConfigError("A paginator returns None or a request, such as page.request.with_params({...}).")
        return request

    def _response(self, request: Request, statuses: Mapping[int, str]) -> Response:
        if self._early and self._early[0][0] == request and statuses is self._reading.statuses:
            return self._early.popleft()[1].result()
        self._discard_early()
        return self._fetch(request, statuses)

    def _send_ahead(self, page: Page, following: Request) -> None:
        if self._early and self._early[0][0] != following:
            # Pages differ in size. Guess less far, so that few requests are wasted.
            self._discard_early()
            self._lookahead //= 2
        if self._lookahead > 1:
            for request in islice(self._paginator.ahead(page), len(self._early), self._lookahead):
                sent = self._threads.submit(copy_context().run, self._fetch, request, self._reading.statuses)
                self._early.append((request, sent))

    def _discard_early(self) -> None:
        while self._early:
            self._early.pop()[1].cancel()

    def _page(self, request: Request, response: Response, previous: Page | None) -> Page:
        body = None if response.status == 204 else response.json()
        selector = self._selector or selectors.guess(body)
        try:
            records, listed = ([], True) if response.status == 204 else selectors.select(body, selector)
        except selectors.NotFound as error:
            raise SourceError(
                f"{request}: data_selector={selector!r} finds nothing: {error} "
                "If the API leaves it out of an empty result, end it with '?'."
            ) from None
        if not records and not self._reading.allow_errors and _tells_of_failure(body):
            raise SourceError(
                f"{response.describe(response)}\nThat page is empty and tells of a failure, so rows may be missing. "
                "If it only means that there are no rows, set allow_errors.",
                retryable=True,
            )
        rows = len(records)
        if not self._selector and not listed and isinstance(body, dict):
            self._check_lone_record(request, response, paged=bool(previous) or "next" in response.links)
            # The body is kept whole, but a total beside a list may count that list's items.
            if "id" not in body and (sizes := [len(item) for item in body.values() if isinstance(item, list)]):
                rows, listed = max(sizes), True
        number, seen = (previous.number, previous.rows_seen) if previous else (0, 0)
        signs = read_signs(response, body, selectors.steps(selector), listed)
        return Page(request, response, body, records, number + 1, seen + rows, signs)

    def _check_lone_record(self, request: Request, response: Response, paged: bool) -> None:
        body = response.json()
        if body.get("error"):
            raise SourceError(f"{response.describe(response)}\nIf that is a record, set data_selector='$'.")
        if paged or request.is_graphql or not isinstance(self._paginator, HeaderLink | SinglePage):
            keys = did_you_mean("", body, "Keys found")
            raise SourceError(f"{request}: it is not clear where the records are. Set data_selector. {keys}")

    def _signs(self, page: Page) -> Signs:
        if not isinstance(self._paginator, Checked):
            return Signs()
        signs = self._paginator.signs(page)
        if page.number == 1:
            self._first, self._total_rows = signs, signs.total_rows
        elif page.records and signs.total_rows is not None and self._total_rows is not None:
            if self._paginator.numbered and len(page.records) < signs.total_rows < self._total_rows:
                raise SourceError(
                    f"{page.request}: the total fell from {self._total_rows} to {signs.total_rows} while its pages "
                    "were read, which moves rows onto pages already read. Run it again, or set total_path to false.",
                    retryable=True,
                )
            self._total_rows = min(self._total_rows, signs.total_rows)
        return signs

    def _check_end(self, page: Page, signs: Signs, loops: bool) -> None:
        rows, pages = self._total_rows, signs.total_pages or self._first.total_pages
        # An empty page's link, or a link that leads back, promises nothing.
        if signs.more and (signs.flagged or (page.records and not loops)):
            found = f"{signs.more} says that there is more"
        elif rows is not None and page.rows_seen < rows:
            found = f"the total is {rows}"
        elif pages and page.rows_seen not in (0, pages) and page.number - (not page.records) < pages:
            found = f"there are {pages} pages"
        elif signs.token and page.records and page.number == 1 and rows is None and type(self._paginator) is HeaderLink:
            found = f"{signs.token} looks like the token of another page"
        else:
            return
        raise SourceError(
            f"{page.request}: paging ended after {page.rows_seen} rows, but {found}. Set a paginator that fits this "
            "API, or narrow the request if the API caps its results. To load one page, set paginator='single_page'; "
            "to disregard a total, set the paginator's total_path to false.",
            retryable=page.number > 1,
        )


def _tells_of_failure(body: Any) -> bool:
    return isinstance(body, dict) and bool(body.get("error") or body.get("ok") is False or body.get("success") is False)


def _total_reached(page: Page, signs: Signs) -> bool:
    return page.number >= (signs.total_pages or math.inf) or page.rows_seen >= (signs.total_rows or math.inf)


def _identity(request: Request) -> int:
    return hash(repr(list(vars(request).values())))
