"""Which cells are numbers, dates or codes, and which rows are not the table's."""

import io
from datetime import date

import openpyxl
import pytest

import asset_lib as al
from asset_lib.sources.filesystem import blocks
from tests.sources.test_files_formats import load, rejections, workbook  # noqa: F401

# ruff: noqa: F811


def table(columns, delimiter=","):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return "".join(delimiter.join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def by_column(records):
    return {name: [record.get(name) for record in records] for name in records[0]}


def merged(rows, *ranges):
    book = openpyxl.load_workbook(io.BytesIO(workbook(Data=rows)))
    for each in ranges:
        book.active.merge_cells(each)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize(("delimiter", "amounts"), [(",", ["9.5", "1.25"]), (";", ["9,5", "1,25"])])
def test_codes_stay_text_whatever_another_columns_mark(load, monkeypatch, delimiter, amounts):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20)
    codes = {
        "a": ["1.1", "1.10"],
        "b": ["2.10", "2.9"],
        "c": ["12E3", "12000"],
        "d": ["192.168.100.200", "10.100.200.150"],
        "e": ["101,102,103", "104,105"],
        "f": ["+49", "+1"],
        "g": ["+1.5551234567", "+44.2071234567"],
        "app_version": ["1.10", "2.20"],
        "release": ["3.10", "2.7"],
    }
    assert by_column(load("a.csv", table({**codes, "n": amounts}, delimiter))) == {**codes, "n": [9.5, 1.25]}


def test_a_padded_code_beside_decimal_commas(load):
    assert load("a.csv", "part;n\n1.10;0,5\n") == [{"part": "1.10", "n": 0.5}]


def test_numbers_that_are_written_unevenly_stay_numbers(load):
    numbers = {
        "a": ["1.5", "2.50", "3"],
        "b": ["1.5", "1.20", "1.05"],
        "c": ["1.10", "1.20", "1.30"],
        "d": ["1e-05", "2E3", "1"],
        "e": ["+5", "-3", "0"],
        "f": ["+20.50", "+3", "1"],
        "user_id": ["1.0", "2.0", "3.0"],
        "Unit Price": ["4.5", "4.20", "12.99"],
        "amount_eur": ["1e5", "2e6", "300"],
        "change": ["+5", "+3", "0"],
    }
    assert list(by_column(load("a.csv", table(numbers))).values()) == [list(map(float, v)) for v in numbers.values()]


def test_keys_that_differ_only_as_text_are_two_rows_in_any_files(load):
    options = {"primary_key": "k", "write_disposition": "merge"}
    load("a.csv", "k,v\n1.1,a\n", **options)
    assert load("b.csv", "k,v\n1.10,b\n", **options) == [{"k": "1.1", "v": "a"}, {"k": "1.10", "v": "b"}]


def test_a_key_of_doubles_does_not_make_two_keys_one(load):
    options = {"primary_key": "k", "write_disposition": "merge"}
    load("a.csv", "k,v\n2.0,a\n", **options)
    with pytest.raises(al.DataError, match=r"'k' has the value 2.10.*stored as double"):
        load("b.csv", "k,v\n2.1,c\n2.10,d\n", **options)


@pytest.mark.parametrize("block_bytes", [5, 1000])
def test_only_values_that_count_up_are_versions(load, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    numbers = {
        "a": ["3.10", "2.7", "4"],
        "b": ["3.10", "3.1", "12.99"],
        "c": ["4.50", "4.5", "7"],
        "d": ["21.30", "21.4", "21.35"],
        "e": ["52.520", "52.52", "48.85"],
        "f": ["1e5", "2e6", "300"],
        "price": ["2.7", "3.10", "3.11"],
    }
    codes = {"python": ["2.7", "3.10", "3.11"], "go": ["1.2", "1.20", "1.22"]}
    assert by_column(load("a.csv", table(numbers | codes))) == codes | {
        name: list(map(float, values)) for name, values in numbers.items()
    }


def test_amounts_in_two_runs_stay_numbers(load):
    load("a.csv", "a,b,c\n3.10,3.5,3\n4.25,4.25,4\n")
    assert load("b.csv", "a,b,c\n2.7,3.50,7.20\n4,1,7.5\n")[2] == {"a": 2.7, "b": 3.5, "c": 7.2}


def test_versions_do_not_become_one_number_in_a_stored_column(load):
    load("a.csv", "python\n3.8\n")
    with pytest.raises(al.DataError, match=r"'python' has the value 3.10.*full refresh"):
        load("b.csv", "python\n3.9\n3.10\n")


def test_a_key_of_coordinates_holds_numbers(load):
    records = load("a.csv", "lat,lon\n52.50,13.4\n", primary_key=["lat", "lon"], write_disposition="merge")
    assert records == [{"lat": 52.5, "lon": 13.4}]


def test_a_whole_reading_among_readings_shows_no_thousands(load):
    assert by_column(load("a.csv", "k,v\na,1.234\nb,2\n"))["v"] == [1.234, 2]


def test_a_code_does_not_lose_a_zero_in_a_stored_column_of_doubles(load, duck):
    duck.pipeline(al.resource([{"code": 1.2}], name="t")).run()
    assert load("a.csv", "code\n1.3\n") == [{"code": 1.2}, {"code": 1.3}]
    with pytest.raises(al.DataError, match=r"'code' has the value 1.20.*stored as double"):
        load("b.csv", "code\n1.20\n")


@pytest.mark.parametrize("content", ["k,v\na,987\nb,1.234\n", "v\n2.500\n1.234\n"])
def test_a_point_that_may_separate_thousands_is_not_guessed(load, content):
    with pytest.raises(al.DataError, match="can be read in two ways"):
        load("a.csv", content)
    assert load("a.csv", content, decimal=",")[1]["v"] == 1234


@pytest.mark.parametrize("code", ["00501", "12E3", "+4930123"])
def test_a_code_in_a_later_file_is_in_its_column(load, code):
    load("a.csv", "k,n\n10001,1\n")
    assert load("b.csv", f"k,n\n{code},2\n7,3\n") == [{"k": "10001", "n": 1}, {"k": code, "n": 2}, {"k": "7", "n": 3}]


def test_a_declared_number_is_no_code(load):
    assert load("a.csv", "id,n\n1.10,12E3\n", columns={"id": "double", "n": "bigint"}) == [{"id": 1.1, "n": 12000}]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('v,w\n"2,192,098","1,500"\n', [(2192098, 1500)]),
        ("v;w\n1.234.567;1.500\n", [(1234567, 1500)]),
        ('v,w\n"-4,75","995,25"\n"+20,00","12,50"\n', [(-4.75, 995.25), (20, 12.5)]),
        ("v,w\n\uff11\uff12,\uff13\uff0e\uff15\n", [(12, 3.5)]),
        ("v;w\n+20,50;+1.234,50\n", [(20.5, 1234.5)]),
        ("v,w\n02.03.2024,1.2.2024 10:30\n", [(date(2024, 3, 2), "2024-02-01 10:30:00")]),
        ("v;w\n02.03.2024;12.31.2024\n", [(date(2024, 2, 3), date(2024, 12, 31))]),
    ],
)
def test_values_with_one_reading_load(load, content, values):
    records = load("a.csv", content)
    assert [
        (r["v"], str(r["w"]) if isinstance(v[1], str) else r["w"]) for r, v in zip(records, values, strict=True)
    ] == values


def test_a_list_beside_decimal_commas_is_not_taken_for_a_number(load):
    with pytest.raises(al.DataError, match="'1,2' in the column 'tags' can be read in two ways"):
        load("a.csv", 'tags,n\n"1,2","-4,75"\n')


@pytest.mark.parametrize(
    "footer",
    [
        [["Total", 30], ["", ""], ["Source: own figures", ""]],
        [["Total sales", 30], ["Prepared by", "Ada"], [1, "Provisional"], ["* 2 items are estimates", ""]],
        [["Subtotal", 30], ["VAT", 6], ["Total (EUR):", 36]],
    ],
)
@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_totals_above_notes_are_not_loaded(load, monkeypatch, extension, footer):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 10)
    rows = [["item", "n"], ["a", 10], ["b", 20], *footer]
    content = workbook(Data=rows) if extension == "xlsx" else "".join(f"{a},{b}\n" for a, b in rows)
    with pytest.raises(al.DataError, match=r"(line|row) 4 starts with '(Total|Subtotal).*totals_row='skip'"):
        load(f"a.{extension}", content)
    assert load(f"a.{extension}", content, totals_row="skip") == [{"item": "a", "n": 10}, {"item": "b", "n": 20}]


def test_subtotals_are_not_loaded(load):
    rows = [["who", "n"], ["a", 0.1], ["b", 0.2], ["North Total", 0.1 + 0.2], ["c", 4], ["South Total", 4], ["d", 1]]
    with pytest.raises(al.DataError, match="row 4 starts with 'North Total'"):
        load("a.xlsx", workbook(Data=rows))
    content = workbook(Data=[*rows, ["Grand Total", 5.3]])
    assert by_column(load("a.xlsx", content, totals_row="skip"))["who"] == list("abcd")


def lines(text):
    return text.replace(" / ", "\n") + "\n"


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ("who,n / a,10 / b,20 / All regions,30", "ab"),
        ("who,n / a,10 / All regions,10", "a"),
        ("who,n / a,10 / b,20 / ,30 / Source: own figures,", "ab"),
        ("who,n / a,120 / b,85 / World,205", "ab"),
        ("who,n / World,205 / a,120 / b,85", "ab"),
        ("who,n / a,$1.50 / b,$2.25 / ,$3.75", "ab"),
        ("who,share / a,33.3 / b,33.3 / c,33.3 / ,100.0", "abc"),
        ("year,who,n / 2024,a,1 / 2024,b,2 / 2024,,3", "ab"),
        ("day,who,n / 2024-01-01,a,1 / 2024-01-02,b,2 / January,,3", "ab"),
        ("who,n / a,137 / b,284 / EU,421", "ab"),
        ("who,x,y / a,12,7 / b,19,16 / EU,31,23", "ab"),
        ("who,n,of,to / a,10,33%,1% / b,20,67%,2% / ,30,100%,3%", "ab"),
        ("n,who / 10,a / 20,b / 30,Total", "ab"),
        ("id,who,n / 0,US,1011 / 1,a,301 / 2,b,95 / 4,c,210 / 5,d,155 / 6,e,250", "abcde"),
        ("who;n;mean / a;1.200,50;2,5 / b;85,25;3,5 / Welt;1.285,75;3,0", "ab"),
        ("who,n / a,1 / b,2 / ,3 / c,4 / d,5 / ,9 / ,12", "abcd"),
        ("who,n / a,1 / X Total,1 / b,2 / Y Total,2 / EU Total,3 / c,4 / Z Total,4 / ,7", "abc"),
        ("area,who,n / X,a,1 / X,b,2 / X,Total,3 / Y,c,4 / Y,Total,4", "abc"),
        ("who,n / a,10 / b,20 / c,30 / Total,60", "abc"),
    ],
)
def test_totals_are_found_by_their_sums(load, content, kept):
    with pytest.raises(al.DataError, match="totals_row='skip'"):
        load("a.csv", lines(content))
    assert by_column(load("a.csv", lines(content), totals_row="skip"))["who"] == list(kept)


@pytest.mark.parametrize(
    "content",
    [
        "n / 1 / 2 / 3",
        "who,n / a,2 / b,3 / c,5",
        "who,n / a,30 / b,20 / c,10",
        "n,who,a,b / 1,x,10,100 / 2,y,20,200 / 3,,30,300",
        "day,n / 2024-01-01,120 / 2024-01-02,85 / 2024-01-03,205",
        "who,n / a,0 / b,19.99 / c,19.99",
        "who,n / a,5000 / b,1 / ,5000",
        "who,n / a,5 / ,7 / b,1 / ,13",
        "fruit,n / apple,12 / pear,19 / plum,31",
        "browser,share / a,50 / b,25 / c,15 / d,7 / e,3",
        "day,text,n / 2024-01-01,Invoice,1200.51 / 2024-01-05,Invoice,85.25 / 2024-01-31,Payment,1285.76",
        "day;text;n / 21.01.2024;Invoice;1219,99 / 22.01.2024;Payment;1000 / 23.01.2024;Payment;219,99",
        "text,day,n / a,2024-01-01,10 / b,2024-01-11,20 / ,2024-01-22,30",
        "day,who,n / 2024-01-01,a,10 / 2024-01-11,b,20 / pending,c,30",
        "year,n / 2021,137 / 2022,284 / 2023,421",
        "item,qty,price,amount / a,4,9.99,39.96 / b,5,9.99,49.95 / c,9,9.99,89.91",
        "who,q1,q2,comment / a,1,2,fine / b,3,2,ok / c,4,5,all good",
        "who,q1,q2 / a,1,2 / b,3,2 / ,4,1",
        "n,name / 1,Shell / 2,BP / 3,Total Energies",
        "id,metric,value / 1,orders,12 / 2,refunds,1 / 3,order total,940 / 4,visits,7",
    ],
)
def test_rows_that_add_up_by_chance_are_loaded(load, content):
    assert len(load("a.csv", lines(content))) == content.count(" / ")


@pytest.mark.parametrize("subtotals", [False, True])
def test_totals_of_a_table_of_many_blocks(load, monkeypatch, subtotals):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 300)
    content = "who,n\n"
    for group in range(4):
        content += "".join(f"x,{n - 20.25}\n" for n in range(100)) + (f"{group} Total,2925\n" if subtotals else "")
    content += "Europe,11700\n"
    with pytest.raises(al.DataError, match="line 102 starts with" if subtotals else "line 402 holds the sum"):
        load("a.csv", content)
    assert by_column(load("a.csv", content, totals_row="skip"))["who"] == ["x"] * 400


def test_a_total_above_a_table_of_many_blocks(load, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    content = "who,n\nWorld,4950\n" + "".join(f"c{n},{n}\n" for n in range(100))
    with pytest.raises(al.DataError, match=r"line 2 holds the sums of the rows below it.*skip_rows=2"):
        load("a.csv", content)
    assert sum(by_column(load("a.csv", content, skip_rows=2, header=["who", "n"]))["n"]) == 4950


def test_rows_that_only_resemble_a_footer_are_loaded(load):
    records = load("a.csv", "name,n\nTotal,1\nb,2\nTotal Energies,4\nA long name here,\n")
    assert [record["name"] for record in records] == ["Total", "b", "Total Energies", "A long name here"]


def test_a_note_under_the_table_is_rejected(load):
    assert load("a.xlsx", merged([["id", "n"], [1, 2], ["All figures are net"]], "A3:B3")) == [{"id": 1, "n": 2}]
    assert rejections(load) == [("in/a.xlsx, row 3: a note under the table, not a row of it", "All figures are net")]


def test_a_merged_label_is_repeated_and_a_merged_amount_is_not_guessed(load):
    rows = [["region", "year", "Order ID", "Rate", "fee", "n"], ["north", 2024, 7, 0.5, 9, 1]]
    rows += [[None, None, None, None, None, 2], ["tall", 2025, 8, 1, 1], []]
    content = merged(rows, *(f"{c}2:{c}3" for c in "ABCDE"), *(f"{c}4:{c}5" for c in "ABCDE"))
    with pytest.raises(al.DataError, match=r"row 3: a number in the column 'Rate' is merged.*repeat_merged=\['Rate'\]"):
        load("a.xlsx", content)
    assert by_column(load("a.xlsx", content, repeat_merged=["rate"])) == {
        "region": ["north", "north", "tall"],
        "year": [2024, 2024, 2025],
        "order_id": [7, 7, 8],
        "rate": [0.5, 0.5, 1],
        "fee": [9, None, 1],
        "n": [1, 2, None],
    }


def test_a_merged_number_of_a_group_is_repeated(load):
    content = merged([["#", "Invoice Number", "n"], [1, 1001, 5], [None, None, 6]], "A2:A3", "B2:B3")
    assert [list(record.values()) for record in load("a.xlsx", content)] == [[1, 1001, 5], [1, 1001, 6]]


def test_an_amount_that_is_merged_sideways_counts_once(load):
    content = merged([["who", "a", "b"], ["x", 1, 2], ["y", 30]], "B3:C3")
    assert load("a.xlsx", content, repeat_merged=[])[1] == {"who": "y", "a": 30}


@pytest.mark.parametrize(
    ("rows", "ranges"),
    [
        ([["Report"], ["id", "x", "y"]], ["A1:C1"]),
        ([["id", "Place"], [None, "x", "y"]], ["A1:A2", "B1:C1"]),
        ([["Who", "Place"], ["id", "x", "y"]], ["B1:C1"]),
    ],
)
def test_a_merged_title_or_group_is_not_the_header(load, rows, ranges):
    content = merged([*rows, [1, 2, 3]], *ranges)
    with pytest.raises(al.DataError, match="skip_rows=1"):
        load("a.xlsx", content)
    assert load("a.xlsx", content, skip_rows=1) == [{"id": 1, "x": 2, "y": 3}]


def test_a_row_of_units_is_not_data(load):
    content = "name,weight,size\n,kg,\na,1,2\nb,3,4\n"
    with pytest.raises(al.DataError, match=r"line 2 has words above columns of numbers.*skip_rows=2 and name"):
        load("a.csv", content)
    assert by_column(load("a.csv", content, skip_rows=2, header=["name", "kg", "size"]))["kg"] == [1, 3]


def test_a_first_row_with_no_values_is_data(load):
    assert len(load("a.csv", "name,weight,size\nx,n/a,NULL\na,1,2\nb,3,4\n")) == 3


def test_a_very_wide_file_is_refused_by_its_header(load):
    with pytest.raises(al.DataError, match=r"in/a.csv, line 1 has 200000 columns, and at most 5000"):
        load("a.csv", ";".join(f"c{n}" for n in range(200_000)) + "\n" + "1;" * 200_000)


def test_a_name_that_is_merged_downwards_shows_a_header_of_two_rows(load):
    with pytest.raises(al.DataError, match="row 1 has merged cells"):
        load("a.xlsx", merged([["region", "sales"], [None, "EUR"], ["north", 1], ["south", 2]], "A1:A2"))
