"""Two spellings of a name are one column, until they meet in a record."""

import pyarrow as pa
import pytest

import asset_lib as al

FROZEN = al.Contract(tables="freeze", columns="freeze", data_type="freeze")


def test_a_respelt_field_keeps_its_column_under_any_contract(db):
    db.load([{"firstName": "Ann", "buyer__city": "Oslo"}], contract=FROZEN)
    report = db.load([{"first_name": "Bo", "Buyer": {"city": "Lima"}}, {"First Name": "Cy"}], contract=FROZEN)
    assert db.rows("select first_name, buyer__city from t order by 1") == [
        ("Ann", "Oslo"),
        ("Bo", "Lima"),
        ("Cy", None),
    ]
    assert report.schema_changes == []


@pytest.mark.parametrize("together", [True, False])
def test_a_respelt_list_keeps_its_table(db, together):
    records = [
        {"id": 1, "lineItems": [{"itemNo": 1, "subParts": [1, 2]}]},
        {"id": 2, "line_items": [{"item_no": 2, "sub_parts": [3]}, {"item_no": 3, "subParts": [4]}]},
    ]
    for part in [records] if together else [records[:1], records[1:]]:
        db.load(part)
    db.load([{"id": 3, "LineItems": [{"ItemNo": 4, "SubParts": [5]}]}])
    assert db.rows(
        "select id, item_no, value from t join t__line_items i on i._al_parent_id = t._al_id "
        "join t__line_items__sub_parts p on p._al_parent_id = i._al_id order by 3"
    ) == [(1, 1, 1), (1, 1, 2), (2, 2, 3), (2, 3, 4), (3, 4, 5)]


@pytest.mark.parametrize("form", [list, pa.Table.from_pylist])
def test_spellings_that_meet_keep_a_column_each_from_then_on(duck, form):
    duck.load(form([{"userId": 1, "user_id": None}, {"userId": None, "user_id": 2}]))
    duck.load([{"userId": 3}, {"user_id": 4}])
    names = [name for record in duck.records() for name in record]
    assert names[0] == names[2] != names[1] == names[3] == "user_id"


@pytest.mark.parametrize("record", [{"aB": [1], "a_b": [2]}, {"a": {"b": [1]}, "a__b": [2]}])
def test_lists_that_meet_keep_a_table_each(duck, record):
    children = [name for name in duck.load([record]).tables if name != "t"]
    assert [duck.records(name) for name in children] == [[{"value": 1}], [{"value": 2}]]


def test_names_that_differ_in_a_sign_are_different_fields(duck):
    duck.load([{"C": 1}, {"C#": 2}, {"C++": 3}, {"C-": 4}])
    assert len({name for record in duck.records() for name in record}) == 4


def test_a_respelt_key_cursor_and_patch_carry_on(db):
    options = {"write_disposition": "merge", "primary_key": "user_id", "cursor": "changed_at", "keep_omitted": True}
    db.load([{"userId": 1, "changedAt": 1, "firstName": "Ann", "homeTown": {"name": "Oslo"}, "age": 30}], **options)
    db.load([{"user_id": 1, "changed_at": 2, "first_name": "Anna", "home_town": None}], **options)
    assert db.records() == [{"user_id": 1, "changed_at": 2, "first_name": "Anna", "age": 30}]


def test_a_respelt_record_is_rejected_as_it_came(duck):
    duck.load([{"firstName": "Ann"}])
    report = duck.load([{"first_name": "Bo", "new": 1}, {"first_name": "Cy"}], contract={"columns": "discard_row"})
    assert (report.rows_rejected, duck.column("select first_name from t order by 1")) == (1, ["Ann", "Cy"])
    assert "first_name" in duck.value("select record from _al_rejected")


def test_a_key_cursor_and_delete_flag_may_be_respelt_within_a_run(duck):
    options = {"write_disposition": "merge", "primary_key": "user_id", "cursor": "rev_no", "delete_flag": "is_gone"}
    before = [{"userId": number, "revNo": 1, "isGone": False} for number in (1, 2)]
    report = duck.load([*before, {"user_id": 1, "rev_no": 2, "is_gone": True}, {"user_id": 3, "rev_no": 2}], **options)
    assert (duck.column("select user_id from t order by 1"), report.rows_rejected) == ([2, 3], 0)


def test_another_field_spelt_like_the_key_does_not_stand_in_for_it(duck):
    duck.load([{"id": 1, "ID": 7}], write_disposition="merge", primary_key="id")
    with pytest.raises(al.DataError, match="in place of the key"):
        duck.load([{"id": 2}, {"ID": 8}], write_disposition="merge", primary_key="id")
    with pytest.raises(al.DataError, match="No record has 'id', and 'ID' is another field"):
        duck.load([{"ID": 8}], write_disposition="merge", primary_key="id")


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("form", [lambda n: n, lambda n: [n], lambda n: [{"x": n}]], ids=["field", "list", "objects"])
def test_spellings_that_share_stored_values_are_not_parted(db, form, together):
    records = [{"userId": form(1)}, {"user_id": form(2)}]
    for part in [records] if together else [records[:1], records[1:]]:
        db.load(part)
    both = {"userId": form(3), "user_id": form(4)}
    with pytest.raises(al.DataError, match=r"'user_?[iI]d' and 'user_?[iI]d'.*add_map.*full refresh"):
        db.load([both])
    assert len(db.records()) == 2
    assert db.load([*records, both], full_refresh=True).rows_loaded == 3


def test_spellings_that_share_a_column_keep_it_while_they_agree(db):
    db.load([{"userId": 1}, {"user_id": 2}])
    db.load([{"userId": 3, "user_id": 3}, {"userId": 4, "user_id": None}, {"userId": None, "user_id": 5}])
    db.load([{"userId": 6, "UserID": 60}])
    db.load([{"userId": 7}])
    assert db.column("select user_id from t order by 1") == [1, 2, 3, 4, 5, 6, 7]


def test_a_replace_may_part_the_spellings_of_its_old_rows(db):
    db.load([{"userId": 1}, {"user_id": 2}], write_disposition="replace")
    db.load([{"userId": 3, "user_id": 4}], write_disposition="replace")
    db.load([{"userId": 5, "user_id": 6}])
    assert [sorted(record.values()) for record in db.records()] == [[3, 4], [5, 6]]
