"""Where tables live. A destination supplies a few primitives; the write semantics are in `asset_lib.write`."""

from __future__ import annotations

import importlib
import re

from asset_lib.destinations.base import Capabilities, CommitAgain, Destination, Rows, Session
from asset_lib.errors import ConfigError, did_you_mean

__all__ = ["Capabilities", "CommitAgain", "Destination", "Rows", "Session", "destination_from"]

_SCHEMES = {
    "duckdb": "asset_lib.destinations.duckdb:DuckDB",
    "postgresql": "asset_lib.destinations.postgres:Postgres",
    "postgres": "asset_lib.destinations.postgres:Postgres",
}


def destination_from(given: str | Destination) -> Destination:
    """Reads a URL without connecting to it."""
    if isinstance(given, Destination):
        return given
    # The URL may hold a password, so no message repeats it.
    match = re.match(r"([a-z][a-z0-9]*)(\+[a-z0-9]+)?://", given) if isinstance(given, str) else None
    if match is None:
        raise ConfigError("A destination is a URL, such as duckdb:///warehouse.duckdb or postgresql://host/db.")
    if match[1] not in _SCHEMES:
        raise ConfigError(f"There is no destination {match[1]!r}. {did_you_mean(match[1], _SCHEMES)}")
    module, _, name = _SCHEMES[match[1]].partition(":")
    destination: Destination = getattr(importlib.import_module(module), name)(given)
    return destination
