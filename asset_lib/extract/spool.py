"""Holds a load until its commit: in memory while it is small, then in a temporary file."""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from asset_lib.errors import DestinationError

MEMORY_BYTES = 96 << 20


@dataclass
class _Spilled:
    offset: int


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A slice would take all of its parent's memory along.
        if isinstance(value, pa.Array) and value.get_total_buffer_size() > 2 * value.nbytes + 1024:
            return pa.concat_arrays([value]).__reduce__()
        return NotImplemented


class Spool:
    """Ordered lanes of items. The file has no name, so not even a killed process leaves it behind."""

    def __init__(self) -> None:
        self._lanes: defaultdict[Hashable, list[Any]] = defaultdict(list)
        self._held = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, lane: Hashable, item: object, nbytes: int) -> None:
        self._held += nbytes
        self._lanes[lane].append(item if self._held <= MEMORY_BYTES else self._spill(item))

    def read(self, lane: Hashable) -> Iterator[Any]:
        for item in self._lanes.get(lane, ()):
            if isinstance(item, _Spilled) and self._file:
                with self._lock:
                    self._file.seek(item.offset)
                    item = pickle.load(self._file)
            yield item

    def _spill(self, item: object) -> _Spilled:
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="asset-lib-", buffering=0)  # noqa: SIM115
                spilled = _Spilled(self._file.seek(0, 2))
                with open(self._file.fileno(), "wb", closefd=False) as writer:
                    _Pickler(writer, protocol=5).dump(item)
        except OSError as error:
            raise DestinationError(
                f"Cannot spill this load to {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or point TMPDIR at a larger disk.",
                retryable=True,
            ) from error
        return spilled

    def close(self) -> None:
        self._lanes.clear()
        if self._file:
            self._file.close()
