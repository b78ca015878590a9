"""Reads JSON Lines: a block as Arrow columns where that is sure to give the same, else line by line."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.json as pj

from asset_lib.definitions.markers import Unreadable
from asset_lib.normalize.chunks import Columns
from asset_lib.normalize.flatten import MAX_DEPTH
from asset_lib.schema.arrow_types import Positions
from asset_lib.sources.filesystem.blocks import count_lines, in_threads, line_blocks
from asset_lib.sources.filesystem.json_document import read_document
from asset_lib.sources.filesystem.json_numbers import NeedsPlainParser, with_exact_numbers
from asset_lib.sources.filesystem.json_records import DECODER, parse_line

_HEAD_BYTES = 1024
# Arrow allocates a cell for each key in every object, so keys that are data (such as ids) must be noticed early.
_INFERENCE_BYTES, _MOST_FIELDS, _MOST_CELLS = 64 << 10, 2000, 16 << 20


@dataclass
class LineColumns(Columns):
    """Columns that can still give their records exactly as written, for those that end up rejected."""

    data: bytes = b""
    spans: Any = None
    """Where each row's line starts and ends."""
    added: dict[str, Any] = field(default_factory=dict)

    def take(self, positions: Positions) -> LineColumns:
        taken = super().take(positions)
        return replace(self, columns=taken.columns, size=taken.size, spans=self.spans[positions])

    def records(self) -> list[dict[Any, Any]]:
        records = [DECODER.decode(self.data[start:end].decode()) for start, end in self.spans.tolist()]
        return [each | {name: v for name, v in self.added.items() if each.get(name) is None} for each in records]


def read_lines(stream: IO[bytes], name: str, *, columnar: bool) -> Iterator[Any]:
    head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    if head.lstrip().startswith(b"[") and head.lstrip()[1:].lstrip().startswith(b"{"):
        yield from read_document(stream, name, None, head)
        return
    parser = _ArrowParser()

    def parsed(data: bytes, line: int) -> Iterator[Any]:
        try:
            if columnar:
                return iter([parser.parse(data)])
        except (NeedsPlainParser, pa.ArrowException, UnicodeError):
            pass
        return _records(data, name, line)  # lazily, since threads would only take turns at it

    def jobs() -> Iterator[Callable[[], Iterator[Any]]]:
        line = 1
        for data in line_blocks(stream, name, head):
            yield partial(parsed, data, line)
            line += count_lines(data)

    for items in in_threads(jobs()):
        yield from items


def _records(data: bytes, name: str, first_line: int) -> Iterator[list[dict[str, Any]] | Unreadable]:
    records = []
    for number, line in enumerate(data.splitlines(), first_line):
        if line.strip():
            item = parse_line(line, name, number)
            if isinstance(item, Unreadable):
                yield item
            else:
                records.append(item)
    yield records


class _ArrowParser:
    """Parses by an explicit schema, which it learns from the data: left to itself, Arrow turns text into times."""

    def __init__(self) -> None:
        self._schema = pa.schema([])

    def parse(self, data: bytes) -> LineColumns:
        spans, schema = _object_lines(data), self._schema
        try:
            table = _read(data, schema)
        except pa.ArrowInvalid:
            own = _inferred(data, spans)
            try:
                schema = _unified(schema, own)
            except (NeedsPlainParser, pa.ArrowException):
                schema = own
            table, self._schema = _read(data, schema), schema
        if table.num_rows != len(spans):
            raise NeedsPlainParser
        table.validate(full=True)
        arrays = with_exact_numbers([column.combine_chunks() for column in table.columns], data, schema)
        return LineColumns(dict(zip(schema.names, arrays, strict=True)), len(spans), data, spans)


def _object_lines(data: bytes) -> Positions:
    """Arrow ignores line ends. But no object can go on from a line that ends in `}` to one that starts with `{`."""
    codes = np.frombuffer(data, np.uint8)
    breaks = codes == ord("\n")
    if b"\r" in data:
        breaks |= codes == ord("\r")
    ends = np.append(np.flatnonzero(breaks), len(data))
    starts = np.append(0, ends[:-1] + 1)
    spans: Positions = np.column_stack((starts, ends))[ends > starts]
    if not (len(spans) and (codes[spans[:, 0]] == ord("{")).all() and (codes[spans[:, 1] - 1] == ord("}")).all()):
        raise NeedsPlainParser
    return spans


def _read(data: bytes, schema: pa.Schema | None) -> pa.Table:
    fields = _count_keys(data) if schema is None else _count_fields(pa.struct(schema))
    if fields * np.count_nonzero(np.frombuffer(data, np.uint8) == ord("{")) > _MOST_CELLS:
        raise NeedsPlainParser
    return pj.read_json(
        pa.BufferReader(data),
        pj.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pj.ParseOptions(explicit_schema=schema, unexpected_field_behavior="infer" if schema is None else "error"),
    )


def _inferred(data: bytes, spans: Positions) -> pa.Schema:
    starts = spans[:, 0]
    cuts = [*starts[np.unique(starts // _INFERENCE_BYTES, return_index=True)[1]].tolist(), len(data)]
    schema = pa.schema([])
    for start, end in pairwise(cuts):
        found = _read(data[start:end], None).schema
        if found != schema:
            schema = _unified(schema, pa.schema(_with_text_for_times(pa.struct(found), 0)))
    return schema


def _unified(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    schema = pa.unify_schemas([first, second], promote_options="permissive")
    if _count_fields(pa.struct(schema)) > _MOST_FIELDS:
        raise NeedsPlainParser
    return schema


def _count_keys(data: bytes) -> int:
    """Roughly: the different texts between quotes that a colon follows."""
    return len({text for text, after in pairwise(data.split(b'"')) if after.lstrip().startswith(b":")})


def _count_fields(arrow: pa.DataType) -> int:
    return 1 + sum(_count_fields(arrow.field(number).type) for number in range(arrow.num_fields))


def _with_text_for_times(arrow: pa.DataType, depth: int) -> pa.DataType:
    if depth > MAX_DEPTH // 2:
        raise NeedsPlainParser
    if pa.types.is_struct(arrow):
        return pa.struct([(each.name, _with_text_for_times(each.type, depth + 1)) for each in arrow])
    if pa.types.is_list(arrow):
        return pa.list_(_with_text_for_times(arrow.value_type, depth + 1))
    return pa.string() if pa.types.is_timestamp(arrow) else arrow
