"""What the requests to one API have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from asset_lib.definitions.context import Context
from asset_lib.errors import ConfigError
from asset_lib.sources.dependent import CONCURRENCY, MAX_CONCURRENCY
from asset_lib.sources.rest.auth import AUTH_TYPES, Auth
from asset_lib.sources.rest.pacing import Pacer
from asset_lib.sources.rest.plain_data import build_by_type
from asset_lib.sources.rest.templates import Filler, only_secrets

Origin = tuple[str, str | None, int | None]


@dataclass(kw_only=True, repr=False)
class Settings:
    base_url: str | Callable[[Context], str]
    auth: Any = None
    headers: Mapping[str, Any] = field(default_factory=dict)
    timeout: float = 30
    retries: int = 6
    backoff: float = 0.25
    max_wait: float = 60
    rate_limit: float | str | None = None
    concurrency: int = CONCURRENCY
    max_response_bytes: int = 64 << 20

    def __post_init__(self) -> None:
        only_secrets([self.base_url, self.headers], "A client's base_url or headers")
        if isinstance(self.base_url, str) and "{" not in self.base_url:
            _checked(self.base_url)
        if not self.timeout or not self.max_response_bytes or not 0 < self.concurrency <= MAX_CONCURRENCY:
            raise ConfigError(
                f"timeout and max_response_bytes are above zero, and concurrency is from 1 to {MAX_CONCURRENCY}."
            )
        self.signer = self.auth if callable(self.auth) else None
        self.scheme = Auth() if self.auth is None or self.signer else build_by_type(AUTH_TYPES, self.auth, "auth")
        self.pacer = Pacer(self.rate_limit, self.concurrency)

    def url(self, ctx: Context) -> str:
        return _checked(self.base_url(ctx) if callable(self.base_url) else Filler(ctx).text(self.base_url))


def origin(url: str) -> Origin | None:
    """`None` for anything but an HTTP address."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return None
    # Parsers disagree about where a host with a backslash or a login ends.
    plain = parts.scheme in ("http", "https") and parts.hostname and not {"\\", "@"} & set(parts.netloc)
    return (parts.scheme, parts.hostname, port) if plain else None


def _checked(url: str) -> str:
    if not isinstance(url, str) or not origin(url) or "?" in url or "#" in url:
        raise ConfigError(
            "base_url is an address such as https://api.example.org/v1. Put a login in auth, and a query in params."
        )
    return url
