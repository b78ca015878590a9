"""A request as paginators change it, and a response whose JSON keeps every digit."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from asset_lib.codec import exact_number
from asset_lib.errors import ConfigError, SourceError
from asset_lib.sources.rest.urls import joined, without_params

_GRAPHQL = re.compile(
    r"\s*(#[^\n]*\n\s*)*((query|mutation|fragment)\b[^{]*\{|\{(?!(start|end|last|partition)[:}]|(parent|secret)\.))"
)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LINK = re.compile(rf'<([^<>]*)>((?:[^"<]|{_QUOTED})*)')
_LINK_PARAMETER = re.compile(rf";\s*([\w*-]+)\s*=\s*({_QUOTED}|[^;,]*)")


@dataclass(frozen=True, repr=False)
class Request:
    """An HTTP request. It never changes: each `with_` method returns a copy."""

    method: str
    url: str
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    json: Any = None
    form: Mapping[str, Any] | None = None

    def with_params(self, params: Mapping[str, Any]) -> Request:
        """A copy with these parameters. Each replaces any of its name, in the URL too."""
        url = without_params(self.url, lambda name, value: name in params)
        return replace(self, url=url, params={**self.params, **params})

    def with_headers(self, headers: Mapping[str, str]) -> Request:
        """A copy with these headers added or replaced."""
        return replace(self, headers={**self.headers, **headers})

    def with_json(self, path: str, value: Any) -> Request:
        """A copy with one member of the JSON body set, by its dotted path. A number in that picks a list's item."""
        return replace(self, json=_with_member(self.json, path.split("."), value))

    def with_url(self, url: str) -> Request:
        """A copy that goes to a link. The link carries its own parameters, so the earlier ones are dropped."""
        return replace(self, url=joined(self.url, url), params={})

    @property
    def is_graphql(self) -> bool:
        """Whether its body or parameters hold a GraphQL query."""
        return any(isinstance(part, Mapping) and is_graphql(part.get("query")) for part in (self.json, self.params))

    def __repr__(self) -> str:
        """Without the query, where any parameter may be a key."""
        url = urlsplit(self.url)
        return f"{self.method} {url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


@dataclass(repr=False)
class Response:
    """An HTTP response, with its whole body."""

    status: int
    url: str
    headers: Mapping[str, str]
    """Header names match in any letter case."""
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


def _with_member(body: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if isinstance(body, list | tuple):
        if not (path[0].isdecimal() and int(path[0]) < len(body)):
            raise ConfigError(f"A list in the request's body has no item {path[0]!r}. Its items count from 0.")
        return [*body[: (at := int(path[0]))], _with_member(body[at], path[1:], value), *body[at + 1 :]]
    body = body or {}
    return {**body, path[0]: _with_member(body.get(path[0]), path[1:], value)}


def method_for(method: str | None, json: Any, form: Mapping[str, Any] | None) -> str:
    return (method or ("GET" if json is None and form is None else "POST")).upper()
