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
MAY_BE_TOTAL = re.compile(rf"{TOTAL.pattern}|({_WORD}|alle?|overall)\b.*|.*\b(totals?|ergebnis):?")
_SUBTOTAL = re.compile(rf"{TOTAL.pattern}|sub[- ]?total\b.*|zwischensumme\b.*|.+ total")
NUMBER = re.compile(r"[-+(\N{MINUS SIGN}]?[$€£¥₹]? ?\d[\d.,' \xa0\u202f]*[-)]? ?[$€£¥₹%]?")
_CURRENCY = "[$€£¥₹]"
_EXACT, _ROUNDED = 1e-9, 2e-3
_MOST_MISSES = 20


class RunningSums:
    """Takes a table's blocks in order. Profiling has summed their numbers, so most are not read again."""

    def __init__(self) -> None:
        self._sums: dict[Reading, float] = defaultdict(float)
        self._labelled, self._blank = _Subtotals(least=1), _Subtotals(least=2)
        self._rows = 0

    def add(self, block: Cells) -> None:
        sums = _block_sums(block, is_first=not self._rows)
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

    @property
    def readings(self) -> list[Reading]:
        return list(self._sums)

    def subtotals(self) -> set[int]:
        """Their positions in the table."""
        return self._labelled.rows | self._blank.rows

    def total(self, reading: Reading) -> float:
        """Of all rows but the subtotals."""
        return self._sums[reading] - sum(each.sums[reading] for each in (self._labelled, self._blank) if each.rows)


class _Subtotals:
    """Checks whether each candidate, such as `North Total`, holds the sum of the rows since the one before."""

    def __init__(self, least: int) -> None:
        self._least, self._misses = least, 0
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
            found = max(found, adds_up & (counts[:-1] >= np.where(sure[at], 1, 2)), key=np.count_nonzero)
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
    varying = [name for name in cells if len({row[name] for row in others}) > 1]
    named = any(map(MAY_BE_TOTAL.fullmatch, cells.values()))
    marked = named or bool(varying and _stands_out(cells[varying[0]], [row[varying[0]] for row in others]))
    odds: dict[str, float] = {}
    for (name, _), (own, total, parts) in numbers.items():
        tolerance = _ROUNDED if marked else _EXACT
        if not (own and math.isclose(own, total, rel_tol=tolerance)) or IDENTIFIER_NAME.fullmatch(plain_name((name,))):
            continue
        repeats_one = np.isclose(parts, own, tolerance, 0).any()
        if (np.count_nonzero(parts) > 1 and not repeats_one) or (named and len(others) == 1):
            odds[name] = _odds(own, parts)
    if marked or only_if_marked:
        return marked and bool(odds)
    # A label, with sums and nothing else beside it, needs less proof than a row with an id or a date of its own.
    rest = [cells[name] for name in varying if name not in odds and cells[name]]
    only_sums = len(rest) == 1 and not looks_like_data(rest[0])
    return math.prod(each for each in odds.values() if each > 3) >= (30 if only_sums else 1000)


def _stands_out(label: str, others: list[str]) -> bool:
    return not looks_like_data(label) if all(map(looks_like_data, others)) else not label and all(others)


def _odds(total: float, parts: Amounts) -> float:
    """Roughly, one table in how many would add up by chance. Round numbers and few parts do so more often."""
    step = math.gcd(*(round(each * 1e6) for each in (total, *parts))) / 1e6
    return abs(total) / (step or 1) * (2.0 ** (np.count_nonzero(parts) - 2) if parts.min() >= 0 else 1)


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


def _block_sums(block: Cells, *, is_first: bool) -> dict[Reading, float]:
    sums: dict[Reading, float] = {}
    for name, text in block.columns.items():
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
