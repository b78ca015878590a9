import html
import json
import logging
import pickle
import traceback
from urllib.parse import quote, quote_plus

import pytest
import requests

import asset_lib as al
from asset_lib.secrets import Secrets
from tests.sources.http_server import Reply, api_fixture  # noqa: F401

VALUE = "k3y/with+all \"sorts\"='of'&<é😀>\\\nchars"
HOST = {"api_token": "k3y-from-the-host"}.get


def everything_in(error):
    """What a host could print, suppressed causes included."""
    if error is None:
        return ""
    linked = (error.__cause__, error.__context__, *getattr(error, "exceptions", ()))
    return "".join([repr(error), repr(vars(error)), *traceback.format_exception(error), *map(everything_in, linked)])


def test_a_secret_comes_from_the_host_else_the_environment_when_the_run_starts(duck, monkeypatch):
    seen = []

    def read(ctx):
        seen.append(ctx.secret("api_token"))
        return []

    monkeypatch.delenv("API_TOKEN", raising=False)
    pipeline = duck.pipeline(al.resource(read))
    with pytest.raises(al.ConfigError, match="in the host, or as API_TOKEN in the environment") as raised:
        pipeline.run(secrets={}.get)
    assert not raised.value.retryable
    monkeypatch.setenv("API_TOKEN", "from-the-environment")
    for host in (None, {}.get, HOST):
        pipeline.run(secrets=host)
    assert seen == ["from-the-environment", "from-the-environment", "k3y-from-the-host"]


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        quote_plus,
        lambda value: quote(quote(value, safe="")),
        lambda value: quote(value).lower(),
        html.escape,
        lambda value: repr(value)[1:-1],
        lambda value: repr(value.encode())[2:-1],
        lambda value: json.dumps(value)[1:-1].replace("/", "\\/").replace("=", "\\u003d"),
        lambda value: json.dumps(json.dumps(value))[3:-3],
    ],
)
def test_any_spelling_is_masked(spell):
    secrets = Secrets()
    secrets.hide(f"{VALUE}\n")
    assert secrets.mask(f"sent {spell(VALUE)}.") == "sent ***."


def chained(token):
    try:
        raise ValueError(token)
    except ValueError:
        raise al.SourceError("refused", retryable=False) from None


def grouped(token):
    raise ExceptionGroup("several", [KeyError(token)])


def noted(token):
    error = RuntimeError("failed")
    error.add_note(token)
    raise error


@pytest.mark.parametrize(("fail", "retryable"), [(chained, False), (grouped, True), (noted, True), (int, True)])
def test_no_part_of_an_error_shows_a_secret(duck, fail, retryable):
    with pytest.raises(al.SourceError) as raised:
        duck.load(lambda ctx: fail(ctx.secret("api_token")), secrets=HOST)
    assert "k3y" not in everything_in(raised.value)
    assert raised.value.retryable == retryable


def test_a_masked_violation_keeps_its_details(duck):
    def read(ctx):
        yield {"id": 1, ctx.secret("tenant"): 2}

    host = {"tenant": "acme"}.get
    with pytest.raises(al.ContractViolation) as raised:
        duck.load(read, columns={"id": "bigint"}, contract={"columns": "freeze"}, secrets=host)
    (violation,) = raised.value.violations
    assert (violation.table, violation.column, violation.rows) == ("t", "***", 1)
    assert not raised.value.retryable
    assert "acme" not in everything_in(raised.value)


class Refused(al.SourceError):
    def __init__(self, status, sent):
        super().__init__(f"refused with {status}", retryable=True)
        self.status, self.sent = status, sent


def masked(error):
    secrets = Secrets()
    secrets.hide("k3y")
    with pytest.raises(type(error)) as raised, secrets.masking_errors():
        raise error
    assert "k3y" not in everything_in(raised.value)
    return raised.value


def test_a_masked_error_keeps_its_type_and_attributes():
    error = masked(Refused(403, {"headers": ["Bearer k3y"], "body": b"k3y"}))
    assert (error.status, error.sent["headers"], error.retryable) == (403, ["Bearer ***"], True)
    assert masked(ConnectionRefusedError(111, "no way in for k3y")).errno == 111
    assert masked(requests.HTTPError("k3y", response=requests.Response())).response is not None


@pytest.mark.parametrize("error", [KeyError("k3y"), UnicodeDecodeError("utf-8", b"k3y", 0, 1, "odd"), OSError("k3y")])
def test_a_masked_error_of_another_library_can_be_sent_to_another_process(error):
    copy = pickle.loads(pickle.dumps(masked(error)))
    assert (type(copy), copy.retryable) == (al.SourceError, True)
    assert str(copy).startswith(type(error).__name__)


def test_no_logger_shows_a_secret_even_with_plain_requests(duck, api, caplog):
    def read(ctx):
        ctx.log.info("using %s", ctx.secret("api_token"))
        try:
            requests.get(api.url, params={"any": ctx.secret("api_token")}, timeout=20).raise_for_status()
        except requests.HTTPError:
            logging.getLogger("made.just.now").exception("gave up")
            raise

    api.answers(Reply({}, 404))
    caplog.set_level(logging.DEBUG)
    with pytest.raises(al.SourceError, match=r"404.*any=\*\*\*") as raised:
        duck.load(read, secrets=HOST)
    assert "k3y" not in caplog.text + everything_in(raised.value)
    for line in ("using ***", '"GET /?any=*** HTTP', "gave up\nTraceback"):
        assert line in caplog.text


@pytest.mark.parametrize("place", ["params", "headers", "data"])
def test_the_request_and_response_inside_an_error_are_masked(duck, api, place):
    def read(ctx):
        requests.post(api.url, **{place: {"any": ctx.secret("api_token")}}, timeout=20).raise_for_status()

    api.answers(Reply({"sent": HOST("api_token")} if place == "data" else {}, 404))
    with pytest.raises(requests.HTTPError) as raised:
        duck.load(read, secrets=HOST)
    response, request = raised.value.response, raised.value.request
    assert (response.status_code, response.json()) == (404, {"sent": "***"} if place == "data" else {})
    sent = f"{request.url} {request.headers} {request.body}"
    assert "***" in sent and response.request is request
    assert "k3y" not in f"{sent} {response.url} {getattr(response.raw, '__dict__', '')}"


def test_a_log_calls_extra_fields_are_masked(caplog):
    secrets = Secrets()
    secrets.hide("k3y")
    with secrets.masking_logs():
        logging.getLogger("any").warning("sent", extra={"url": "/?key=k3y", "tries": 2})
    (record,) = caplog.records
    assert (record.url, record.tries) == ("/?key=***", 2)
    assert b"k3y" not in pickle.dumps(record)


def test_runs_that_overlap_each_mask_their_own_and_leave_logging_as_it_was(caplog):
    before, runs = logging.getLogRecordFactory(), []
    for value in ("first", "second"):
        secrets = Secrets()
        secrets.hide(value)
        runs.append(secrets.masking_logs())
        runs[-1].__enter__()
    for run in runs:
        logging.getLogger("any").warning("first second")
        run.__exit__(None, None, None)
    assert caplog.messages == ["*** ***", "first ***"]
    assert logging.getLogRecordFactory() is before


@pytest.mark.parametrize("value", ["ghp_16C7e42F292c6912E7710c8", "postgresql://ada:hunter2@db/shop", "aHVudGVyMg=="])
def test_a_value_given_in_place_of_a_name_is_not_shown(value):
    with pytest.raises(al.ConfigError, match="looks like the value itself") as raised:
        Secrets().get(value)
    assert value not in everything_in(raised.value)
    with pytest.raises(al.ConfigError, match="as S3_OAUTH2CLIENT_KEY_2024 in"):
        Secrets().get("s3_oauth2client_key_2024")
