"""Source decimals that are declared with more digits than a destination has, such as decimal(65,30)."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from asset_lib.schema.types import MAX_DIGITS, decimal, parse_type

_FIRST_SCALE = 9


def decimal_type(precision: int, scale: int) -> str:
    """A wide one starts with few places, to leave room for large values. It gains places when a value needs them."""
    if precision <= 0 or not 0 <= scale <= precision:  # unbounded, or a negative scale
        return parse_type("decimal")
    return decimal(scale, precision) if precision <= MAX_DIGITS else decimal(min(scale, _FIRST_SCALE))


def without_trailing_zeros(value: Any) -> Any:
    # `normalize` would round to the precision of the thread's decimal context.
    text = f"{value:f}" if isinstance(value, Decimal) else ""
    return Decimal(text.rstrip("0")) if "." in text else value
