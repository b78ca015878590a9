"""Cuts and joins Arrow batches to the size that their receiver wants."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa


def resized(
    batches: Iterable[pa.RecordBatch], most_rows: int, most_bytes: int, most_parts: int | None = None
) -> Iterator[pa.RecordBatch]:
    """The same rows in order. A batch ends early once it passes `most_bytes`, or is joined from `most_parts`."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        while len(batch):
            part, batch = batch[: most_rows - rows], batch[most_rows - rows :]
            held.append(part)
            rows, size = rows + len(part), size + part.nbytes
            if rows == most_rows or size >= most_bytes or len(held) == most_parts:
                joined, held, rows, size = pa.concat_batches(held), [], 0, 0
                yield joined
    if held:
        yield pa.concat_batches(held)
