"""Reading a block with Arrow, and where blocks end, never changes a result."""

import io
import json
import logging
import os
import random
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest

import asset_lib as al
from asset_lib.definitions.context import WrongGuess
from asset_lib.destinations import Capabilities
from asset_lib.normalize.chunks import Columns, Records
from asset_lib.normalize.flatten import Flattener
from asset_lib.schema.types import ISO
from asset_lib.sources import files
from asset_lib.sources.filesystem import blocks, codes, csv_file, profile, reader
from asset_lib.sources.filesystem.json_lines import read_lines
from asset_lib.sources.filesystem.type_inference import TypeInference

SEED = 0
JSON_VALUES = [
    ["1", "-7", "0", "-0", "9007199254740993", "9223372036854775807"],
    ["1.5", "10.0", "-0.0", "2.00", "0.30000000000000004", "1.2345678901234567e-05"],
    ["1.5", "10", "-3", "0.8444218515250481", "1e-7"],
    ['"a"', '""', '"é\\u00e9\\n"', '"1.0,"', '"x: 0.12345678901234567890"', '"\\u0000"'],
    ['"2024-01-15"', '"2024-01-15T10:00:00+02:00"', '"2024-01-15 10:00:00"'],
    ["true", "false"],
    ["[]", "[1,2]", "[null,3]", "[1.5,2]", "[null]"],
    ["{}", '{"p":1}', '{"p":2.5,"q":[{"r":"2024-01-15"},null,{}]}', '{"q":[{"s":[[1],[]]}]}'],
]
JSON_ODDITIES = [
    *("18446744073709551617", "9223372036854775808", "0.1234567890123456789", "0.10000000000000001", "1e999"),
    *("1e-999", "3e-324", "1E2", "1.0 ", "1.00000000000000000001", "1.2345678901234567891e5", "9007199254740993.0"),
    *("NaN", "Inf", "-Infinity", "01", "1.", "tru", '"\\ud800"', '"\\udc00"', '"a\tb"', '"\\x"', '1,"a":2', "[1,]"),
    *('1}{"a":2', "1\n", "1\r", '{"a":1}\n', '{"1.0,":1}', '[1,"a"]', "[" * 40 + "]" * 40),
]
CSV_VALUES = [
    ["1", "-20", "0", "9007199254740993"],
    ["1.5", "-0.25", "7", "1e-05", "0.8444218515250481", "1.250"],
    ["1.234", "12"],
    ['"1,5"', '"1.234,5"', "3"],
    ["2024-01-15", "2024-02-01"],
    ["01/02/2024", "03/03/2024", "01/02/2024", "13/02/2024"],
    ["2024-01-15T10:00:00Z", "2024-01-15 10:00:00+02:00"],
    ["true", "False"],
    ["a", '"b;c"', '"two\nlines"', '"say ""hi"""', '"\r\n"', "é", "NA"],
]
CSV_ODDITIES = [
    *("007", "-01.5", "0x1F", "+5", "1.", ".5", "-", "1-2", "1e5", "1e999", " 4 ", " ", '""', "2024-02-30", "1/2"),
    *("18446744073709551617", "0.1234567890123456789", '5" disk', '"open', '"a"b', "x;y", "\n", "\r", "\ufeffa", "\0"),
    *("1_000", "-0", "-0.0", "9223372036854775808", "nan", "TRUE"),
]


def random_rows(chance, kinds, oddities, empty):
    columns, odd = chance.choices(kinds, k=chance.randint(1, 3)), chance.choice([0, 0.03, 0.15])
    return [
        [chance.choice(oddities if chance.random() < odd else [*values, empty]) for values in columns]
        for _ in range(chance.randint(1, 12))
    ]


def flattened(items):
    """Each value with its row, path and kind; the paths that were seen; and what was rejected."""
    found, paths, rejected, rows = [], set(), [], 0
    for item in filter(None, items):
        if isinstance(item, al.Unreadable):
            rejected.append(item)
            continue
        chunk = Records(item) if isinstance(item, list) else item
        for table, frame in Flattener((), None, Capabilities()).flatten(chunk).items():
            roots = (frame.roots + rows).tolist()
            found += [(root, table, (), "row", "") for root in roots]
            seen = [(table, path) for path in frame.paths] + [(table[:-1], path) for path in table[-1:]]
            paths |= {(where, path[:length]) for where, path in seen for length in range(1, len(path) + 1)}
            for (path, kind), array in frame.values.items():
                kind = "text" if kind.startswith(ISO) else kind.partition("(")[0]
                values = [v.normalize() if isinstance(v, Decimal) else v for v in array.to_pylist()]
                found += [(r, table, path, kind, repr(v)) for r, v in zip(roots, values, strict=True) if v is not None]
        rows += len(chunk)
    return sorted(found, key=lambda each: each[:4]), paths, rejected


def test_json_lines(monkeypatch):
    chance, routes = random.Random(SEED), Counter()
    for _ in range(400):
        lines = [
            "{" + ",".join(f'"{key}":{v}' for key, v in zip("abc", row, strict=False) if chance.random() < 0.9) + "}"
            for row in random_rows(chance, JSON_VALUES, JSON_ODDITIES, "null")
        ]
        data = chance.choice(["\n", "\r\n", "\n\n"]).join(lines).encode()
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 20)
        plain = list(read_lines(io.BytesIO(data), "f", columnar=False))
        monkeypatch.setattr(blocks, "BLOCK_BYTES", chance.choice([90, 1 << 20]))
        fast = list(read_lines(io.BytesIO(data), "f", columnar=True))
        routes.update(isinstance(item, Columns) for item in fast if not isinstance(item, al.Unreadable))
        assert flattened(fast) == flattened(plain), data
    assert routes[True] > routes[False] > 50


def read_csv(data, options):
    resource = files("f", name="t", delimiter=";", skip_rows=0, **options)
    inference = TypeInference(resource, resource.settings, {}, logging.getLogger("test"))
    rejected = []
    for item in csv_file.read_csv(io.BytesIO(data), "f", resource.settings, inference):
        (rejected.append if isinstance(item, al.Unreadable) else inference.add)(item)
    try:
        return flattened([*rejected, *(columns for _, columns in inference.typed())])
    except al.DataError as error:
        return str(error)


def test_csv(monkeypatch):
    chance, with_arrow, arrow_reader = random.Random(SEED), [], csv_file.pa_csv.read_csv
    monkeypatch.setattr(csv_file.pa_csv, "read_csv", lambda *given: with_arrow.append(1) or arrow_reader(*given))
    for _ in range(150):
        rows = random_rows(chance, CSV_VALUES, CSV_ODDITIES, "")
        data = chance.choice(["\n", "\r\n"]).join(map(";".join, ["abc"[: len(rows[0])], *rows])).encode()
        declared = {"columns": {"a": chance.choice(["double", "date", "bigint"])}}
        options = chance.choice([{}, {}, {"decimal": ",", "date_order": "dmy"}, declared])
        with monkeypatch.context() as patch:
            patch.setattr(csv_file._Reader, "_regular_end", lambda self, data: 0)
            patch.setattr(profile, "_plain_profile", lambda *given: None)
            patch.setattr(profile.Profile, "is_text", False)
            plain = read_csv(data, options)
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "BLOCK_BYTES", chance.choice([25, 1 << 20]))
            assert read_csv(data, options) == plain, (data, options)
    assert len(with_arrow) > 150


@pytest.mark.parametrize(
    ("name", "data"),
    [("f.csv", b"a,b\n" + b"1,x\n" * 70_000), ("f.jsonl", b'{"a":1}\n' * 300), ("f.jsonl", b'[{"a":1}]')],
    ids=["csv", "lines", "array"],
)
def test_a_digest_taken_while_reading_is_that_of_the_whole_file(duck, tmp_path, monkeypatch, name, data):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 5000)
    (tmp_path / name).write_bytes(data)
    pipeline = duck.pipeline(files(tmp_path / name, name="t", on_overwrite="replace"))
    assert pipeline.run()["t"].rows_read
    os.utime(tmp_path / name, (1, 1))
    assert pipeline.run()["t"].rows_read == 0
    (tmp_path / name).write_bytes(b"2".join(data.rsplit(b"1", 1)))
    assert pipeline.run()["t"].rows_read


def surveyed(texts, options, stored, guess):
    resource = files("f", name="t", delimiter=";", skip_rows=0, **options)
    inference, items = (
        TypeInference(resource, resource.settings, stored := dict(stored), logging.getLogger("test"), guess=guess),
        [],
    )
    try:
        for name, data in texts.items():
            for item in csv_file.read_csv(io.BytesIO(data), name, resource.settings, inference):
                items.append(item if isinstance(item, al.Unreadable) else inference.add(item))
        early = any(isinstance(item, Columns) for item in items)
        return (flattened([*items, *(columns for _, columns in inference.typed())]), stored), early
    except al.DataError as error:
        return str(error), False


def test_csv_typed_by_a_guess(monkeypatch):
    chance, routes = random.Random(SEED), Counter()
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 25)
    for _ in range(500):
        rows = random_rows(chance, CSV_VALUES + [["1", "2"], ["1.5", "2"]] * 4, CSV_ODDITIES, "")
        cut, header = chance.choice([99, 3]), "abc"[: len(rows[0])]
        texts = {
            n: "\n".join(map(";".join, [header, *part])).encode() for n, part in (("f", rows[:cut]), ("g", rows[cut:]))
        }
        known = {"a": chance.choice(["double", "date", "bigint", "text", "bool", "timestamp", "decimal(38,2)"])}
        options, stored = chance.choice(
            [({}, {}), ({}, {}), ({"decimal": ","}, {}), ({"columns": known}, {}), ({}, known)]
        )
        try:
            result, early = surveyed(texts, options, stored, guess=True)
        except WrongGuess:
            routes["again"] += 1
            continue
        routes[early] += 1
        assert result == surveyed(texts, options, stored, guess=False)[0], (texts, options, stored)
    assert min(routes[True], routes[False], routes["again"]) > 50, routes


@pytest.mark.parametrize(("last", "read_again"), [("7", False), ("7.5", True), ("00501", True), (" 7", True)])
def test_a_load_whose_last_cell_proves_the_guess_wrong(duck, tmp_path, monkeypatch, caplog, last, read_again):
    def stored():
        db = duck.fresh()
        report = db.pipeline(files(path, name="t", cursor="id")).run()["t"]
        return (
            db.records(),
            report.rows_read,
            report.rows_rejected,
            report.cursor,
            list(map(str, report.schema_changes)),
        )

    path = tmp_path / "f.csv"
    path.write_text("id,n\n" + "".join(f"{n},{n}\n" for n in range(300)) + f"1,2,3\n300,{last}\n")
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    plain = stored()
    monkeypatch.setattr(reader, "GUESSED_BYTES", 0)
    with caplog.at_level("INFO"):
        assert stored() == plain
    assert plain[1:4] == (302, 1, 300)
    assert ("so it is read again" in caplog.text) == read_again


def test_a_cursor_is_not_refused_for_what_it_was_guessed_to_be(duck, tmp_path, monkeypatch):
    (tmp_path / "f.csv").write_text("A,b\n" + "true,1\n" * 40 + "x,1\n")
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 50)
    monkeypatch.setattr(reader, "GUESSED_BYTES", 0)
    assert duck.pipeline(files(tmp_path / "f.csv", name="t", cursor="a")).run()["t"].cursor == "x"


def test_keys_that_are_data_are_kept_from_arrow():
    record = {"items": [{f"key{number}": 1} for number in range(40_000)]}
    assert list(read_lines(io.BytesIO(json.dumps(record).encode()), "f", columnar=True)) == [[record]]


def test_amounts_are_told_from_codes_by_their_first_values(monkeypatch):
    monkeypatch.setattr(codes.pc, "unique", None)
    amounts = pa.array([f"{cents / 100}" for cents in range(100, 5000)])
    assert codes.code_evidence(amounts, identifier=False).quantity


def test_bytes_that_are_not_utf8_are_found_past_the_head_of_a_file(duck, tmp_path):
    (tmp_path / "f.csv").write_bytes(b"a,b\n" + b"1,x\n" * 70_000 + b"2,x\xed\xa0\x80\n" + b"3,x\n" * 1000)
    with pytest.raises(al.DataError, match="is not utf-8 text"):
        duck.pipeline(files(tmp_path / "f.csv", name="t")).run()
