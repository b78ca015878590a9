"""Places the rows of a batch along the cursor, whether the batch is Arrow data or records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from asset_lib.extract.cursor import ZONE_MARGIN
from asset_lib.extract.ordering import sort_key

Batch: TypeAlias = pa.RecordBatch | list[dict[str, Any]]
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_ARROW_CAN_PLACE = {
    "number": [pa.types.is_integer, pa.types.is_floating],
    "time": [pa.types.is_timestamp, pa.types.is_date],
    "text": [],
}


@dataclass(frozen=True)
class Placed:
    batch: Batch
    positions: Any
    """A numpy array, with a position for each row."""

    def where(self, mask: Any) -> Placed:
        if mask.all():
            return self
        batch = list(compress(self.batch, mask)) if isinstance(self.batch, list) else self.batch.filter(mask)
        return Placed(batch, self.positions[mask])

    def rows(self, columns: Sequence[str]) -> list[tuple[Any, dict[str, Any]]]:
        """Each row's position, and a record that has at least these columns."""
        records = self.batch if isinstance(self.batch, list) else self.batch.select(columns).to_pylist()
        return list(zip(self.positions.tolist(), records or [{}] * len(self.positions), strict=True))

    def row_bytes(self) -> float:
        if isinstance(self.batch, list):
            return sum(len(value) if isinstance(value, str | bytes) else 8 for value in self.batch[0].values())
        return float(self.batch.nbytes / len(self.batch))


@dataclass(frozen=True)
class Scale:
    """A position is the text itself, or a float. Rounding may make two values tie, but never swaps them."""

    column: str
    order: str

    @property
    def nowhere(self) -> Any:
        """Below every position. It is that of a null, of a value of another kind, and of a time in the future."""
        return "" if self.order == "text" else -math.inf

    def position(self, value: Any) -> Any:
        if self.order == "text":
            return value if isinstance(value, str) else ""
        try:
            if self.order == "number":
                return float(value)
            moment = sort_key(value) if isinstance(value, date) else datetime.fromisoformat(value)
            return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) / _TICK
        except (TypeError, ValueError):
            return self.nowhere

    def place(self, batch: Batch) -> Placed:
        values = [row[self.column] for row in batch] if isinstance(batch, list) else batch.column(self.column)
        if not isinstance(values, list) and any(is_of(values.type) for is_of in _ARROW_CAN_PLACE[self.order]):
            values = values.cast(pa.timestamp("us")).cast(pa.int64()) if self.order == "time" else values
            positions = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        else:
            values = values if isinstance(values, list) else values.to_pylist()
            positions = np.array(list(map(self.position, values)), object if self.order == "text" else float)
        if self.order == "text":
            return Placed(batch, positions)
        end = self.position(datetime.now(UTC) + ZONE_MARGIN) if self.order == "time" else math.inf
        return Placed(batch, np.where(positions < end, positions, self.nowhere))

    def value_above(self, position: Any) -> Any:
        """A bound for a query, which leaves out the rows at this position: they may be any number."""
        if self.order == "text":
            return position + "\x01"
        above = math.nextafter(position, math.inf)
        if self.order == "time":
            return _EPOCH + math.ceil(above) * _TICK
        # An integer where it can be, since a fraction would keep Postgres from using an integer column's index.
        return math.ceil(above) if position.is_integer() else above


def scale_of(column: str, batch: Batch) -> Scale | None:
    """Going by the first value in the batch, if it has one."""
    values = (row[column] for row in batch) if isinstance(batch, list) else (v.as_py() for v in batch.column(column))
    if (first := next((value for value in values if value not in (None, "")), None)) is None:
        return None
    times = Scale(column, "time")
    if times.position(first) != times.nowhere:
        return times
    return Scale(column, "text" if isinstance(first, str) else "number")
