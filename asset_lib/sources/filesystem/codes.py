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
_ODD = {"exponent": r"\d+[eE]\d+", "phone": _PHONE, "address": _ADDRESS, "list": r"\d{3}([.,]\d{3}){2,}"}
# 7.0 is how pandas writes a whole number, and 1.234 how some languages do.
_NOT_WHOLE = r"\d+([eE]\d+|\.([1-9]|\d\d|\d{4,}))|(0|\d{4,})\.\d{3}"
_QUANTITY = "|".join(
    (
        r"^[-(\x{2212}]|-$",  # a negative amount
        r"[.,]0\d\d?($|\D)",  # 1.05 and 2,098
        r"\.\d{4}|\d{5}\.",  # too long for a part of a version
        r"\..*,|,.*\.|[ '\x{2019}\x{a0}\x{202f}]\d{3}",  # separators of thousands, beyond doubt
        r"^\d\d?([.,]\d{3}){2,}$",
        r"[eE][+-]|^\+\d+,",
    )
)


@dataclass
class CodeEvidence:
    """What speaks for and against a column of codes. Blocks can be added in any order."""

    not_whole: bool = False
    """The column is an identifier, and some value has a fraction or an exponent."""
    quantity: bool = False
    """Some value is written as only a quantity is, which outweighs the fields below."""
    fraction: bool = False
    """Some value has one mark, so that `2E3` or `+5` beside it is a number."""
    only_cents: bool = True
    """Each comma has two digits after it, and no more."""
    odd: set[str] = field(default_factory=set)
    """The kinds of value seen: exponent, phone, address and list."""
    shortest: dict[str, int] = field(default_factory=dict)
    """By whole part, the length of its shortest fraction."""
    padded: dict[str, int] = field(default_factory=dict)
    """By whole part, the length of its longest fraction that ends in a zero."""

    def add(self, other: CodeEvidence) -> None:
        self.not_whole |= other.not_whole
        self.quantity |= other.quantity
        self.fraction |= other.fraction
        self.only_cents &= other.only_cents
        self.odd |= other.odd
        for whole, length in other.shortest.items():
            self.shortest[whole] = min(length, self.shortest.get(whole, length))
        for whole, length in other.padded.items():
            self.padded[whole] = max(length, self.padded.get(whole, length))

    def are_codes(self, *, unless: set[str]) -> bool:
        """`unless` names the kinds of odd value that are known to be numbers here."""
        return self.not_whole or self.has_versions or bool(self.odd - unless and not (self.quantity or self.fraction))

    @property
    def has_versions(self) -> bool:
        """Zeros that only fill a width would be on 1.9 too, so beside it 1.10 is another value than 1.1."""
        return not self.quantity and any(length > self.shortest[whole] for whole, length in self.padded.items())


def code_evidence(text: pa.Array, *, identifier: bool) -> CodeEvidence:
    """`text` is trimmed, and can be read as numbers. Most amounts show what they are in their first values."""
    evidence = CodeEvidence(quantity=_has_quantity(text[:_SAMPLE]))
    evidence.not_whole = identifier and matching(text, _NOT_WHOLE).null_count < len(text)
    if evidence.quantity:
        return evidence
    # Fractions of one digit all say the same, and a column of them has many values.
    values = pc.unique(pc.replace_substring_regex(pc.unique(text).drop_null(), r"\.[1-9]$", ".1"))
    evidence.quantity = _has_quantity(values)
    if evidence.quantity:
        return evidence
    evidence.odd = {kind for kind, pattern in _ODD.items() if len(_matches(values, pattern))}
    evidence.fraction = bool(
        len(_matches(_non_matches(values, rf"{_PHONE}|\d{{3}}[.,]\d{{3}}"), r"\+?\d*[.,]\d+([eE]\d+)?"))
    )
    evidence.only_cents = not len(_non_matches(_matches(values, ".*,.*"), r"\d+,\d\d"))
    for value in _matches(values, r"\d+\.\d+").to_pylist():
        whole, _, digits = value.partition(".")
        evidence.shortest[whole] = min(len(digits), evidence.shortest.get(whole, len(digits)))
        if len(digits) > 1 and digits.endswith("0"):
            evidence.padded[whole] = max(len(digits), evidence.padded.get(whole, 0))
    return evidence


def _has_quantity(text: pa.Array) -> bool:
    return bool(pc.match_substring_regex(_non_matches(text, f"{_ADDRESS}|{_PHONE}"), _QUANTITY).true_count)


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return matching(text, pattern).drop_null()


def _non_matches(text: pa.Array, pattern: str) -> pa.Array:
    return text.filter(matching(text, pattern).is_null())
