import pytest

import asset_lib as al
from tests.sources.http_server import api_fixture, serving, things  # noqa: F401

PART = things(2)


@pytest.mark.parametrize(
    "fields",
    [
        {"lines": {"data": PART, "has_more": True}},
        {"lines": {"nodes": PART, "pageInfo": {"hasNextPage": True}}},
        {"lines": {"edges": PART, "pageInfo": {"hasNextPage": False, "hasPreviousPage": True}}},
        {"lines": {"nodes": PART, "totalCount": 3}},
        {"lines": {"comments": PART, "self": "/c", "startAt": 0, "maxResults": 2, "total": 3}},
        {"lines": {"id": "a", "relation": PART, "has_more": True}},
        {"lines": PART, "lines_truncated": True},
        {"lines": {"rows": PART, "query": "select all", "truncated": True}},
    ],
)
def test_a_list_that_is_cut_off_fails_unless_its_part_is_wanted(api, fields):
    api.answers(rows := [{"id": 1, "orders": [{"id": 2, **fields}]}])
    with pytest.raises(al.SourceError, match=r"'orders\.lines' is cut off after 2 items"):
        api.read()
    assert api.read(partial_lists=["orders.lines"]) == rows


@pytest.mark.parametrize(
    "fields",
    [
        {"lines": {"data": PART, "has_more": False, "total_count": 2, "next_cursor": "a"}},
        {"cart": {"items": PART, "total": 99}},
        {"votes": {"voters": PART, "total_count": 99, "question": "why"}},
        {"tweet": {"id": 5, "tags": PART, "truncated": True, "next": "/6"}},
        {"post": {"text": "Once upon", "truncated": True, "entries": PART}},
        {"post": {"id_str": "5", "truncated": True, "items": PART}},
        {"step": {"inputs": PART, "next": "review"}},
        {"tags": PART, "has_more": True},
    ],
)
def test_a_whole_list_is_not_taken_for_a_part(api, fields):
    api.answers(rows := [{"id": 1, **fields}])
    assert api.read() == rows


def test_a_lone_record_may_say_that_its_text_is_truncated(api):
    api.answers(record := {"full_text": "Once upon", "truncated": True, "tags": PART})
    assert api.read() == [record]


def test_the_rest_of_a_list_is_fetched_after_its_last_id(api):
    def lines(after):
        rows = things(6, 1)[after:][:2]
        return {"object": "list", "url": "/lines", "data": rows, "has_more": rows[-1]["id"] < 5}

    api.answer = lambda call: lines(int(call.query["starting_after"])) if call.query else [{"lines": lines(0)}]
    (row,) = api.read(headers={"Account": "a"})
    assert (row["lines"]["data"], row["lines"]["has_more"]) == (things(6, 1), False)
    assert [call.headers["Account"] for call in api.calls] == ["a"] * 3


@pytest.mark.parametrize(
    ("record", "rest", "whole"),
    [
        ({"a": {"items": PART, "next": "/r"}}, {"items": things(3, 2)}, {"a": {"items": things(3), "next": None}}),
        ({"a": PART, "a@odata.nextLink": "/r"}, {"value": things(3, 2)}, {"a": things(3), "a@odata.nextLink": None}),
    ],
)
def test_the_rest_of_a_list_is_fetched_by_its_link(api, record, rest, whole):
    api.answers([record], rest)
    assert api.read() == [whole]


def test_a_link_to_the_next_thing_does_not_add_that_things_items(api):
    rows = [{"episode": {"title": "Pilot", "genres": ["drama"], "links": {"next": "/episodes/2"}}}]
    api.answers(rows, {"title": "Second", "genres": ["comedy"]})
    assert api.read() == rows


def test_a_link_in_a_record_is_not_followed_to_another_origin(api):
    with serving() as other:
        api.answers([{"lines": {"items": PART, "next": other.url}}])
        with pytest.raises(al.SourceError, match="cut off"):
            api.read()
    assert other.calls == []


def test_a_selector_that_gathers_several_lists_sees_one_that_is_cut_off(api):
    api.answers({"repos": [{"issues": {"nodes": PART, "pageInfo": {"hasNextPage": more}}} for more in (False, True)]})
    with pytest.raises(al.SourceError, match=r"'repos\.issues' is cut off"):
        api.read(data_selector="repos[*].issues.nodes")
