"""Finds the files that a glob names, on any fsspec store, and opens them."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, timedelta
from http import HTTPStatus
from typing import IO, Any

from asset_lib.definitions.context import Context
from asset_lib.errors import ConfigError, Error, SourceError
from asset_lib.schema.naming import tag
from asset_lib.sources.filesystem.hidden_files import hidden_folder, is_hidden_file, may_hold_data
from asset_lib.window import Window

PLACEHOLDER = re.compile(r"\{partition\}|\{start:([^{}]+)\}")
_MOST_PERIODS, _DIGEST_LENGTH = 100_000, 32
# A lone user name is a token on the web, but a container or an account elsewhere.
_CREDENTIALS = re.compile(r"(?<=://)[^/:?]*:([^/]*)@|(?:(?<=http://)|(?<=https://))([^/:?]*)@")
_WEB_QUERY = re.compile(r"(https?://[^?]*)\?((?:(?!::).)*)")
_SECRET_OPTION = re.compile("key|secret|token|passw|credential|auth|connection_string", re.IGNORECASE)
# What the stores call the facts that change when a file is written. A local `created` is the inode's change time.
_CHANGE_MARKS = {"etag", "md5hash", "generation", "crc", "mtime", "created", "lastmodified", "last_modified", "updated"}


@dataclass(frozen=True)
class File:
    name: str
    """Its path as the glob spells it, without credentials."""
    path: str
    size: int | None
    stamp: str | None
    """Differs whenever the content may. `None` where the store gives no way to tell."""
    modified: float | None
    """Only for local files, where a move keeps the time."""
    base_name: str
    """The last part of its name, without the archive that it is in."""


class FileStorage:
    def __init__(self, url: str, options: Mapping[str, Any], ctx: Context) -> None:
        import fsspec
        from fsspec.implementations.local import LocalFileSystem

        self._ctx = ctx
        for secret in (*map("".join, _CREDENTIALS.findall(url)), *_signatures(url)):
            ctx.secrets.hide(secret)
        self.shown = _without_credentials(url)
        with storage_errors(self.shown):
            try:
                # A cached store would also remember its listings.
                self._fs, self._pattern = fsspec.url_to_fs(url, skip_instance_cache=True, **_with_secrets(options, ctx))
            except (ImportError, ValueError, TypeError) as error:
                raise ConfigError(f"Cannot open {self.shown}: {error}") from None
        self.local = isinstance(self._fs, LocalFileSystem)
        self._relative = self.local and "://" not in url and not os.path.isabs(os.path.expanduser(url))
        self._container = "".join(self.shown.partition("::")[1:])
        fixed = re.split(r"[*?\[{]", self._name(self._pattern).removesuffix(self._container))[0]
        self.folder = fixed[: fixed.rfind("/") + 1]
        """The start that all names have."""
        self.skipped_folders: set[str] = set()
        """The hidden folders that had matching files, and that a person may have meant to be read."""

    def _name(self, path: str) -> str:
        if self.local:
            name = os.path.relpath(path).replace(os.sep, "/") if self._relative else path
        else:
            name = _without_credentials(self._fs.unstrip_protocol(path)) + self._container
        # Bytes that are not UTF-8 cannot be stored as text, so they are spelt out.
        return name.encode(errors="surrogateescape").decode(errors="backslashreplace")

    def files(self) -> list[File]:
        """In order of name."""
        found: dict[str, File] = {}
        with storage_errors(self.shown):
            for pattern in _patterns(self._pattern, self._ctx):
                for path, info in self._matches(pattern).items():
                    if info["type"] != "directory":
                        found[path] = self._file(path, info)
        return [found[path] for path in sorted(found)]

    def _file(self, path: str, info: Mapping[str, Any]) -> File:
        name, modified = self._name(path), info["mtime"] if self.local else None
        base_name = name.removesuffix(self._container).rpartition("/")[2]
        return File(name, path, info.get("size"), _stamp(info), modified, base_name)

    def _is_data(self, path: str, pattern: str) -> bool:
        folder = hidden_folder(path, pattern)
        if folder and may_hold_data(folder):
            self.skipped_folders.add(folder)
        return not (folder or is_hidden_file(path, pattern))

    def _matches(self, pattern: str) -> dict[str, dict[str, Any]]:
        if pattern.startswith(("http://", "https://")) and "*" not in pattern:
            return self._web_file(pattern)
        if not self.local:
            found = self._fs.glob(pattern, detail=True)
            return {path: info for path, info in found.items() if self._is_data(path, pattern)}

        def unless_missing(error: OSError) -> None:
            """A folder that cannot be listed must not look empty."""
            missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            if not (missing or hidden_folder(f"{error.filename}/", pattern)):
                raise error

        # Brackets in the name of a folder that exists are not a pattern.
        head = re.split(r"[*?]", pattern)[0]
        head = head if head == pattern else head[: head.rfind("/") + 1]
        escaped = glob.escape(head) + pattern[len(head) :] if os.path.exists(head) else pattern
        paths = [path for path in self._fs.glob(escaped, on_error=unless_missing) if self._is_data(path, pattern)]
        return {path: self._fs.info(os.path.realpath(path)) for path in paths}

    def _web_file(self, url: str) -> dict[str, dict[str, Any]]:
        """fsspec takes a refusal or a dropped connection for a missing file too."""
        try:
            return {url: self._fs.info(url)}
        except FileNotFoundError as error:
            if error.__cause__ is None or getattr(error.__cause__, "status", None) == HTTPStatus.NOT_FOUND:
                return {}
            raise error.__cause__ from None

    @contextmanager
    def open(self, file: File) -> Iterator[IO[bytes]]:
        """Gives a local file, so that hashing and seeking cost no second download."""
        with open(file.path, "rb") if self.local else tempfile.TemporaryFile(prefix="asset-lib-") as local:
            if not self.local:
                with storage_errors(file.name), self._fs.open(file.path, "rb") as remote:
                    shutil.copyfileobj(remote, local, 8 << 20)
                local.seek(0)
            yield local


def digest(stream: Any) -> str:
    found = hashlib.file_digest(stream, "sha256").hexdigest()[:_DIGEST_LENGTH]
    stream.seek(0)
    return found


def prefix_digests(stream: IO[bytes], sizes: Iterable[int]) -> Iterator[str]:
    """The digests that the stream would have, if it ended at each of these sizes."""
    reader, at = HashingStream(stream), 0
    for size in sorted(sizes):
        while at < size and (data := reader.read(min(size - at, 1 << 20))):
            at += len(data)
        yield reader.digest


class HashingStream:
    """Hashes a stream as it is read, which saves a pass over the file."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._hash = stream, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        self._hash.update(data := self._stream.read(size))
        return data

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:_DIGEST_LENGTH]


@contextmanager
def storage_errors(name: str) -> Iterator[None]:
    """Turns each file system's own errors into a `SourceError`, which is retryable unless access was denied."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise SourceError(
            f"Cannot read {name}: {type(error).__name__}: {error}", retryable=not isinstance(error, PermissionError)
        ) from error


def _stamp(info: Mapping[str, Any]) -> str | None:
    marks = sorted((key, str(value)) for key, value in info.items() if key.lower() in _CHANGE_MARKS and value)
    return f"{info.get('size')}-{tag(marks)}" if marks else None


def _signatures(url: str) -> list[str]:
    """The parts of a signed link's query that are long enough to be its signature."""
    return [value for _, query in _WEB_QUERY.findall(url) for value in re.findall(r"=([^&]{8,})", query)]


def _without_credentials(url: str) -> str:
    return _WEB_QUERY.sub(r"\1", _CREDENTIALS.sub("", url))


def _with_secrets(options: Mapping[str, Any], ctx: Context) -> dict[str, Any]:
    resolved = dict(options)
    for name, value in options.items():
        if isinstance(value, Mapping):
            resolved[name] = ctx.secret(value["secret"]) if set(value) == {"secret"} else _with_secrets(value, ctx)
        elif isinstance(value, str) and _SECRET_OPTION.search(name):
            ctx.secrets.hide(value)
    return resolved


def _patterns(pattern: str, ctx: Context) -> list[str]:
    """One for each period that the window touches. With no window, any period matches."""
    formats = "".join(match[1] or "" for match in PLACEHOLDER.finditer(pattern))

    def filled(moment: Any) -> str:
        def value(match: re.Match[str]) -> str:
            if match[1] is None:
                return glob.escape(ctx.partition or "")
            return str(moment.strftime(match[1])) if moment else re.sub("(%.)+", "*", match[1])

        return re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", PLACEHOLDER.sub(value, pattern))

    if not PLACEHOLDER.search(pattern):
        return [pattern]
    return list(dict.fromkeys(map(filled, _moments(ctx.window, formats))))


def _moments(window: Window | None, formats: str) -> list[Any]:
    if not (formats and window and window.is_time and window.start and window.end):
        return [None]
    step = timedelta(minutes=1) if "%M" in formats else timedelta(hours=1 if "%H" in formats else 12)
    first, last = window.start.astimezone(UTC), window.end.astimezone(UTC) - timedelta(microseconds=1)
    count = (last - first) // step + 1
    if count > _MOST_PERIODS:
        raise ConfigError(f"The window {window} spans more than {_MOST_PERIODS} periods of the glob. Load it in parts.")
    return [moment.astimezone(window.start.tzinfo) for moment in (*(first + n * step for n in range(count)), last)]
