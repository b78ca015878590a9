"""Resolves one run's secrets, and keeps their values out of its errors and logs."""

from __future__ import annotations

import json
import logging
import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, quote_plus

from asset_lib.errors import ConfigError, Error, SourceError

Resolver = Callable[[str], str | None]
MASK = "***"


class Secrets:
    def __init__(self, resolver: Resolver | None = None) -> None:
        self._resolver = resolver
        self._spellings: tuple[str, ...] = ()

    def get(self, name: str) -> str:
        variable = re.sub(r"\W", "_", name).upper()
        value = (self._resolver(name) if self._resolver else None) or os.environ.get(variable)
        if not value:
            where = "in the host, or " if self._resolver else ""
            raise ConfigError(f"The secret {name!r} is not set. Set it {where}as {variable} in the environment.")
        self.hide(value)
        return value

    def hide(self, value: str) -> None:
        """Masks a value from now on, also as a URL, JSON or `repr` would spell it."""
        plain = value.strip()
        spellings = {plain, quote(plain), quote(plain, safe=""), quote_plus(plain), repr(plain)[1:-1]}
        spellings |= {json.dumps(plain)[1:-1], json.dumps(plain)[1:-1].replace("/", "\\/")}
        self._spellings = tuple(sorted((spellings | set(self._spellings)) - {""}, key=len, reverse=True))

    def mask(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    @contextmanager
    def masking_errors(self) -> Iterator[None]:
        """Lets errors pass, except that one which shows a secret is replaced by a masked copy."""
        try:
            yield
        except Exception as error:
            if not any(self.mask(text) != text for text in _texts(error, set())):
                raise
            if isinstance(error, Error):
                safe = type(error)(self.mask(str(error)))
                safe.retryable = error.retryable
            else:
                safe = SourceError(self.mask(f"{type(error).__name__}: {error}"), retryable=True)
            safe.__traceback__ = error.__traceback__
        else:
            return
        # Hosts print `__context__` even where it is suppressed, so it has to go.
        try:
            raise safe
        finally:
            safe.__context__ = None

    def logger(self, target: logging.Logger) -> logging.Logger:
        """A logger that masks each message and hands it to `target`."""
        masking = logging.Logger(target.name)
        masking.addHandler(_MaskingHandler(self, target))
        return masking


def _texts(error: BaseException | None, seen: set[int]) -> Iterator[str]:
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    yield repr(error)
    yield from traceback.format_exception_only(error)
    for linked in (error.__cause__, error.__context__, *getattr(error, "exceptions", ())):
        yield from _texts(linked, seen)


class _MaskingHandler(logging.Handler):
    def __init__(self, secrets: Secrets, target: Any) -> None:
        super().__init__()
        self._secrets, self._target = secrets, target

    def emit(self, record: logging.LogRecord) -> None:
        self._target.log(record.levelno, self._secrets.mask(self.format(record)))
