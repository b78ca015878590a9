"""Files as people really save them: the same table as the clean file, or a message that names the cause."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asset_lib as al
from asset_lib.destinations.duckdb import version_1
from asset_lib.sources import files
from asset_lib.sources.filesystem import blocks

CLEAN = [
    {"id": 1, "name": "Zoë, Jr", "amount": 1234.5, "day": date(2024, 1, 15), "ok": True},
    {"id": 2, "name": "Bob", "amount": -3.75, "day": date(2024, 2, 1), "ok": False},
]
HEADER = "id,name,amount,day,ok\n"
ROWS = '1,"Zoë, Jr",1234.5,2024-01-15,true\n2,Bob,-3.75,2024-02-01,false\n'
GERMAN = "id;name;amount;day;ok\n1;Zoë, Jr;1.234,5;15.01.2024;TRUE\n2;Bob;-3,75;01.02.2024;FALSE\n"
SHEET = [list(CLEAN[0]), *(list(row.values()) for row in CLEAN)]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.fixture
def load(duck, tmp_path, monkeypatch):
    """Writes a file, loads all those written so far, and returns the records."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()

    def run(name, content, db=duck, **options):
        (tmp_path / "in" / name).write_bytes(content.encode() if isinstance(content, str) else content)
        run.pipeline = db.pipeline(files("in/*", name="t", **options))
        run.pipeline.run()
        return [{name: v for name, v in row.items() if name != "source_file"} for row in db.records()]

    return run


def rejections(load):
    rows = load.pipeline.rejected().to_pylist()
    return sorted((row["reason"], json.loads(row["record"])["raw"]) for row in rows)


def test_codes_and_long_numbers_keep_every_character(load, db):
    assert load("a.csv", "zip,country,acct\n00501,NA,9007199254740993\n10001,FR,\n", db) == [
        {"zip": "00501", "country": "NA", "acct": 9007199254740993},
        {"zip": "10001", "country": "FR"},
    ]


def test_csv_as_people_save_it(load, tmp_path):
    spellings = [
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
        (HEADER + ROWS).replace("\n", "\r").rstrip(),
        "\n" + HEADER + ROWS.replace("\n", "\n\n  \n,,,,\n"),
        (HEADER + ROWS).replace("\n", ",\n"),
        HEADER + ROWS.replace("\n", ",\n"),
        GERMAN,
        "sep=;\n" + GERMAN.replace("1.234", "1\N{NO-BREAK SPACE}234").replace("-3,75", "3,75-"),
        "id\tname\tamount\tday\tok\n1\tZoë, Jr\t1,234.5\t1/15/2024\ttrue\n2\tBob\t(3.75)\t2/1/2024\tfalse\n",
        "id|name|amount|day|ok\n1|Zoë, Jr|1.2345E3|15 Jan 2024|True\n2|Bob| \N{MINUS SIGN}3.75 |2024/02/01|False\n",
        'id, name, amount, day, ok\n1, "Zoë, Jr", 1234.5, "January 15, 2024", true\n2, Bob, -3.75, 1-Feb-2024, false',
        '"id ","name","amount","day","ok"\n"1","Zoë, Jr","1,234.50","2024-01-15","true"\n' + ROWS.split("\n")[1],
    ]
    for number, text in enumerate(spellings):
        (tmp_path / "in" / f"{number}.csv").write_bytes(text.encode())
    assert load("clean.csv", HEADER + ROWS) == CLEAN * (len(spellings) + 1)
    assert rejections(load) == []


def test_workbooks_as_people_save_them(load, tmp_path):
    typed_in = [SHEET[0], ["1", "Zoë, Jr", "1.234,5", "15/01/2024", True], [], SHEET[2]]
    (tmp_path / "in/a.xlsx").write_bytes(workbook(Notes=[["Read me"], ["first"]], Data=typed_in))
    (tmp_path / "in/b.xlsx").write_bytes(workbook(Data=[[], *([None, *row] for row in SHEET)]))
    assert load("clean.xlsx", workbook(Data=SHEET)) == CLEAN * 3


@pytest.mark.parametrize(
    ("name", "content", "message", "options"),
    [
        ("a.csv", "Report\n\n" + HEADER + ROWS, "line 1 names 1 of .*skip_rows=2", {"skip_rows": 2}),
        ("a.csv", "Who,,What,,\n" + HEADER + ROWS, "title above the table.*skip_rows=1", {"skip_rows": 1}),
        ("a.csv", ROWS, "looks like data, not a header", {"header": list(CLEAN[0])}),
        ("a.csv", HEADER + ROWS + "Total,,1230.75,,\n", "line 4 starts with 'Total'", {"totals_row": "skip"}),
        ("a.csv", GERMAN.encode("utf-16"), "not utf-8 text", {"encoding": "utf-16"}),
        ("a.csv", GERMAN.encode("cp1252"), "not utf-8 text", {"encoding": "cp1252"}),
        ("a.xlsx", workbook(Data=[["Report"], [], *SHEET]), "row 3 is the header", {"skip_rows": 2}),
        ("a.xlsx", workbook(Old=SHEET[:2], New=SHEET), "several sheets with data: Old, New", {"sheet": "New"}),
    ],
    ids=range(8),
)
def test_a_message_names_the_cause_and_its_fix_works(load, name, content, message, options):
    with pytest.raises(al.DataError, match=message):
        load(name, content)
    assert load(name, content, **options) == CLEAN


@pytest.mark.parametrize(
    ("content", "options", "value"),
    [
        ("k;v\na;\nb;01/02/2024\n", {"date_order": "dmy"}, date(2024, 2, 1)),
        ("k;v\na;\nb;01/02/2024 1:05 PM\n", {"date_order": "mdy"}, datetime(2024, 1, 2, 13, 5)),
        ("k;v\na;7\nb;1.234\n", {"decimal": ","}, 1234),
        ("k;v\na;7\nb;1.234\n", {"decimal": "."}, 1.234),
        ('k,v\na,7\nb,"1,234"\n', {"decimal": "."}, 1234),
        ('k,v\na,7\nb,"1,2"\n', {"columns": {"v": "text"}}, "1,2"),
    ],
)
def test_what_reads_in_two_ways_is_not_guessed(load, content, options, value):
    with pytest.raises(al.DataError, match=r"in/a.csv, line 3: '.*' in the column 'v' can be read in two ways"):
        load("a.csv", content)
    assert load("a.csv", content, **options)[1]["v"] == value


def test_another_column_settles_the_spelling(load):
    assert load("a.csv", "a;b;c;d\n1.234;2,5;01/02/2024;31/01/2024\n") == [
        {"a": 1234, "b": 2.5, "c": date(2024, 2, 1), "d": date(2024, 1, 31)}
    ]


def test_doubts_that_lose_nothing_are_logged(load, caplog):
    assert load("a.csv", "a,b,c,d\n1.234,1,$5,1/2/24\n2.345,n/a,$6,1/3/24\n")[0] == {
        "a": 1.234,
        "b": "1",
        "c": "$5",
        "d": "1/2/24",
    }
    for part in ("line 2: '1.234' in the column 'a' is read with a decimal point", "line 3: the column 'b'", "'$5'"):
        assert part in caplog.text
    assert "'1/2/24' is not a plain number or a full date" in caplog.text


def test_a_late_value_decides_the_type_of_all_blocks_and_files(load, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    text = "zip,n,long,big\n" + "10001,1,0.5,9007199254740993\n" * 40
    (tmp_path / "in/a.csv").write_text(text)
    records = load("b.csv", text + "00501,2.5,0.1234567890123456789,0.5\n")
    assert records[0] == {"zip": "10001", "n": 1, "long": Decimal("0.5"), "big": 9007199254740993}
    assert records[-1] == {"zip": "00501", "n": 2.5, "long": Decimal("0.1234567890123456789"), "big": Decimal("0.5")}


def test_a_later_file_follows_the_stored_types(load):
    load("a.csv", "zip,n\n00501,1\n")
    assert load("b.csv", "zip,n\n10001,2\n10002,007\n")[1:] == [
        {"zip": "10001", "n": "2"},
        {"zip": "10002", "n": "007"},
    ]


def test_headers_may_change_their_case_from_file_to_file(load, tmp_path):
    (tmp_path / "in/a.csv").write_text("Order ID\n1\n")
    load("b.csv", "order_id\n2\n")
    assert load("c.csv", "ORDER ID\n3\n") == [{"order_id": number} for number in (1, 2, 3)]


def test_declared_columns_decide(load, db):
    columns = {"zip": "text", "price": "decimal(10,2)", "ok": "bool", "day": "date", "doc": "json", "n": "bigint"}
    content = 'ZIP;price;ok;day;doc;n\n10001;1.234,50;1;31.01.2024;"{""a"": 1}";NULL\n10002;1,00;0;45306;;2\n'
    options = {"columns": columns, "null_values": ["NULL"], "contract": {"data_type": "discard_row"}}
    (record,) = load("a.csv", content, db, **options)
    assert json.loads(record.pop("doc")) == {"a": 1}
    assert record == {"zip": "10001", "price": Decimal("1234.50"), "ok": True, "day": date(2024, 1, 31)}
    assert load.pipeline.rejected()["reason"].to_pylist() == ["t.day: expected date, found text"]


def test_columns_with_no_name_or_the_same_name_are_kept(load):
    assert load("a.csv", ",a,a\n0,x,y\n") == [{"column_1": 0, "a": "x", "a_3": "y"}]


def test_malformed_csv_rows_are_rejected_with_their_line(load):
    content = f'id,v\n1,"two\nlines"\n2\n3,a,b\n4,"open\n5,{"x" * 200_000}\n6,"ok"\n7,5" disk\n8,"cut'
    assert [record["id"] for record in load("a.csv", content)] == [1, 5, 6, 7]
    assert rejections(load) == [
        ("in/a.csv, line 10: a quote is not closed", '8,"cut'),
        ("in/a.csv, line 4: 1 field, but the header has 2", "2"),
        ("in/a.csv, line 5: 3 fields, but the header has 2", "3,a,b"),
        ("in/a.csv, line 6: a quoted value goes on after its closing quote", '4,"open'),
    ]


def test_many_malformed_rows_are_all_kept(load):
    assert load("a.csv", "a,b\n1,2\n" + "3\n" * 6000) == [{"a": 1, "b": 2}]
    assert len({reason for reason, _ in rejections(load)}) == 6000


def test_malformed_json_lines_are_rejected_with_their_line(load):
    assert load("a.jsonl", '{"a":1}\n\n{"a":\n[2]\n{"a":3,"a":4}\n{"a":5}{"a":6}\n{"a":7}') == [{"a": 1}, {"a": 7}]
    assert [reason for reason, _ in rejections(load)] == [
        "in/a.jsonl, line 3: not JSON (Expecting value, at column 6)",
        "in/a.jsonl, line 4: a record must be an object, not a list",
        "in/a.jsonl, line 5: the key 'a' comes twice in one object",
        "in/a.jsonl, line 6: not JSON (Extra data, at column 8)",
    ]


def test_json_values_arrive_exactly(load, tmp_path):
    lines = ['{"big":18446744073709551617}', '{"long":0.1234567890123456789}', '{"day":"2024-01-15"}']
    for number, line in enumerate(lines):
        (tmp_path / "in" / f"{number}.jsonl").write_text(line)
    assert load("z.jsonl", '{"at":"2024-01-15T12:00:00+02:00"}') == [
        {"big": 2**64 + 1},
        {"long": Decimal("0.1234567890123456789")},
        {"day": "2024-01-15"},
        {"at": datetime(2024, 1, 15, 10, tzinfo=UTC)},
    ]


def test_a_rejected_json_line_is_kept_as_written(load):
    load("a.jsonl", '{"id":1,"a":1.5,"b":"x"}\n{"a":2}\n', primary_key="id", write_disposition="merge")
    assert load.pipeline.rejected()["record"].to_pylist() == ['{"a": 2, "source_file": "in/a.jsonl"}']


def test_json_documents_stream(load, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 3)
    (tmp_path / "in/a.json").write_bytes('\ufeff[\n {"a": "é"},\n 12.5e3,\n {"a": "b", "a": "c"}\n]\n'.encode())
    (tmp_path / "in/b.json").write_text('{"a": "one"}\n{"a": "two"}')
    assert load("c.jsonl", '[{"a": "x"},\n{"a": "y"}]') == [{"a": a} for a in ("é", "one", "two", "x", "y")]
    assert rejections(load) == [
        ("in/a.json, line 3: a record must be an object, not a number", "12.5e3"),
        ("in/a.json, line 4: the key 'a' comes twice in one object", '{"a": "b", "a": "c"}'),
    ]
    for content, message in (('[{"a": 1},\n{"a": 2}', "line 2.*the file ends"), ('[\n{"a": 1},\n]', "line 3.*comma")):
        with pytest.raises(al.DataError, match=message):
            load("d.json", content)


def test_data_selector_finds_the_records_of_a_large_document(load, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20)
    monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 100)
    content = json.dumps({"other": [1] * 99, "data": {"items": [{"id": n} for n in range(50)], "count": 50}})
    with pytest.raises(al.DataError, match="data_selector"):
        load("a.json", content)
    with pytest.raises(al.DataError, match="Did you mean 'items'"):
        load("a.json", content, data_selector="data.item")
    assert load("a.json", content, data_selector="data.items") == [{"id": n} for n in range(50)]


def test_parquet_keeps_its_types_and_far_times(load, duck):
    fine = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))
    table = pa.table({"price": [Decimal("1.10")], "far": [datetime(9999, 12, 31)], "fine": fine, "xs": [[1, 2]]})
    pq.write_table(table, saved := io.BytesIO(), use_deprecated_int96_timestamps=True)
    (record,) = load("a.parquet", saved.getvalue())
    assert (
        record["price"],
        record["far"],
    ) == (Decimal("1.10"), datetime(9999, 12, 31))
    # DuckDB 1.x keeps nanoseconds as text.
    assert record["fine"].endswith(".123456789") if version_1.is_installed() else record["fine"].nanosecond == 789
    assert duck.column("select value from t__xs order by 1") == [1, 2]


def test_cells_keep_what_the_sheet_shows(load):
    book = openpyxl.Workbook()
    for row in (["zip", "rate", "at"], [501, 1.234, datetime(2024, 1, 15)], [10001, 2, datetime(2024, 1, 15, 9, 30)]):
        book.active.append(row)
    book.active["A2"].number_format = book.active["D2"].number_format = "00000"
    book.save(saved := io.BytesIO())
    assert load("a.xlsx", saved.getvalue())[0] == {"zip": "00501", "rate": 1.234, "at": datetime(2024, 1, 15)}
    with pytest.raises(al.DataError, match="the formula in B2 was saved without its result"):
        load("b.xlsx", workbook(Data=[["a", "b"], [1, "=A2*2"]]))
