"""Merge: one row for each key, that of the highest version, or on a tie the last to arrive."""

from __future__ import annotations

from asset_lib.write.events import Feed, bury, contest, gather, key_list, key_values
from asset_lib.write.patches import fill_omitted
from asset_lib.write.target import Write


def merge(write: Write, feed: Feed = Feed()) -> None:  # noqa: B008
    if write.root.source is None and not feed.truncations:
        return
    session, keys = write.session, key_list(write)
    if write.empty and feed == Feed() and keys_are_unique(write, write.staged()):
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
    write.insert(f"select id from {results} r where origin = 'new' and wins and not deleted")
    bury(write, results, keys, feed)


def keys_are_unique(write: Write, relation: str) -> bool:
    keys = key_list(write)
    lacking = " or ".join(f"key_{number} is null" for number in range(len(write.key)))
    return not write.session.value(
        f"select 1 from (select {key_values(write)} from {relation}) t "
        f"group by {keys} having count(*) > 1 or {lacking} limit 1"
    )
