"""Recognizes ISO 8601 timestamps in text."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.schema.arrow_types import arrow_type, valid_mask
from asset_lib.schema.types import ISO

DAY = r"\d{4}-\d\d-\d\d"
NAIVE = DAY + r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
_TIMESTAMP = re.compile(f"{NAIVE}(?P<zone>{ZONE})?", re.ASCII)
_LONG_FRACTION = r"\.\d{7}"


def text_kind(array: pa.Array) -> str:
    """An `iso:` kind if every value is a timestamp, all with a zone or all without; else text."""
    if array.null_count == len(array):
        return "text"
    match = _TIMESTAMP.fullmatch(first_value(array))
    # Arrow would read a bare date as midnight.
    if not match or pc.min(pc.binary_length(array)).as_py() < len("2024-01-01T00:00"):
        return "text"
    if in_year_zero(array).true_count:
        return "text"
    type_ = "timestamp" if match["zone"] else "timestamp_ntz"
    for candidate in (type_, f"{type_}_ns"):
        try:
            parse_timestamps(array, candidate)
        except pa.ArrowInvalid:
            continue
        return ISO + candidate
    return "text"


def in_year_zero(text: pa.Array) -> pa.Array:
    """Arrow would read such a time, though Python and most databases have no such year."""
    return pc.starts_with(text, "0000-")


def first_value(text: pa.Array) -> str:
    """The first that is not null. There must be one."""
    first = text[0]
    return str((first if first.is_valid else text[int(valid_mask(text).argmax())]).as_py())


def parse_timestamps(array: pa.Array, type_: str) -> pa.Array:
    """Raises ArrowInvalid unless every value is held exactly."""
    arrow = arrow_type(type_)
    # Each value that fails to parse is slow, so long fractions are first read as nanoseconds.
    is_long = array.null_count < len(array) and re.search(_LONG_FRACTION, first_value(array))
    try:
        times = array.cast(pa.timestamp("ns", arrow.tz) if is_long else arrow)
    except pa.ArrowInvalid:
        if (trimmed := without_padding(array)) is array:
            raise
        return trimmed.cast(arrow)
    return times.cast(arrow) if is_long else times


def without_padding(array: pa.Array) -> pa.Array:
    """Drops zeros past the microsecond, which Arrow takes for lost precision."""
    if not pc.match_substring_regex(array, _LONG_FRACTION).true_count:
        return array
    return pc.replace_substring_regex(array, r"(\.\d{6}\d*?)0+(Z|[+-]|$)", r"\1\2")


def iso_text(array: pa.Array) -> pa.Array:
    return pc.replace_substring(array.cast(pa.string()), " ", "T", max_replacements=1)
