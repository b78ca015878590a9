"""Unnests a chunk into frames, a column at a time. It needs no stored schema, so it needs no lock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, compress, pairwise, repeat
from operator import is_, is_not
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.codec import RawJSON
from asset_lib.errors import DataError
from asset_lib.normalize import scalars
from asset_lib.normalize.chunks import Chunk, Records, check_unique, map_entries, python_values
from asset_lib.normalize.frame import Frame, Frames
from asset_lib.normalize.pivot import columns_of, keys_of, uniform_columns
from asset_lib.normalize.row_set import RowSet
from asset_lib.normalize.timestamps import text_kind
from asset_lib.schema.arrow_arrays import to_numpy
from asset_lib.schema.arrow_types import Positions, arrow_type, column_type, is_list
from asset_lib.schema.capabilities import Capabilities
from asset_lib.schema.declared import Declared
from asset_lib.schema.evolve import MAX_CHILD_TABLES, too_many_lists
from asset_lib.schema.naming import Path, TablePath, plain_name, snake_case, spelling_key

MAX_DEPTH = 64
# At this depth each value is checked to its end, so that one which holds itself fails before it fills the memory.
_DEPTH_CHECK = 6


class Flattener:
    def __init__(
        self,
        declared: Iterable[Declared],
        max_nesting: int | None,
        capabilities: Capabilities,
        *,
        one_table: bool = False,
        lists_nest_once: bool = False,
    ) -> None:
        """With `one_table`, every chunk is for the same root table, so their fields add up."""
        self._json = {_names(column.table, column.path) for column in declared if column.type == "json"}
        self._max_nesting, self._lists_nest_once = max_nesting, lists_nest_once
        self._capabilities = capabilities
        self._batch: Frames = {}
        self._lists: set[TablePath] = set()
        self._one_table = one_table
        self._fields: dict[TablePath, set[Path]] = {}

    def flatten(self, chunk: Chunk) -> Frames:
        batch = self._batch = {(): Frame.root(len(chunk))}
        rows = RowSet(len(chunk))
        if isinstance(chunk, Records):
            self._add_objects((), (), chunk.rows, rows)
        else:
            self._note_clashes((), (), list(chunk.columns), None)
            for name, column in chunk.columns.items():
                add = self._add_values if isinstance(column, list) else self._add_array
                add((), (name,), column, rows)
        if not self._one_table:
            return batch
        for table, frame in batch.items():
            fields = self._fields.setdefault(table, set())
            fields.update(path for path, _ in frame.values)
            if len(fields) > self._capabilities.max_columns:
                ((widest, _),) = Counter(path[:-1] for path in fields).most_common(1)
                raise self._too_wide(table, widest)
        return batch

    def _too_wide(self, table: TablePath, path: Path) -> DataError:
        return DataError(
            f"{_place(table, path)} has more than {self._capabilities.max_columns} different fields. "
            "If its keys are data, keep it whole with columns={name: 'json'}, or make it a list."
        )

    def _add_objects(self, table: TablePath, path: Path, objects: list[dict[Any, Any]], rows: RowSet) -> None:
        uniform = uniform_columns(objects)
        keys = list(objects[0]) if uniform else keys_of(objects)
        if not keys and path:
            self._batch[table].empty.add(path)
        if len(keys) + len(self._batch[table].values) > self._capabilities.max_columns:
            raise self._too_wide(table, path)
        if not all(type(key) is str for key in keys):
            self._add_objects(table, path, list(map(_with_text_keys, objects)), rows)
            return
        self._note_clashes(table, path, keys, None if uniform else objects)
        for key, values, owners in uniform or columns_of(objects, keys):
            self._add_values(table, (*path, key), values, rows.among(owners))

    def _note_clashes(
        self, table: TablePath, path: Path, keys: list[str], objects: list[dict[Any, Any]] | None
    ) -> None:
        """Records keys that would share a column name and occur together. With no `objects`, all keys do."""
        if len(set(map(snake_case, keys))) == len(keys):
            return
        alike: dict[object, list[str]] = {}
        for key in keys:
            alike.setdefault(spelling_key((key,)), []).append(key)
        for group in (set(group) for group in alike.values() if len(group) > 1):
            # One clash is enough to keep all of a group apart.
            together = group if objects is None else max((each.keys() & group for each in objects), key=len)
            self._batch[table].clashes.update(
                frozenset(((*path, a), (*path, b))) for a, b in pairwise(sorted(together))
            )

    def _add_values(self, table: TablePath, path: Path, values: list[Any], rows: RowSet) -> None:
        try:
            self._add_by_type(table, path, values, rows)
        except scalars.UnsupportedValue as error:
            raise DataError(f"{_place(table, path)} holds {error}") from None

    def _add_by_type(self, table: TablePath, path: Path, values: list[Any], rows: RowSet) -> None:
        types = set(map(type, values))
        if not types <= scalars.PLAIN_TYPES:
            values = list(map(scalars.plain, values))
            types = set(map(type, values))
        if types == {NoneType}:
            self._batch[table].empty.add(path)
        elif self._json and _names(table, path) in self._json:
            self._add_as_json(table, path, values, rows)
        elif len(types) == 1 or (len(types) == 2 and NoneType in types and not types & {dict, list}):
            self._add_one_type(table, path, (types - {NoneType}).pop(), values, rows)
        else:
            for python_type, some, their_rows in _by_type(values, types, rows):
                self._add_one_type(table, path, python_type, some, their_rows)

    def _add_one_type(self, table: TablePath, path: Path, python_type: type, values: list[Any], rows: RowSet) -> None:
        if python_type not in (dict, list):
            for kind, array in scalars.arrays(values, python_type):
                self._add_scalars(table, path, kind, array, rows)
            return
        depth = _depth(table, path)
        if self._is_past_max_nesting(table, path):
            self._add_as_json(table, path, values, rows)
            return
        if depth == _DEPTH_CHECK or depth > MAX_DEPTH:
            _check_depth(values, depth, _place(table, path))
        if python_type is dict:
            self._add_objects(table, path, values, rows)
        elif items := self._open_child(table, path, np.fromiter(map(len, values), np.int64, len(values)), rows):
            self._add_values((*table, path), (), list(chain.from_iterable(values)), items)

    def _is_past_max_nesting(self, table: TablePath, path: Path) -> bool:
        if self._max_nesting is None:
            return False
        return (len(table) + len(path) if self._lists_nest_once else _depth(table, path)) > self._max_nesting

    def _add_as_json(self, table: TablePath, path: Path, values: list[Any], rows: RowSet) -> None:
        _check_depth(values, _depth(table, path), _place(table, path))
        texts = [None if value is None else scalars.json_text(value) for value in values]
        for kind, array in scalars.arrays(texts, RawJSON):
            self._batch[table].add(path, kind, rows.spread(array))

    def _open_child(self, table: TablePath, path: Path, lengths: Positions, rows: RowSet) -> RowSet | None:
        """Returns the child table's rows, if there are any."""
        frame = self._batch[table]
        parents = np.repeat(rows.positions, lengths)
        if not len(parents):
            frame.empty.add(path)
            return None
        self._lists.add((*table, path))
        if len(self._lists) > MAX_CHILD_TABLES:
            raise too_many_lists(_place(table, path))
        indexes = np.arange(len(parents)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        self._batch[*table, path] = frame.child(parents, indexes)
        return RowSet(len(parents))

    def _add_array(self, table: TablePath, path: Path, array: pa.Array, rows: RowSet) -> None:
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        array = map_entries(array)
        arrow, depth = array.type, _depth(table, path)
        nested = pa.types.is_struct(arrow) or is_list(arrow)
        whole = (self._json and _names(table, path) in self._json and not isinstance(arrow, pa.JsonType)) or (
            nested and self._is_past_max_nesting(table, path)
        )
        if array.null_count == len(array) or (pa.types.is_struct(arrow) and not (arrow.num_fields or whole)):
            self._batch[table].empty.add(path)
        elif nested and depth > MAX_DEPTH:
            raise too_deep(_place(table, path))
        elif whole:
            self._add_values(table, path, python_values(array), rows)
        elif isinstance(arrow, pa.SparseUnionType) and not any(pa.types.is_nested(each.type) for each in arrow):
            codes = np.frombuffer(array.buffers()[1], np.int8, len(array), array.offset)
            for position, code in enumerate(arrow.type_codes):
                chosen = np.flatnonzero(codes == code)
                self._add_array(table, path, array.field(position).take(chosen), rows.among(chosen))
        elif pa.types.is_struct(arrow):
            check_unique(arrow.names)
            self._note_clashes(table, path, arrow.names, None)
            if any(pa.types.is_union(each.type) for each in arrow):
                # A union has no nulls of its own, and Arrow aborts the process when `flatten` gives it some.
                chosen = np.flatnonzero(array.is_valid())
                array, rows = array.take(chosen), rows.among(chosen)
                fields = [array.field(position) for position in range(arrow.num_fields)]
            else:
                fields = array.flatten()
            for name, field in zip(arrow.names, fields, strict=True):
                self._add_array(table, (*path, name), field, rows)
        elif is_list(arrow):
            lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
            if items := self._open_child(table, path, lengths, rows):
                self._add_array((*table, path), (), array.flatten(), items)
        elif converted := _exact_scalars(array):
            self._add_scalars(table, path, *converted, rows)
        else:
            self._add_values(table, path, python_values(array), rows)

    def _add_scalars(self, table: TablePath, path: Path, kind: str, array: pa.Array, rows: RowSet) -> None:
        frame = self._batch[table]
        if kind == "text" and not self._capabilities.nul_in_text and _may_hold_nul(array):
            with_nul = pc.match_substring(array, "\0")
            if with_nul.true_count:
                frame.add(path, "binary", rows.spread(pc.if_else(with_nul, array, None).cast(pa.binary())))
                array = pc.if_else(with_nul, None, array)
        frame.add(path, text_kind(array) if kind == "text" else kind, rows.spread(array))


def _exact_scalars(array: pa.Array) -> tuple[str, pa.Array] | None:
    kind = column_type(array.type)
    if kind is None or isinstance(array.type, pa.UuidType):
        return None
    try:
        return kind, array.cast(arrow_type(kind))
    except pa.ArrowInvalid:
        if getattr(array.type, "unit", None) != "ns" or kind == "interval":
            return None
    if kind == "time":
        return "text", array.cast(pa.string())
    return f"{kind}_ns", array.cast(arrow_type(f"{kind}_ns"))


def _may_hold_nul(array: pa.Array) -> bool:
    ends, data = to_numpy(array, np.int32, extra=1), array.buffers()[2]
    return data is not None and not np.frombuffer(data, np.uint8)[ends[0] : ends[-1]].all()


def _with_text_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    # `str` alone may return a subclass, as it does for Django's safe strings.
    names = [str.__str__(str(key.value if hasattr(key, "_value_") else key)) for key in mapping]
    check_unique(names)
    return dict(zip(names, mapping.values(), strict=True))


def _by_type(values: list[Any], types: set[type], rows: RowSet) -> Iterator[tuple[type, list[Any], RowSet]]:
    """Groups the values that are not null, in order of first appearance."""
    present = list(map(is_not, values, repeat(None)))
    values = list(compress(values, present))
    rows = rows.among(np.flatnonzero(np.frombuffer(bytes(present), np.bool_)))
    if len(types - {NoneType}) == 1:
        yield type(values[0]), values, rows
        return
    their_types = list(map(type, values))
    for python_type in dict.fromkeys(their_types):
        chosen = list(map(is_, their_types, repeat(python_type)))
        yield (
            python_type,
            list(compress(values, chosen)),
            rows.among(np.flatnonzero(np.frombuffer(bytes(chosen), np.bool_))),
        )


def _check_depth(values: Iterable[Any], depth: int, place: str) -> None:
    for value in values:
        value = scalars.plain(value)
        if isinstance(value, dict | list):
            if depth > MAX_DEPTH:
                raise too_deep(place)
            _check_depth(value.values() if isinstance(value, dict) else value, depth + 1, place)


def too_deep(place: str) -> DataError:
    return DataError(
        f"{place} is nested more than {MAX_DEPTH} levels deep, or holds itself. "
        "Cut it or turn it into text, in the resource or with add_map."
    )


def _depth(table: TablePath, path: Path) -> int:
    return sum(len(step) + 1 for step in table) + len(path)


def _names(table: TablePath, path: Path) -> tuple[str, ...]:
    return tuple(map(plain_name, (*table, path)))


def _place(table: TablePath, path: Path) -> str:
    steps = "[].".join(".".join(step) for step in (*table, path)).rstrip(".")
    return f"The field {steps!r}" if steps else "A record"
