"""Reads Parquet, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from asset_lib.normalize.chunks import COLUMN_CHUNK_BYTES, COLUMN_CHUNK_ROWS, Columns, column_chunks


def read_parquet(stream: IO[bytes]) -> Iterator[Columns]:
    source = pa.PythonFile(stream, "r")

    def opened(int96_unit: str) -> Any:
        return pq.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit)

    # As nanoseconds, Spark's INT96 times overflow silently after the year 2262.
    file = opened("us")
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    row_bytes = max((group.total_byte_size // group.num_rows for group in groups if group.num_rows), default=1)
    rows = max(1, min(COLUMN_CHUNK_ROWS // 2, COLUMN_CHUNK_BYTES // max(row_bytes, 1)))
    int96 = [column.name for column in file.schema if column.physical_type == "INT96" and column.name == column.path]
    finer = opened("ns").iter_batches(rows, columns=int96) if int96 else None
    for batch in file.iter_batches(rows):
        if finer:
            batch = _with_nanoseconds(batch, next(finer))
        yield from column_chunks(batch)


def _with_nanoseconds(batch: pa.RecordBatch, finer: pa.RecordBatch) -> pa.RecordBatch:
    """Takes the finer reading of each column in which it did not overflow."""
    for name, times in zip(finer.schema.names, finer.columns, strict=True):
        if pc.floor_temporal(times, unit="microsecond").cast(batch[name].type).equals(batch[name]):
            batch = batch.set_column(batch.schema.get_field_index(name), name, times)
    return batch
