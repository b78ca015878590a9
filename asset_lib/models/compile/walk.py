"""Walks a graph in a loop, since a chain of models may be too deep to recurse."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def reachable(start: Iterable[T], neighbours: Callable[[T], Iterable[T]], depth: int | None = None) -> list[T]:
    """`start`, and all that is at most `depth` edges from it, nearest first."""
    distances = dict.fromkeys(start, 0)
    found = list(distances)
    for node in found:
        for other in () if distances[node] == depth else neighbours(node):
            if other not in distances:
                distances[other] = distances[node] + 1
                found.append(other)
    return found
