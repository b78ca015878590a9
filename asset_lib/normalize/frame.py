"""One table's share of a batch: its values by source path and kind, before they have columns."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.schema.arrow_arrays import from_numpy
from asset_lib.schema.arrow_types import Mask, Positions, valid_mask
from asset_lib.schema.naming import ID, INDEX, PARENT_ID, ROOT_ID, Path, TablePath, spelling_key
from asset_lib.schema.plan import Slot


@dataclass
class Frame:
    size: int
    values: dict[Slot, pa.Array] = field(default_factory=dict)
    """Each array is `size` long, and holds at least one value."""
    empty: set[Path] = field(default_factory=set)
    """Paths at which only null or empty values were found."""
    links: dict[str, Positions] = field(default_factory=dict)
    """The row ids. They count from 0 in a batch, then in a load; the commit adds the table's own base."""
    row_flags: dict[str, pa.Array] = field(default_factory=dict)
    """Our own columns that travel with root rows."""
    clashes: set[frozenset[Path]] = field(default_factory=set)
    """Pairs of keys that would get the same column name, but were both found in one object."""

    @classmethod
    def root(cls, size: int) -> Frame:
        return cls(size, links={ID: np.arange(size)})

    def child(self, parents: Positions, indexes: Positions) -> Frame:
        links = {ID: np.arange(len(parents)), PARENT_ID: parents, ROOT_ID: self.roots[parents], INDEX: indexes}
        return Frame(len(parents), links=links)

    @property
    def roots(self) -> Positions:
        return self.links.get(ROOT_ID, self.links[ID])

    @property
    def paths(self) -> list[Path]:
        return [*dict.fromkeys(path for path, _ in self.values), *sorted(self.empty)]

    @property
    def nbytes(self) -> int:
        arrays = (*self.values.values(), *self.row_flags.values(), *self.links.values())
        return sum(array.nbytes for array in arrays)

    def add(self, path: Path, kind: str, array: pa.Array) -> None:
        if array.null_count == len(array):
            self.empty.add(path)
            return
        earlier = self.values.get((path, kind))
        self.values[path, kind] = array if earlier is None else pc.coalesce(earlier, array)

    def at(self, path: Path | None) -> dict[str, pa.Array]:
        """The values at one path, by kind."""
        return {kind: array for (where, kind), array in self.values.items() if where == path}

    def field_at(self, path: Path | None, clashes: set[frozenset[Path]]) -> Frame:
        """The values at one path, and those under other spellings of it, unless those are among the `clashes`."""
        found = Frame(self.size)
        if path is None:
            return found
        apart = any(spelling_key(each) == spelling_key(path[: len(each)]) for pair in clashes for each in pair)
        for (where, kind), array in self.values.items():
            if where == path or (not apart and spelling_key(where) == spelling_key(path)):
                found.add(path, kind, array)
        return found

    def has(self, path: Path | None) -> Mask:
        """Which rows have a value at this path."""
        present = np.zeros(self.size, np.bool_)
        for array in self.at(path).values():
            present |= valid_mask(array)
        return present

    def filter(self, keep: Mask) -> Frame:
        flags = from_numpy(keep)
        kept = Frame(int(keep.sum()), empty=set(self.empty), clashes=self.clashes)
        kept.links = {name: ids[keep] for name, ids in self.links.items()}
        kept.row_flags = {name: array.filter(flags) for name, array in self.row_flags.items()}
        for (path, kind), array in self.values.items():
            kept.add(path, kind, array.filter(flags))
        return kept


Frames = dict[TablePath, Frame]
"""The frame of each table in a batch. Parents come before their children."""
