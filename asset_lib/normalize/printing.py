"""Values as text. Equal values print alike, whatever batch or column type they have been through."""

from __future__ import annotations

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.normalize.timestamps import iso_text
from asset_lib.schema.types import MAX_DIGITS, TIMESTAMPS, base


def as_text(array: pa.Array, kind: str) -> pa.Array:
    """A stored column that becomes text must give the same: see `write.fields.without_padding`."""
    if kind.endswith("_ns"):
        return iso_text(array)
    if kind in (*TIMESTAMPS, "time"):
        return pc.replace_substring_regex(iso_text(array), r"\.0+(Z?)$", r"\1")
    if kind == "double":
        return pa.array([None if n is None else repr(n).removesuffix(".0") for n in array.to_pylist()], pa.string())
    text = array.cast(pa.string())
    if base(kind) != "decimal":
        return text
    return pc.replace_substring_regex(without_exponents(text), r"(\.\d*[1-9])0+$|\.0+$", r"\1")


def digits(array: pa.Array, kind: str) -> tuple[int, int]:
    """The most digits that numbers have before the point, and after it. Those that no decimal holds do not count."""
    plain = without_exponents(as_text(array, kind))
    parts = pc.extract_regex(plain, r"^-?0*(?P<whole>\d*)\.?(?P<places>\d*)$").flatten()
    whole, places = map(pc.binary_length, parts)
    held = pc.less_equal(pc.add(whole, places), MAX_DIGITS)
    return pc.max(whole.filter(held)).as_py() or 0, pc.max(places.filter(held)).as_py() or 0


def without_exponents(text: pa.Array) -> pa.Array:
    if not pc.match_substring(text, "e", ignore_case=True).true_count:
        return text
    return pa.array([number and f"{Decimal(number):f}" for number in text.to_pylist()], pa.string())
