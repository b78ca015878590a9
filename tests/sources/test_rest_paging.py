from threading import Barrier

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asset_lib as al
from asset_lib.sources import Paginator, RestClient
from tests.sources.http_server import Reply, api_fixture, context, serving, things  # noqa: F401

ROWS = things(7)
QUERY = "query ($after: Int) { things(after: $after) { nodes { id } pageInfo { endCursor hasNextPage } } }"


def by_offset(rows, most=100, **extra):
    def answer(call):
        offset = int(call.query["offset"])
        return {"items": rows[offset : offset + min(most, int(call.query.get("limit", most)))], **extra}

    return answer


def by_page(rows, size, base=1, **extra):
    return lambda call: {"items": rows[(int(call.query["page"]) - base) * size :][:size], **extra}


def by_token(wrap):
    """Three rows from `at`. `wrap` gets them and the next `at`, or `None`."""

    def answer(call):
        at = int(call.query.get("at", 0))
        return wrap(ROWS[at : at + 3], at + 3 if at + 3 < len(ROWS) else None)

    return answer


def linked(rows, at):
    return Reply(rows, headers={"Link": f'</things>; rel="first", </things?at={at}>; rel="next"'} if at else {})


class ByLastId(Paginator):
    def next(self, page):
        return after_last_id(page)


def after_last_id(page):
    return page.request.with_params({"at": page.records[-1]["id"] + 1}) if page.records else None


CURSOR = {"type": "cursor", "cursor_path": "meta.next", "cursor_param": "at"}


@pytest.mark.parametrize(
    ("paginator", "answer", "requests"),
    [
        (None, by_token(linked), 3),
        ("header_link", by_token(linked), 3),
        ("json_link", by_token(lambda rows, at: {"results": rows, "count": 7, "next": at and f"?at={at}"}), 3),
        (
            {"type": "json_link", "next_url_path": "@odata.nextLink"},
            by_token(lambda rows, at: {"value": rows} | ({"@odata.nextLink": f"things?at={at}"} if at else {})),
            3,
        ),
        (CURSOR, by_token(lambda rows, at: {"data": rows, "meta": {"next": at or ""}}), 3),
        (
            {**CURSOR, "cursor_path": "data[-1].after", "has_more_path": "has_more"},
            by_token(lambda rows, at: {"data": [*rows[:-1], rows[-1] | {"after": at or 9}], "has_more": bool(at)}),
            3,
        ),
        (
            {"type": "header_cursor", "cursor_key": "X-After", "cursor_param": "at"},
            by_token(lambda rows, at: Reply(rows, headers={"x-after": at or ""})),
            3,
        ),
        ({"type": "offset", "limit": 3}, by_offset(ROWS), 5),
        ({"type": "offset", "limit": 3, "total_path": "total"}, by_offset(ROWS, total=7), 3),
        ({"type": "offset", "base_offset": 1}, by_offset([None, *ROWS], most=3), 5),
        ("page_number", by_page(ROWS, 3), 8),
        ({"type": "page_number", "base_page": 0, "total_path": "pages"}, by_page(ROWS, 3, base=0, pages=3), 6),
        (ByLastId(), by_token(lambda rows, at: rows), 4),
        (after_last_id, by_token(lambda rows, at: rows), 4),
        ({"type": "custom", "function": f"{__name__}:after_last_id"}, by_token(lambda rows, at: rows), 4),
        ("single_page", lambda call: linked(ROWS, 7), 1),
    ],
)
def test_each_paginator_reads_every_row_in_order(api, paginator, answer, requests):
    api.answer = answer
    assert [row["id"] for row in api.read(paginator=paginator)] == list(range(7))
    assert len(api.calls) == requests


def test_graphql_pages_through_its_variables_and_leaves_the_query_alone(api):
    def answer(call):
        at = call.json["variables"].get("after", 0)
        info = {"endCursor": at + 3, "hasNextPage": at + 3 < 7}
        return {"data": {"things": {"edges": [{"node": row} for row in ROWS[at : at + 3]], "pageInfo": info}}}

    api.answer = answer
    endpoint = {"json": {"query": QUERY, "variables": {}}, "data_selector": "data.things.edges[*].node"}
    paginator = {"type": "cursor", "cursor_path": "data.things.pageInfo.endCursor", "cursor_param": "after"}
    assert api.read(**endpoint, paginator=paginator) == ROWS
    assert {(call.method, call.json["query"]) for call in api.calls} == {("POST", QUERY)}
    with pytest.raises(al.SourceError, match="'hasNextPage' says that there is more"):
        api.read(**endpoint)


@pytest.mark.parametrize("extra", [{}, {"total": 6}, {"count": 2}])
def test_limit_3_but_the_server_gives_2_a_page_of_6(api, extra):
    api.answer = by_offset(things(6), most=2, **extra)
    assert api.read(paginator={"type": "offset", "limit": 3}) == things(6)
    api.answer = by_page(things(6), 2, **extra)
    assert api.read(paginator={"type": "page_number", "limit": 3}) == things(6)


@pytest.mark.parametrize("flag", ["end_of_stream", "isLast", "done", "fertig"])
def test_a_flag_that_marks_the_last_page_is_not_read_as_has_more(api, flag):
    api.answer = by_token(lambda rows, at: {"data": rows, "meta": {"next": at or 7, flag: not at}})
    assert api.read(paginator={**CURSOR, "has_more_path": f"meta.{flag}"}) == ROWS


def test_a_has_more_flag_of_an_unknown_name_still_ends_paging(api):
    api.answer = by_token(lambda rows, at: {"data": rows, "meta": {"next": at or 7, "weiter": bool(at)}})
    assert api.read(paginator={**CURSOR, "has_more_path": "meta.weiter"}) == ROWS


def test_a_count_of_the_page_alone_does_not_make_a_refusal_the_end(api):
    pages = by_page(things(4), 2, count=2)
    api.answer = lambda call: Reply({"message": "too deep"}, 400) if call.query["page"] == "3" else pages(call)
    with pytest.raises(al.SourceError, match="too deep"):
        api.read(paginator="page_number")


def test_a_token_of_0_goes_on(api):
    api.answers({"data": things(2), "meta": {"next": 0}}, {"data": things(4, 2), "meta": {"next": None}})
    assert api.read(paginator=CURSOR) == things(4)
    assert api.calls[1].query == {"at": "0"}


def test_an_empty_page_with_a_new_token_goes_on(api):
    api.answers({"data": [], "meta": {"next": "a"}}, {"data": things(2), "meta": {}})
    assert api.read(paginator=CURSOR) == things(2)


@pytest.mark.parametrize("last", [things(4, 2), []])
def test_a_last_page_that_repeats_its_own_token_ends(api, last):
    api.answers({"data": things(2), "meta": {"next": "a"}}, {"data": last, "meta": {"next": "a"}})
    assert api.read(paginator=CURSOR) == things(2) + last


def test_tokens_that_go_round_are_an_error(api):
    api.answer = lambda call: {"data": [{"id": len(api.calls)}], "meta": {"next": "ab"[len(api.calls) % 2]}}
    with pytest.raises(al.SourceError, match="repeats an earlier page or its token"):
        api.read(paginator=CURSOR)


def test_endless_empty_pages_are_an_error(api, monkeypatch):
    monkeypatch.setattr("asset_lib.sources.rest.paging.MAX_EMPTY_PAGES", 5)
    api.answer = lambda call: {"data": [], "meta": {"next": len(api.calls)}}
    with pytest.raises(al.SourceError, match="5 empty pages in a row"):
        api.read(paginator=CURSOR)


@pytest.mark.parametrize("extra", [{}, {"total": 4}])
@pytest.mark.parametrize("paginator", ["offset", "page_number"])
def test_a_server_that_ignores_the_parameter_is_an_error(api, paginator, extra):
    api.answers({"items": things(2), **extra})
    with pytest.raises(al.SourceError, match="repeats an earlier page"):
        api.read(paginator=paginator)


@pytest.mark.parametrize("past_the_end", [Reply({}, 404), {"items": things(2), "total": 2}])
def test_a_server_may_refuse_or_repeat_past_its_total(api, past_the_end):
    api.answers({"items": things(2), "total": 2}, past_the_end)
    assert api.read(paginator="page_number") == things(2)


@pytest.mark.parametrize(
    "reply",
    [
        {"items": ROWS, "next": "/things?page=2"},
        {"items": ROWS, "has_more": True},
        {"items": ROWS, "total_count": 20},
        {"items": ROWS, "nextPageToken": "abc"},
        {"items": ROWS, "meta": {"pagination": {"totalPages": 2}}},
        {"items": ROWS, "paging": {"next": {"after": "7"}}},
        {"items": ROWS, "isLast": False},
        {"things": ROWS, "region": "eu", "total": 20},
        Reply(ROWS, headers={"X-Total-Count": 20}),
        Reply(ROWS, headers={"X-Next-Page": 2}),
        Reply(ROWS, 206, {"Content-Range": "0-6/20"}),
        {"records": ROWS, "offset": "itrAb/rec7"},
        {"items": ROWS, "cursor": "abc"},
        {"items": ROWS, "links": [{"rel": "next", "href": "/things?page=2"}]},
        {"items": ROWS, "has_more": "true"},
        {"items": ROWS, "has_more": 1},
        {"items": ROWS, "IsTruncated": True},
        {"features": ROWS, "exceededTransferLimit": True},
        {"features": ROWS, "properties": {"exceededTransferLimit": True}},
        {"sha": "a1", "tree": ROWS, "truncated": True},
        {"items": ROWS, "meta": {"row_limit_exceeded": True}},
        {"content": ROWS, "last": False},
        Reply(ROWS, headers={"X-Results-Truncated": "true"}),
        Reply(ROWS, 206),
        {"items": ROWS, "LastEvaluatedKey": {"id": 6}},
        {"data": ROWS, "additional_data": {"pagination": {"more_items_in_collection": True}}},
        {"items": ROWS, "page_context": {"has_more_page": True}},
        {"hits": ROWS, "total": {"value": 20, "relation": "eq"}},
    ],
)
def test_a_response_that_plainly_has_more_is_not_cut_short(api, reply):
    api.answers(reply)
    with pytest.raises(al.SourceError, match=r"paging ended after 7 rows.*Set a paginator") as raised:
        api.read()
    assert not raised.value.retryable
    assert api.read(paginator="single_page")


@pytest.mark.parametrize(
    "reply",
    [
        {"items": ROWS, "next": None, "total": 7, "has_more": False},
        {"items": ROWS, "next_cursor": "sync-1", "has_more": False},
        {"items": ROWS, "cursor": "sync-1", "has_more": 0},
        {"items": ROWS, "cursor": "", "offset": "0", "links": [{"rel": "self", "href": "/things"}]},
        {"items": ROWS, "total": {"value": 99, "currency": "EUR"}},
        [{"id": 1, "next": "/things/2", "total": 99}],
        {"id": 1, "total": 99, "lines": ROWS},
        {"id": 1, "truncated": True, "done": False, "lines": ROWS},
        {"features": ROWS, "exceededTransferLimit": False},
    ],
)
def test_a_whole_response_is_not_mistaken_for_a_part(api, reply):
    api.answers(reply)
    assert api.read() in (ROWS, reply, [reply])


@pytest.mark.parametrize(
    ("paginator", "answer", "message"),
    [
        ({**CURSOR, "cursor_path": "meta.nxet"}, by_token(lambda r, at: {"data": r, "meta": {"next": at}}), "'next'"),
        ("offset", by_offset(things(4), most=2, total=9), "the total is 9"),
        ({"type": "page_number", "base_page": 1}, by_page(ROWS, 3, base=0, total=7), "4 rows, but the total is 7"),
        ({"type": "page_number", "total_path": "pages"}, by_page(ROWS, 3, pages=4), "there are 4 pages"),
        (None, by_token(lambda rows, at: Reply({"items": rows, "total": 9}, 200, linked(rows, at).headers)), "is 9"),
        ({"type": "offset", "total_path": "totl"}, by_offset(ROWS, total=7), "'totl' names no whole number"),
    ],
)
def test_a_paginator_that_ends_early_is_an_error(api, paginator, answer, message):
    api.answer = answer
    with pytest.raises(al.SourceError, match=message):
        api.read(paginator=paginator)


def test_a_total_that_is_only_an_estimate_can_be_disregarded(api):
    api.answer = by_offset(ROWS, most=3, total=50)
    assert api.read(paginator={"type": "offset", "total_path": False}) == ROWS


def test_without_the_check_for_shifts_a_total_that_falls_is_a_retryable_error(api):
    api.answers({"items": things(2), "total": 6}, {"items": things(5, 3), "total": 5})
    with pytest.raises(al.SourceError, match="total fell from 6 to 5") as raised:
        api.read(paginator="offset", check_shifts=False, client={"concurrency": 1})
    assert raised.value.retryable


def test_a_status_is_ignored_only_on_the_first_page_unless_it_marks_the_end(api):
    api.answer = lambda call: {"items": things(2)} if call.query["page"] == "1" else Reply({}, 404)
    with pytest.raises(al.SourceError, match="page 2, so ignoring it would cut"):
        api.read(paginator="page_number", statuses={404: "ignore"})
    assert api.read(paginator="page_number", statuses={"404": "end"}) == things(2)


@pytest.mark.parametrize(
    ("paginator", "answer"),
    [
        ({"type": "offset", "limit": 5}, by_offset(things(18), most=3, total=18)),
        ("page_number", by_page(things(18), 2, total=18)),
        ({"type": "page_number", "base_page": 1, "total_path": "meta.n"}, by_page(things(18), 2, meta={"n": 9})),
    ],
)
def test_pages_of_a_known_total_are_fetched_eight_at_once_and_kept_in_order(api, paginator, answer):
    together = Barrier(8, timeout=20)

    def held(call):
        body = answer(call)
        if 1 < len(api.calls) <= 9:
            together.wait()
        return body

    api.answer = held
    assert api.read(paginator=paginator, client={"retries": 0}) == things(18)
    assert api.most_busy == 8
    assert len(api.calls) <= (10 if "limit" in paginator else 19)


def test_reading_ahead_is_bounded(api):
    api.answer = by_offset(things(1000), most=1, total=1000)
    with RestClient(context(), api.url) as client:
        pages = client.paginate("things", paginator="offset")
        assert [next(pages), next(pages)] == [things(1), things(2, 1)]
        for _ in range(20):
            client.get("things", params={"offset": 0})
        assert max(int(call.query["offset"]) for call in api.calls) <= 9


def test_pages_of_any_sizes_give_each_row_once():
    with serving() as api:

        @settings(max_examples=25)
        @given(st.integers(0, 40), st.lists(st.integers(1, 5), min_size=1, max_size=6))
        def check(total, sizes):
            api.answer = lambda call: by_offset(
                things(total), sizes[int(call.query["offset"]) % len(sizes)], total=total
            )(call)
            assert api.read(paginator={"type": "offset", "limit": 5}) == things(total)

        check()


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ('</t;jsessionid=1?page=2>; rel="next"', "/t;jsessionid=1?page=2"),
        ('</t?f=a;b,c&page=2>; rel="next"', "/t?f=a;b,c&page=2"),
        ('</2>; title="a=b, <c>; rel=last"; rel="next", </9>; title="; rel=next"; rel=last', "/2"),
        ("</1>; rel=first,</2>;REL=next", "/2"),
    ],
)
def test_a_link_header_is_followed_however_it_is_spelt(api, link, target):
    api.answers(Reply(things(2), headers={"Link": link}), things(3, 2))
    assert (api.read(), api.calls[1].target) == (things(3), target)
