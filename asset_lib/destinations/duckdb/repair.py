"""Makes a DuckDB file readable again after a kill in the middle of a checkpoint.

A checkpoint writes each block of metadata over its old self, changing only the parts that are not in use, and then
writes a new header. SIGKILL can cut a block's write short. All that is in use is then still there, but the checksum
is wrong, and DuckDB refuses the whole file.

So a writer first notes a digest of the headers, and of the used parts of each block at risk. A block gets its checksum
set right only if both digests still match, which proves that nothing DuckDB will read from it has changed.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NOTE_FORMAT = 2
_HEADERS_BYTES, _CHECKSUM_BYTES, _PARTS = 3 * 4096, 8, 64
# Closing any descriptor of a file drops all of this process's locks on it, DuckDB's included.
_NEVER_CLOSED: dict[tuple[int, int], int] = {}


def _note(path: Path) -> Path:
    return path.with_name(f"{path.name}.writing")


class BlocksAtRisk:
    """Keeps the note true for as long as a writer has the file open."""

    def __init__(self, path: Path, connection: DuckDBPyConnection) -> None:
        self.path, self._connection = path, connection
        self.descriptor = _duckdbs_descriptor(path) if os.name == "posix" else None
        self._noted: str | None = None

    def note(self) -> None:
        """Called before whatever may make a checkpoint, as a large commit does."""
        if self.descriptor is not None and headers_digest(self.descriptor) != self._noted:
            self._noted = _write_note(self.path, self.descriptor, self._connection)

    def checkpoint(self) -> None:
        """Not left to closing, since the note must go while we hold the file. If it fails, the log has the commit."""
        import duckdb

        with suppress(duckdb.Error, OSError):
            self.note()
            self._connection.execute("checkpoint")
            _note(self.path).unlink(missing_ok=True)


def _write_note(path: Path, file: int, connection: DuckDBPyConnection) -> str:
    """Returns the digest of the headers."""
    headers, blocks = headers_digest(file), []
    for size, number, free in connection.execute(
        "select block_size, block_id, free_list from pragma_metadata_info(), pragma_database_size() "
        "where database_name = current_database() and len(free_list) > 0"
    ).fetchall():
        offset = _HEADERS_BYTES + size * number
        block = os.pread(file, size, offset)
        if len(block) == size and block.startswith(_checksum(block)):  # else it is damaged already
            blocks.append({"offset": offset, "size": size, "free": free, "used": _used_digest(block, free)})
    _note(path).write_text(json.dumps({"format_version": _NOTE_FORMAT, "headers": headers, "blocks": blocks}))
    return headers


def mend(path: Path, *, opened: bool) -> None:
    """Acts on a killed writer's note, if any. Unless DuckDB has `opened` and so locked the file, this locks it."""
    if os.name != "posix" or not _note(path).exists() or not os.access(path, os.W_OK):
        return
    import fcntl

    file = _lasting_descriptor(path)
    if not opened:
        fcntl.lockf(file, fcntl.LOCK_SH)  # waits only for a writer that mended it first
    try:
        with suppress(FileNotFoundError):
            _set_checksums(file, _note(path).read_bytes())
    finally:
        if not opened:
            fcntl.lockf(file, fcntl.LOCK_UN)


def _set_checksums(file: int, stored: bytes) -> None:
    try:
        note = json.loads(stored)
    except ValueError:
        return  # it proves nothing
    if note["format_version"] != _NOTE_FORMAT or note["headers"] != headers_digest(file):
        return
    for noted in note["blocks"]:
        block = os.pread(file, noted["size"], noted["offset"])
        intact = len(block) == noted["size"] and _used_digest(block, noted["free"]) == noted["used"]
        if intact and not block.startswith(right := _checksum(block)):
            os.pwrite(file, right, noted["offset"])


def _duckdbs_descriptor(path: Path) -> int:
    """Borrowed from the open connection, since one of our own could never be closed."""
    status = path.stat()
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), status):
                    return descriptor
    return _lasting_descriptor(path)


def _lasting_descriptor(path: Path) -> int:
    status = path.stat()
    if (key := (status.st_dev, status.st_ino)) not in _NEVER_CLOSED:
        _NEVER_CLOSED[key] = os.open(path, os.O_RDWR)
    return _NEVER_CLOSED[key]


def headers_digest(file: int) -> str:
    return hashlib.sha256(os.pread(file, _HEADERS_BYTES, 0)).hexdigest()


def _used_digest(block: bytes, free: Sequence[int]) -> str:
    size = (len(block) - _CHECKSUM_BYTES) // _PARTS // 8 * 8
    digest = hashlib.sha256()
    for part in sorted(set(range(_PARTS)) - set(free)):
        start = _CHECKSUM_BYTES + part * size
        digest.update(block[start : start + size])
    return digest.hexdigest()


def _checksum(block: bytes) -> bytes:
    import numpy as np

    words = np.frombuffer(block, "<u8", offset=_CHECKSUM_BYTES) * np.uint64(0xBF58476D1CE4E5B9)
    return (5381 ^ int(np.bitwise_xor.reduce(words))).to_bytes(_CHECKSUM_BYTES, "little")
