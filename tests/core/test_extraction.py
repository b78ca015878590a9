"""What happens to records between the resource and the table."""

from contextvars import ContextVar

import pytest

import asset_lib as al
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


@pytest.mark.parametrize("form", [lambda record: record, lambda record: [record]], ids=["dicts", "lists"])
def test_an_object_that_records_share_from_the_start_may_first_change_late(form):
    def read():
        page = {}
        for number in range(3000):
            page["number"] = number // 1000
            yield form({"page": page})

    assert records(read()) == [{"page": {"number": number // 1000}} for number in range(3000)]


@pytest.mark.parametrize("form", [lambda record: record, lambda record: [record]], ids=["dicts", "lists"])
@pytest.mark.parametrize("every", [1, 1000])
def test_refilling_that_begins_late_is_refused(duck, form, every):
    def read():
        yield from ({"user": {"tags": [0]}} for _ in range(5000))
        tags = []
        for number in range(3000):
            tags[:] = [number // every]
            yield form({"user": {"tags": tags}})

    with pytest.raises(al.DataError, match="deepcopy"):
        duck.load(read)


def test_a_map_step_may_change_an_object_that_later_records_share(duck):
    def read():
        yield from ({"n": 0} for _ in range(500))
        shared = {"seen": 0}
        yield from ({"shared": shared} for _ in range(9000))

    def count(record):
        record.get("shared", {"seen": 0})["seen"] += 1
        return record

    assert duck.pipeline(al.resource(read, name="t").add_map(count)).run()["t"].rows_loaded == 9500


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
