import gzip
import socket
from decimal import Decimal
from threading import Event
from types import SimpleNamespace

import pytest

import asset_lib as al
from asset_lib.sources import RestClient
from asset_lib.sources.rest import rate_limits
from tests.sources.http_server import DROP, Reply, api_fixture, context, things  # noqa: F401

NOON = {"Date": "Fri, 01 Mar 2024 12:00:00 GMT"}
CUT_OFF = Reply(b'[{"id": 0}', headers={"Content-Length": 99, "Connection": "close"})
GRAPHQL = {"json": {"query": "{ things {id} }"}, "data_selector": "data.things"}


@pytest.fixture
def clock(monkeypatch):
    """The pacer's time, which passes only when it waits."""
    clock = SimpleNamespace(now=0.0, time=rate_limits.time.time)
    clock.monotonic = lambda: clock.now

    class Skipping(rate_limits.Condition):
        def wait(self, timeout=None):
            clock.now += timeout or 0
            return super().wait(timeout and 0)

    monkeypatch.setattr(rate_limits, "time", clock)
    monkeypatch.setattr(rate_limits, "Condition", Skipping)
    return clock


@pytest.mark.parametrize("failure", [*(Reply({}, status) for status in (408, 429, 500, 502, 503, 504)), DROP, CUT_OFF])
def test_passing_failures_are_retried_and_then_left_to_the_host(api, failure):
    api.answers(failure, failure, things(2))
    assert api.read() == things(2)
    api.answers(failure)
    with pytest.raises(al.SourceError, match="try 3 of 3") as raised:
        api.read(client={"retries": 2})
    assert raised.value.retryable
    assert len(api.calls) == 6


@pytest.mark.parametrize("status", [400, 401, 403, 404, 501])
def test_other_statuses_are_final_and_show_what_the_server_said(api, status):
    api.answers(Reply({"message": "no such thing"}, status))
    with pytest.raises(al.SourceError, match=f"GET {api.url}/things answered {status}.*no such thing") as raised:
        api.read()
    assert not raised.value.retryable
    assert len(api.calls) == 1


def test_rules_for_statuses(api):
    api.answers(Reply({}, 202), things(1))
    assert api.read(statuses={202: "retry"}) == things(1)
    api.answers(Reply(b"gone", 404))
    assert api.read(statuses={404: "ignore"}) == []
    api.answers(Reply({}, 500), things(1))
    with pytest.raises(al.SourceError, match="500"):
        api.read(statuses={500: "fail"})


def test_a_silent_server_times_out(api):
    release = Event()
    api.answer = lambda call: release.wait(20)
    with pytest.raises(al.SourceError, match="timed out") as raised:
        api.read(client={"timeout": 0.05, "retries": 0})
    release.set()
    assert raised.value.retryable


def test_waits_double(api, clock):
    times = []
    api.answer = lambda call: times.append(clock.now) or (Reply({}, 429) if len(times) < 5 else [])
    api.read(client={"backoff": 1})
    for number, most in enumerate((1, 2, 4, 8)):
        assert most / 2 <= times[number + 1] - times[number] <= most


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"Retry-After": 7}),
        (503, {"Retry-After": 7}),
        (429, {"Retry-After": "Fri, 01 Mar 2024 12:00:07 GMT", **NOON}),
        (403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1709294407, **NOON}),
        (429, {"X-Rate-Limit-Remaining": 0, "X-Rate-Limit-Reset": 1709294407000, **NOON}),
        (200, {"RateLimit-Remaining": 0, "RateLimit-Reset": 7, "Link": "<?page=2>; rel=next"}),
    ],
)
def test_the_server_says_how_long_to_wait(api, clock, status, headers):
    api.answers(Reply([], status, headers), things(1))
    assert api.read() == things(1)
    assert clock.now == 7


def test_a_long_wait_is_left_to_the_host(api, clock):
    api.answers(Reply({}, 429, {"Retry-After": 3600}))
    with pytest.raises(al.SourceError, match="wait of 3600 seconds") as raised:
        api.read()
    assert raised.value.retryable
    assert (len(api.calls), clock.now) == (1, 0)


@pytest.mark.parametrize("rate", [0.5, "30/minute", "5/10s"])
def test_the_rate_limit_covers_concurrent_pages_and_every_resource(api, clock, rate):
    api.answer = lambda call: {"items": things(10)[int(call.query.get("offset", 0)) :][:1], "total": 10}
    paged = {"name": "a", "paginator": {"type": "offset", "total_path": "total"}, "check_shifts": False}
    for resource in api.resources(paged, {"name": "b", "paginator": "single_page"}, rate_limit=rate):
        list(resource.read(context()))
    assert (len(api.calls), clock.now) == (11, 20)


def test_a_refusal_lowers_the_concurrency(api):
    def answer(call):
        Event().wait(0.005)
        return Reply({}, 429) if api.busy > 2 else {"items": things(60)[int(call.query["offset"]) :][:1], "total": 60}

    api.answer = answer
    assert api.read(paginator="offset") == things(60)


@pytest.mark.parametrize("failure", [Reply({}, 500), DROP])
def test_a_post_that_may_have_acted_is_sent_again_only_if_it_is_a_read(api, failure):
    with RestClient(context(), api.url, backoff=0) as client:
        api.answers(failure, {"job": 1})
        with pytest.raises(al.SourceError, match="not sent again"):
            client.post("exports", json={})
        assert len(api.calls) == 1
        api.answers(Reply({}, 429), {"job": 2})
        assert client.post("exports", json={}).json() == {"job": 2}
        api.answers(failure, {"job": 3})
        assert client.post("exports", json={}, idempotent=True).json() == {"job": 3}
    api.answers(failure, things(1))
    assert api.read(json={"q": "all"}) == things(1)
    api.answers(failure, things(1))
    with pytest.raises(al.SourceError, match="not sent again"):
        api.read(json={"q": "all"}, idempotent=False)


def test_a_post_that_never_left_is_sent_again():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with RestClient(context(), url, backoff=0, retries=1) as client, pytest.raises(al.SourceError) as raised:
            client.post("exports", json={})
    assert "refused" in str(raised.value)
    assert "try 2 of 2" in str(raised.value)


def test_graphql_errors_fail_a_200(api):
    api.answers({"data": {"things": things(200)}, "errors": [{"message": "no access to secrets"}]})
    with pytest.raises(al.SourceError, match="no access to secrets") as raised:
        api.read(**GRAPHQL)
    assert not raised.value.retryable
    with RestClient(context(), api.url) as client, pytest.raises(al.SourceError, match="no access"):
        client.post(json=GRAPHQL["json"])
    assert api.read(**GRAPHQL, allow_errors=True) == things(200)
    api.answers({"errors": [{"extensions": {"code": "THROTTLED"}}]}, {"data": {"things": things(1)}, "errors": []})
    assert api.read(**GRAPHQL) == things(1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"<html>Down for maintenance</html>", "Down for maintenance.*\nThat is not JSON"),
        (b"", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        ({"ok": False, "error": "invalid_auth"}, "invalid_auth"),
    ],
    ids=["html", "empty", "deep", "error"],
)
def test_a_200_that_holds_no_data_is_an_error(api, body, message):
    api.answers(Reply(body))
    with pytest.raises(al.SourceError, match=message):
        api.read()


def test_numbers_keep_every_digit(api, duck):
    exact = ["0.12345678901234567890123", "9007199254740993.5", "1e400", "1e-400"]
    numbers = ", ".join(f'"n{i}": {text}' for i, text in enumerate([*exact, "0.1", "0.30000000000000004", "1.50"]))
    api.answers(Reply(f'[{{{numbers}, "big": 18446744073709551617}}]'.encode()))
    duck.pipeline(api.resources("t")).run()
    (row,) = duck.records()
    assert [Decimal(value) for value in list(row.values())[:4]] == list(map(Decimal, exact))
    assert list(row.values())[4:] == [0.1, 0.30000000000000004, 1.5, 2**64 + 1]


def test_a_response_past_the_size_limit_is_refused_even_if_it_is_compressed(api):
    api.answers(Reply(gzip.compress(b"[" + b" " * 3_000_000 + b"]"), headers={"Content-Encoding": "gzip"}))
    assert api.read() == []
    with pytest.raises(al.SourceError, match="more than 1,000,000 bytes") as raised:
        api.read(client={"max_response_bytes": 1_000_000})
    assert not raised.value.retryable


def test_redirects_and_cookies(api):
    api.answers(Reply(b"", 307, {"Location": "/moved", "Set-Cookie": "node=7"}), things(1))
    assert api.read(json={"price": Decimal("0.10000000000000000001")}) == things(1)
    moved = api.calls[1]
    assert (moved.path, moved.body, moved.headers["Cookie"]) == ("/moved", api.calls[0].body, "node=7")
    assert moved.body == b'{"price":0.10000000000000000001}'
    api.answers(Reply(b"", 302, {"Location": "/things"}))
    with pytest.raises(al.SourceError, match="redirected more than 10 times"):
        api.read()


def test_a_parameter_never_loses_its_members(api):
    with pytest.raises(al.ConfigError, match=r"'filter' is a mapping.*filter\[key\]"):
        api.read(params={"filter": {"state": "open"}})
    api.read(params={"filter[state]": "open", "flag": [True, False]})
    assert [call.target for call in api.calls] == ["/things?filter%5Bstate%5D=open&flag=true&flag=false"]


@pytest.mark.parametrize(
    "reply", [Reply([], 302, {"Location": "http://[x"}), Reply([], 200, {"Link": "<http://[x>; rel=next"})]
)
def test_a_broken_link_is_a_clear_error(api, reply):
    api.answers(reply, [])
    with pytest.raises(al.SourceError, match="not a plain http"):
        api.read()
