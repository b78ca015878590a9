"""Streams the records of a JSON document: the items of an array, or objects one after another.

ijson would not do: it turns a lone surrogate into `?`, refuses NaN, and gives no line or text for a bad record.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from asset_lib.definitions.markers import Unreadable
from asset_lib.errors import DataError, did_you_mean
from asset_lib.sources.filesystem import blocks
from asset_lib.sources.filesystem.json_records import DECODER, RepeatedKey, not_an_object

_SPACE = re.compile(r"[ \t\r\n]*")
_LONGEST_TOKEN = len("-Infinity") + 3
_ANY_KEYS = json.JSONDecoder()


def read_document(
    stream: IO[bytes], name: str, selector: str | None, start: bytes = b""
) -> Iterator[list[dict[str, Any]] | Unreadable]:
    """`start` is what has been read of the stream already."""
    scanner = _Scanner(stream, name, start)
    while scanner.peek():
        for item in _selected(scanner, selector.removeprefix("$.").split(".") if selector else []):
            yield item if isinstance(item, Unreadable) else [item]


def _selected(scanner: _Scanner, keys: list[str]) -> Iterator[dict[str, Any] | Unreadable]:
    if keys:
        found = []
        for _ in scanner.members("{", "}"):
            if scanner.peek() != '"':
                raise scanner.error("expected a key in double quotes")
            found.append(scanner.value(_ANY_KEYS))
            scanner.take(":")
            if found[-1] == keys[0]:
                yield from _selected(scanner, keys[1:])
            else:
                scanner.skip()
        if keys[0] not in found:
            near = did_you_mean(keys[0], found, "Keys found")
            raise DataError(f"{scanner.name} has no {keys[0]!r}, which data_selector names. {near}")
    elif scanner.peek() == "[":
        for _ in scanner.members("[", "]"):
            yield scanner.record()
    else:
        yield scanner.record()


class _Scanner:
    def __init__(self, stream: IO[bytes], name: str, start: bytes) -> None:
        self._stream, self.name = stream, name
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")()
        self._text, self._at, self._value_start = self._decoder.decode(start), 0, 0
        self._line, self._counted = 1, 0

    def _read_more(self) -> bool:
        if len(self._text) - self._at > blocks.MAX_RECORD_BYTES:
            raise DataError(
                f"{self._place(self._at)}: one record is larger than {blocks.MAX_RECORD_BYTES >> 20} MB. "
                "If it holds the list of records, pass that list's key as data_selector."
            )
        data = self._stream.read(max(blocks.BLOCK_BYTES, len(self._text) - self._at))
        more = self._decoder.decode(data, final=not data)
        if data:
            self._place(self._at)
            self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        return bool(data)

    def _place(self, at: int) -> str:
        self._line += self._text.count("\n", self._counted, at)
        self._counted = at
        return f"{self.name}, line {self._line}"

    def error(self, problem: str, at: int | None = None) -> DataError:
        return DataError(f"{self._place(self._at if at is None else at)}: not JSON ({problem}). Mend the file.")

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, allowed: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            raise self.error(f"expected {' or '.join(map(repr, allowed))}{'' if found else ', but the file ends'}")
        self._at += 1
        return found

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member of an array or an object, for the caller to read it."""
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take("," + closing) == ",":
            if self.peek() == closing:
                raise self.error("a comma follows the last item")
            yield

    def value(self, decoder: json.JSONDecoder) -> Any:
        self.peek()
        while True:
            try:
                value, end = decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_off = error.pos + _LONGEST_TOKEN > len(self._text) or error.msg.startswith("Unterminated")
                if not (cut_off and self._read_more()):
                    raise self.error(error.msg, error.pos) from None
            except RepeatedKey:
                raise
            except (ValueError, RecursionError) as error:
                raise self.error(str(error)) from None
            else:
                # A number at the end of what has been read may go on.
                if end + _LONGEST_TOKEN <= len(self._text) or not self._read_more():
                    self._value_start, self._at = self._at, end
                    return value

    def skip(self) -> None:
        for _ in self.members("[", "]") if self.peek() == "[" else [None]:
            self.value(_ANY_KEYS)

    def record(self) -> dict[str, Any] | Unreadable:
        try:
            value = self.value(DECODER)
            if isinstance(value, dict):
                return value
            problem = not_an_object(value)
        except RepeatedKey as error:
            problem = str(error)
            self.value(_ANY_KEYS)
        return Unreadable(self._text[self._value_start : self._at], f"{self._place(self._value_start)}: {problem}")
