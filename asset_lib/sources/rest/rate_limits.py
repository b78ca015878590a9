"""Decides when the next request may go: by our own limits, and by what the server's headers ask."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from threading import Condition, Event

from asset_lib.errors import ConfigError, SourceError

_RATE = re.compile(r"(\d+(?:\.\d+)?) ?/ ?(\d*) ?(s|sec|second|m|min|minute|h|hour)s?")
_PREFIXES = ("x-ratelimit-", "x-rate-limit-", "ratelimit-")
_REQUESTS_BEFORE_SPEEDING_UP = 50


class RateLimiter:
    """Spaces out the requests to one API. All of its resources and their threads share it."""

    def __init__(self, rate_limit: float | str | None, concurrency: int) -> None:
        self._interval = _interval(rate_limit)
        self._concurrency = self._allowed = concurrency
        self._in_flight = self._since_refusal = 0
        self._next_at = 0.0
        self._changed = Condition()

    @contextmanager
    def turn(self, closed: Event) -> Iterator[None]:
        with self._changed:
            while True:
                if closed.is_set():
                    raise SourceError("The client is closed. Make its requests inside its `with` block.")
                wait = self._next_at - time.monotonic()
                if wait <= 0 and self._in_flight < self._allowed:
                    break
                self._changed.wait(wait if wait > 0 else None)
            self._next_at = time.monotonic() + self._interval
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._since_refusal += 1
                if self._since_refusal % _REQUESTS_BEFORE_SPEEDING_UP == 0:
                    self._allowed = min(self._allowed + 1, self._concurrency)
                self._changed.notify_all()

    def pause(self, seconds: float, *, refused: bool = False) -> None:
        """Holds back every request. After a refusal, fewer go at once."""
        with self._changed:
            self._next_at = max(self._next_at, time.monotonic() + seconds)
            if refused:
                self._allowed, self._since_refusal = max(1, self._allowed // 2), 0

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def retry_after(headers: Mapping[str, str]) -> float | None:
    return _seconds_until(headers.get("retry-after", ""), headers)


def quota_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds until more requests are allowed, if the headers say that none is left."""
    for prefix in _PREFIXES:
        if re.fullmatch(r"0+(\.0+)?", headers.get(f"{prefix}remaining", "").strip()):
            return _seconds_until(headers.get(f"{prefix}reset", ""), headers) or 0.0
    return None


def _seconds_until(text: str, headers: Mapping[str, str]) -> float | None:
    """Reads seconds to wait, a Unix time in seconds or milliseconds, or an HTTP date."""
    moment = http_date(text)
    if re.fullmatch(r"\d{1,15}(\.\d+)?", text.strip()):
        if (moment := float(text)) < 1e9:
            return moment
        moment /= 1000 if moment > 1e12 else 1
    # By the server's clock, which may differ from ours.
    return None if moment is None else max(0.0, moment - (http_date(headers.get("date", "")) or time.time()))


def http_date(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(text):
            return mktime_tz(parsed)
    return None


def _interval(rate_limit: float | str | None) -> float:
    if rate_limit is None:
        return 0.0
    match = _RATE.fullmatch(rate_limit if isinstance(rate_limit, str) else f"{rate_limit:f}/s")
    if not match or not float(match[1]):
        raise ConfigError("rate_limit is a number of requests a second, above zero, or text such as '100/minute'.")
    return int(match[2] or 1) * {"s": 1, "m": 60, "h": 3600}[match[3][0]] / float(match[1])
