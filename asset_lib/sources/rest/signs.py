"""Reads what a response says about further pages, under the names that APIs commonly use."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from asset_lib.sources.rest.messages import Response

# Names are compared in lower case, without punctuation, and without a leading "x" or "odata" part.
_MORE = re.compile(r"has(more|next)(page|pages|results|items|records)?|more(results|records|itemsincollection)?")
_LAST = re.compile(r"islast(page)?|endofstream")
_NEXT = re.compile(r"next(page|records)?(url|uri|link|href|cursor|token|offset)?|continuation(token)?")
_ROWS = re.compile(r"(wp)?total(count|results|items|records|entries|elements|size|rows|hits)?|count|nbhits")
_PAGES = re.compile(r"(wp)?totalpages|pagecount|lastpage|n(um|b)pages|pages")
_HOLDERS = re.compile(r"(response)?meta(data)?|pag(e|es|ing|ination|einfo)|links|cursors?|info")
_OTHER = re.compile(
    r"prev(ious)?(page)?(url|uri|link|cursor|token)?|(current|per)page|pagesize|limit|offset|startat|maxresults|"
    r"ok|success|object|context|errors|incompleteresults"
)


@dataclass(frozen=True)
class Signs:
    more: str | None = None
    """The field or header that says there is more."""
    finished: bool = False
    total_rows: int | None = None
    total_pages: int | None = None
    flagged: bool = False
    """Whether `more` is a yes or no of the server's, rather than a link."""


def read_signs(response: Response, body: Any, path: list[str], listed: bool) -> Signs:
    """Looks beside the records at `path`, never inside them."""
    members: list[tuple[str, str, Any]] = [(f"the header {k}", _plain(k), v) for k, v in response.headers.items()]
    members += [(repr(key), _plain(key), value) for key, value in _members(body, path)]
    flags = {
        label: value == bool(_MORE.fullmatch(name))
        for label, name, value in members
        if isinstance(value, bool) and (_MORE.fullmatch(name) or _LAST.fullmatch(name))
    }
    links = {label: bool(value) for label, name, value in members if _NEXT.fullmatch(name)}
    if "next" in response.links:
        links["the Link header"] = True
    said = flags or links
    more = next((label for label, is_more in said.items() if is_more), None)

    def highest(names: re.Pattern[str]) -> int | None:
        counts = (count(value) for _, name, value in members if listed and names.fullmatch(name))
        return max((each for each in counts if each is not None), default=None)

    return Signs(more, bool(said) and not more, highest(_ROWS), highest(_PAGES), bool(flags))


def is_about_paging(key: str, value: Any) -> bool:
    name = _plain(key)
    if isinstance(value, list):
        return name in ("links", "errors")
    return any(names.fullmatch(name) for names in (_MORE, _LAST, _NEXT, _ROWS, _PAGES, _HOLDERS, _OTHER))


def count(value: Any) -> int | None:
    return int(value) if isinstance(value, int | str) and re.fullmatch(r"[0-9]{1,18}", str(value)) else None


def _members(value: Any, path: list[str]) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        return
    for key, item in value.items():
        if path and key == path[0]:
            if path[1:] and path[1] != "*":
                yield from _members(item, path[1:])
        elif isinstance(item, dict) and _HOLDERS.fullmatch(_plain(key)):
            yield from _members(item, [])
        else:
            yield key, item


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"^(x-(pagination-)?|@?odata\.)|[^a-z]", "", name.lower())
