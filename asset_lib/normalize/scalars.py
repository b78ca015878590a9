"""Python values to Arrow arrays, always with an explicit type, since Arrow's inference changes values."""

from __future__ import annotations

import dataclasses
import ipaddress
import json
import math
from base64 import b64encode
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from asset_lib.codec import RawJSON
from asset_lib.schema.arrow_arrays import array_of
from asset_lib.schema.arrow_types import arrow_type
from asset_lib.schema.types import MAX_DIGITS, decimal

_KINDS = {
    str: "text",
    int: "bigint",
    float: "double",
    bool: "bool",
    bytes: "binary",
    date: "date",
    timedelta: "interval",
    RawJSON: "json",
}
PLAIN_TYPES = {*_KINDS, Decimal, datetime, time, dict, list, NoneType}
_AS_TEXT = (
    UUID,
    PurePath,
    Fraction,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
_INT64 = range(-(2**63), 2**63)


class UnsupportedValue(Exception):
    """A value of a type that no column holds. The message completes a sentence that ends in `holds`."""


def plain(value: Any) -> Any:
    """The same value as one of `PLAIN_TYPES`, or as a pandas timestamp where it has nanoseconds."""
    kind = type(value)
    if kind in PLAIN_TYPES:
        return value
    if isinstance(value, Enum):
        return plain(value.value)
    if kind.__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        import pandas as pd

        return plain(pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value))
    if isinstance(value, np.generic) and type(value.item()) in PLAIN_TYPES:
        return value.item()
    if isinstance(value, datetime):
        if getattr(value, "nanosecond", 0):
            return value
        return datetime.combine(value.date(), value.timetz()).replace(fold=value.fold)
    if isinstance(value, timedelta):
        if getattr(value, "nanoseconds", 0):
            return value.isoformat()  # type: ignore[attr-defined]
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if isinstance(value, pa.MonthDayNano):
        return f"P{value.months}M{value.days}DT{Decimal(value.nanoseconds).scaleb(-9):f}S"
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, _AS_TEXT):
        return str(value)
    for number in (int, float, Decimal):
        if isinstance(value, number):
            return number(value)
    raise UnsupportedValue(f"a {kind.__name__}, which cannot be stored. {conversion_hint(value)}")


def conversion_hint(value: object) -> str:
    if hasattr(value, "model_dump"):
        return "Call model_dump() on it."
    if dataclasses.is_dataclass(value):
        return "Pass it through dataclasses.asdict()."
    return "Convert it in the resource, or with add_map."


def arrays(values: list[Any], python_type: type) -> Iterator[tuple[str, pa.Array]]:
    """Converts values of one type, and nulls. Each array is as long as `values`; together they hold all."""
    if python_type is Decimal:
        yield from _decimals(values)
    elif issubclass(python_type, datetime):
        suffix = "" if python_type is datetime else "_ns"
        aware, naive = _split(values, lambda value: value.utcoffset() is not None)
        yield from _typed(aware, f"timestamp{suffix}")
        yield from _typed(naive, f"timestamp_ntz{suffix}")
    elif python_type is time:
        aware, naive = _split(values, lambda value: value.tzinfo is not None)
        yield from _typed([value and value.isoformat() for value in aware], "text")
        yield from _typed(naive, "time")
    else:
        try:
            yield _KINDS[python_type], array_of(values, arrow_type(_KINDS[python_type]))
        except (OverflowError, UnicodeEncodeError, pa.ArrowInvalid):
            yield from _with_outliers(values, python_type)


def _with_outliers(values: list[Any], python_type: type) -> Iterator[tuple[str, pa.Array]]:
    if python_type is int:
        small, large = _split(values, _INT64.__contains__)
        yield from _typed(small, "bigint")
        yield from _decimals([value and Decimal(value) for value in large])
    elif issubclass(python_type, str):
        whole, broken = _split(values, lambda text: text.encode(errors="ignore").decode() == text)
        yield from _typed(whole, _KINDS[python_type])
        yield from _typed([text and text.encode(errors="surrogatepass") for text in broken], "binary")
    else:
        yield from _typed([None if value is None else str(value) for value in values], "text")


def _decimals(values: list[Any]) -> Iterator[tuple[str, pa.Array]]:
    digits = [None if value is None else _digits(value) for value in values]
    if digits.count(None) > values.count(None):
        values = [value if value is None or d else _trimmed(value) for value, d in zip(values, digits, strict=True)]
        digits = [None if value is None else _digits(value) for value in values]
    yield from _typed([None if v is None or d else str(v) for v, d in zip(values, digits, strict=True)], "text")
    while any(digits):
        scale = max(each[1] for each in digits if each)
        fitting = [bool(each and each[0] + scale <= MAX_DIGITS) for each in digits]
        yield from _typed([v if fits else None for v, fits in zip(values, fitting, strict=True)], decimal(scale))
        digits = [None if fits else each for each, fits in zip(digits, fitting, strict=True)]


def _trimmed(value: Decimal) -> Decimal:
    """Without the zeros that end its fraction, if a decimal column can hold it then."""
    if not value.is_finite():
        return value
    exact = Context(prec=len(value.as_tuple().digits), Emin=MIN_EMIN, Emax=MAX_EMAX)
    trimmed = value.normalize(exact)
    return trimmed if _digits(trimmed) else value


def _digits(value: Decimal) -> tuple[int, int] | None:
    """The digits before and after the point, unless no decimal column can hold them."""
    _, figures, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return None
    whole, scale = max(len(figures) + exponent, 0), max(-exponent, 0)
    return (whole, scale) if whole + scale <= MAX_DIGITS else None


def _split(values: list[Any], test: Any) -> tuple[list[Any], list[Any]]:
    passed = [value if value is not None and test(value) else None for value in values]
    return passed, [value if other is None else None for value, other in zip(values, passed, strict=True)]


def _typed(values: list[Any], kind: str) -> Iterator[tuple[str, pa.Array]]:
    array = array_of(values, arrow_type(kind))
    if array.null_count < len(array):
        yield kind, array


def json_text(value: Any) -> str:
    """JSON with every digit of a decimal. Times become ISO text, bytes base64, NaN and infinity text."""
    value = plain(value)
    if isinstance(value, RawJSON):
        return value
    if isinstance(value, dict):
        pairs = sorted(value.items(), key=lambda pair: str(pair[0]))  # so that equal objects are equal text
        return "{" + ",".join(f"{json_text(str(key))}:{json_text(item)}" for key, item in pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(json_text, value)) + "]"
    if isinstance(value, Decimal):
        return str(value) if value.is_finite() else f'"{value}"'
    if isinstance(value, float) and not math.isfinite(value):
        return f'"{json.dumps(value)}"'
    if isinstance(value, date | time):
        value = value.isoformat()
    elif isinstance(value, timedelta):
        value = f"PT{Decimal(value // timedelta(microseconds=1)).scaleb(-6):f}S"
    elif isinstance(value, bytes):
        value = b64encode(value).decode()
    return json.dumps(value, ensure_ascii=False)
