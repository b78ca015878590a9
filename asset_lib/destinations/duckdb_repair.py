"""Makes a DuckDB file readable again after a kill in the middle of a checkpoint.

A checkpoint writes each block of metadata over its old self, changing only the parts that are not in use.
SIGKILL can cut that write short. All that is in use is then still there, but the block's checksum is
wrong, and DuckDB refuses the whole file. So a writer notes which blocks are at risk, and while the note
is there, those blocks and no others get their checksums set right.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_HEADER_BYTES, _HEADERS, _CHECKSUM_BYTES = 4096, 3, 8
# Closing any descriptor of a file drops all of this process's locks on it, DuckDB's included.
_NEVER_CLOSED: dict[tuple[int, int], int] = {}


def _note(path: Path) -> Path:
    return path.with_name(f"{path.name}.writing")


@contextmanager
def noting_blocks_at_risk(path: Path, connection: DuckDBPyConnection) -> Iterator[None]:
    import duckdb

    blocks = connection.execute(
        "select block_size, block_id from pragma_metadata_info(), pragma_database_size() "
        "where database_name = current_database()"
    ).fetchall()
    _note(path).write_text("".join(f"{_HEADERS * _HEADER_BYTES + size * id_} {size}\n" for size, id_ in blocks))
    try:
        yield
    finally:
        with suppress(duckdb.Error):
            connection.rollback()
        # Not left to closing, since the note must go while we hold the file. If it fails, the log has the commit.
        with suppress(duckdb.Error):
            connection.execute("checkpoint")
            _note(path).unlink(missing_ok=True)


def mend(path: Path, *, opened: bool) -> None:
    """Acts on a killed writer's note, if any. Unless DuckDB has `opened` and so locked the file, this locks it."""
    if os.name != "posix" or not _note(path).exists() or not os.access(path, os.W_OK):
        return
    import fcntl

    status = path.stat()
    if (file := _NEVER_CLOSED.get((status.st_dev, status.st_ino))) is None:
        file = _NEVER_CLOSED[status.st_dev, status.st_ino] = os.open(path, os.O_RDWR)
    if not opened:
        fcntl.lockf(file, fcntl.LOCK_SH)  # waits only for a writer that mended it first
    try:
        with suppress(FileNotFoundError):
            _set_checksums(file, _note(path).read_text())
    finally:
        if not opened:
            fcntl.lockf(file, fcntl.LOCK_UN)


def _set_checksums(file: int, note: str) -> None:
    header = os.pread(file, _HEADER_BYTES, _HEADER_BYTES)
    if not header.startswith(_checksum(header)):
        return  # a format that we do not know
    for line in note.split("\n")[:-1]:
        offset, size = map(int, line.split())
        block = os.pread(file, size, offset)
        if len(block) == size and not block.startswith(right := _checksum(block)):
            os.pwrite(file, right, offset)


def _checksum(block: bytes) -> bytes:
    import numpy as np

    words = np.frombuffer(block, "<u8", offset=_CHECKSUM_BYTES) * np.uint64(0xBF58476D1CE4E5B9)
    return (5381 ^ int(np.bitwise_xor.reduce(words))).to_bytes(_CHECKSUM_BYTES, "little")
