"""Values reach Postgres exactly, whether they go inline or by COPY."""

from decimal import Context, Decimal

import pyarrow as pa
import pytest

from asset_lib.destinations import Rows, destination_from
from asset_lib.destinations.postgres import session as postgres_session
from asset_lib.schema.arrow_types import arrow_type

DAY = 86_400 * 10**6


def decimals(scale):
    digits = [0, 1, -1, 9999, 10**4, 2**32, -(2**32), 2**64, -(2**64), -(2**96), 10**38 - 1, 1 - 10**38]
    return [(value := Decimal(n).scaleb(-scale, Context(38)), f"{value:f}") for n in digits]


CASES = {
    "bigint": [(n, str(n)) for n in (0, -1, 2**63 - 1, -(2**63))],
    "double": [(0.1, "0.1"), (-0.0, "-0"), (5e-324, "5e-324"), (float("nan"), "NaN"), (float("-inf"), "-Infinity")],
    "bool": [(True, "true"), (False, "false")],
    "text": [(text, text) for text in ("", "null", "it's", "\\N", "a\\'; drop --\n", "%s", "😀")],
    "json": [('{"a": 1.10}', '{"a": 1.10}')],
    "binary": [(b"", "\\x"), (b"\0'\xff", "\\x0027ff")],
    "date": [(0, "1970-01-01"), (-719_162, "0001-01-01"), (-719_163, "0001-12-31 BC"), (2_932_897, "10000-01-01")],
    "time": [(0, "00:00:00"), (DAY - 1, "23:59:59.999999")],
    "interval": [(0, "00:00:00"), (-1, "-00:00:00.000001"), (40_000 * DAY + 1, "960000:00:00.000001")],
    "timestamp": [(-1, "1969-12-31 23:59:59.999999+00"), (-719_163 * DAY, "0001-12-31 00:00:00+00 BC")],
    "timestamp_ntz": [(1, "1970-01-01 00:00:00.000001"), (2_932_897 * DAY, "10000-01-01 00:00:00")],
    "decimal(12,10)": [(Decimal("0.0000000001"), "0.0000000001"), (Decimal(0), "0.0000000000")],
    **{f"decimal(38,{scale})": decimals(scale) for scale in (0, 1, 2, 9, 12, 38)},
}


@pytest.mark.parametrize("most_inline", [0, 1000], ids=["copy", "inline"])
@pytest.mark.parametrize("nulls", [0, 1])
def test_every_type(postgres, monkeypatch, most_inline, nulls):
    monkeypatch.setattr(postgres_session, "MOST_INLINE_VALUES", most_inline)
    with destination_from(postgres.url()).write("encoding", []) as session:
        for type_, pairs in CASES.items():
            values, texts = zip(*[(None, None)] * nulls, *pairs, strict=True)
            # Sliced, so that its memory does not start with its first value.
            column = pa.array([values[-1], *values], arrow_type(type_))[1:]
            batch = pa.record_batch({"n": range(len(values)), "v": column, "none": pa.nulls(len(values), column.type)})
            staged = session.stage(Rows({"n": "bigint", "v": type_, "none": type_}, lambda b=batch: iter([b])))
            stored = session.fetch(f"select cast(v as text) from {staged} where none is null order by n")
            assert [text for (text,) in stored] == list(texts), type_
