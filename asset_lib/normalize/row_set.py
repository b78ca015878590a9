"""The rows of a frame that some values belong to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.caching import cached_property
from asset_lib.schema.arrow_arrays import buffer_of, from_numpy, to_numpy
from asset_lib.schema.arrow_types import Positions, true_mask, valid_mask


@dataclass
class RowSet:
    """The fields of a nested object share one, and so the work of finding their places."""

    size: int
    """Of the frame."""
    chosen: Positions | None = None
    """In rising order. `None` is all rows."""

    @property
    def positions(self) -> Positions:
        return np.arange(self.size) if self.chosen is None else self.chosen

    def among(self, chosen: Positions | None) -> RowSet:
        """Those at these places in this set."""
        if chosen is None:
            return self
        return RowSet(self.size, chosen if self.chosen is None else self.chosen[chosen])

    def spread(self, array: pa.Array) -> pa.Array:
        """From a value for each of these rows, an array as long as the frame, with null in the other rows."""
        if self.chosen is None:
            return array
        # Arrow's scatter takes several times as long, for each of hundreds of sparse columns.
        if array.type == pa.string():  # the text stays where it is, since the rows between take no room
            data = [buffer_of(to_numpy(array, np.int32, extra=1).take(self._before)), array.buffers()[2]]
        elif array.type == pa.bool_():
            data = [self._bitmap(self.chosen[true_mask(array)])]
        elif array.type in (pa.int64(), pa.float64()):
            words = np.zeros(self.size, np.int64)
            words[self.chosen] = to_numpy(array, np.int64)
            data = [buffer_of(words)]
        else:
            return pc.scatter(array, from_numpy(self.chosen), max_index=self.size - 1)
        valid = self._bitmap(self.chosen[valid_mask(array)]) if array.null_count else self._valid
        return pa.Array.from_buffers(array.type, self.size, [valid, *data])

    def _bitmap(self, rows: Positions) -> pa.Buffer:
        flags = np.zeros(self.size, np.bool_)
        flags[rows] = True
        return buffer_of(flags)

    @cached_property
    def _valid(self) -> pa.Buffer:
        return self._bitmap(self.positions)

    @cached_property
    def _before(self) -> Positions:
        """How many of these rows precede each row of the frame, and its end."""
        steps = np.zeros(self.size + 1, np.int64)
        steps[self.positions + 1] = 1
        return steps.cumsum()
