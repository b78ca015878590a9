"""JSON that keeps values exact: Python values for state and rejected records, and the numbers that sources send."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

SURE_DIGITS = 15
"""A double gives back any number of this many digits."""
_MICROSECOND = timedelta(microseconds=1)


class RawJSON(str):
    """Text that is JSON already, from an Arrow JSON column."""


def _read_datetime(text: str) -> datetime:
    value = datetime.fromisoformat(text)
    if value.isoformat() == text:
        return value
    import pandas as pd

    return pd.Timestamp(text)  # type: ignore[no-any-return]  # it has nanoseconds


_TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$json": (RawJSON, str.__str__, RawJSON),
    "$decimal": (Decimal, str, Decimal),
    "$datetime": (datetime, lambda value: value.isoformat(), _read_datetime),
    "$date": (date, date.isoformat, date.fromisoformat),
    "$time": (time, time.isoformat, time.fromisoformat),
    "$timedelta": (timedelta, lambda value: value // _MICROSECOND, lambda count: count * _MICROSECOND),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
    "$uuid": (UUID, str, UUID),
    "$float": (float, repr, float),
    "$set": (set, lambda items: sorted(map(_tagged, items), key=repr), set),
    "$tuple": (tuple, lambda items: list(map(_tagged, items)), tuple),
    "$dict": (Mapping, lambda pairs: [[_tagged(k), _tagged(v)] for k, v in pairs.items()], dict),
}


def encode(value: Any) -> str:
    """Raises TypeError for a value that it could not give back."""
    return json.dumps(_tagged(value))


def decode(text: str) -> Any:
    return json.loads(text, object_hook=_untagged)


def exact_number(text: str) -> float | Decimal:
    """A JSON number as a float, unless that would round it."""
    value = float(text)
    if (len(text) <= SURE_DIGITS and 1e-300 < abs(value) < 1e300) or repr(value) == text:
        return value
    try:
        return value if Decimal(repr(value)) == Decimal(text) else Decimal(text)
    except ArithmeticError:
        raise ValueError("a number's exponent is too large") from None


def _tagged(value: Any) -> Any:
    if isinstance(value, str | int | None) and not isinstance(value, RawJSON):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [_tagged(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) and key not in _TAGS for key in value):
        return {key: _tagged(item) for key, item in value.items()}
    for tag, (kind, write, _) in _TAGS.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def _untagged(content: dict[str, Any]) -> Any:
    if len(content) == 1 and (tag := next(iter(content))) in _TAGS:
        return _TAGS[tag][2](content[tag])
    return content
