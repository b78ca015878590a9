"""Finds the records in a response's body."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from asset_lib.definitions.options import Record
from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.sources.rest.pagination_hints import is_about_paging

_LIST_NAMES = ("data", "items", "results", "records", "value", "values", "entries", "elements")


class NotFound(LookupError):
    """Says where a path ends, and what is there."""


def steps(path: str) -> list[str]:
    """`$.a[*].b`, `a.*.b` and `a[-1].b` are paths; `$` is the whole body."""
    dotted = re.sub(r"\[(\*|-?\d+)\]", r".\1", re.sub(r"^\$(?=$|[.\[])", "", path.removesuffix("?"))).removeprefix(".")
    if not path or "[" in dotted or (dotted and "" in dotted.split(".")):
        raise ConfigError(f"{path!r} is not a path. Write keys with dots between, as in 'data.edges[*].node'.")
    return dotted.split(".") if dotted else []


def find(value: Any, path: list[str]) -> Iterator[Any]:
    if not path:
        yield value
    elif path[0] == "*" and isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find(item, path[1:])
    elif isinstance(value, list) and re.fullmatch(r"-?\d+", path[0]):
        if -len(value) <= int(path[0]) < len(value):
            yield from find(value[int(path[0])], path[1:])
    elif isinstance(value, dict):
        # A key may have dots of its own, as @odata.nextLink has.
        length = next((n for n in range(1, len(path) + 1) if ".".join(path[:n]) in value), None)
        if length is None:
            raise NotFound(f"there is no key {path[0]!r}. {did_you_mean(path[0], value, 'Keys found')}")
        yield from find(value[".".join(path[:length])], path[length:])
    else:
        raise NotFound(f"it reaches {'null' if value is None else f'a {type(value).__name__}'} before {path[0]!r}.")


def first(body: Any, path: str) -> Any:
    try:
        return next(find(body, steps(path)), None)
    except NotFound:
        return None


def select(body: Any, selector: str) -> tuple[list[Record], bool]:
    """The records, and whether they are a list's items rather than one object."""
    path = steps(selector)
    found: list[Any] = []
    try:
        found += find(body, path)
    except NotFound:
        if found or not selector.endswith("?"):
            raise
    items = [item for each in found if each not in (None, {}) for item in (each if isinstance(each, list) else [each])]
    listed = "*" in path or not items or isinstance(found[0], list)
    return [item if isinstance(item, dict) else {"value": item} for item in items], listed


def guess(body: Any) -> str:
    """The body's one list if all else is about paging. Otherwise the whole body, so that no field is lost."""
    if isinstance(body, dict):
        content = [key for key, value in body.items() if key in _LIST_NAMES or not is_about_paging(key, value)]
        if len(content) == 1 and isinstance(body[content[0]], list) and re.fullmatch(r"[\w@-]+", content[0]):
            return str(content[0])
    return "$"
