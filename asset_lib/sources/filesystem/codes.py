"""Tells codes such as `1.10`, `12E3` and `192.168.100.200` from the numbers that they could be read as."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.normalize.fit import matching

IDENTIFIER_NAME = re.compile(r"(.*_)?(id|code|sku|version|ver|release|revision|chapter|clause|zip|postcode|ip)")
QUANTITY_NAME = re.compile(
    r"(.*_)?(price|amount|cost|total|balance|revenue|sales|salary|fee|tax|discount|rate|percent|pct|quantity|qty|count"
    r"|population|weight|height|width|length|distance|duration|temperature|score|change|delta|lat(itude)?|lng"
    r"|lon(gitude)?)s?(_(usd|eur|gbp|net|gross|kg|g|km|m|cm))?"
)
_SAMPLE = 256
_ADDRESS = r"(1\d\d|2[0-4]\d|25[0-5]|[1-9]\d?)(\.(1\d\d|2[0-4]\d|25[0-5]|0[1-9]\d|00[1-9])){3}"
_PHONE = r"\+(\d+|\d{1,3}\.\d{7,}|\d{1,3}(\.\d{3}){2,})"
_ODD = {"exponent": r"\d+E\d+|\d\d+e\d+", "phone": _PHONE, "address": _ADDRESS, "list": r"\d{3}([.,]\d{3}){2,}"}
# 7.0 is how pandas writes a whole number, and 1.234 how some languages do.
_NOT_WHOLE = r"\d+([eE]\d+|\.([1-9]|\d\d|\d{4,}))|(0|\d{4,})\.\d{3}"
_PADDED = r"\d+\.\d+0"
_QUANTITY = "|".join(
    (
        r"^[-(\x{2212}]|-$",  # a negative amount
        r"[.,]0\d\d?($|\D)",  # as in 1.05 and 2,098
        r"\.\d{4}|\d{5}\.",  # too long for a part of a version
        r"\..*,|,.*\.|[ '\x{2019}\x{a0}\x{202f}]\d{3}",  # separators of thousands, beyond doubt
        r"^\d\d?([.,]\d{3}){2,}$",
        r"[eE][+-]|^\+\d+,",
    )
)


@dataclass
class CodeEvidence:
    """What speaks for and against a column of codes. Blocks can be added in any order."""

    not_whole: set[str] = field(default_factory=set)
    """The column is an identifier, and these values have a fraction or an exponent."""
    quantity: bool = False
    """Some value is written as quantities are, which outweighs the fields below."""
    fraction: bool = False
    """Some value has one mark, so that `2E3` or `+5` beside it is a number."""
    only_cents: bool = True
    """Each comma has two digits after it, and no more."""
    odd: set[str] = field(default_factory=set)
    """The kinds of value seen: exponent, phone, address and list."""
    pointed: set[str] = field(default_factory=set)
    """The values that could be versions, such as 3.10 and 2.7."""

    def add(self, other: CodeEvidence) -> None:
        self.not_whole |= other.not_whole
        self.quantity |= other.quantity
        self.fraction |= other.fraction
        self.only_cents &= other.only_cents
        self.odd |= other.odd
        self.pointed |= other.pointed

    @property
    def is_padded(self) -> bool:
        """Whether a number would lose the last zero of a value that may be a code."""
        return not self.quantity and any(re.fullmatch(_PADDED, value) for value in self.pointed)

    def are_codes(self, *, unless: set[str]) -> bool:
        """`unless` names the kinds of odd value that are known to be numbers here."""
        odd = self.odd - unless and not (self.quantity or self.fraction)
        return bool(self.not_whole or odd or self.changed_code())

    def changed_code(self) -> str | None:
        """A code whose last zero a number would lose."""
        if self.not_whole or self.quantity:
            return min((value for value in self.not_whole if re.fullmatch(_PADDED, value)), default=None)
        # A numbering gets to 1.50 through 1.49, while prices have 4.50 and 12.99 with nothing near them.
        parts = {int(value.partition(".")[2]) for value in self.pointed}
        same_width = all(len(value.partition(".")[2]) > 1 for value in self.pointed)
        if same_width or any(part >= 40 and part - 1 not in parts for part in parts):
            return None
        for value in sorted(each for each in self.pointed if each.endswith((".10", ".20"))):
            whole, part = value[:-2], int(value[-2:])
            if self.pointed & {value[:-1], f"{whole}{part - 1}", f"{whole}{part + 1}"}:
                return value
        return None


def code_evidence(text: pa.Array, *, identifier: bool) -> CodeEvidence:
    """`text` is trimmed, and can be read as numbers. Most amounts show what they are in their first values."""
    if identifier and len(odd := _matches(text, _NOT_WHOLE)):
        return CodeEvidence(not_whole={odd[0].as_py(), *_matches(odd, _PADDED)[:1].to_pylist()})
    if _has_quantity(text[:_SAMPLE]) or _has_quantity(values := pc.unique(text).drop_null()):
        return CodeEvidence(quantity=True)
    fractions = _matches(_non_matches(values, rf"{_PHONE}|\d{{3}}[.,]\d{{3}}"), r"\+?\d*[.,]\d+([eE]\d+)?")
    return CodeEvidence(
        fraction=bool(len(fractions)),
        only_cents=not len(_non_matches(_matches(values, ".*,.*"), r"\d+,\d\d")),
        odd={kind for kind, pattern in _ODD.items() if len(_matches(values, pattern))},
        pointed=set(_matches(values, r"\d+\.\d+").to_pylist()),
    )


def _has_quantity(text: pa.Array) -> bool:
    return bool(pc.match_substring_regex(_non_matches(text, f"{_ADDRESS}|{_PHONE}"), _QUANTITY).true_count)


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return matching(text, pattern).drop_null()


def _non_matches(text: pa.Array, pattern: str) -> pa.Array:
    return text.filter(matching(text, pattern).is_null())
