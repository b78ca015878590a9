"""Unpacks a file, as its name says."""

from __future__ import annotations

import lzma
import zipfile
import zlib
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from asset_lib.errors import DataError
from asset_lib.sources.filesystem.storage import File

COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "xz": "xz", "zip": "zip"}
DAMAGE_ERRORS = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


def extensions(file: File) -> list[str]:
    return ["", "", *file.base_name.lower().split(".")[1:]]


def decompressed(file: File, stored: Any, stack: ExitStack) -> Any:
    compression = COMPRESSIONS.get(extensions(file)[-1])
    if compression is None:
        return stored
    if compression == "xz":
        return stack.enter_context(lzma.open(stored))
    if compression != "zip":
        return stack.enter_context(pa.input_stream(stored, compression))
    archive = stack.enter_context(zipfile.ZipFile(stored))
    members = [each for each in archive.infolist() if not each.is_dir() and not each.filename.startswith("__MACOSX/")]
    if len(members) != 1:
        raise DataError(f"{file.name} holds {len(members)} files. Choose among them with 'zip://*.csv::{file.name}'.")
    return stack.enter_context(archive.open(members[0]))
