"""Strategies for records. Values come from small sets, so that keys, versions and whole rows often collide."""

from datetime import UTC, datetime

from hypothesis import strategies as st

KEY = ("org", "id")

keys = st.sampled_from([{"org": 4, "id": 56}, {"org": 45, "id": 6}, {"org": 4, "id": 6}])
times = st.integers(1, 4).map(lambda day: datetime(2024, 3, day, tzinfo=UTC))
_small = st.sampled_from([1, 2, None])
_child = st.fixed_dictionaries({}, optional={"n": _small, "tags": st.lists(st.sampled_from("pq"), max_size=2)})
contents = st.fixed_dictionaries(
    {},
    optional={
        "a": st.sampled_from([1, 2, 2.5, "one", None]),  # it widens, and gains variants
        "b": st.sampled_from(["x", "", "NULL", None]),
        "c": st.none() | st.dictionaries(st.sampled_from("xy"), _small, min_size=1),
        "xs": st.lists(_child, max_size=2) | st.none(),
    },
)


@st.composite
def records(draw, *, deletes):
    record = {**draw(keys), "u": draw(times), "rev": draw(st.integers(1, 4))}
    deleted = deletes and draw(st.integers(0, 3)) == 3
    return record | ({"gone": True} if deleted else draw(contents))
