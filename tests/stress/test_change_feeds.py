"""How a change feed is ordered, cut into loads and repeated makes no difference."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.stress.model import Load, Model, counted
from tests.stress.readback import assert_matches, stored_records
from tests.stress.records import KEY, records
from tests.stress.scale import examples, sized

pytestmark = [
    pytest.mark.parametrize("disposition", ["merge", "scd2"]),
    pytest.mark.parametrize("keep_omitted", [False, True], ids=["whole", "patches"]),
]
FEED = {"primary_key": KEY, "cursor": "rev", "delete_flag": "gone"}
feeds = (
    st.lists(records(deletes=True), min_size=4, max_size=12)
    .filter(lambda changes: any("gone" in each for each in changes))
    .map(lambda changes: [change | {"rev": number} for number, change in enumerate(changes)])
)


@st.composite
def in_batches(draw, changes):
    cuts = sorted(draw(st.sets(st.integers(1, len(changes) - 1), min_size=1, max_size=sized(3, 8))))
    return [changes[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@examples(1, 40)
@given(feed=feeds, data=st.data())
def test_any_order_and_batching_gives_the_same_table(db, disposition, keep_omitted, feed, data):
    options = {**FEED, "write_disposition": disposition, "keep_omitted": keep_omitted}
    db, in_order = db.fresh(), Model(**options)
    in_order.apply(Load(feed))
    delivered = data.draw(st.permutations(feed + data.draw(st.lists(st.sampled_from(feed), max_size=3))))
    for batch in data.draw(in_batches(delivered)):
        db.load(batch, **options)
    assert_matches(db, in_order)


@examples(1, 20)
@given(feed=feeds, data=st.data())
def test_deletes_with_no_version_apply_in_order_and_survive_a_retry(db, disposition, keep_omitted, feed, data):
    options = {**FEED, "write_disposition": disposition, "keep_omitted": keep_omitted}
    db, model = db.fresh(), Model(**options)
    model.apply(Load(feed))
    bare = [{name: change[name] for name in (*KEY, "gone")} if "gone" in change else change for change in feed]
    for batch in data.draw(in_batches(bare)):
        for _ in range(2):
            db.load(batch, **options)

    def outline(rows):
        """Such a delete does not say when it happened, only that the row has ended."""
        return counted([row | {"_al_valid_to": row.get("_al_valid_to") is not None} for row in rows])

    assert outline(stored_records(db)) == outline(model.rows)


def test_a_row_that_beat_a_delete_on_a_tie_stays_after_a_retry(db, disposition, keep_omitted):
    options = {**FEED, "write_disposition": disposition, "keep_omitted": keep_omitted}
    row = {"org": 1, "id": 1, "rev": 2}
    for batch in ([row | {"gone": True}, row], [row | {"gone": True}, row], [row | {"rev": 1}]):
        db.load(batch, **options)
    assert db.value("select max(rev) from t") == 2
