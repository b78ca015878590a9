import logging
import traceback
from urllib.parse import quote

import pytest

import asset_lib as al
from asset_lib.testing.warehouse import Warehouse

# Each is made of these two words, so that showing a part of one counts too.
WORDS = ("zebra", "quartz")
PASSWORDS = [f"zebra{middle}quartz" for middle in ("", "@", "/", "%", ":", "?", "#", " ", "&", "é", "'", "@/%:?x=")]
FORMS = {
    "plain": lambda user, password, place: f"postgresql://{user}:{password}@{place}",
    "escaped": lambda user, password, place: f"postgresql://{user}:{quote(password, safe='')}@{place}",
    "option": lambda user, password, place: f"postgresql://{user}@{place}?password={quote(password, safe='')}",
    "plain-option": lambda user, password, place: f"postgresql://{place}?user={user}&password={password}",
}


def chain(error):
    """Hosts print `__context__` even where it is suppressed."""
    linked = (error.__cause__, error.__context__)
    return [error, *(each for link in linked if link for each in chain(link))]


@pytest.mark.parametrize("form", FORMS)
def test_a_wrong_password_is_final_and_never_shown(postgres, form, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    for password in PASSWORDS:
        url = FORMS[form]("loader", password, f"127.0.0.1:{postgres.port}/postgres")
        pipeline = Warehouse(url, "raw").pipeline(al.resource([{"n": 1}], name="t"))
        shown = [repr(pipeline), repr(vars(pipeline.destination))]
        for call, arguments in ((pipeline.run, ()), (pipeline.query, ("select 1",))):
            with pytest.raises(al.Error) as failure:
                call(*arguments)
            assert not failure.value.retryable, password
            assert "authentication failed" in str(failure.value), password
            for error in chain(failure.value):
                shown += [repr(error), *traceback.format_exception(error)]
                shown.append(repr(getattr(getattr(error, "pgconn", None), "password", None)))
        text = "".join([*shown, caplog.text, *capfd.readouterr()])
        assert [word for word in WORDS if word in text] == [], password


@pytest.mark.parametrize("form", FORMS)
def test_a_right_password_may_hold_any_character(postgres, form):
    user = f"user_{form.replace('-', '_')}"
    postgres.execute(f"create role {user} login")
    for password in PASSWORDS:
        postgres.execute(f"alter role {user} password $${password}$$")
        db = Warehouse(FORMS[form](user, password, f"127.0.0.1:{postgres.port}/postgres"), "raw")
        assert db.value("select current_user") == user
        assert db.pipeline().loads().num_rows == 0
