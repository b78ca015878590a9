"""Finds the waiting rejected rows that a replace or a truncation makes void, so that no replay restores them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asset_lib import codec
from asset_lib.definitions.markers import Reread, Truncate
from asset_lib.destinations import Capabilities
from asset_lib.extract.ordering import OrderedValues
from asset_lib.load.work import Work
from asset_lib.normalize.chunks import Records
from asset_lib.normalize.flatten import Flattener
from asset_lib.normalize.frame import Frame
from asset_lib.schema.naming import find_path

_BATCH = 2000


def superseded(work: Work, truncations: Sequence[Truncate], waiting: Sequence[tuple[str, str, str]]) -> list[str]:
    """`waiting` has each row's record id, origin and record. Returns record ids."""
    ours = [(each, codec.decode(origin), record) for each, origin, record in waiting]
    ours = [row for row in ours if row[1]["partition_key"] == work.partition]
    found = []
    for start in range(0, len(ours), _BATCH):
        rows = ours[start : start + _BATCH]
        records = Records([codec.decode(record) for _, _, record in rows])
        root = Flattener(work.resource.declared, work.resource.max_nesting, Capabilities()).flatten(records)[()]
        inside = _inside_window(work, root)
        matching = [True] * root.size if work.resource.is_whole else _truncated(root, truncations)
        for (record_id, origin, _), is_inside, matches in zip(rows, inside, matching, strict=True):
            if matches and (is_inside or origin["work"] == work.scope):
                found.append(record_id)
    return found


def _inside_window(work: Work, root: Frame) -> list[bool]:
    name = work.resource.partition_by or work.resource.cursor
    if not work.window or not name:
        return [True] * root.size
    values = root.at(find_path(name, root.paths))
    return list(OrderedValues.of(values, root.size, "time" if work.window.is_time else "number").inside(work.window))


def _truncated(root: Frame, truncations: Sequence[Truncate]) -> list[bool]:
    """Those with a version are left to the versions themselves."""
    wanted: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for each in truncations:
        if each.version is None and not (isinstance(each, Reread) and each.missing == "keep"):
            wanted.setdefault(tuple(each.where), set()).add(tuple(map(str, each.where.values())))
    texts = {name: _texts(root, name) for names in wanted for name in names}
    return [
        any(tuple(texts[name][row] for name in names) in values for names, values in wanted.items())
        for row in range(root.size)
    ]


def _texts(root: Frame, name: str) -> list[Any]:
    columns = [array.to_pylist() for array in root.at(find_path(name, root.paths)).values()]
    return [next((str(c[row]) for c in columns if c[row] is not None), None) for row in range(root.size)]
