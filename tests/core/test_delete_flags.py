from datetime import UTC, date, datetime

import pytest

import asset_lib as al

FEED = {"write_disposition": "merge", "primary_key": "id", "delete_flag": "gone"}
DELETED = [
    *(True, 1, -1, 1709254800, "1", "Y", "yes", "TRUE", "t", "D", "deleted", b"\x01", "1 Mar 2024", "March 1, 2024"),
    *("2024-03-01", "2024-03-01 10:00:00.9999", "01.03.2024", "Fri, 01 Mar 2024 10:00:00 GMT", date(2024, 3, 1)),
]
KEPT = [
    *(None, False, 0, 0.0, float("nan"), "", " ", "0", "0.0", "N", "False", "off", b"\x00"),
    *("NULL", "None", "\\N", "NaT", "n/a", "-", "infinity", "active", "I", "update"),
    *(99991231, "19000101", -62135596800000, "4712-12-31", "Jan 1, 1900", "Jan 1, 1970"),
    *("0000-00-00", "0000-00-00 00:00:00", "0001-01-01T00:00:00Z", "1970-01-01T01:00:00+01:00", "1900-01-01"),
    *("12/31/9999", "01/01/1970 00:00", "9999-12-31T23:59:59Z", date.max, datetime.fromtimestamp(0, UTC)),
]


def test_a_flag_deletes_only_where_it_says_yes_or_gives_a_real_time(duck):
    flags = [*KEPT, *DELETED]
    duck.load([{"id": number, "gone": flag} for number, flag in enumerate(flags)], **FEED)
    assert duck.column("select id from t order by id") == list(range(len(KEPT)))


def test_a_column_of_zero_times_deletes_nothing(duck):
    duck.load([{"id": 1, "gone": "0001-01-01T00:00:00Z"}, {"id": 2, "gone": "2024-03-01T00:00:00Z"}], **FEED)
    assert duck.column("select id from t") == [1]


def test_a_word_that_is_neither_yes_nor_no_is_refused(duck):
    duck.load([{"id": 1}], **FEED)
    with pytest.raises(al.DataError, match=r"delete_flag='gone' holds 'pending'.*add_map"):
        duck.load([{"id": 1, "gone": "pending"}], **FEED)
    assert duck.column("select id from t") == [1]
