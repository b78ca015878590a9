"""Reads selectors, such as `+orders`, `orders+` and `tag:daily`, and puts steps in an order in which they can run."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.models.compile.walk import reachable

if TYPE_CHECKING:
    from asset_lib.models.compile.graph import Graph

Edges = Mapping[str, Sequence[str]]
_SELECTOR = re.compile(r"(?:(\d*)\+)?(?:(\w+):)?(.+?)(?:\+(\d*))?")


class Selectable(NamedTuple):
    """A pipeline, as far as selectors look at it."""

    name: str
    assets: Collection[str]
    graph: Graph | None


def selected(pipeline: Selectable, selectors: Iterable[str]) -> set[str]:
    """Spaces join selectors, and commas intersect them."""
    found: set[str] = set()
    for given in selectors:
        if not isinstance(given, str) or not given.strip():
            raise ConfigError(f"Pipeline {pipeline.name!r} has no asset {given!r}. Select by name, as in 'orders'.")
        for word in [given] if given in pipeline.assets else given.split():
            found |= set.intersection(*(_one(pipeline, part) for part in word.split(",")))
    return found


def _one(pipeline: Selectable, selector: str) -> set[str]:
    if selector in pipeline.assets:
        return {selector}
    match = _SELECTOR.fullmatch(selector)
    up, method, value, down = match.groups() if match else (None, None, selector, None)
    found = _matching(pipeline, method, value)
    parents = pipeline.graph.parents if pipeline.graph else {}
    children: dict[str, list[str]] = {}
    for child, each in parents.items():
        for parent in each:
            children.setdefault(parent, []).append(child)
    return _reached(found, parents, up) | _reached(found, children, down)


def _matching(pipeline: Selectable, method: str | None, value: str) -> set[str]:
    graph, names = pipeline.graph, pipeline.assets
    labels: dict[str, Sequence[str]]
    if method is None:
        labels = {name: [name] for name in names}
    elif method == "tag":
        labels = {name: graph.tags(name) for name in names if graph}
    elif method == "path":
        files = {name: Path(model.place.path).resolve() for name, model in graph.steps.items()} if graph else {}
        folders = [Path.cwd(), *(project.root.folder for project in graph.projects)] if graph else []
        wanted = [(folder / value).resolve() for folder in folders]
        labels = {name: [value] for name, file in files.items() if any(map(file.is_relative_to, wanted))}
    else:
        raise ConfigError(f"There is no selector {method}:. {did_you_mean(method, ['tag', 'path'])}")
    if found := {name for name, each in labels.items() if any(fnmatchcase(label, value) for label in each)}:
        return found
    known = {label for each in labels.values() for label in each}
    what = "asset" if method is None else f"asset with the {method}"
    raise ConfigError(f"Pipeline {pipeline.name!r} has no {what} {value!r}. {did_you_mean(value, known)}")


def _reached(start: set[str], edges: Edges, depth: str | None) -> set[str]:
    """`depth` is the number beside a selector's `+`: empty for no limit, and `None` where there is no `+`."""
    if depth is None:
        return start
    return set(reachable(start, lambda name: edges.get(name, ()), int(depth) if depth else None))


def in_order(needs: Edges) -> list[str]:
    """Each after all that it needs, and otherwise as given. `graphlib` would put all that need nothing first."""
    done: dict[str, None] = {}
    stack = list(reversed(list(needs)))
    while stack:
        if waiting := [name for name in needs[stack[-1]] if name not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
