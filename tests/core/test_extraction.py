"""What happens to records between the resource and the table."""

from contextvars import ContextVar

import pytest

from asset_lib.extract.items import Chunker


def records(data):
    return [record for chunk in Chunker(None).chunks(data) for record in chunk.records()]


@pytest.mark.parametrize("form", [lambda record: record, lambda record: [record]], ids=["dicts", "lists"])
def test_a_resource_may_refill_the_objects_nested_in_a_record(form):
    def read():
        record = {"user": {"tags": []}}
        for number in range(600):
            record["user"]["tags"][:] = [number // 10]
            yield form(record)

    assert records(read()) == [{"user": {"tags": [number // 10]}} for number in range(600)]


def test_an_async_generator_keeps_its_context_variables_between_records():
    page = ContextVar("page")

    async def read():
        token = page.set(7)
        yield {"page": page.get()}
        yield {"page": page.get()}
        page.reset(token)

    assert records(read()) == [{"page": 7}] * 2


@pytest.mark.parametrize(("personal", "other"), [("ip", "zip"), ("dob", "job"), ("age", "page")])
def test_a_short_personal_name_is_not_taken_for_a_misspelling_of_another_word(duck, personal, other):
    duck.load([{other: "a"}], pii={personal: "drop"})
    assert duck.records() == [{other: "a"}]
