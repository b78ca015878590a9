import logging
from base64 import b64encode
from urllib.parse import quote

import pytest

import asset_lib as al
from asset_lib.secrets import Secrets
from tests.sources.http_server import DROP, SECRETS, Reply, api_fixture, records, serving, things  # noqa: F401
from tests.sources.test_secrets import everything_in

TOKEN = SECRETS["token"]
BASIC = b64encode(b"ada:hunter2-hunter2").decode()
IN_QUERY = {"type": "api_key", "secret": "token", "name": "zz", "location": "query"}
LOGINS = [
    ({"auth": {"type": "bearer", "secret": "token"}}, "Authorization", f"Bearer {TOKEN}"),
    ({"auth": {"type": "basic", "username": "ada", "secret": "password"}}, "Authorization", f"Basic {BASIC}"),
    ({"auth": {"type": "api_key", "secret": "token"}}, "X-API-Key", TOKEN),
    ({"auth": {"type": "api_key", "secret": "token", "name": "Key", "prefix": "Token "}}, "Key", f"Token {TOKEN}"),
    ({"auth": IN_QUERY}, "zz", TOKEN),
    ({"headers": {"X-Own": "{secret.token}"}}, "X-Own", TOKEN),
    ({"resource_defaults": {"params": {"zz": "{secret.token}"}}}, "zz", TOKEN),
    ({"auth": lambda request: request.headers.update({"X-Signature": TOKEN}) or request}, "X-Signature", TOKEN),
]
UNDECLARED = {"resource_defaults": {"params": {"zz": TOKEN}}}


def leaks(text):
    return [part for part in ("s3cr3t", "T0ken", "hunter2", BASIC, "access-token", "refresh-token") if part in text]


@pytest.mark.parametrize(("client", "name", "value"), LOGINS)
def test_each_login_is_sent(api, client, name, value, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    api.read(client=client)
    (call,) = api.calls
    assert (call.headers[name] or call.query[name]) == value


@pytest.mark.parametrize("failure", [404, 500, DROP, "bad header"])
@pytest.mark.parametrize("client", [*(login[0] for login in LOGINS), UNDECLARED])
def test_credentials_are_in_no_error_or_log_though_the_server_echoes_them(api, client, failure, caplog):
    def answer(call):
        echo = {"url": call.target, "query": call.query, "headers": list(call.headers.values())[::-1]}
        if failure == "bad header":  # urllib3 warns of this, with the URL
            return Reply(echo, 404, {"X-Fine": "1\r\nno colon here"})
        return DROP if failure is DROP else Reply(echo, failure)

    api.answer = answer
    caplog.set_level(logging.DEBUG)
    with pytest.raises(al.SourceError) as raised:
        api.read(client={**client, "retries": 1})
    assert leaks(everything_in(raised.value) + caplog.text) == []
    assert failure is DROP or ("***" in str(raised.value) and "GET /things" in caplog.text)


def test_a_secret_at_the_cut_of_a_long_message_leaves_no_part(api):
    api.answers(Reply(b"x" * 490 + TOKEN.encode(), 400))
    with pytest.raises(al.SourceError) as raised:
        api.read(client=LOGINS[0][0])
    assert str(raised.value).endswith("x***")


def test_a_key_that_the_api_repeats_in_its_records_reaches_no_table(api, duck):
    api.answer = lambda call: [{"id": 1, "self": call.target}]
    duck.pipeline(api.resources("t", auth=IN_QUERY)).run(secrets=SECRETS.get)
    assert duck.records() == [{"id": 1, "self": "/t?zz=***"}]


@pytest.mark.parametrize(
    ("key", "sent", "stored"),
    [
        ("Zq7madeup9", {"note": "for Zq7madeup9x", "Zq7madeup9": 1}, {"note": "for ***x", "***": 1}),
        ("a1b2c3", {"note": "/a1b2c3/t", "hash": "ffa1b2c3ff"}, {"note": "/***/t", "hash": "ffa1b2c3ff"}),
        ("demo", {"self": "/t?zz=demo&plan=demo", "plan": "demo"}, {"self": "/t?zz=***&plan=demo", "plan": "demo"}),
        ("demo", {"back": "%2Ft%3Fzz%3Ddemo", "zz": "demo"}, {"back": "%2Ft%3Fzz%3D***", "zz": "***"}),
        ("demo", {"sent": {"apiKey": ["demo"]}, "key": "demo"}, {"sent": {"apiKey": ["***"]}, "key": "demo"}),
        ("demo", {"a": "Bearer demo", "b": "ftp://ada:demo@x"}, {"a": "Bearer ***", "b": "ftp://ada:***@x"}),
        (
            "demo",
            {"a": "a demo", "author": "demo", "b": "zz=demos"},
            {"a": "a demo", "author": "demo", "b": "zz=demos"},
        ),
        ("1234", {"id": 1234, "zip": "1234", "token": 1234}, {"id": 1234, "zip": "1234", "token": "***"}),
    ],
)
def test_a_short_key_is_masked_where_it_is_the_key_and_data_that_equals_it_is_kept(api, key, sent, stored):
    api.answers([sent])
    ctx = al.Context(secrets=Secrets({"token": key}.get))
    assert api.read(ctx, client={"auth": IN_QUERY}) == [stored]


def test_a_key_goes_once_to_each_link_of_the_same_origin(api):
    links = [Reply([], headers={"Link": f"<?page=2{key}>; rel=next"}) for key in ("", f"&zz={quote(TOKEN)}")]
    api.answers(*links, [])
    api.read(client={"auth": IN_QUERY})
    assert [(call.target.count("zz="), call.query["zz"]) for call in api.calls] == [(1, TOKEN)] * 3


@pytest.mark.parametrize("how", ["link", "redirect"])
@pytest.mark.parametrize("client", [login[0] for login in LOGINS])
def test_credentials_never_go_to_another_origin(api, client, how):
    with serving() as other:

        def answer(call):
            url = other.url + call.target
            pointer = {"Link": f"<{url}>; rel=next"} if how == "link" else {"Location": url}
            return Reply([], 200 if how == "link" else 302, {**pointer, "Set-Cookie": "session=hunter2"})

        api.answer = answer
        other.answers(things(1))
        assert api.read(client=client) == things(1)
    (call,) = other.calls
    assert leaks(f"{call.target} {call.headers}") == []


def test_a_body_with_a_secret_follows_no_redirect_to_another_origin(api):
    with serving() as other:
        api.answers(Reply(b"", 307, {"Location": other.url}))
        with pytest.raises(al.SourceError, match="would take a secret to another origin"):
            api.read(json={"key": "{secret.token}"})
        with pytest.raises(al.SourceError, match="307"):
            api.read(client={"auth": OAuth(api, install=False).config()})
    assert other.calls == []


class OAuth:
    """Each access token is good for `uses` requests, and each refresh token for one."""

    def __init__(self, api, uses=1000, expires_in=3600, install=True):
        self.api, self.uses, self.expires_in = api, uses, expires_in
        self.issued = self.left = self.refusals = 0
        if install:
            api.answer = self.answer

    def config(self, **changes):
        kind = "oauth2_refresh_token" if "refresh_token_secret" in changes else "oauth2_client_credentials"
        return {"type": kind, "token_url": f"{self.api.url}/token", "client_id": "app", "secret": "password", **changes}

    def answer(self, call):
        if call.path == "/token":
            current = f"refresh-token-{self.issued}"
            if call.form.get("refresh_token", current) != current:
                return Reply({"error": "invalid_grant", "error_description": str(call.form)}, 400)
            self.issued, self.left = self.issued + 1, self.uses
            tokens = {f"{kind}_token": f"{kind}-token-{self.issued}" for kind in ("access", "refresh")}
            return {**tokens, "expires_in": self.expires_in}
        if call.headers["Authorization"] != f"Bearer access-token-{self.issued}" or not self.left:
            self.refusals += 1
            return Reply({"refused": call.headers["Authorization"]}, 401)
        self.left -= 1
        return {"items": things(20)[int(call.query["offset"]) :][:1], "total": 20}


PAGED = {"paginator": {"type": "offset", "total_path": "total"}, "check_shifts": False}


def test_client_credentials_are_traded_once_for_all_pages_and_resources(api):
    server = OAuth(api)
    config = server.config(scope="read", params={"audience": "things"})
    for resource in api.resources({"name": "a", **PAGED}, {"name": "b", **PAGED}, auth=config):
        assert records(resource) == things(20)
    assert server.issued == 1
    assert api.calls[0].form == {
        "grant_type": "client_credentials",
        "scope": "read",
        "audience": "things",
        "client_id": "app",
        "client_secret": "hunter2-hunter2",
    }


def test_the_client_may_log_in_with_basic_auth(api):
    api.read(client={"auth": OAuth(api).config(client_id="ada", client_auth="basic")}, **PAGED)
    assert api.calls[0].headers["Authorization"] == f"Basic {BASIC}"
    assert api.calls[0].form == {"grant_type": "client_credentials"}


def test_a_token_is_renewed_before_it_expires(api):
    server = OAuth(api, uses=1, expires_in="0")
    assert api.read(client={"auth": server.config(), "concurrency": 1}, **PAGED) == things(20)
    assert (server.issued, server.refusals) == (20, 0)


def test_a_refused_token_is_renewed_once_however_many_threads_held_it(api):
    server = OAuth(api, uses=12)
    assert api.read(client={"auth": server.config(refresh_token_secret="refresh")}, **PAGED) == things(20)
    assert server.issued == 2


def test_a_token_that_is_always_refused_is_a_final_error(api):
    with pytest.raises(al.SourceError, match=r"401.*Bearer \*\*\*") as raised:
        api.read(client={"auth": OAuth(api, uses=0).config()})
    assert not raised.value.retryable


def test_a_rotated_refresh_token_is_saved_though_the_load_fails(api, duck):
    server, vault = OAuth(api, uses=12), dict(SECRETS)
    auth = server.config(refresh_token_secret="refresh", on_rotate=lambda token: vault.update(refresh=token))
    with pytest.raises(al.ConfigError, match="no record has"):
        duck.pipeline(api.resources({"name": "t", "cursor": "typo", **PAGED}, auth=auth)).run(secrets=vault.get)
    assert vault["refresh"] == "refresh-token-2"
    pipeline = duck.pipeline(api.resources({"name": "t", **PAGED}, auth=auth))
    assert pipeline.run(secrets=vault.get)["t"].rows_loaded == 20
    assert leaks(str([duck.rows(f"select * from {table}") for table in duck.tables()])) == []


def test_a_rotated_token_that_nothing_saves_serves_this_process_and_is_explained_to_the_next(api, caplog):
    auth = OAuth(api, uses=12).config(refresh_token_secret="refresh")
    for resource in api.resources({"name": "a", **PAGED}, {"name": "b", **PAGED}, auth=auth, concurrency=1):
        assert records(resource) == things(20)
    assert "Set on_rotate" in caplog.text
    with pytest.raises(al.SourceError, match=r"invalid_grant.*on_rotate") as raised:
        api.read(client={"auth": auth}, **PAGED)
    assert leaks(everything_in(raised.value) + caplog.text) == []


def test_an_optional_token_may_be_absent(api):
    api.read(client={"auth": {"type": "bearer", "secret": "absent", "optional": True}})
    assert "Authorization" not in api.calls[0].headers
    with pytest.raises(al.ConfigError, match="as ABSENT in the environment"):
        api.read(client={"auth": {"type": "bearer", "secret": "absent"}})


@pytest.mark.parametrize(
    ("endpoint", "stored"),
    [
        ({"params": {"api_key": "{secret.password}"}}, "***"),
        ({"json": {"login": {"appid": "{secret.password}"}}}, "***"),
        ({"path": "{secret.password}/things"}, "***"),
        ({"path": "things?token={secret.password}"}, "***"),
        ({"client": {"headers": {"Authorization": "Token {secret.password}"}}}, "***"),
        ({"client": {"auth": {"type": "basic", "username": "{secret.password}"}}}, "***"),
        ({"params": {"account": "{secret.password}"}}, SECRETS["password"]),
    ],
)
def test_a_key_sent_through_a_placeholder_is_masked_in_records_but_an_account_is_data(api, endpoint, stored):
    api.answers([{"echo": SECRETS["password"]}])
    assert api.read(**endpoint) == [{"echo": stored}]


def test_a_placeholder_in_place_of_a_secrets_name_fails_at_definition(api):
    with pytest.raises(al.ConfigError, match="bare name"):
        api.resources("t", auth={"type": "bearer", "secret": "{secret.token}"})
