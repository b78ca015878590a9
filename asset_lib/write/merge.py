"""Merge: one row for each key, that of the highest version, or on a tie the last to arrive."""

from __future__ import annotations

import pyarrow.compute as pc

from asset_lib.destinations import Rows
from asset_lib.write.events import Feed, bury, contest, gather, key_list, key_values
from asset_lib.write.patches import fill_omitted
from asset_lib.write.target import Write


def merge(write: Write, feed: Feed = Feed()) -> None:  # noqa: B008
    if write.root.source is None and not feed.truncations:
        return
    session, keys = write.session, key_list(write)
    if write.empty and feed == Feed() and _arrive_once_each(write):
        write.insert()
        return
    events = gather(write, feed)
    if feed.patches:
        events = fill_omitted(write, events, feed, history=False)
    results = contest(write, events, keys, feed)
    beaten = f"from {results} r where origin = 'row' and not wins"
    if session.value(f"select 1 {beaten} limit 1"):
        write.deleted += session.value(f"select count(ours) from {results} r where wins and deleted")
        write.remove_ids(f"select id {beaten}")
    winners = f"select id from {results} r where origin = 'new' and wins and not deleted"
    if session.value(f"{winners} limit 1") is not None:
        write.insert(winners)
    bury(write, results, keys, feed)


def _arrive_once_each(write: Write) -> bool:
    """Looks at the keys alone, so that the rows can go straight into the table without being staged."""
    root = write.root
    if not isinstance(root.source, Rows) or root.staged:
        return keys_are_unique(write, write.staged())
    keys = root.source.narrowed({name: root.columns[name] for part in write.key for name in part.reads})
    return _only_rise(keys) or keys_are_unique(write, write.session.stage(keys))


def _only_rise(keys: Rows) -> bool:
    if list(keys.columns.values()) not in (["bigint"], ["text"]):
        return False
    last = None
    for values in (batch.column(0) for batch in keys.batches() if len(batch)):
        if values.null_count or pc.less(values[:-1], values[1:]).false_count:
            return False
        if last is not None and not pc.less(last, values[0]).as_py():
            return False
        last = values[-1]
    return True


def keys_are_unique(write: Write, relation: str) -> bool:
    keys = key_list(write)
    lacking = " or ".join(f"key_{number} is null" for number in range(len(write.key)))
    return not write.session.value(
        f"select 1 from (select {key_values(write)} from {relation}) t "
        f"group by {keys} having count(*) > 1 or {lacking} limit 1"
    )
