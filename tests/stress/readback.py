"""Puts records together again from the tables, through `pipeline.query` alone."""

from collections import defaultdict

import asset_lib as al
from tests.stress.model import counted

_LINKS = {"_al_id", "_al_load_id", "_al_parent_id", "_al_root_id", "_al_index"}
# The fields `a` and `n` mix numbers and words, so their columns may become text.
_PRINTED = {str(number): number for number in (0.5, 2.5, *range(10_000))}


def select(db, sql):
    """A table that no load has made yet has no rows."""
    try:
        return db.dicts(sql)
    except al.DestinationError as error:
        if "does not exist" not in str(error):
            raise
        return []


def stored_records(db):
    """The records of `t`, whose list `xs` holds objects with a list `tags`."""
    roots, xs, tags = (select(db, f"select * from {table}") for table in ("t", "t__xs", "t__xs__tags"))
    _nest(tags, xs, "tags")
    _nest(xs, roots, "xs")
    return [_content(row) for row in roots]


def assert_matches(db, model):
    stored, expected = counted(stored_records(db), rank_times=model.snapshots), model.table()
    lost, extra = list((expected - stored).elements()), list((stored - expected).elements())
    assert not lost and not extra, f"{len(lost)} rows lost: {lost[:3]}\n{len(extra)} rows too many: {extra[:3]}"


def _nest(children, parents, name):
    by_id, lists = {row["_al_id"]: row for row in parents}, defaultdict(list)
    assert len(by_id) == len(parents), "two rows share an _al_id"
    for child in sorted(children, key=lambda row: row["_al_index"]):
        assert child["_al_parent_id"] in by_id, f"a child has no parent: {child}"
        parent = by_id[child["_al_parent_id"]]
        assert child["_al_root_id"] == parent.get("_al_root_id", parent["_al_id"])
        assert child["_al_index"] == len(lists[parent["_al_id"]]), f"a list has a gap or a repeat: {child}"
        lists[parent["_al_id"]].append(_content(child))
    for id_, items in lists.items():
        by_id[id_][name] = items


def _content(row):
    values = [(name.partition("__v_")[0], v) for name, v in row.items() if v is not None and name not in _LINKS]
    assert len(dict(values)) == len(values), f"a field is in two of its columns: {row}"
    return {name: _PRINTED.get(value, value) if name in ("a", "n") else value for name, value in values}
