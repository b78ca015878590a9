"""A request as paginators change it, and a response whose JSON keeps every digit."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import unquote_plus, urljoin, urlsplit, urlunsplit

from asset_lib.codec import exact_number
from asset_lib.errors import SourceError

_GRAPHQL = re.compile(
    r"\s*(#[^\n]*\n\s*)*((query|mutation|fragment)\b[^{]*\{|\{(?!(start|end|last|partition)[:}]|(parent|secret)\.))"
)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LINK = re.compile(rf'<([^<>]*)>((?:[^"<]|{_QUOTED})*)')
_LINK_PARAMETER = re.compile(rf";\s*([\w*-]+)\s*=\s*({_QUOTED}|[^;,]*)")


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    url: str
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    json: Any = None
    form: Mapping[str, Any] | None = None

    def with_params(self, params: Mapping[str, Any]) -> Request:
        """Each takes the place of any parameter of its name, in the URL too."""
        url = without_params(self.url, lambda name, value: name in params)
        return replace(self, url=url, params={**self.params, **params})

    def with_headers(self, headers: Mapping[str, str]) -> Request:
        return replace(self, headers={**self.headers, **headers})

    def with_json(self, path: str, value: Any) -> Request:
        """Sets a member of the body by its dotted path."""
        return replace(self, json=_with_member(self.json, path.split("."), value))

    def with_url(self, url: str) -> Request:
        """Goes to a link, which carries its own parameters."""
        return replace(self, url=joined(self.url, url), params={})

    @property
    def is_graphql(self) -> bool:
        return any(isinstance(part, Mapping) and is_graphql(part.get("query")) for part in (self.json, self.params))

    def __repr__(self) -> str:
        """Without the query, where any parameter may be a key."""
        url = urlsplit(self.url)
        return f"{self.method} {url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


@dataclass(repr=False)
class Response:
    status: int
    url: str
    headers: Mapping[str, str]
    """Its names match in any case."""
    content: bytes
    links: Mapping[str, str]
    """The URLs of the Link header, by relation."""
    describe: Callable[[Response], str]
    action: str | None = None
    """`ignore` or `end`, where a rule of `statuses` or `errors` says that it has no records."""

    def json(self) -> Any:
        """The body. A number that a float would change is a `Decimal`."""
        body, problem = self._parsed
        if problem:
            raise SourceError(f"{self.describe(self)}\nThat is not JSON: {problem}.", retryable=True)
        return body

    @cached_property
    def _parsed(self) -> tuple[Any, str | None]:
        try:
            return json.loads(self.content, parse_float=exact_number), None
        except (ValueError, RecursionError) as error:
            return None, str(error)

    def __repr__(self) -> str:
        return f"Response({self.status}, {len(self.content)} bytes)"


def is_graphql(query: object) -> bool:
    return isinstance(query, str) and bool(_GRAPHQL.match(query))


def header_links(header: str) -> dict[str, str]:
    """The targets of a Link header, by relation. requests' parser loses those with a `;` or a title with a `=`."""
    return {
        relation: target.strip()
        for target, parameters in _LINK.findall(header)
        for name, value in _LINK_PARAMETER.findall(parameters)
        if name.lower() == "rel"
        for relation in value.strip("\"' ").lower().split()
    }


def joined(url: str, link: str) -> str:
    with suppress(ValueError):  # its message may quote the link
        return urljoin(url, link)
    raise SourceError("The API pointed to a link that is not a plain http or https address.")


def without_params(url: str, unwanted: Callable[[str, str], bool]) -> str:
    """Leaves the other parameters as they are spelt, since a link may be signed."""
    parts = urlsplit(url)
    kept = [pair for pair in parts.query.split("&") if not unwanted(*map(unquote_plus, pair.partition("=")[::2]))]
    return urlunsplit(parts._replace(query="&".join(kept)))


def _with_member(body: Any, path: list[str], value: Any) -> Any:
    body = body or {}
    return {**body, path[0]: _with_member(body.get(path[0]), path[1:], value) if path[1:] else value}
