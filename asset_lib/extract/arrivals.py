"""The normalized rows that one commit brings to one root table and its children."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy

import numpy as np

from asset_lib.extract.spool import Spool
from asset_lib.normalize.chunks import addresses
from asset_lib.normalize.frame import Frame, Frames
from asset_lib.schema.arrow_types import Positions
from asset_lib.schema.evolve import Shape
from asset_lib.schema.naming import ID, PARENT_ID, ROOT_ID, TablePath


class Arrivals:
    def __init__(self, table: str, spool: Spool) -> None:
        self.table = table
        self.shapes: dict[TablePath, Shape] = {}
        self.ids_used = 0
        self._spool = spool
        self._dropped: Positions | None = None

    @property
    def rows(self) -> int:
        return self.shapes[()].rows if () in self.shapes else 0

    def add(self, batch: Frames, lent: frozenset[int]) -> int:
        """Returns the batch's size in bytes. Spilling the `lent` buffers would free no memory."""
        before = {path: self.shapes.get(path, Shape()).rows for path in batch}
        total = 0
        for path, frame in batch.items():
            frame.links[ID] = frame.links[ID] + before[path]
            if path:
                frame.links[PARENT_ID] = frame.links[PARENT_ID] + before[path[:-1]]
                frame.links[ROOT_ID] = frame.links[ROOT_ID] + before[()]
            self._record_shape(path, frame)
            self.ids_used = max(self.ids_used, self.shapes[path].rows)
            nbytes = frame.nbytes
            free = sum(array.nbytes for array in frame.values.values() if addresses(array) <= lent) if lent else 0
            self._spool.put((self.table, path), frame, nbytes - free)
            total += nbytes
        return total

    def _record_shape(self, path: TablePath, frame: Frame) -> None:
        shape = self.shapes.setdefault(path, Shape())
        shape.rows += frame.size
        shape.slots.update(dict.fromkeys(frame.values))
        shape.empty |= frame.empty

    def frames(self, path: TablePath) -> Iterator[Frame]:
        for frame in self._spool.read((self.table, path)):
            if self._dropped is not None:
                places = np.searchsorted(self._dropped, frame.roots).clip(max=len(self._dropped) - 1)
                keep = self._dropped[places] != frame.roots
                frame = frame if keep.all() else frame.filter(keep)
            if frame.size:
                yield frame

    def without(self, roots: Positions) -> Arrivals:
        """The same, less these root rows (sorted, at least one) and their children."""
        rest = copy(self)
        rest._dropped = roots if self._dropped is None else np.union1d(roots, self._dropped)
        rest.shapes = {}
        for path in self.shapes:
            for frame in rest.frames(path):
                rest._record_shape(path, frame)
        return rest
