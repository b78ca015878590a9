import json
import subprocess
import sys
from datetime import UTC, date, datetime
from threading import Barrier
from zoneinfo import ZoneInfo

import pytest

import asset_lib as al
from asset_lib.sources import rest_api
from asset_lib.testing.warehouse import day, days
from tests.sources.http_server import Reply, api_fixture, context, records, things  # noqa: F401

MERGE = {"primary_key": "id", "write_disposition": "merge", "cursor": "u"}
NOON = datetime(2024, 3, 1, 12, 0, 0, 500_000, UTC)
BERLIN = al.Window(*(datetime(2024, 3, number, tzinfo=ZoneInfo("Europe/Berlin")) for number in (2, 3)))


def is_even(record):
    return record["id"] % 2 == 0


def test_a_config_of_plain_data_follows_its_cursor_or_a_window(api, duck):
    rows = [{"id": n, "u": day(n)} for n in (1, 2, 3)]
    api.answer = lambda call: {"items": [row for row in rows if row["u"] >= call.query.get("since", "")]}
    endpoint = {"name": "t", "params": {"since": "{start}", "until": "{end}", "all": True}, **MERGE}
    endpoint |= {"lookback": "1 day", "contract": {"columns": "freeze"}, "columns": {"id": "bigint", "u": "timestamp"}}
    pipeline = duck.pipeline(rest_api(json.loads(json.dumps({"base_url": api.url, "resources": [endpoint]}))))
    assert api.calls == []
    assert pipeline.run(window=days(2))["t"].rows_loaded == 1
    pipeline.run()
    rows.append({"id": 4, "u": day(4)})
    pipeline.run()
    assert duck.column("select id from t order by id") == [1, 2, 3, 4]
    assert [call.query for call in api.calls] == [
        {"since": "2024-03-01T23:59:59Z", "until": "2024-03-03T00:00:00Z", "all": "true"},
        {"all": "true"},
        {"since": day(2), "all": "true"},
    ]


@pytest.mark.parametrize(
    ("template", "ctx", "sent"),
    [
        ("{start}", {"start": NOON}, "2024-03-01T12:00:00.500000Z"),
        ("{start:unix}", {"start": NOON}, 1709294400),
        ("{start:unix_ms}", {"start": NOON}, 1709294400500),
        ("after:{start:%Y-%m-%d %H:%M}", {"start": NOON}, "after:2024-03-01 12:00"),
        ("{start}", {"start": date(2024, 3, 1)}, "2024-03-01"),
        ("{start:unix}", {"start": date(2024, 3, 1)}, 1709251200),
        ("{start}", {"start": 0}, 0),
        ("{start:unix}", {"start": 1709294400}, 1709294400),
        ("{start}", {"start": "a{end}"}, "a{end}"),
        ("{end:unix}", {"end": NOON}, 1709294401),
        ("{end:%Y-%m-%d}", {"end": NOON}, "2024-03-02"),
        ("{end:%Y-%m}", {"end": NOON}, "2024-04"),
        ("{start:%d}..{end:%d}, to {last:%d}", {"window": days(1, 2)}, "01..03, to 02"),
        ("{start}", {"window": BERLIN}, "2024-03-01T23:00:00Z"),
        ("{start:%d}..{end:%d}", {"window": BERLIN}, "01..03"),
        ("posts{{id}} {a, b}", {}, "posts{id} {a, b}"),
    ],
)
def test_bounds_take_a_format_and_never_narrow_the_range(api, template, ctx, sent):
    api.read(context(**ctx), json={"filter": {"value": template}}, cursor="u")
    assert api.calls[0].json == {"filter": {"value": sent}}


def test_a_partition_with_no_column_gets_its_own_days(api):
    ctx = context(window=BERLIN, partition="eu/west")
    api.read(ctx, path="reports/{partition}/{start:%Y-%m-%d}/{last:%Y-%m-%d}", partitioned=True)
    assert api.calls[0].path == "/reports/eu%2Fwest/2024-03-02/2024-03-02"


def test_a_bound_that_cannot_be_written_is_explained(api):
    with pytest.raises(al.ConfigError, match="Set initial_value"):
        api.read(params={"q": "is:open updated:>={start}"}, cursor="u")
    with pytest.raises(al.ConfigError, match="needs a time"):
        api.read(context(start=5), params={"q": "{start:%Y}"}, cursor="u")


@pytest.mark.parametrize(("sorted_by", "expected"), [("u", [1, 2, 3, 4, 5]), ("-u", [9, 8, 7, 6, 5, 4, 3])])
def test_paging_stops_once_sorted_records_pass_the_range(api, sorted_by, expected):
    rows = sorted(({"id": n, "u": day(n)} for n in range(1, 10)), key=lambda r: r["u"], reverse=sorted_by == "-u")
    api.answer = lambda call: rows[int(call.query["offset"]) :][:2]
    options = {"paginator": "offset", "cursor": "u", "sorted_by": sorted_by}
    assert [row["id"] for row in api.read(context(window=days(4)), **options)] == expected
    rows.reverse()
    with pytest.raises(al.SourceError, match="not in the order"):
        api.read(context(window=days(4)), **options)


@pytest.mark.parametrize(
    ("selector", "body", "expected"),
    [
        ("a.b", {"a": {"b": things(2)}}, things(2)),
        ("$.a[*].b", {"a": [{"b": things(1)}, {"b": things(2, 1)}]}, things(2)),
        ("a.*", {"a": {"x": {"id": 0}, "y": {"id": 1}}}, things(2)),
        ("a", {"a": {"id": 0}}, things(1)),
        ("a", {"a": [7, None]}, [{"value": 7}, {"value": None}]),
        ("a", {"a": None}, []),
        ("a?", {"kind": "list"}, []),
        ("a", Reply(b"", 204), []),
        ("$", {"errors": [1]}, [{"errors": [1]}]),
        (None, {"users": things(2), "page": 1}, things(2)),
        (None, {"id": 1, "items": things(2)}, [{"id": 1, "items": things(2)}]),
    ],
)
def test_data_selectors(api, selector, body, expected):
    api.answers(body)
    assert api.read(data_selector=selector) == expected


def test_a_selector_that_finds_nothing_cannot_empty_a_table(api):
    api.answers({"items": things(2), "region": "eu", "data": None})
    with pytest.raises(al.SourceError, match="Did you mean 'items'"):
        api.read(data_selector="itmes")
    with pytest.raises(al.SourceError, match="reaches null before 'things'"):
        api.read(data_selector="data.things")
    with pytest.raises(al.SourceError, match="Set data_selector"):
        api.read(paginator="offset")


def test_processing_steps_and_defaults(api, duck):
    api.answers(things(4))
    steps = [{"filter": f"{__name__}:is_even"}, {"map": lambda record: {**record, "half": record["id"] // 2}}]
    defaults = {"params": {"a": 1, "b": 1}, "processing_steps": steps}
    duck.pipeline(api.resources({"name": "t", "params": {"b": 2}}, resource_defaults=defaults)).run()
    assert duck.records() == [{"id": 0, "half": 0}, {"id": 2, "half": 1}]
    assert api.calls[0].query == {"a": "1", "b": "2"}


def test_each_parent_has_a_cursor_and_is_asked_though_it_did_not_change(api, db):
    parents = [{"id": "a", "u": 20}, {"id": "b", "u": 1}, {"id": "gone", "u": 1}]
    children = {"a": [{"u": 4}, {"u": 10}], "b": [{"u": 3}]}

    def answer(call):
        rows = parents if call.path == "/parents" else children.get(call.path.split("/")[2])
        since = int(call.query.get("since", 0))
        return Reply({}, 404) if rows is None else [row for row in rows if row["u"] >= since]

    api.answer = answer
    child = {"name": "t", "parent": "parents", "path": "parents/{parent.id}/t", "statuses": {404: "ignore"}}
    defaults = {"params": {"since": "{start}"}, "cursor": "u"}
    pipeline = db.pipeline(api.resources(child, "parents", resource_defaults=defaults))
    pipeline.run()
    children["b"].append({"u": 4})
    del api.calls[:]
    assert pipeline.run()["t"].rows_loaded == 1
    assert db.rows("select parents_id, u from t order by 1, 2") == [("a", 4), ("a", 10), ("b", 3), ("b", 4)]
    assert {"/parents/a/t?since=9", "/parents/b/t?since=2"} < {call.target for call in api.calls}


def test_dependent_endpoints_are_fetched_at_once_down_to_grandchildren(api):
    together = Barrier(4, timeout=20)

    def answer(call):
        if call.path.startswith("/b/"):
            together.wait()
        return things(8) if call.path == "/a" else [{"id": call.path.rpartition("/")[2]}]

    api.answer = answer
    (c,) = api.resources(
        {"name": "a", "selected": False},
        {"name": "b", "parent": "a", "path": "b/{parent.id}", "include_from_parent": "id", "selected": False},
        {"name": "c", "parent": "b", "path": "c/{parent.id}", "include_from_parent": {"top": "a_id"}},
        concurrency=4,
    )
    assert sorted(records(c), key=str) == [{"id": str(n), "top": n} for n in range(8)]
    assert api.most_busy == 4


def test_a_parents_values_stay_text_and_repeats_and_nulls_make_no_request(api):
    parents = [{"user": {"name": name}} for name in ("a/b?c#d", "a/b?c#d", None)] + [{"user": None}]
    api.answer = lambda call: parents if call.path == "/a" else []

    def targets(path):
        del api.calls[:]
        records(api.resources("a", {"name": "b", "parent": "a", "path": path})[1])
        return [call.target for call in api.calls[1:]]

    assert targets("users/{parent.user.name}") == ["/users/a%2Fb%3Fc%23d"]
    assert targets("users/{parent.user.name:path}") == ["/users/a/b%3Fc%23d"]
    with pytest.raises(al.DataError, match=r"Did you mean 'user\.name'"):
        targets("users/{parent.user.nmae}")
    parents[:] = [{"url": f"{api.url}/own?x=1", "name": ".."}]
    assert targets("{parent.url}") == ["/own?x=1"]
    with pytest.raises(al.DataError, match="another endpoint"):
        targets("users/{parent.name}/keys")


def test_one_failing_child_ends_the_waits_of_the_others(api):
    together = Barrier(2, timeout=20)

    def answer(call):
        if call.path == "/a":
            return things(2)
        together.wait()
        return Reply({}, 400) if call.path == "/0" else Reply({}, 503, {"Retry-After": 3000})

    api.answer = answer
    with pytest.raises(al.SourceError, match="400"):
        records(api.resources("a", {"name": "b", "parent": "a", "path": "{parent.id}"}, max_wait=3600)[1])


@pytest.mark.parametrize(
    ("client", "endpoint", "message"),
    [
        ({"timeot": 1}, {}, "no key 'timeot'. Did you mean 'timeout'"),
        ({}, {"data_selecter": "a"}, "Resource 't'.*Did you mean 'data_selector'"),
        ({}, {"primary_keys": "id"}, "Did you mean 'primary_key'"),
        ({"resource_defaults": {"parms": {}}}, {}, "Did you mean 'params'"),
        ({"resources": [{"nmae": "t"}]}, {}, "Did you mean 'name'"),
        ({}, {"paginator": "ofset"}, "Did you mean 'offset'"),
        ({}, {"paginator": {"type": "offset", "limt": 1}}, "Did you mean 'limit'"),
        ({}, {"paginator": {"type": "offset", "limit": "5"}}, "'limit' takes a whole number"),
        ({}, {"paginator": "cursor"}, "needs 'cursor_path'"),
        ({"auth": {"type": "baerer"}}, {}, "Did you mean 'bearer'"),
        ({"auth": {"type": "bearer", "secrt": "a"}}, {}, "Did you mean 'secret'"),
        ({"auth": {"type": "api_key", "secret": "a", "location": "url"}}, {}, "takes 'header' or 'query'"),
        ({"base_url": "api.example.org"}, {}, "base_url is an address"),
        ({"rate_limit": "fast"}, {}, "100/minute"),
        ({"concurrency": 0}, {}, "concurrency is from 1"),
        ({"headers": {"A": "{start}"}}, {}, "but not {start}"),
        ({}, {"params": {"a": "{strat}"}}, "Did you mean 'start'"),
        ({}, {"params": {"a": "{start:epoch}"}}, "unknown format"),
        ({}, {"params": {"a": "{start}"}}, "needs a cursor"),
        ({}, {"path": "a/{parent.id}"}, "needs 'parent'"),
        ({}, {"path": "a/{parent.id}", "parent": "tt"}, "Did you mean 't'"),
        ({}, {"path": "a/{parent.id}", "parent": "t"}, "circle"),
        ({}, {"json": {"query": 'query { a(since: "{start}") }'}}, "in its variables"),
        ({}, {"statuses": {404: "ignor"}}, "Did you mean 'ignore'"),
        ({}, {"statuses": {404: "load"}}, "from 200 to 299"),
        ({}, {"errors": {"gone": "skip"}}, "not an action for an error"),
        ({}, {"partial_lists": "lines"}, "takes a list"),
        ({}, {"processing_steps": [{"filtre": is_even}]}, "Did you mean 'filter'"),
        ({}, {"processing_steps": [{"map": "json:nothing"}]}, "has no attribute"),
        ({}, {"data_selector": "a..b"}, "not a path"),
        ({}, {"sorted_by": "u"}, "names the cursor"),
        ({}, {"write_disposition": "merge"}, "needs a primary_key"),
    ],
)
def test_a_bad_config_fails_at_definition(client, endpoint, message):
    with pytest.raises(al.ConfigError, match=message):
        rest_api({"base_url": "https://api.example.org", "resources": [{"name": "t", **endpoint}], **client})


def test_defining_an_api_imports_no_data_library():
    child = {"name": "b", "parent": "a", "path": "{parent.id}/{start}", "cursor": "u", "paginator": "offset"}
    config = {"base_url": "https://api.example.org", "resources": ["a", child]}
    code = f"import sys; from asset_lib.sources import rest_api; rest_api({config}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyarrow", "duckdb", "pandas", "numpy"} & set(modules)
