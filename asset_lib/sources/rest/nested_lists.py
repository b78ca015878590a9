"""Finds a list inside a record that the API has cut off, and fetches the rest where the API says how."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

from asset_lib.definitions.options import Record
from asset_lib.errors import SourceError
from asset_lib.sources.rest import selectors
from asset_lib.sources.rest.pagination_hints import about_lists, count, is_about_paging, plain_key, says_more

_LINK = re.compile(r"next(page|records)?(url|uri|link|href)?")
_TOKEN = re.compile(r"next(page)?(cursor|token)")
_COUNT = re.compile(r"total(count|size|results|items|records|entries|elements)")
_SLICE = re.compile(r"maxresults|startat|offset|limit|perpage|pagesize")
_HOLDER = re.compile(r"pag(e|es|ing|ination)(info)?|meta|links")
_SIBLING = re.compile(r"(.+)(?:@odata\.nextLink|_?[hH]as_?[mM]ore|_?[tT]runcated)|(?:has_more_|hasMore)(.+)")
_MAX_DEPTH = 8
_ITEMS = ("data", "items", "results", "records", "values", "value", "nodes", "edges", "entries", "elements", "rows")
_NOT_DATA = ("links", "errors", "warnings")
FetchRest = Callable[[str], Any]
"""Gives the body at an address, or `None` if that address is not the API's."""


@dataclass
class _CutList:
    holder: dict[str, Any]
    key: str
    """Of the list, in `holder`."""
    more_flags: list[tuple[dict[str, Any], str]]
    """The members that say that there is more, each with the object that has it."""
    total: int | None = None


def complete_lists(records: list[Record], allowed: Collection[str], fetch: FetchRest, asked: object) -> None:
    """Changes the records in place. Lists under the dotted names in `allowed` stay as they are."""
    for record in records:
        # The search goes on into each list once it is whole, so fetched items are searched too.
        for name, cut in _cuts(record, "", allowed):
            if name.count(".") > _MAX_DEPTH or not _fill(cut, fetch):
                raise _error(asked, name, cut)


def check_selected_lists(body: Any, path: list[str], allowed: Collection[str], asked: object) -> None:
    """A selector such as `repos[*].issues.nodes` takes its records from several lists, and any may be cut off."""
    for depth in range(path.index("*") + 1 if "*" in path else len(path), len(path)):
        name = ".".join(step for step in path[:depth] if step != "*")
        if name in allowed:
            continue
        with suppress(selectors.NotFound):
            for holder in selectors.find(body, path[:depth]):
                if isinstance(holder, dict) and (cut := _wrapped(holder)) and cut.key == path[depth]:
                    raise _error(asked, name, cut)


def _error(asked: object, name: str, cut: _CutList) -> SourceError:
    sign = f"{cut.more_flags[0][1]!r} says that there are more" if cut.more_flags else f"its total is {cut.total}"
    return SourceError(
        f"{asked}: a record's list {name!r} is cut off after {len(cut.holder[cut.key])} items: {sign}. Ask for more "
        f"of them, or read them with a dependent endpoint. To keep the part that came, set partial_lists=[{name!r}]."
    )


def _cuts(value: dict[str, Any], name: str, allowed: Collection[str]) -> Iterator[tuple[str, _CutList]]:
    for key, item in value.items():
        if not isinstance(item, dict | list):
            continue
        inner = f"{name}.{key}" if name else key
        if inner in allowed:
            continue
        if isinstance(item, dict):
            if (cut := _wrapped(item)) and f"{inner}.{cut.key}" not in allowed:
                yield inner, cut
            yield from _cuts(item, inner, allowed)
            continue
        if (sign := _siblings(tuple(value)).get(plain_key(key))) and _is_set(sign, value[sign]):
            yield inner, _CutList(value, key, [(value, sign)])
        for each in item:
            if isinstance(each, dict):
                yield from _cuts(each, inner, allowed)


@lru_cache(maxsize=256)
def _siblings(keys: tuple[str, ...]) -> dict[str, str]:
    """Keys such as `lines_has_more`, by the list that they are about."""
    return {plain_key(match[1] or match[2]): key for key in keys if (match := _SIBLING.fullmatch(key))}


def _is_set(key: str, value: Any) -> bool:
    return value is True or (key.endswith("nextLink") and _is_address(value))


def _wrapped(holder: dict[str, Any]) -> _CutList | None:
    """An object that holds a list, and says how much of it that is."""
    lists = [key for key, item in holder.items() if isinstance(item, list) and key not in _NOT_DATA]
    if not lists:
        return None
    beside = [holder, *(v for key, v in holder.items() if isinstance(v, dict) and _HOLDER.fullmatch(plain_key(key)))]
    members = [(each, key, plain_key(key), value) for each in beside for key, value in about_lists(each.items())]
    key = max(lists, key=lambda key: len(holder[key]))
    others = {name for name, value in holder.items() if name not in lists and not is_about_paging(name, value)}
    others -= {"self", "href", "url", "__typename"}
    # An entity, such as an episode with its genres, has a `next` or `truncated` that is not about the list.
    identified = not holder.keys().isdisjoint(("id", "Id", "ID", "_id", "id_str", "uuid", "guid", "gid"))
    is_entity = identified or (key not in _ITEMS and any(not says_more(plain_key(name)) for name in others))
    flags = [
        (each, key, value)
        for each, key, name, value in members
        if isinstance(value, bool) and (says_more(name) or name == "haspreviouspage")
        if not is_entity or name.startswith("has")
    ]
    more_flags = [(each, key) for each, key, value in flags if value]
    if not is_entity and (more_flags or not flags):
        more_flags += [
            (each, key)
            for each, key, name, value in members
            if (_LINK.fullmatch(name) and _is_address(value)) or (_TOKEN.fullmatch(name) and value)
        ]
    sliced = any(_SLICE.fullmatch(name) for _, _, name, _ in members)
    totals = (count(value) for _, _, name, value in members if _COUNT.fullmatch(name) or (sliced and name == "total"))
    total = next((each for each in totals if each is not None), None)
    short = total is not None and total > len(holder[key]) and (sliced or not others) and not flags
    return _CutList(holder, key, more_flags, total) if more_flags or short else None


def _is_address(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://", "/"))


def _fill(cut: _CutList, fetch: FetchRest) -> bool:
    """Adds the missing items, and clears the flags that said there was more. Returns whether the list is whole."""
    items, asked = cut.holder[cut.key], set()
    part: _CutList | None = cut
    while part and part.more_flags:
        link = _next_link(part, items)
        body = fetch(link) if link and link not in asked else None
        asked.add(link)
        if not isinstance(body, dict) or not isinstance(more := body.get(cut.key, body.get("value")), list):
            return False
        items += more
        part = _wrapped(body)
    if not cut.more_flags or len(items) < (cut.total or 0):
        return False
    for each, key in cut.more_flags:
        each[key] = False if isinstance(each[key], bool) else None
    return True


def _next_link(part: _CutList, items: list[Any]) -> str | None:
    if any(plain_key(key) == "haspreviouspage" for _, key in part.more_flags):
        return None
    if link := next((each[key] for each, key in part.more_flags if _is_address(each[key])), None):
        return str(link)
    url = part.holder.get("url")
    if part.holder.get("object") != "list" or not _is_address(url):
        return None
    # Stripe's lists go on after the last id.
    if not items:
        return url
    last = items[-1].get("id") if isinstance(items[-1], dict) else None
    return last and f"{url}{'&' if '?' in str(url) else '?'}{urlencode({'starting_after': last})}"
