"""Answers that have a successful status, but not the data."""

import pytest

import asset_lib as al
from tests.sources.http_server import Reply, api_fixture, context, things  # noqa: F401

REPLACE = {"name": "t", "write_disposition": "replace"}
CURSOR = {"type": "cursor", "cursor_path": "next"}
STORED = frozenset({"id", "status", "message"})


def test_a_202_is_asked_again_until_the_data_is_ready(api):
    api.answers(Reply({}, 202), things(2))
    assert api.read() == things(2)
    api.answers(Reply(things(1), 202))
    with pytest.raises(al.SourceError, match=r"202.*not ready") as raised:
        api.read(client={"retries": 1})
    assert raised.value.retryable
    assert api.read(statuses={202: "load"}) == things(1)


@pytest.mark.parametrize("status", [205, 207, 226])
def test_other_statuses_that_promise_no_data_fail(api, status):
    api.answers(Reply([], status))
    with pytest.raises(al.SourceError, match=f"{status}: 'load'"):
        api.read()


@pytest.mark.parametrize("selector", [None, "data", "data?"])
@pytest.mark.parametrize(
    "body",
    [
        {"ok": False, "error": "the reason"},
        {"success": "false", "message": "the reason", "data": things(1)},
        {"status": "ERROR", "message": "the reason", "data": []},
        {"status": "REQUEST_DENIED", "error_message": "the reason", "data": []},
        {"code": 401, "msg": "the reason", "data": None},
        {"code": 40001, "msg": "the reason", "data": []},
        {"retCode": -1, "retMsg": "the reason", "data": []},
        {"error": "the reason", "symbol": "X"},
        {"errcode": 40001, "errmsg": "the reason"},
        {"errorMessages": ["the reason"], "errors": {}},
        {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": "the reason"}},
        {"message": "invalid key, that is the reason"},
        {"status": "pending", "note": "the reason", "data": []},
    ],
)
def test_a_body_that_tells_of_a_failure_fails_with_the_apis_words(api, body, selector):
    api.answers(body)
    with pytest.raises(al.SourceError, match="the reason"):
        api.read(data_selector=selector, client={"retries": 0})


@pytest.mark.parametrize(
    ("selector", "body"),
    [
        ("data", {"meta": {"status": "error"}, "data": []}),
        ("a.data", {"a": {"ok": False, "data": []}}),
        ("data?", {"message": "Come back tomorrow"}),
        ("data", {"data": {"error": "no"}}),
        (None, {"message": "No data: invalid key"}),
        ("data", {"data": [], "message": "No permission to list failed payments"}),
        ("data", {"data": [], "message": "No data, try again later"}),
        ("data", {"data": [], "status": "0", "message": "NOTOK"}),
        ("data", {"data": [], "message": "Not retrieved successfully: quota"}),
        ("data", {"data": things(1), "timed_out": True}),
        ("data", {"data": things(1), "_shards": {"failed": 1}}),
        (None, {"items": things(1), "total_count": 1, "incomplete_results": True}),
        (None, {"meta": {"status": "error"}, "users": [], "teams": []}),
    ],
)
def test_a_failure_is_seen_wherever_it_stands_beside_the_records(api, selector, body):
    api.answers(body)
    with pytest.raises(al.SourceError, match="answered 200"):
        api.read(data_selector=selector, client={"retries": 0})


@pytest.mark.parametrize(
    "said",
    [
        {"message": "Permissions fetched successfully"},
        {"code": 20000, "message": "Done"},
        {"code": 4004, "message": "No records"},
        {"code": 1, "message": "Orders"},
        {"message": "No failed payments"},
        {"message": "No results for 'login error'"},
        {"message": "There are no expired cards"},
        {"message": "Finished with 0 errors"},
    ],
)
def test_an_empty_list_may_come_with_a_harmless_message(api, said):
    api.answers({"data": [], **said})
    assert api.read(data_selector="data") == []


@pytest.mark.parametrize(
    "body",
    [
        [{"status": "error", "message": "disk full"}],
        [{"id": 1, "ok": False, "errors": ["x"]}, {"id": 2, "error": "x"}],
        {"id": 7, "success": False, "error": "card declined", "amount": 5, **dict.fromkeys("abcd", 1)},
        {"job_id": 7, "status": "failed", "error": "timeout", "took": 60},
        {"job_id": 7, "status": "failed", "error": {"message": "timeout"}, "took": 60},
        {"id": 7, "status": "failed"},
        {"name": "backup", "success": False},
        {"requests": 100, "errors": 3},
        {"status": "ok", "message": "hello"},
    ],
)
def test_records_with_fields_such_as_error_load(api, body):
    api.answers(body)
    assert api.read() in (body, [body])


@pytest.mark.parametrize(
    "beside",
    [
        {"error": None, "errors": [], "success": True},
        {"error": {"code": "ok", "message": "", "log_id": "x"}},
        {"errcode": 0, "errmsg": "all is well"},
        {"code": 200, "message": "Request was handled"},
        {"status": "ZERO_RESULTS", "message": "No results found"},
    ],
)
@pytest.mark.parametrize("rows", [[], things(1)])
def test_a_report_of_success_is_no_failure(api, beside, rows):
    api.answers({"data": rows, **beside})
    assert api.read(data_selector="data") == rows


def test_the_tables_fields_tell_a_lone_record_from_a_failure_that_repeats_its_request(api):
    ctx = context(stored_fields=frozenset({"name", "low", "high", "status"}))
    api.answers(record := {"name": "a", "low": 1, "status": "failed", "error": "x"}, {"name": "a", "error": "unknown"})
    assert api.read(ctx) == [record]
    with pytest.raises(al.SourceError, match="unknown"):
        api.read(ctx)


@pytest.mark.parametrize("selector", [None, "$"])
@pytest.mark.parametrize("fields", [{"id": 1}, {"id": 1, "name": "a"}, {"id": 1, "name": "a", "status": "x", "n": 5}])
def test_an_error_that_shares_an_id_or_a_name_with_the_table_does_not_replace_it(api, duck, fields, selector):
    pipeline = duck.pipeline(api.resources({**REPLACE, "data_selector": selector}, retries=0))
    api.answers([fields])
    pipeline.run()
    errors = [{"id": "req-1", "error": "quota"}, {"id": 1, "name": "Quota", "status": "error", "message": "quota"}]
    if "name" in fields:
        errors += [{"id": "not_found", "message": "quota"}, {"name": "X", "Hinweis": "quota"}]
    for body in errors:
        api.answers(body)
        with pytest.raises(al.SourceError, match="quota"):
            pipeline.run()
    assert duck.records() == [fields]


def test_an_id_with_only_an_error_is_a_record_once_its_fields_are_declared(api):
    api.answers(record := {"id": 7, "status": "failed", "error": "declined"})
    for ctx in (context(), context(stored_fields=frozenset({"id", "status", "error", "amount"}))):
        with pytest.raises(al.SourceError, match="declare status, error in columns"):
            api.read(ctx)
        assert api.read(ctx, columns={"status": "text", "error": "text"}) == [record]


@pytest.mark.parametrize(
    "body",
    [
        {"id": "req-1", "error": "the reason", "plan": "free", "used": 100},
        {"id": "req-1", "status": "error", "message": "the reason", "server": "eu1"},
        {"id": "req-1", "success": False, "error": {"code": 101, "info": "the reason"}, "took": 3},
        {"id": "req-1", "status": "failed", "message": "Invalid API key is the reason", "took": 3},
    ],
)
def test_an_error_with_an_id_and_other_fields_is_no_first_row(api, body):
    api.answers(body)
    with pytest.raises(al.SourceError, match=r"(?s)the reason.*If it is a record, declare"):
        api.read()
    assert api.read(data_selector="$") == [body]


def test_a_sparse_record_is_no_failure(api):
    ctx = context(stored_fields=frozenset({"id", "status", *"abcdef"}), target="t")
    for record in ({"id": 1}, {"id": 1, "status": "pending", "g": 1}, {"id": 1, "a": 1, "b": 2, "error": "declined"}):
        api.answers(record)
        assert api.read(ctx) == [record]


@pytest.mark.parametrize("message", ["No failed payments", "No results found"])
def test_a_lone_message_that_there_are_no_rows_is_not_a_row(api, message):
    api.answers(body := {"message": message})
    for stored in ((), ("id", "amount")):
        assert api.read(context(stored_fields=frozenset(stored), target="t")) == []
    assert api.read(context(stored_fields=frozenset(body), target="t")) == [body]


@pytest.mark.parametrize("blank", [{}, Reply(b"", 204)])
def test_a_blank_page_after_a_promise_of_more_is_not_the_end(api, blank):
    api.answers({"data": things(1), "next": "a", "has_more": True}, blank)
    with pytest.raises(al.SourceError, match="said that there is more"):
        api.read(data_selector="data?", paginator=CURSOR)


def test_the_steps_of_a_failed_job_load(api):
    api.answers({"id": 7, "status": "failed", "error": "timeout", "steps": things(2)})
    assert api.read(data_selector="steps") == things(2)


@pytest.mark.parametrize("body", [{"Hinweis": "morgen"}, [{"fehler": 7}], [{"status": "error", "message": "x"}]])
def test_an_answer_with_none_of_the_tables_fields_fails(api, body):
    api.answers(body)
    with pytest.raises(al.SourceError, match="none of the table's fields"):
        api.read(context(stored_fields=STORED))
    assert api.read(context(stored_fields=STORED), check_fields=False) in (body, [body])


def test_no_such_answer_replaces_a_table_whose_fields_are_nested_or_renamed(api, duck):
    (resource,) = api.resources(REPLACE)
    pipeline = duck.pipeline(resource.add_map(lambda record: {key.upper() * 2: item for key, item in record.items()}))
    api.answers({"a": {"n": 1}}, {"a": {"n": 2}}, {"b": "morgen"}, {}, None, Reply(b"", 204))
    pipeline.run()
    pipeline.run()
    for _ in range(4):
        with pytest.raises(al.SourceError):
            pipeline.run()
    assert duck.records() == [{"aa__n": 2}]
    api.answers([])
    pipeline.run()
    assert duck.records() == []


def test_each_parent_may_have_counts_of_other_names_or_none(api, duck):
    tallies = {"/0": {"Go": 1}, "/1": {}}
    api.answer = lambda call: tallies.get(call.path, things(2))
    child = {**REPLACE, "parent": "a", "path": "{parent.id}", "include_from_parent": "id"}
    pipeline = duck.pipeline(api.resources({"name": "a", "selected": False}, child))
    pipeline.run()
    tallies["/0"] = {"Rust": 2}
    pipeline.run()
    assert duck.rows("select a_id, rust from t") == [(0, 2)]


@pytest.mark.parametrize("rule", [{"errors": {"not_in_channel": "ignore"}}, {"allow_errors": True}])
def test_one_error_is_skipped_while_others_are_retried_or_fail(api, rule):
    def read(*errors, first=()):
        api.answers(*first, *({"ok": False, "error": each} for each in errors), {"ok": True, "data": things(1)})
        return api.read(data_selector="data", paginator=CURSOR, **rule)

    assert read("not_in_channel") == []
    assert read("ratelimited", "internal_error") == things(1)
    with pytest.raises(al.SourceError, match="invalid_auth"):
        read("invalid_auth")
    with pytest.raises(al.SourceError, match="page 2, so ignoring it would cut"):
        read("not_in_channel", first=[{"data": things(1), "next": "a"}])


def test_rules_go_by_code_or_words_under_any_status(api):
    rules = {"errors": {7: "retry", "issues are disabled": "ignore", "internal_error": "fail"}}
    api.answers({"error": {"code": 7}}, things(1))
    assert api.read(**rules) == things(1)
    api.answers({"ret": 7, "data": []}, {"ret": 0, "data": things(1)})
    assert api.read(data_selector="data", **rules) == things(1)
    api.answers(Reply({"message": "Issues are disabled for this repo"}, 410))
    assert api.read(**rules) == []
    for body in ({"error": {"code": 77}}, {"error": "internal_error"}, Reply({"message": "Gone"}, 410)):
        api.answers(body, things(1))
        with pytest.raises(al.SourceError):
            api.read(**rules)


def test_partial_data_loads_only_if_each_listed_error_has_a_rule(api):
    options = {"data_selector": "data", "errors": {"FORBIDDEN": "load"}}
    api.answers({"data": things(1), "errors": [{"type": "FORBIDDEN"}]})
    assert api.read(**options) == things(1)
    api.answers({"data": things(1), "errors": [{"type": "FORBIDDEN"}, {"type": "BROKEN"}]})
    with pytest.raises(al.SourceError, match="BROKEN"):
        api.read(**options)
