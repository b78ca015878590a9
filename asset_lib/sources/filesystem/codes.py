"""Tells codes such as `1.10`, `12E3` and `192.168.100.200` from the numbers that they could be read as."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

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
        r"\.\d{4}|\d{5}\.",  # too long for a part of a version
        r"\..*,|,.*\.|[ '\x{2019}\x{a0}\x{202f}]\d{3}",  # separators of thousands, beyond doubt
        r"^\d\d?([.,]\d{3}){2,}$",
        r"[eE][+-]|^\+\d+,",
    )
)
_CENTS = r"[.,]0\d\d?($|\D)"
"""As in 1.05 and 2,098. A few codes have such a zero too, as Ubuntu's 22.04 does."""
_PADDED, _SHORT = r"\d+\.\d+0", r"\d+\.[1-9]"
Role = Literal["identifier", "quantity"] | None
"""What a column's name, or its being a key, says about it."""


@dataclass
class CodeEvidence:
    """What speaks for and against a column of codes. Blocks can be added in any order."""

    not_whole: bool = False
    """The column is an identifier, and some value has a fraction or an exponent."""
    quantity: bool = False
    """Some value is written as quantities are, which outweighs the fields below."""
    beyond_doubt: bool = False
    """And as no code is."""
    fraction: bool = False
    """Some value has one mark, so that `2E3` or `+5` beside it is a number."""
    only_cents: bool = True
    """Each comma has two digits after it, and no more."""
    odd: set[str] = field(default_factory=set)
    """The kinds of value seen: exponent, phone, address and list."""
    padded: set[str] = field(default_factory=set)
    """The values whose last zero a number would lose, such as 3.10."""
    short: set[str] = field(default_factory=set)
    """The other values with a point. Among quantities, only those with one digit after it."""

    def add(self, other: CodeEvidence) -> None:
        self.not_whole |= other.not_whole
        self.quantity |= other.quantity
        self.beyond_doubt |= other.beyond_doubt
        self.fraction |= other.fraction
        self.only_cents &= other.only_cents
        self.odd |= other.odd
        self.padded |= other.padded
        self.short |= other.short

    def are_codes(self, *, unless: set[str]) -> bool:
        """`unless` names the kinds of odd value that are known to be numbers here."""
        return self.not_whole or self._has_versions or bool(self.odd - unless and not (self.quantity or self.fraction))

    @property
    def _has_versions(self) -> bool:
        """Zeros that only fill a width would be on 1.9 too, so beside it 1.10 is another value than 1.1."""
        widths: dict[str, int] = {}
        for value in () if self.quantity else self.short | self.padded:
            whole = value.partition(".")[0]
            widths[whole] = min(len(value), widths.get(whole, len(value)))
        return any(len(value) > widths.get(value.partition(".")[0], len(value)) for value in self.padded)

    def doubtful(self) -> str | None:
        """A value that may be a code which a number would change, since others are written without such a zero."""
        if self.not_whole or self._has_versions:
            return min(self.padded, default=None)
        if self.beyond_doubt:
            return None
        if self.quantity:
            return min((value for value in self.padded if value.rstrip("0") in self.short), default=None)
        if not any(re.fullmatch(_SHORT, value) for value in self.short):
            return None
        # 2.50 beside 1.5 is a price that somebody typed. Versions seldom count so far.
        return min((value for value in self.padded if re.fullmatch(r"\d+\.[1-4]0", value)), default=None)

    def summary(self) -> list[str]:
        """A few values that stand for all in a later run: see `from_summary`."""
        if self.quantity:
            return ["quantity"]
        short = (value for value in self.short if re.fullmatch(_SHORT, value))
        return [*sorted(self.padded, key=lambda value: value.partition(".")[2])[:1], *sorted(short)[:1]]

    @classmethod
    def from_summary(cls, values: list[str]) -> CodeEvidence:
        if values == ["quantity"]:
            return cls(quantity=True)
        return cls(padded={v for v in values if v.endswith("0")}, short={v for v in values if not v.endswith("0")})


def code_evidence(text: pa.Array, role: Role) -> CodeEvidence:
    """`text` is trimmed, and can be read as numbers. Most amounts show what they are in their first values."""
    if role == "identifier" and len(odd := _matches(text, _NOT_WHOLE)):
        return CodeEvidence(not_whole=True, padded=set(_matches(odd, _PADDED)[:1].to_pylist()))
    evidence = _quantity_evidence(text[:_SAMPLE], role)
    if evidence.beyond_doubt:
        return evidence
    if evidence.quantity:  # only 3.10 beside 3.1 could still raise a doubt
        one_digit = pc.equal(pc.binary_slice(text.view(pa.binary()), -2, -1), b".")
        text = text.filter(pc.or_(one_digit, pc.ends_with(text, "0")))
    values = pc.unique(text).drop_null()
    if not evidence.quantity:
        evidence = _quantity_evidence(values, role)
    if not evidence.beyond_doubt:
        evidence.padded = set(_matches(values, _PADDED).to_pylist())
        evidence.short = set(_matches(values, _SHORT if evidence.quantity else r"\d+\.(\d|\d+[1-9])").to_pylist())
    if evidence.quantity:
        return evidence
    evidence.odd = {kind for kind, pattern in _ODD.items() if len(_matches(values, pattern))}
    evidence.fraction = bool(
        len(_matches(_non_matches(values, rf"{_PHONE}|\d{{3}}[.,]\d{{3}}"), r"\+?\d*[.,]\d+([eE]\d+)?"))
    )
    evidence.only_cents = not len(_non_matches(_matches(values, ".*,.*"), r"\d+,\d\d"))
    return evidence


def _quantity_evidence(text: pa.Array, role: Role) -> CodeEvidence:
    text = _non_matches(text, f"{_ADDRESS}|{_PHONE}")
    sure, cents = (bool(pc.match_substring_regex(text, pattern).true_count) for pattern in (_QUANTITY, _CENTS))
    return CodeEvidence(quantity=sure or cents, beyond_doubt=sure or (cents and role == "quantity"))


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return matching(text, pattern).drop_null()


def _non_matches(text: pa.Array, pattern: str) -> pa.Array:
    return text.filter(matching(text, pattern).is_null())
