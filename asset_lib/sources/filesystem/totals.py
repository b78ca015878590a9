"""Finds the rows that hold the sums of other rows, whatever their label. They would count every amount twice."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asset_lib.normalize.fit import matching
from asset_lib.normalize.timestamps import first_value
from asset_lib.schema.naming import plain_name
from asset_lib.sources.filesystem.cells import Cells, looks_like_data
from asset_lib.sources.filesystem.codes import IDENTIFIER_NAME
from asset_lib.sources.filesystem.notations import DECIMAL_MARKS, standardized, trimmed

Reading = tuple[str, str]
"""A column and a decimal mark, since which mark it uses is settled later."""
Amounts = NDArray[np.float64]
Mask = NDArray[np.bool_]

_WORD = r"(grand |sub[- ]?|zwischen|gesamt|end)?(totals?|totale|totaal|totalt|sum|summe|suma|somme|gesamt)"
TOTAL = re.compile(rf"(?i)({_WORD}|total g[eé]n[eé]ral|insgesamt|итого|всего|合計|合计|总计)( ?\(.*\))? ?:?")
_WHOLE = r"world(wide)?|global|national|combined|consolidated"
MAY_BE_TOTAL = re.compile(rf"{TOTAL.pattern}|{_WHOLE}|({_WORD}|alle?|overall)\b.*|.*\b(totals?|ergebnis):?")
_SUBTOTAL = re.compile(rf"{TOTAL.pattern}|sub[- ]?total\b.*|zwischensumme\b.*|.+ total")
NUMBER = re.compile(r"[-+(\N{MINUS SIGN}]?[$€£¥₹]? ?\d[\d.,' \xa0\u202f]*[-)]? ?[$€£¥₹%]?")
_CURRENCY = "[$€£¥₹]"
_EXACT, _ROUNDED = 1e-9, 2e-3
_MOST_MISSES = 20
_UNLIKELY = 200
"""The odds against chance that make a row of totals of one whose label says nothing."""


class RunningSums:
    """Takes a table's blocks in order. Profiling has summed their numbers, so most are not read again."""

    def __init__(self) -> None:
        self._sums: dict[Reading, float] = defaultdict(float)
        self._labelled, self._blank = _Subtotals(least=1, above=10), _Subtotals(least=2, above=0)
        self._rows, self._ids = 0, set[str]()

    def add(self, block: Cells) -> None:
        self._ids = self._ids if self._rows else _id_columns(block)
        sums = _block_sums(block, self._ids, is_first=not self._rows)
        for reading, amount in sums.items():
            self._sums[reading] += amount
        labels = _labels(block, look_further=not self._rows or bool(self._labelled.rows or self._blank.rows))
        none = np.zeros(block.size, np.bool_)
        labelled, sure, blank = none, none, none
        if labels:
            second = _matches(labels[1], _SUBTOTAL) if len(labels) > 1 else none
            label = pc.coalesce(*labels)
            labelled, blank = _matches(label, MAY_BE_TOTAL) | second, np.asarray(label.is_null())
            sure = _matches(label, _SUBTOTAL) | second if labelled.any() else none
        self._labelled.add(block, self._rows, sums, labelled, sure)
        self._blank.add(block, self._rows, sums, blank, none)
        self._rows += block.size

    def subtotals(self) -> set[int]:
        """Their positions in the table."""
        return self._labelled.rows | self._blank.rows

    def totals(self) -> dict[Reading, float]:
        """Of all rows but the subtotals."""
        found = [each for each in (self._labelled, self._blank) if each.rows]
        return {reading: total - sum(each.sums[reading] for each in found) for reading, total in self._sums.items()}


class _Subtotals:
    """Checks whether each candidate, such as `North Total`, holds the sum of the rows since the one before."""

    def __init__(self, least: int, above: int) -> None:
        """It takes `least` such rows. Unless its label is sure, a row's sum must be `above` what scores come to."""
        self._least, self._above, self._misses = least, above, 0
        self._hits: set[int] = set()
        self._since: dict[Reading, float] = defaultdict(float)
        self.sums: dict[Reading, float] = defaultdict(float)

    @property
    def rows(self) -> set[int]:
        """A few sums among many candidates are chance."""
        return self._hits if len(self._hits) >= max(self._least, self._misses + 1) else set()

    def add(self, block: Cells, start: int, sums: Mapping[Reading, float], candidates: Mask, sure: Mask) -> None:
        """`sure` marks the labels that can hardly be names."""
        if not candidates.any() or self._misses > len(self._hits) + _MOST_MISSES:
            for reading, amount in sums.items():
                self._since[reading] += amount
            return
        at, groups = np.flatnonzero(candidates), np.cumsum(candidates)
        found, own = np.zeros(len(at), np.bool_), {}
        for reading in sums:
            values = amounts(block, reading)
            own[reading], parts = values[at], np.where(candidates, 0, values)
            totals, counts = np.bincount(groups, parts), np.bincount(groups, parts != 0)
            totals[0] += self._since[reading]
            counts[0] += 2 * bool(self._since[reading])
            self._since[reading] = totals[-1]
            adds_up = np.isclose(totals[:-1], values[at], _EXACT, 0) & (values[at] != 0)
            telling = np.where(sure[at], counts[:-1] >= 1, (counts[:-1] >= 2) & (np.abs(values[at]) > self._above))
            found = max(found, adds_up & telling, key=np.count_nonzero)
        for each in np.flatnonzero((np.diff(at) == 1) & sure[at[1:]]):
            found[each + 1] |= found[each]  # the total of several groups follows that of the last
        self._hits.update((start + at[found]).tolist())
        self._misses += int(np.count_nonzero(~found))
        for reading, values in own.items():
            self.sums[reading] += values[found].sum()


def is_total(
    cells: Mapping[str, str],
    others: Sequence[Mapping[str, str]],
    numbers: Mapping[Reading, tuple[float, float, Amounts]],
    *,
    only_if_marked: bool,
) -> bool:
    """Whether a row holds the sums of other rows, and not by chance, as 3 does below 1 and 2.

    `others` are the nearest of them. `numbers` has the row's own number, their sum, and those of the nearest.
    """
    differing = [name for name in cells if any(row[name] != cells[name] for row in others)]
    numeric = {name for (name, _), (own, total, _) in numbers.items() if own or total}
    labels = [cells[name] for name in differing if name not in numeric and cells[name]]
    data = list(filter(looks_like_data, labels))
    words = [label for label in labels if label not in data and not NUMBER.fullmatch(label)]
    named = bool(words and MAY_BE_TOTAL.fullmatch(words[0]))
    first = next(iter(differing), "")
    marked = bool(first) and not data and len(words) < 2 and _stands_out(cells[first], [row[first] for row in others])
    odds: dict[str, float] = {}
    for (name, _), (own, total, parts) in numbers.items():
        tolerance = _ROUNDED if named or marked else _EXACT
        if own and math.isclose(own, total, rel_tol=tolerance):
            repeats_one = np.isclose(parts, own, tolerance, 0).any()
            if (np.count_nonzero(parts) > 1 and not repeats_one) or (named and len(others) == 1):
                odds[name] = _odds(own, parts)
    if not odds or named:
        return bool(odds)
    # Columns in proportion, as a quantity and its price are, count once. Of many columns, some add up by chance.
    candidates = {name for (name, _), (own, _, _) in numbers.items() if own and name in differing}
    against = math.prod(set(odds.values())) / math.comb(len(candidates | odds.keys()), len(odds))
    if marked or only_if_marked:
        return marked and against >= 3
    # A payment has a date of its own, and may well equal the invoices above it. A whole country may have a code.
    keyed = bool(data) or (first in numeric and first not in odds)
    return against >= _UNLIKELY and (not keyed or (len(others) > 4 and all(map(str.isdecimal, data))))


def _stands_out(label: str, others: list[str]) -> bool:
    return not looks_like_data(label) if all(map(looks_like_data, others)) else not label and all(others)


def _odds(total: float, parts: Amounts) -> float:
    """Roughly, one table in how many would add up by chance. Round numbers and few parts do so more often."""
    step = math.gcd(*(round(each * 1e6) for each in (total, *parts))) / 1e6
    # Where each row is a fraction of the one before, as in a ranking, the first is often near the sum of the rest.
    dwarfs = parts.min() >= 0 and total > 3 * parts.max()
    return round(abs(total) / (step or 1)) * (2.0 ** (np.count_nonzero(parts) - 2) if dwarfs else 1)


def amounts(block: Cells, reading: Reading, rows: slice = slice(None)) -> Amounts:
    """0 for a cell that holds no number."""
    name, mark = reading
    if name not in block.columns:  # a sheet's later rows may be wider
        return np.zeros(block.size)[rows]
    text, numbers, found = block.columns[name][rows], block.numbers.get(name), block.profiles.get(name)
    if not (found and found.plain and mark in found.sums):
        text = trimmed(pc.replace_substring_regex(text, _CURRENCY, ""))
        text = standardized(text, mark, None if numbers is None else numbers[rows])
    values = text.cast(pa.float64()).fill_null(0).to_numpy()
    return np.where(np.abs(values) < 1e100, values, 0)


def _id_columns(block: Cells) -> set[str]:
    """Their third row is often the sum of the first two."""
    first, text = next(iter(block.columns.items()))
    counts_rows = text[:3].to_pylist() in (list("012"), list("123"))
    return {n for n in block.columns if IDENTIFIER_NAME.fullmatch(plain_name((n,))) or (counts_rows and n == first)}


def _block_sums(block: Cells, ids: set[str], *, is_first: bool) -> dict[Reading, float]:
    sums: dict[Reading, float] = {}
    for name, text in block.columns.items():
        if name in ids:
            continue
        if (found := block.profiles.get(name)) and found.sums:
            sums |= {(name, mark): amount for mark, amount in found.sums.items()}
        elif text.null_count < len(text) and NUMBER.fullmatch(value := first_value(text).strip()):
            # Amounts that are loaded as text. Long columns of codes are not worth adding up.
            marks = DECIMAL_MARKS if is_first or re.search(_CURRENCY, value) else ()
            sums |= {(name, mark): amounts(block, (name, mark)).sum() for mark in marks}
    return sums


def _labels(block: Cells, *, look_further: bool) -> list[pa.Array]:
    """The columns in which a subtotal would have its label."""
    (name, first), *rest = block.columns.items()
    profiles = block.profiles
    labels = [] if name in profiles and profiles[name].plain and not first.null_count else [first]
    if look_further or first.null_count:
        labels += [text for name, text in rest if name not in profiles or profiles[name].is_text]
    return labels


def _matches(text: pa.Array, pattern: re.Pattern[str]) -> Mask:
    return np.asarray(matching(pc.utf8_trim_whitespace(text), pattern.pattern).is_valid())
