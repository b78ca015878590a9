"""Column types, by name, and which of them widen to which."""

from __future__ import annotations

import re
from typing import Literal

from asset_lib.errors import ConfigError, did_you_mean

TIMESTAMPS = ("timestamp", "timestamp_ns", "timestamp_ntz", "timestamp_ntz_ns")
SIMPLE_TYPES = ("text", "bigint", "double", "bool", "date", "time", "interval", "binary", "json", *TIMESTAMPS)
MAX_DIGITS = 38
Order = Literal["time", "number", "text"]
"""How the values of a cursor, version or window field compare."""
ISO = "iso:"
"""Prefix of a value kind: text that all reads as one timestamp type. Other kinds are column types."""

_ALIASES = {
    **dict.fromkeys(("string", "str", "varchar", "uuid"), "text"),
    **dict.fromkeys(("int", "integer", "int64"), "bigint"),
    **dict.fromkeys(("float", "float64"), "double"),
    **dict.fromkeys(("datetime", "timestamptz"), "timestamp"),
    **dict.fromkeys(("decimal", "numeric"), "decimal(38,9)"),
    "boolean": "bool",
    "bytes": "binary",
}


def parse_type(spelling: str) -> str:
    name = spelling.lower().replace(" ", "")
    name = _ALIASES.get(name, name)
    if match := re.fullmatch(r"(?:decimal|numeric)\((\d+),(\d+)\)", name):
        precision, scale = map(int, match.groups())
        if not (0 < precision <= MAX_DIGITS and scale <= precision):
            raise ConfigError(f"{spelling!r}: a decimal has 1 to {MAX_DIGITS} digits, its scale among them.")
        return decimal(scale, precision)
    if name not in SIMPLE_TYPES:
        raise ConfigError(f"{spelling!r} is not a type. {did_you_mean(name, (*SIMPLE_TYPES, 'decimal(p,s)'))}")
    return name


def decimal(scale: int, precision: int = MAX_DIGITS) -> str:
    return f"decimal({precision},{scale})"


def decimal_digits(type_: str) -> tuple[int, int]:
    """Precision and scale."""
    precision, scale = type_.removeprefix("decimal(").removesuffix(")").split(",")
    return int(precision), int(scale)


def base(type_: str) -> str:
    """The type without its digits."""
    return type_.partition("(")[0]


def is_number(type_: str) -> bool:
    return base(type_) in ("bigint", "double", "decimal")


def is_textual(kind: str) -> bool:
    return kind == "text" or kind.startswith(ISO)


def is_printable(kind: str) -> bool:
    """Whether a text column can take such values, as they print."""
    return kind not in ("binary", "interval")


def natural(kind: str) -> str:
    """The column type that values of this kind would get."""
    return kind.removeprefix(ISO)


def widened(current: str, arriving: str) -> str | None:
    """The type to which `current` could grow to take `arriving` too, if its values allow."""
    pair = base(current), base(arriving)
    wider = None
    if pair == ("bigint", "double") or arriving == f"{current}_ns":
        wider = arriving
    elif "decimal" in pair and set(pair) <= {"bigint", "decimal"}:
        wider = decimal(max(decimal_digits(t)[1] for t in (current, arriving) if t != "bigint"))
    return None if wider == current else wider


def can_convert(stored: str, wanted: str) -> bool:
    """Whether a column converts exactly, provided that its lowest and highest values do."""
    if base(stored) in ("bigint", "decimal") and base(wanted) == "decimal":
        return stored == "bigint" or decimal_digits(stored)[1] <= decimal_digits(wanted)[1]
    return widened(stored, wanted) == wanted


def can_retype(stored: str, wanted: str) -> bool:
    """Whether SQL converts a column alike in every destination. Whether that is exact depends on its values."""
    if base(stored) == "decimal":
        precision, scale = decimal_digits(stored)
        # With no digit before the point, DuckDB prints no zero there.
        return base(wanted) == "decimal" or (wanted == "text" and precision > scale)
    if wanted == "text":
        return stored in ("bigint", "double", "bool", "date", "json")
    if stored == "date":
        return wanted in ("timestamp", "timestamp_ntz")
    return can_convert(stored, wanted) or ("ntz" in stored and wanted in (stored.replace("_ntz", ""), "timestamp_ns"))


def decimal_for(whole: int, places: int, current: str) -> str | None:
    """A type for numbers with so many digits before and after the point, unless `current` is one or there is none."""
    most_places = MAX_DIGITS - whole
    precision, scale = decimal_digits(current) if base(current) == "decimal" else (0, 0)
    if places > most_places or (precision and places <= scale and whole <= precision - scale):
        return None
    if places > scale:
        return decimal(places)
    # Room to grow on both sides, since each change rewrites the column.
    roomy = (each for each in (scale, 18, 9) if places <= each <= most_places)
    return decimal(next(roomy, (places + most_places) // 2))


def order_of_type(type_: str) -> Order | None:
    if natural(type_) in (*TIMESTAMPS, "date"):
        return "time"
    return "number" if is_number(type_) else None
