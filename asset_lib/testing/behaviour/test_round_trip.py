"""Random nested records are rebuilt from the stored tables."""

from collections import defaultdict
from datetime import UTC, date, datetime
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

import asset_lib as al

keys = st.sampled_from(["a", "a?", "b", "a__b!", "value", "userId", "user_id%", "+1", "名前", "", "_al_id"])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-5, 5),
    st.integers(-(10**30), 10**30),
    st.floats(allow_nan=False),
    st.decimals(-(10**12), 10**12, places=3),
    st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=5),
    st.binary(max_size=3),
    st.dates(),
    st.datetimes(),
    st.datetimes(timezones=st.just(UTC)),
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=8
)
loads = st.lists(st.lists(st.dictionaries(keys, values, max_size=4), min_size=1, max_size=5), min_size=1, max_size=3)
READERS = {
    bool: {"true": True, "false": False}.get,
    int: int,
    float: float,
    Decimal: Decimal,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
}


def pruned(value):
    """Tables do not tell a missing field from a null or an empty one."""
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := pruned(item)) is not None} or None
    return [pruned(item) for item in value] or None if isinstance(value, list) else value


def placed(row, path, value):
    return {**(row or {}), path[0]: placed((row or {}).get(path[0]), path[1:], value)} if path else value


def rebuilt(db, family, table):
    """The values of a table's rows, by parent id."""
    children = {child.path[-1]: rebuilt(db, family, child) for child in family.children(table)}
    by_parent = defaultdict(list)
    for row in db.dicts(f'select * from "{table.name}" order by {"_al_index" if table.path else "_al_id"}'):
        found = [(f.path, row[c.name]) for f in table.fields.values() for c in f.columns if row[c.name] is not None]
        found += [(path, lists[row["_al_id"]]) for path, lists in children.items() if row["_al_id"] in lists]
        value = None
        for path, item in found:
            value = placed(value, path, item)
        by_parent[row.get("_al_parent_id")].append(value)
    return by_parent


def same(stored, given):
    if isinstance(given, dict):
        return stored.keys() == given.keys() and all(same(stored[key], given[key]) for key in given)
    if isinstance(given, list):
        return len(stored) == len(given) and all(map(same, stored, given))
    if isinstance(stored, str) and not isinstance(given, str):
        return READERS[type(given)](stored) == given
    if isinstance(given, float):  # a decimal column holds a float as it prints
        return type(stored) is not bool and float(stored) == given
    return stored == given and (type(stored) is bool) == (type(given) is bool)


@settings(max_examples=60)
@given(loads)
def test_records_are_rebuilt_from_their_tables(db, loads):
    db = db.fresh()
    for records in loads:
        db.load(records)
    family = db.pipeline(al.resource([], name="t")).schema()["t"]
    stored, given = rebuilt(db, family, family.root)[None], [pruned(r) for records in loads for r in records]
    assert same(stored, given), (stored, given)
