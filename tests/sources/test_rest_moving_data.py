"""Sources that change while they are read, and rows at the edge of a page or of a cursor."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

import asset_lib as al
from tests.sources.http_server import DROP, Reply, api_fixture, context, things  # noqa: F401

MERGE = {"name": "t", "primary_key": "id", "write_disposition": "merge", "cursor": "u"}
PAGINATORS = {"offset": "offset", "page": {"type": "page_number", "base_page": 1}, "link": None}
CHANGES = {
    "delete": lambda rows: rows.pop(1),
    "delete a page": lambda rows: [rows.pop(0) for _ in range(3)],
    "insert": lambda rows: rows.insert(0, {"id": 100}),
    "insert a page": lambda rows: [rows.insert(0, {"id": 100 + n}) for n in range(3)],
    "delete and add": lambda rows: (rows.pop(1), rows.append({"id": 100})),
    "move to the end": lambda rows: rows.append(rows.pop(1)),
    "move to the front": lambda rows: rows.insert(0, rows.pop()),
}


def listing(api, rows, change=None, at=2, total=False, shown=dict):
    """Three rows a page, by offset or by number. `change` is made just before request number `at`."""

    def answer(call):
        if change and len(api.calls) == at:
            change(rows)
        page = int(call.query.get("page", 1))
        start = int(call.query.get("offset", 3 * page - 3))
        body = {"items": [shown(row) for row in rows[start : start + 3]], **({"total": len(rows)} if total else {})}
        linked = "offset" not in call.query and start + 3 < len(rows)
        return Reply(body, headers={"Link": f"<?page={page + 1}>; rel=next"} if linked else {})

    api.answer = answer


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("style", PAGINATORS)
def test_rows_that_shift_between_pages_are_each_read_once(api, style, change):
    for at, total in ((2, False), (3, True), (4, False)):
        del api.calls[:]
        listing(api, rows := things(10), CHANGES[change], at, total)
        ids = [row["id"] for row in api.read(paginator=PAGINATORS[style], client={"concurrency": 1})]
        assert len(ids) == len(set(ids))
        assert {row["id"] for row in rows} & set(range(10)) <= set(ids)


@pytest.mark.parametrize("style", ["page", "link"])
def test_a_deletion_is_seen_though_an_old_row_enters_the_list_in_order(api, style):
    rows = [{"id": 2 * n} for n in range(29)]
    listing(api, rows, lambda rows: (rows.insert(20, {"id": 39}), rows.pop(4)), 4, total=True)
    ids = {row["id"] for row in api.read(paginator=PAGINATORS[style], client={"concurrency": 1})}
    assert {"id": 39} in rows and {row["id"] for row in rows} <= ids


@pytest.mark.parametrize("style", ["page", "link"])
@pytest.mark.parametrize("place", [0, 10, 14])
def test_a_deletion_is_seen_though_a_new_row_keeps_the_total(api, style, place):
    for at in range(2, 7):
        del api.calls[:]
        listing(api, rows := things(14), lambda rows: (rows.insert(place, {"id": 100}), rows.pop(1)), at, total=True)
        ids = {row["id"] for row in api.read(paginator=PAGINATORS[style], client={"concurrency": 1})}
        assert {row["id"] for row in rows} - {100} <= ids


def test_offset_pages_overlap_by_a_row_in_place_of_a_second_reading(api):
    listing(api, things(7), total=True)
    assert api.read(paginator="offset", client={"concurrency": 1}) == things(7)
    assert [call.query["offset"] for call in api.calls] == ["0", "2", "4", "6"]


@pytest.mark.parametrize("refuses", [True, False])
def test_a_server_may_take_only_offsets_of_whole_pages(api, refuses):
    def answer(call):
        page, rest = divmod(int(call.query["offset"]), 3)
        return Reply({}, 400) if rest and refuses else things(6)[3 * page :][:3]

    api.answer = answer
    assert api.read(paginator="offset") == things(6)


@pytest.mark.parametrize("style", PAGINATORS)
def test_a_shift_among_rows_with_no_key_is_a_retryable_error(api, style):
    listing(api, [{"n": n} for n in range(7)], CHANGES["delete"])
    with pytest.raises(al.SourceError, match="set primary_key") as raised:
        api.read(paginator=PAGINATORS[style])
    assert raised.value.retryable


@pytest.mark.parametrize("style", PAGINATORS)
@pytest.mark.parametrize("name", ["id", "sku"])
def test_a_field_that_differs_in_each_answer_is_no_shift(api, style, name):
    listing(api, [{name: n} for n in range(7)], shown=lambda row: {**row, "signed": f"{row}{len(api.calls)}"})
    assert [row[name] for row in api.read(paginator=PAGINATORS[style])] == list(range(7))


@pytest.mark.parametrize("style", PAGINATORS)
def test_an_id_that_is_made_up_for_each_answer_doubles_no_rows(api, style):
    listing(api, [{"sku": n} for n in range(8)], shown=lambda row: {**row, "id": f"{row}{len(api.calls)}"})
    assert [row["sku"] for row in api.read(paginator=PAGINATORS[style])] == list(range(8))


@pytest.mark.parametrize("style", PAGINATORS)
def test_a_report_whose_rows_differ_only_by_two_fields_may_be_stamped(api, style):
    rows = [{"day": n // 2, "shop": n % 2} for n in range(6)]
    listing(api, rows, shown=lambda row: {**row, "as_of": len(api.calls)})
    assert len(api.read(paginator=PAGINATORS[style])) == 6


@pytest.mark.parametrize("style", PAGINATORS)
@pytest.mark.parametrize("name", ["id", "n"])
def test_rows_that_the_api_does_hold_twice_are_kept(api, style, name):
    listing(api, [{name: n} for n in (0, 1, 2, 2, 3, 4, 0)])
    assert sorted(row[name] for row in api.read(paginator=PAGINATORS[style])) == [0, 0, 1, 2, 2, 3, 4]


def test_an_order_that_is_not_stable_is_an_error(api):
    pages = {"1": things(2), "2": things(3, 1)}
    api.answer = lambda call: {"items": pages.get(call.query["page"], []), "total": 4}
    with pytest.raises(al.SourceError, match="sort by a unique field"):
        api.read(paginator="page_number")


def test_a_merge_gets_the_row_that_an_edit_pushed_back_and_the_edit(api, duck):
    rows = [{"id": n, "u": f"2024-03-0{n + 1}"} for n in range(7)]
    listing(api, rows, lambda rows: rows.append({**rows.pop(0), "u": "2024-03-09"}))
    duck.pipeline(api.resources({**MERGE, "sorted_by": "u"})).run()
    assert duck.column("select id from t order by u") == [1, 2, 3, 4, 5, 6, 0]


@pytest.mark.parametrize("extra", [{}, {"total": 5}, {"total_pages": 3}, {"count": 2}])
def test_pages_numbered_from_zero_are_all_read(api, extra):
    api.answer = lambda call: {"items": things(5)[2 * int(call.query["page"]) :][:2], **extra}
    assert sorted(row["id"] for row in api.read(paginator="page_number")) == list(range(5))


def test_a_total_that_rises_does_not_hide_page_zero(api):
    def answer(call):
        rows = things(4 if len(api.calls) == 1 else 6)
        return {"items": rows[2 * int(call.query["page"]) :][:2], "total": len(rows)}

    api.answer = answer
    assert sorted(row["id"] for row in api.read(paginator="page_number")) == list(range(6))


def test_a_row_that_is_pushed_back_onto_the_empty_last_page_is_read(api):
    def answer(call):
        ids = [0, 1, 2] if len(api.calls) == 1 else [1, 2] if len(api.calls) == 2 else [9, 1, 2]
        return [{"id": n} for n in ids[2 * int(call.query["page"]) - 2 :][:2]]

    api.answer = answer
    assert sorted(row["id"] for row in api.read(paginator=PAGINATORS["page"])) == [0, 1, 2, 9]


def test_an_insertion_on_a_server_that_takes_page_zero_for_page_one_is_no_error(api):
    def answer(call):
        ids = [0, 1, 2] if len(api.calls) == 1 else [9, 0, 1, 2]
        return [{"id": n} for n in ids[2 * max(int(call.query["page"]) - 1, 0) :][:2]]

    api.answer = answer
    assert sorted(row["id"] for row in api.read(paginator="page_number")) == [0, 1, 2, 9]


def test_a_lone_page_zero_is_read(api):
    api.answer = lambda call: things(1) if call.query["page"] == "0" else []
    assert api.read(paginator="page_number") == things(1)


@pytest.mark.parametrize("name", ["id", "n"])
@pytest.mark.parametrize("zero", [slice(2), slice(-2, None), slice(None), 400, 500, DROP, {"error": "from 1"}])
def test_whatever_a_server_makes_of_page_zero_adds_no_rows(api, zero, name):
    rows = [{name: n} for n in range(5)]

    def answer(call):
        if page := int(call.query.get("page", 1)):
            return rows[2 * page - 2 :][:2]
        return rows[zero] if isinstance(zero, slice) else Reply({}, zero) if isinstance(zero, int) else zero

    api.answer = answer
    assert api.read(paginator="page_number", client={"retries": 0}) == rows


def test_a_page_zero_that_cannot_be_had_is_an_error(api):
    api.answer = lambda call: {"1": things(2), "2": []}.get(call.query.get("page"), Reply({}, 503))
    with pytest.raises(al.SourceError, match="base_page"):
        api.read(paginator="page_number", client={"retries": 0})


@pytest.mark.parametrize(
    ("value", "template"),
    [("2024-03-01T12:00:00Z", "{start}"), ("2024-03-01T12:00:00Z", "{start:%Y-%m-%d}"), (1709294400, "{start:unix}")],
)
def test_a_row_that_ties_with_the_cursor_is_loaded_though_since_is_exclusive(api, duck, value, template):
    rows = [{"id": 1, "u": value}]

    def answer(call):
        since = call.query.get("since", "")
        return [row for row in rows if str(row["u"])[: len(since) or None] > since]

    api.answer = answer
    pipeline = duck.pipeline(api.resources({"name": "t", "cursor": "u", "params": {"since": template}}))
    pipeline.run()
    rows.append({"id": 2, "u": value})
    pipeline.run()
    assert duck.column("select id from t order by id") == [1, 2]


@pytest.mark.parametrize(
    ("endpoint", "after_cursor", "in_window"),
    [
        ({"params": {"updated_after": "{start:%d}"}}, "04", "04"),
        ({"params": {"q": "is:open updated:>{start:%d}"}}, "04", "04"),
        ({"params": {"updated[gt]": "{start:%d}"}}, "04", "04"),
        ({"path": "t/after/{start:%d}"}, "04", "04"),
        ({"params": {"since": "{start:%d}"}}, "04", "05"),
        ({"path": "t?modified={start:%d}"}, "05", "05"),
        ({"params": {"since": "{start:%d}"}, "initial_value": "2024-03-05T00:00:00Z"}, "05", "05"),
        ({"params": {"q": "updated:>={start:%d}"}}, "05", "05"),
        ({"params": {"start_date": "{start:%d}"}}, "05", "05"),
        ({"params": {"date": "{start:%d}"}}, "05", "05"),
        ({"path": "reports/{start:%d}"}, "05", "05"),
    ],
)
def test_only_a_bound_that_may_be_exclusive_is_moved_back(api, endpoint, after_cursor, in_window):
    window = al.Window("2024-03-05", "2024-03-06")
    api.answers([{"u": "2024-03-05T08:00:00Z"}])
    for ctx in (context(start=window.start, target="t"), context(window=window, target="t")):
        api.read(ctx, cursor="u", **endpoint)
    assert [call.target[-2:] for call in api.calls] == [after_cursor, in_window]


def exclusive(api, rows, name):
    """Gives only the rows above the value of `name`, as far as that value is spelt out."""

    def answer(call):
        start, end = call.query.get(name, ""), call.query.get("to", "~")
        return [row for row in rows if start < str(row["u"])[: len(start) or None] and str(row["u"]) < end]

    api.answer = answer


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    ("name", "template", "values"),
    [
        ("since", "{start}", ["a", "b", "c"]),
        ("since", "{start}", ["2024-01", "2024-02", "2024-03"]),
        ("from", "{start}", ["2024-03-01", "2024-03-02", "2024-03-03"]),
        ("start", "{start:%Y-%m-%d}", [f"2024-03-0{n}T12:00:00Z" for n in (1, 2, 3)]),
        ("after", "{start}", [0, 1, 2]),
    ],
)
def test_a_tie_is_loaded_once_whatever_the_cursor_and_the_bounds_name(api, duck, name, template, values, mapped):
    exclusive(api, rows := [], name)
    (resource,) = api.resources({"name": "t", "cursor": "v" if mapped else "u", "params": {name: template}})
    pipeline = duck.pipeline(resource.add_map(lambda row: {**row, "v": row["u"]}) if mapped else resource)
    for value in (values[0], *values, values[2]):
        rows.append({"n": len(rows), "u": value})
        pipeline.run()
    assert duck.column("select n from t order by n") == [0, 1, 2, 3, 4]
    assert name in api.calls[-1].query


def test_each_parents_text_cursor_stops_below_its_own_highest_value(api, duck):
    rows = {"/0": [{"u": "a"}], "/1": [{"u": "x"}, {"u": "y"}]}
    api.answer = lambda call: (
        [row for row in rows[call.path] if row["u"] > call.query.get("since", "")] if call.path in rows else things(2)
    )
    child = {"name": "t", "parent": "a", "path": "{parent.id}", "cursor": "u", "params": {"since": "{start}"}}
    pipeline = duck.pipeline(api.resources({"name": "a", "selected": False}, child))
    pipeline.run()
    rows["/1"].append({"u": "y"})
    pipeline.run()
    assert duck.column("select u from t order by u") == ["a", "x", "y", "y"]
    assert [call.query for call in api.calls if call.path == "/1"] == [{}, {"since": "x"}]


@pytest.mark.parametrize("template", ["{%s}", "{%s:%%Y-%%m-%%d}"])
def test_a_window_gets_the_rows_at_its_start_from_an_exclusive_bound(api, duck, template):
    exclusive(api, [{"u": f"2024-03-0{n}T00:00:00Z"} for n in range(1, 6)], "from")
    endpoint = {"name": "t", "partition_by": "u", "params": {"from": template % "start", "to": template % "end"}}
    duck.pipeline(api.resources(endpoint)).run(window=al.Window("2024-03-02", "2024-03-05"))
    assert duck.column("select extract(day from u) from t order by u") == [2, 3, 4]


def test_a_tie_with_a_cursor_of_dates_is_loaded_where_the_request_has_an_end(api):
    exclusive(api, rows := [{"u": "2024-03-02"}], "from")
    ctx = context(start=datetime(2024, 3, 2).date(), target="t")
    assert api.read(ctx, cursor="u", params={"from": "{start}", "to": "{end}"}) == rows


@pytest.mark.parametrize("refusal", [Reply({"message": "beyond your plan"}, 403), {"error": "too old"}])
def test_an_api_may_refuse_an_earlier_start(api, refusal):
    rows = [{"u": "2024-03-04T08:00:00Z"}]
    api.answer = lambda call: refusal if call.query["from"] < "2024-03-04" else rows
    ctx = context(window=al.Window("2024-03-04", "2024-03-05"), target="t")
    assert api.read(ctx, partition_by="u", params={"from": "{start}", "to": "{end}"}) == rows


@pytest.mark.parametrize(("second", "end", "more"), [(42, {}, 0), (0, {}, 1), (0, {"to": "{end}"}, 1)])
def test_looking_for_ties_does_not_read_every_page_again(api, second, end, more):
    rows = [{"id": n, "u": f"2024-03-04T{n + 10}:00:00Z"} for n in range(10)]

    def answer(call):
        found = [row for row in rows if row["u"] < call.query.get("to", "~")][int(call.query.get("cursor", 0)) :]
        return {"data": found[:2], "next": found[2]["id"] if found[2:] else None}

    api.answer = answer
    ctx = context(start=datetime(2024, 3, 4, 9, 15, second, tzinfo=UTC), target="t")
    paginator = {"type": "cursor", "cursor_path": "next"}
    assert api.read(ctx, cursor="u", params={"from": "{start}", **end}, paginator=paginator) == rows
    assert len(api.calls) == 5 + more


@pytest.mark.parametrize("report", ["by week", "total on the last day", "refuses other days"])
def test_asking_again_from_an_earlier_start_adds_nothing_to_a_report(api, report):
    def answer(call):
        first, last = (datetime.fromisoformat(call.query[name]).date() for name in ("from", "to"))
        if report == "refuses other days" and first.weekday():
            return Reply({"message": "from must be a Monday"}, 400)
        return [{"u": str(first + timedelta(7) if report == "by week" else last), "from": str(first)}]

    api.answer = answer
    endpoint = {"name": "t", "partition_by": "u", "params": {"from": "{start:%Y-%m-%d}", "to": "{last:%Y-%m-%d}"}}
    rows = api.read(context(window=al.Window("2024-03-04", "2024-03-18"), target="t"), **endpoint)
    assert [row["from"] for row in rows] == ["2024-03-04"]


def test_a_row_that_is_appended_behind_the_read_is_loaded_once(api, duck):
    rows = [{"id": 0, "u": 5}, {"id": 2, "u": 4}]

    def answer(call):
        if len(api.calls) == 2:
            rows[:] = [{"id": -1, "u": 6}, *rows, {"id": 3, "u": 7}]
        found = [row for row in rows if row["u"] >= int(call.query.get("gte", 0))]
        return {"data": [row for row in found if row["id"] > int(call.query.get("cursor", -9))][:1]}

    api.answer = answer
    paginator = {"type": "cursor", "cursor_path": "data[-1].id"}
    duck.pipeline(
        api.resources({"name": "t", "cursor": "u", "params": {"gte": "{start}"}, "paginator": paginator})
    ).run()
    assert duck.column("select u from t order by u") == [4, 5, 6, 7]


@pytest.mark.parametrize("kind", ["time", "counter"])
def test_a_row_edited_after_its_page_was_read_is_loaded_though_the_servers_clock_is_behind(api, duck, kind):
    now = datetime.now(UTC).replace(microsecond=0) - timedelta(days=2)

    def stamp(step):
        return f"{now + timedelta(seconds=10 * step):%Y-%m-%dT%H:%M:%SZ}" if kind == "time" else step + 5

    rows = [{"id": n, "u": stamp(-1), "v": "old"} for n in (0, 1)]

    def answer(call):
        if len(api.calls) == 2:
            rows[:] = [{"id": n, "u": stamp(n + 1), "v": "new"} for n in (0, 1)]
        since = call.query.get("since")
        found = [row for row in rows if since is None or row["u"] >= type(row["u"])(since)]
        page = [row for row in found if row["id"] > int(call.query.get("cursor", -1))][:1]
        return Reply({"data": page}, headers={"Date": format_datetime(now, usegmt=True)})

    api.answer = answer
    paginator = {"type": "cursor", "cursor_path": "data[-1].id"}
    pipeline = duck.pipeline(api.resources({**MERGE, "params": {"since": "{start}"}, "paginator": paginator}))
    pipeline.run()
    pipeline.run()
    assert duck.column("select v from t") == ["new", "new"]
