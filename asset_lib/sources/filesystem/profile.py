"""What the cells of one column could be. Profiles of blocks add up to the same, wherever the blocks end."""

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
from asset_lib.sources.filesystem.codes import CodeSigns, code_signs
from asset_lib.sources.filesystem.spellings import (
    MARKS,
    ONE_GROUP,
    ORDERS,
    plain_types,
    respelled,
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
    readings: dict[str, set[str]] | None = None
    """Each spelling that reads every value, with the types that hold them all. `None` while there is no value."""
    shown: set[str] = field(default_factory=set)
    """The spellings that some value leaves no doubt of."""
    question: Example | None = None
    """The first value whose meaning depends on the spelling."""
    misfit: Example | None = None
    """The first value that keeps a column of numbers or dates from being one."""
    dotted: bool = True
    """Each date in question is written as 02.03.2024."""
    signs: CodeSigns = field(default_factory=CodeSigns)

    @property
    def is_text(self) -> bool:
        """No later value can change that."""
        return self.readings == {}

    def add(self, later: Profile) -> None:
        if self.is_text:
            return
        if self.readings is None or later.readings is None:
            self.readings = later.readings if self.readings is None else self.readings
        else:
            self.readings = {s: types & later.readings[s] for s, types in self.readings.items() if s in later.readings}
        self.shown |= later.shown
        self.dotted &= later.dotted
        self.signs.add(later.signs)
        self.question, self.misfit = self.question or later.question, self.misfit or later.misfit


@dataclass
class BlockProfile(Profile):
    plain: bool = False
    """Its text needs no respelling."""


def profile(cells: Cells, name: str, spellings: Sequence[str], *, typed: bool, identifier: bool) -> BlockProfile:
    """A column that is `typed` already keeps its type, so values that no spelling reads are left out of account."""
    found = _readings(cells, name, spellings, typed)
    marks = [mark for mark in found.readings or () if mark in MARKS]
    if marks and not (found.plain and "bigint" in (found.readings or {})[marks[0]]):
        text, numbers = cells.columns[name], cells.numbers.get(name)
        if not found.plain:
            text = trimmed(text)
            if typed:
                text = only(text, pc.coalesce(*(respelled(text, mark) for mark in marks)).is_valid())
        # What a sheet holds as a number is one.
        found.signs = code_signs(text if numbers is None else text.filter(pc.invert(numbers)), identifier=identifier)
    return found


def _readings(cells: Cells, name: str, spellings: Sequence[str], typed: bool) -> BlockProfile:
    text, numbers = cells.columns[name], cells.numbers.get(name)
    if text.null_count == len(text):
        return BlockProfile(plain=True)
    found = _plain_profile(text, numbers, spellings)
    if found and found.readings and found.readings.keys() <= set(spellings):
        return found
    text = trimmed(text)
    sample = text.drop_null()[:_SAMPLE]
    if not len(sample):
        return BlockProfile()
    if not typed and _mostly_words(sample, spellings):
        near = matching(sample, _NEARLY_TYPED).null_count == 0
        return BlockProfile({}, misfit=_first(cells, text, text.is_valid()) if near else None)
    return _spelled_profile(cells, text, numbers, spellings, typed)


def _plain_profile(text: pa.Array, numbers: pa.Array | None, spellings: Sequence[str]) -> BlockProfile | None:
    """The usual columns, told without matching a pattern against every value."""
    orders = [spelling for spelling in spellings if spelling in ORDERS]
    types = plain_types(text)
    if types == {"date"}:
        return BlockProfile({order: {"date"} for order in orders}, plain=True)
    if types is None:
        if text_kind(text) != "text":
            return BlockProfile({order: set() for order in orders}, plain=True)
        words = first_value(text).lower() in ("true", "false") and pc.ascii_lower(text)
        if words and pc.is_in(words, pa.array(["true", "false"])).true_count == valid_count(text):
            return BlockProfile({"bool": {"bool"}}, plain=True)
        return None
    written = text if numbers is None else text.filter(pc.invert(numbers))
    pointed = [] if "bigint" in types else _first_with_points(written)
    if not pointed:
        return BlockProfile({mark: types for mark in spellings if mark in MARKS}, plain=True)
    if "." in spellings and not all(re.fullmatch(ONE_GROUP, value) for value in pointed):
        return BlockProfile({".": types}, {"."}, plain=True)
    return None


def _first_with_points(text: pa.Array) -> list[str]:
    for part in (text[: 16 * _SAMPLE], text):
        if len(found := part.filter(pc.match_substring(part, "."))) >= _SAMPLE:
            break
    return list(found[:_SAMPLE].to_pylist())


def _spelled_profile(
    cells: Cells, text: pa.Array, numbers: pa.Array | None, spellings: Sequence[str], typed: bool
) -> BlockProfile:
    results: dict[str, pa.Array] = {}
    for family in (MARKS, ORDERS, ("bool",)):
        if not any(result.null_count == text.null_count for result in results.values()):
            results |= {spelling: respelled(text, spelling, numbers) for spelling in family if spelling in spellings}
    best = max(results, key=lambda spelling: valid_count(results[spelling]))
    alike = [spelling for spelling in results if (spelling in MARKS) == (best in MARKS) and spelling != "bool"]
    if typed and best != "bool":
        text = only(text, pc.coalesce(*(results[spelling] for spelling in alike)).is_valid())
    if not valid_count(text):
        return BlockProfile()
    whole = [spelling for spelling in results if results[spelling].null_count == text.null_count]
    if not whole:
        # Codes with leading zeros are text on purpose, and no cause for a warning.
        odd = pc.and_(results[best].is_null(), pc.invert(pc.ascii_is_decimal(text)))
        return BlockProfile({}, misfit=_first(cells, text, odd))
    found = BlockProfile({spelling: types_of(results[spelling], spelling) for spelling in whole})
    if best in MARKS:
        written = text if numbers is None else only(text, pc.invert(numbers))
        marked = pc.match_substring_regex(written, "[.,]")
        found.question = _first(cells, text, marked)
        if len(whole) == 1 and marked.true_count > valid_count(matching(written, ONE_GROUP)):
            found.shown = set(whole)
    elif best in ORDERS and len(alike) > 1:
        first, second = (results[order].fill_null("") for order in ORDERS)
        differ = pc.not_equal(first, second)
        found.question = _first(cells, text, differ)
        found.dotted = matching(text.filter(differ), r"\d+\.\d+\..*").null_count == 0
        found.shown = set(whole) if len(whole) == 1 else set()
    return found


def _mostly_words(sample: pa.Array, spellings: Sequence[str]) -> bool:
    """Settles a text column by its first values."""
    if 2 * valid_count(matching(sample, _MAY_BE_TYPED)) < len(sample):
        return True
    # A sheet's numbers have a point whatever the spelling of its text.
    readable = pc.coalesce(*(respelled(sample, spelling) for spelling in {*spellings, "."}))
    return 2 * valid_count(readable) < len(sample)


def _first(cells: Cells, text: pa.Array, rows: pa.Array) -> Example | None:
    row = pc.index(rows, True).as_py()
    return None if row < 0 else (cells.place(row), text[row].as_py()[:60])
