"""Looks at a merge's first rows, to tell which columns are worth comparing first. It decides only the speed."""

from __future__ import annotations

from collections import Counter
from itertools import chain
from typing import NamedTuple

from asset_lib.destinations import Rows
from asset_lib.destinations.batching import resized
from asset_lib.write.equality import keyed, on_key, same_values
from asset_lib.write.target import Write

_FEWEST_ROWS, _MOST_ROWS, _ONE_IN, _MOST_BYTES = 16, 256, 32, 1 << 20
_MOST_COLUMNS = 100  # with more, planning the sample's select costs what it saves
_BULKY = ("text", "json", "binary")


class Comparison(NamedTuple):
    first: list[str]
    """The other columns are sent and read only for the rows that are equal in these."""
    mostly_changed: bool = False


def plan_comparison(write: Write, source: Rows, free: list[str]) -> Comparison:
    """The `free` columns are read in any case. Where nothing is learnt, the bulky ones are left until last."""
    root = write.root
    light = [name for name in root.compared if root.columns[name] not in _BULKY or name in free]
    size = min(root.count // _ONE_IN, _MOST_ROWS)
    if size < _FEWEST_ROWS or len(root.compared) > _MOST_COLUMNS:
        return Comparison(light)
    names = list(dict.fromkeys([*light, *root.compared]))
    sample = next(resized(source.narrowed(root.columns).batches(), size, _MOST_BYTES))
    staged = write.session.stage(Rows(root.columns, lambda: iter([sample])))
    matches = write.session.fetch(
        f"select {', '.join(same_values(write, root, [name]) for name in names)} "
        f"from {keyed(write, staged)} a join {keyed(write, write.stored)} s on {on_key(write)}"
    )
    changes = [[name for name, same in zip(names, row, strict=True) if not same] for row in matches]
    equal = changes.count([])
    mostly_changed = 2 * (len(changes) - equal) > len(sample)
    if 3 * equal > len(sample):  # equal rows are compared whole, so one pass is less work than two
        return Comparison(names, mostly_changed)
    if not any(changes):
        return Comparison(light)
    first = [name for name in names if name in free]
    while changes := [each for each in changes if each and set(first).isdisjoint(each)]:
        first.append(Counter(chain(*changes)).most_common(1)[0][0])
    return Comparison(first, mostly_changed)
