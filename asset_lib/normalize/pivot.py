"""Turns a list of dicts into a list of values for each key, by C-level iteration alone."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np

from asset_lib.schema.arrow_types import Positions

_SPARSE = 3  # objects that have under a third of the keys, on average


def keys_of(objects: list[dict[Any, Any]]) -> tuple[list[Any], bool]:
    """Every key, in order of first appearance; and whether each object has just these, in this order."""
    first = list(objects[0])
    if all(map(first.__eq__, map(list, objects))):
        return first, True
    return list(dict.fromkeys(chain.from_iterable(objects))), False


def columns_of(
    objects: list[dict[Any, Any]], keys: list[str], uniform: bool
) -> Iterator[tuple[str, list[Any], Positions | None]]:
    """Each key, its values, and the objects that they are from, unless there is one from each."""
    if uniform:
        # Reads each dict once, which matters when they are too wide to stay in the processor's cache.
        values = list(chain.from_iterable(map(dict.values, objects)))
        return ((key, values[start :: len(keys)], None) for start, key in enumerate(keys))
    if len(keys) * len(objects) > _SPARSE * sum(map(len, objects)):
        return _sparse_columns(objects, keys)
    return ((key, list(map(dict.get, objects, repeat(key))), None) for key in keys)


def _sparse_columns(objects: list[dict[Any, Any]], keys: list[str]) -> Iterator[tuple[str, list[Any], Positions]]:
    """Sorts the pairs that exist, in place of looking for every key in every object."""
    numbers = {key: number for number, key in enumerate(keys)}
    codes = np.fromiter(map(numbers.__getitem__, chain.from_iterable(objects)), np.uint16)
    order = np.argsort(codes, kind="stable")
    values = np.fromiter(chain.from_iterable(map(dict.values, objects)), object, len(codes))[order]
    owners = np.repeat(np.arange(len(objects)), list(map(len, objects)))[order]
    ends = np.cumsum(np.bincount(codes)).tolist()
    for key, start, end in zip(keys, [0, *ends], ends, strict=False):
        yield key, values[start:end].tolist(), owners[start:end]
