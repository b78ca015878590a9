"""Postgres values that readers get wrong: each type, and what its values must be stored as."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

TYPES = (
    "create type mood as enum ('ok', 'sad'); create type pair as (a int, b text);"
    "create domain price as numeric(8,3); create domain tags as text[];"
)
TEXT = "__v_text"
# By Postgres type: our type, then pairs of a literal and its stored value. A tuple is a variant's suffix and value.
CASES = {
    "int2": ("bigint", ("-32768", -32768)),
    "int8": ("bigint", ("9223372036854775807", 2**63 - 1)),
    "float8": ("double", ("0.30000000000000004", 0.1 + 0.2), ("-Infinity", float("-inf")), ("5e-324", 5e-324)),
    "float4": ("double", ("0.1", 0.10000000149011612), ("16777216", 16777216.0)),
    "bool": ("bool", ("true", True), ("false", False)),
    "numeric(38,10)": (
        "decimal(38,10)",
        ("-9999999999999999999999999999.0123456789", Decimal("-9999999999999999999999999999.0123456789")),
        ("NaN", (TEXT, "NaN")),
    ),
    "numeric(38,38)": ("decimal(38,38)", ("-0." + "1" * 38, Decimal("-0." + "1" * 38))),
    "numeric": (
        "decimal(38,13)",
        ("0.1234567890123", Decimal("0.1234567890123")),
        ("1" * 50, (TEXT, "1" * 50)),
        ("Infinity", (TEXT, "Infinity")),
        ("7", Decimal(7)),
    ),
    "numeric(3,-2)": ("decimal(38,9)", ("12300", Decimal(12300))),
    "price": ("decimal(8,3)", ("1.5", Decimal("1.5"))),
    "money": ("decimal(38,9)", ("1234.56", Decimal("1234.56"))),
    "text": ("text", ("2024-03-01T12:00:00Z", "2024-03-01T12:00:00Z")),
    "varchar(9)": ("text", ("名前 \\ 🙂", "名前 \\ 🙂"), ("", "")),
    "char(4)": ("text", ("ab", "ab  ")),
    "uuid": ("text", ("A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
    "bytea": ("binary", ("\\x00ff", b"\0\xff"), ("", b"")),
    "json": ("json", ('{"a": 1, "a": 1e400}', '{"a": 1, "a": 1e400}'), ("null", "null")),
    "jsonb": ("json", ('{"n":0.12345678901234567890123}', '{"n": 0.12345678901234567890123}')),
    "int[]": ("json", ("{{1,2},{3,NULL}}", "[[1,2],[3,null]]"), ("{}", "[]")),
    "numeric[]": ("json", ("{1.10,NaN}", '[1.10,"NaN"]')),
    "timestamptz[]": ("json", ('{infinity,"2024-03-01 12:00+02"}', '["infinity","2024-03-01T10:00:00+00:00"]')),
    "tags": ("json", ('{"a,b","NULL",NULL}', '["a,b","NULL",null]')),
    "pair": ("json", ("(1,x)", '{"a":1,"b":"x"}'), ("(,)", '{"a":null,"b":null}')),
    "timestamptz": (
        "timestamp",
        ("2024-03-01 12:00:00.000001+02", datetime(2024, 3, 1, 10, 0, 0, 1, UTC)),
        ("infinity", (TEXT, "infinity")),
        ("-infinity", (TEXT, "-infinity")),
        ("0044-03-15 00:00Z BC", (TEXT, "0044-03-15 00:00:00+00 BC")),
    ),
    "timestamp": (
        "timestamp_ntz",
        ("9999-12-31 23:59:59.999999", datetime.max),
        ("0001-01-01", datetime.min),
        ("infinity", (TEXT, "infinity")),
        ("294276-01-01", (TEXT, "294276-01-01 00:00:00")),
    ),
    "date": ("date", ("1969-12-31", date(1969, 12, 31)), ("infinity", (TEXT, "infinity"))),
    "time": ("time", ("23:59:59.5", time(23, 59, 59, 500000)), ("24:00", (TEXT, "24:00:00"))),
    "timetz": ("text", ("12:00+05:30", "12:00:00+05:30")),
    "interval": ("text", ("1 month -2 days 0.5 s", "P1M-2DT0.5S")),
    "mood": ("text", ("sad", "sad")),
    "inet": ("text", ("192.0.2.1", "192.0.2.1")),
    "int4range": ("text", ("[1,5]", "[1,6)")),
    "bit(3)": ("text", ("101", "101")),
}
ROWS = 5  # the last is all nulls
CREATE = f"{TYPES} create table t (id int primary key, {', '.join(f'c{n} {type_}' for n, type_ in enumerate(CASES))})"
COLUMNS = {"id": "bigint"} | {f"c{n}": case[0] for n, case in enumerate(CASES.values())}


def insert(row):
    literals = [f"'{pairs[row][0]}'" if row < len(pairs) else "null" for _, *pairs in CASES.values()]
    return f"insert into t values ({row}, {', '.join(literals)});"


def expected(row):
    record = {"id": row}
    for n, (_, *pairs) in enumerate(CASES.values()):
        if row < len(pairs):
            suffix, value = pairs[row][1] if isinstance(pairs[row][1], tuple) else ("", pairs[row][1])
            record[f"c{n}{suffix}"] = value
    return record


def main_types(report):
    """The type of each source column, without variants or our own."""
    (table,) = report.tables.values()
    return {each.name: each.type for each in table.columns if each.name[0] != "_" and "__v_" not in each.name}
