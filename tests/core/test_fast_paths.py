"""Each fast path gives what the plain one gives."""

import subprocess
import sys
from datetime import UTC, timedelta, timezone
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asset_lib.destinations import Capabilities
from asset_lib.normalize import flatten
from asset_lib.normalize.building import from_buffers
from asset_lib.normalize.chunks import Records
from asset_lib.write import merge

VALUES = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.sampled_from([UTC, timezone(timedelta(hours=-7))])),
}
scalars = st.none() | st.integers(0, 9) | st.text(max_size=2) | st.floats(allow_nan=False)
keys = st.sampled_from("abcdefghijkl")
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2))
records = st.lists(st.dictionaries(keys, values, max_size=2), min_size=1, max_size=12) | st.lists(
    st.fixed_dictionaries({"a": values, "b": values}) | st.fixed_dictionaries({"b": values, "a": values}), min_size=1
)


@given(st.data(), st.sampled_from(list(VALUES)))
def test_arrays_built_from_buffers(data, arrow):
    given_values = data.draw(st.lists(st.none() | VALUES[arrow]))
    built = from_buffers(given_values, arrow)
    built.validate(full=True)
    assert built.cast(pa.string()).equals(pa.array(given_values, arrow).cast(pa.string()))


@pytest.mark.parametrize(
    ("value", "arrow", "error"), [(2**63, pa.int64(), OverflowError), ("\ud800", pa.string(), UnicodeEncodeError)]
)
def test_buffers_refuse_what_arrow_refuses(value, arrow, error):
    for build in (from_buffers, pa.array):
        with pytest.raises(error):
            build([value], arrow)


def flattened(rows):
    batch = flatten.Flattener((), None, Capabilities()).flatten(Records(rows))
    return {
        path: ([(slot, array.to_pylist()) for slot, array in frame.values.items()], frame.empty, str(frame.links))
        for path, frame in batch.items()
    }


@given(records)
def test_columns_of_uniform_and_of_sparse_objects(rows):
    def plain(objects, keys, uniform):
        return ((key, [each.get(key) for each in objects], None) for key in keys)

    with patch.object(flatten, "columns_of", plain):
        expected = flattened(rows)
    assert flattened(rows) == expected


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 6), st.lists(st.integers(0, 9), max_size=2)), min_size=1, max_size=5))
def test_a_first_merge_of_distinct_keys(duck, pairs):
    def stored():
        db = duck.fresh()
        db.load([{"id": key, "xs": [0, *xs]} for key, xs in pairs], write_disposition="merge", primary_key="id")
        return [db.rows(f"select {sql} order by _al_id") for sql in ("_al_id, id from t", "* from t__xs")]

    with patch.object(merge, "keys_are_unique", return_value=False):
        expected = stored()
    assert stored() == expected


def test_a_small_run_does_not_import_pandas(tmp_path):
    script = """
import sys, asset_lib as al
rows = [{"id": 1, "at": "2024-03-01T00:00:00Z", "x": 0.5, "user": {"ok": True}, "tags": ["a"]}, {"id": 2, "user": None}]
items = al.resource(rows, name="items", write_disposition="merge", primary_key="id", cursor="at")
for _ in range(2):
    al.Pipeline("p", [items], destination="duckdb:///w.duckdb").run()
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
