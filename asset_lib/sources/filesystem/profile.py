"""Which types and notations fit a column's cells. The result is the same wherever the blocks are cut."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.normalize.fit import matching, only
from asset_lib.normalize.timestamps import first_value, text_kind
from asset_lib.schema.arrow_types import valid_count
from asset_lib.sources.filesystem.cells import Cells
from asset_lib.sources.filesystem.codes import CodeEvidence, code_evidence
from asset_lib.sources.filesystem.notations import (
    AMBIGUOUS_NUMBER,
    DATE_ORDERS,
    DECIMAL_MARKS,
    plain_types,
    standardized,
    trimmed,
    types_of,
)

Example = tuple[str, str]
"""A place and a value."""
_SAMPLE = 64
_MAY_BE_TYPED = r"(?i:true|false|[^a-z]*\d.*|[a-z]{3,9}\.? \d.*)"
_NEARLY_TYPED = r"\d\d?/\d\d?/\d\d( .*)?|-?[$€£¥₹] ?-?[\d.,]+|-?[\d.,]+( ?[$€£¥₹%]| [A-Za-zµ°]{1,3})"
"""Dates without their century, and numbers with a unit."""


@dataclass
class Profile:
    notations: dict[str, set[str]] | None = None
    """Each notation that reads every value, with the types that hold them all. `None` while there is no value."""
    certain: set[str] = field(default_factory=set)
    """The notations that some value proves, as 31/12/2024 proves dmy."""
    ambiguous: Example | None = None
    """The first value whose meaning depends on the notation."""
    misfit: Example | None = None
    """The first value that keeps a column of numbers or dates from being one."""
    dotted: bool = True
    """Each date that is ambiguous is written as 02.03.2024."""
    digits: int = 0
    """The length of the longest number with neither a point nor a comma."""
    evidence: CodeEvidence = field(default_factory=CodeEvidence)

    @property
    def is_text(self) -> bool:
        """Whether no notation fits, which no later value can change."""
        return self.notations == {}

    def add(self, later: Profile) -> None:
        if self.is_text:
            return
        if self.notations is None or later.notations is None:
            self.notations = later.notations if self.notations is None else self.notations
        else:
            self.notations = {
                s: types & later.notations[s] for s, types in self.notations.items() if s in later.notations
            }
        self.certain |= later.certain
        self.dotted &= later.dotted
        self.digits = max(self.digits, later.digits)
        self.evidence.add(later.evidence)
        self.ambiguous, self.misfit = self.ambiguous or later.ambiguous, self.misfit or later.misfit


@dataclass
class BlockProfile(Profile):
    plain: bool = False
    """Its text needs no standardizing."""
    sums: dict[str, float] = field(default_factory=dict)
    """By decimal mark, the sum of its numbers."""
    values: pa.Array | None = None
    """Its plain text, where profiling has had to convert it."""


def profile(cells: Cells, name: str, notations: Sequence[str], *, typed: bool, identifier: bool) -> BlockProfile:
    """A `typed` column has its type already, so values that fit no notation are ignored."""
    found = _notation_profile(cells, name, notations, typed)
    marks = [mark for mark in found.notations or () if mark in DECIMAL_MARKS]
    if marks and not (found.plain and "bigint" in (found.notations or {})[marks[0]]):
        text, numbers = cells.columns[name], cells.numbers.get(name)
        if not found.plain:
            text = trimmed(text)
            if typed:
                text = only(text, pc.coalesce(*(standardized(text, mark) for mark in marks)).is_valid())
        # What a sheet holds as a number is one.
        written = text if numbers is None else text.filter(pc.invert(numbers))
        found.evidence = code_evidence(written, identifier=identifier)
    return found


def _notation_profile(cells: Cells, name: str, notations: Sequence[str], typed: bool) -> BlockProfile:
    text, numbers = cells.columns[name], cells.numbers.get(name)
    if text.null_count == len(text):
        return BlockProfile(plain=True)
    found = _plain_profile(text, numbers, notations)
    if found and found.notations and found.notations.keys() <= set(notations):
        return found
    text = trimmed(text)
    sample = text.drop_null()[:_SAMPLE]
    if not len(sample):
        return BlockProfile()
    if not typed and _mostly_words(sample, notations):
        near = matching(sample, _NEARLY_TYPED).null_count == 0
        return BlockProfile({}, misfit=_first(cells, text, text.is_valid()) if near else None)
    return _full_profile(cells, text, numbers, notations, typed)


def _plain_profile(text: pa.Array, numbers: pa.Array | None, notations: Sequence[str]) -> BlockProfile | None:
    """A fast path for plain numbers, ISO dates and booleans, which matches no pattern against each value."""
    orders = [notation for notation in notations if notation in DATE_ORDERS]
    types, values = plain_types(text) or (None, None)
    if types == {"date"}:
        return BlockProfile({order: {"date"} for order in orders}, plain=True, values=values)
    if types is None:
        if text_kind(text) != "text":
            return BlockProfile({order: set() for order in orders}, plain=True)
        words = first_value(text).lower() in ("true", "false") and pc.ascii_lower(text)
        if words and (truths := pc.index_in(words, pa.array(["false", "true"]))).null_count == text.null_count:
            return BlockProfile({"bool": {"bool"}}, plain=True, values=truths.cast(pa.bool_()))
        return None
    written = text if numbers is None else text.filter(pc.invert(numbers))
    pointed = [] if "bigint" in types else _pointed(written[: 16 * _SAMPLE]) or _pointed(written)
    total = pc.sum(values).as_py()
    if not pointed:
        marks = [mark for mark in notations if mark in DECIMAL_MARKS]
        sums = dict.fromkeys(marks, total)
        return BlockProfile(dict.fromkeys(marks, types), digits=_longest(text), plain=True, sums=sums, values=values)
    if "." in notations and not all(re.fullmatch(AMBIGUOUS_NUMBER, value) for value in pointed):
        return BlockProfile({".": types}, {"."}, plain=True, sums={".": total}, values=values)
    return None


def _pointed(text: pa.Array) -> list[str]:
    return list(text.filter(pc.match_substring(text, "."))[:_SAMPLE].to_pylist())


def _full_profile(
    cells: Cells, text: pa.Array, numbers: pa.Array | None, notations: Sequence[str], typed: bool
) -> BlockProfile:
    results: dict[str, pa.Array] = {}
    for family in (DECIMAL_MARKS, DATE_ORDERS, ("bool",)):
        if not any(result.null_count == text.null_count for result in results.values()):
            results |= {notation: standardized(text, notation, numbers) for notation in family if notation in notations}
    best = max(results, key=lambda notation: valid_count(results[notation]))
    alike = [
        notation
        for notation in results
        if (notation in DECIMAL_MARKS) == (best in DECIMAL_MARKS) and notation != "bool"
    ]
    if typed and best != "bool":
        text = only(text, pc.coalesce(*(results[notation] for notation in alike)).is_valid())
    if not valid_count(text):
        return BlockProfile()
    whole = [notation for notation in results if results[notation].null_count == text.null_count]
    if not whole:
        # Codes with leading zeros are text on purpose, and no cause for a warning.
        odd = pc.and_(results[best].is_null(), pc.invert(pc.ascii_is_decimal(text)))
        return BlockProfile({}, misfit=_first(cells, text, odd))
    found = BlockProfile({notation: types_of(results[notation], notation) for notation in whole})
    if best in DECIMAL_MARKS:
        written = text if numbers is None else only(text, pc.invert(numbers))
        marked = pc.match_substring_regex(written, "[.,]")
        found.ambiguous, found.digits = _first(cells, text, marked), _longest(text.filter(pc.invert(marked)))
        found.sums = {mark: pc.sum(results[mark].cast(pa.float64())).as_py() for mark in whole}
        if len(whole) == 1 and marked.true_count > valid_count(matching(written, AMBIGUOUS_NUMBER)):
            found.certain = set(whole)
    elif best in DATE_ORDERS and len(alike) > 1:
        first, second = (results[order].fill_null("") for order in DATE_ORDERS)
        differ = pc.not_equal(first, second)
        found.ambiguous = _first(cells, text, differ)
        found.dotted = matching(text.filter(differ), r"\d+\.\d+\..*").null_count == 0
        found.certain = set(whole) if len(whole) == 1 else set()
    return found


def _mostly_words(sample: pa.Array, notations: Sequence[str]) -> bool:
    """Whether the first values are enough to call it a text column."""
    if 2 * valid_count(matching(sample, _MAY_BE_TYPED)) < len(sample):
        return True
    # A sheet's numbers have a point whatever the notation of its text.
    readable = pc.coalesce(*(standardized(sample, notation) for notation in {*notations, "."}))
    return 2 * valid_count(readable) < len(sample)


def _longest(text: pa.Array) -> int:
    return pc.max(pc.binary_length(text)).as_py() or 0


def _first(cells: Cells, text: pa.Array, rows: pa.Array) -> Example | None:
    row = pc.index(rows, True).as_py()
    return None if row < 0 else (cells.place(row), text[row].as_py()[:60])
