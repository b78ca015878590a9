"""Reads and changes the URLs of requests."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qsl, unquote_plus, urljoin, urlsplit, urlunsplit

from asset_lib.errors import SourceError

BAD_LINK = "The API pointed to a link that is not a plain http or https address."


def origin(url: str) -> tuple[str, str | None, int | None] | None:
    """The scheme, host and port. `None` for anything but an HTTP address."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return None
    # Parsers disagree about where a host with a backslash or a login ends.
    plain = parts.scheme in ("http", "https") and parts.hostname and not {"\\", "@"} & set(parts.netloc)
    return (parts.scheme, parts.hostname, port) if plain else None


def query_params(url: str) -> list[tuple[str, str]]:
    return parse_qsl(urlsplit(url).query)


def joined(url: str, link: str) -> str:
    with suppress(ValueError):  # its message may quote the link
        return urljoin(url, link)
    raise SourceError(BAD_LINK)


def without_params(url: str, unwanted: Callable[[str, str], bool]) -> str:
    """Leaves the other parameters as they are spelt, since a link may be signed."""
    parts = urlsplit(url)
    kept = [pair for pair in parts.query.split("&") if not unwanted(*map(unquote_plus, pair.partition("=")[::2]))]
    return urlunsplit(parts._replace(query="&".join(kept)))
