"""Tells ids that were given to other rows from rows that were updated, by a sample of rows and the ids' counter."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any
from zlib import crc32

from asset_lib.sources.sql.server import Serial

_SAYS_WHEN_EDITED = re.compile("updat|modif|chang|edit", re.IGNORECASE)
_SAYS_WHEN_MADE = re.compile("(creat|insert)(ed|ion|e)?_?(at|on|time|timestamp|date|ts)?$", re.IGNORECASE)
_ENDS = 4


def digest(*values: Any) -> int:
    # A decimal's trailing zeros depend on the other values in its batch.
    spelt = (str(value.normalize() if isinstance(value, Decimal) else value) for value in values)
    return crc32("\0".join(spelt).encode(errors="replace"))


def sample_of(
    rows: Sequence[tuple[float, Mapping[str, Any]]], columns: Sequence[str], serial: Serial
) -> dict[str, Any]:
    """Digests of a few rows, newest first, in the columns that tell one row from another. `rows` are newest first."""
    counts = Counter(position for position, _ in rows)
    rows = [row for row in rows if counts[row[0]] == 1]
    spread = {*range(_ENDS), *(2**n for n in range(len(rows).bit_length())), *range(len(rows) - _ENDS, len(rows))}
    rows = [rows[n] for n in sorted(spread) if 0 <= n < len(rows)]
    digests = {
        name: [digest(record[name]) for _, record in rows] for name in columns if not _SAYS_WHEN_EDITED.search(name)
    }
    return {
        "positions": [position for position, _ in rows],
        "columns": {name: each for name, each in digests.items() if len(set(each)) > max(1, len(each) / 2)},
        "last_id": serial.last,
        "counter": serial.identity,
    }


def rewritten_rows(sample: Mapping[str, Any], found: Mapping[float, Mapping[str, Any]]) -> list[bool]:
    """For each row of the sample whose id is still in use, whether nothing is left of what told it from the others."""
    rewritten = []
    for n, position in enumerate(sample["positions"]):
        if (record := found.get(position)) is not None:
            changed = [digest(record[name]) != each[n] for name, each in sample["columns"].items() if name in record]
            rewritten.append(bool(changed) and all(changed))
    return rewritten


def is_more_than_an_update(sample: Mapping[str, Any], key: Collection[str], serial: Serial) -> bool:
    """Said of rewritten rows: their counter is another, or even their key or their time of creation has changed."""
    if serial.identity and sample["counter"] not in (None, serial.identity):
        return True
    # A backfill may correct such a column, but not along with all the others.
    columns = sample["columns"]
    return len(columns) > 1 and any(name in key or _SAYS_WHEN_MADE.search(name) for name in columns)


def went_back(sample: Mapping[str, Any], serial: Serial, cursor: Any) -> bool:
    """Whether the counter is to give out ids again that it gave before, and that are no higher than the cursor."""
    return serial.last is not None and sample["last_id"] is not None and serial.last < min(sample["last_id"], cursor)
