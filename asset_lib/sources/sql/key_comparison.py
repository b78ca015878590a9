"""Makes the destination compare a text key as the source does, if that ignores case, accents or trailing spaces."""

from __future__ import annotations

import string
from collections.abc import Iterable

ASCII_LETTERS = string.ascii_letters
_LATIN_GREEK_CYRILLIC = (*range(0xC0, 0x250), *range(0x370, 0x530), *range(0x1E00, 0x1F00))
LETTERS = ASCII_LETTERS + "".join(filter(str.isalpha, map(chr, _LATIN_GREEK_CYRILLIC)))
"""The source is asked which of these it takes for the same. A destination's own `lower` might merge distinct keys."""


def comparison_sql(alike: Iterable[str], *, ignores_trailing_spaces: bool) -> str | None:
    """SQL over `{}` that gives equal keys one spelling. Each of `alike` is letters that the source holds equal."""
    value = "rtrim({}, ' ')" if ignores_trailing_spaces else "{}"
    spelling: dict[str, str] = {}
    for letters in alike:
        first, *others = sorted(letters, key=lambda letter: (not letter.isascii(), not letter.islower(), letter))
        spelling |= dict.fromkeys(others, first)
    if not spelling:
        return value if ignores_trailing_spaces else None
    folded = _translated(value, spelling)
    if all(spelling.get(letter) == letter.lower() for letter in string.ascii_uppercase):
        # Far quicker than `translate`, and most keys are plain ASCII.
        return f"""case when {{}} ~ '^[ -~]*$' then lower({value} collate "C") else {folded} end"""
    return folded


def _translated(value: str, spelling: dict[str, str]) -> str:
    letters = sorted(spelling)
    return f"translate({value}, '{''.join(letters)}', '{''.join(map(spelling.__getitem__, letters))}')"
