"""Checks the doubles that Arrow made of a block of JSON against the text, since Arrow rounds and mixes numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asset_lib.codec import exact_number

_WHOLE_FLOAT = r"[:,\[]\s*-?\d+(\.0+\s*[,}\]]|(\.\d+)?[eE][+-]?\d+\s*[,}\]])"
_NUMBER = re.compile(rb"[\d.]+[eE][+-]?\d+")
_MAX_ZEROS = 12


class NeedsPlainParser(Exception):
    """Arrow might read this block differently from Python's parser."""


def with_exact_numbers(arrays: list[pa.Array], data: bytes, schema: pa.Schema) -> list[pa.Array]:
    """The same arrays, with numbers that were written as integers being integers again. Raises `NeedsPlainParser`."""
    leaves = [leaf for array in arrays for leaf in _leaves(array)]
    doubles = [leaf.drop_null().to_numpy() for leaf in leaves if pa.types.is_floating(leaf.type)]
    if not any(map(len, doubles)):
        return arrays
    sizes = np.abs(np.concatenate(doubles))
    if not ((sizes < 2.0**53) & ((sizes > 1e-300) | (sizes == 0))).all():
        raise NeedsPlainParser
    _check_long_numbers(data)
    whole = np.count_nonzero(sizes == np.floor(sizes))
    if not whole:
        return arrays
    if whole == _count_point_zeros(data):
        # Then each whole double was written as 12.0, provided that none of those counted is part of a string.
        texts = [leaf.buffers()[2] for leaf in leaves if pa.types.is_string(leaf.type)]
        if not any(_count_point_zeros(text) for text in (*texts, " ".join(_keys(pa.struct(schema))).encode()) if text):
            return arrays
    if pc.match_substring_regex(pa.array([data], pa.binary()), _WHOLE_FLOAT).true_count:
        raise NeedsPlainParser
    return list(map(_with_integers, arrays))


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _leaves(child)
    elif pa.types.is_list(array.type):
        yield from _leaves(array.flatten())
    else:
        yield array


def _keys(arrow: pa.DataType) -> Iterator[str]:
    for position in range(arrow.num_fields):
        yield arrow.field(position).name
        yield from _keys(arrow.field(position).type)


def _count_point_zeros(data: Any) -> int:
    """Counts what looks like the end of 12.0 or 12.00."""
    codes = np.frombuffer(data, np.uint8)
    after, count = np.flatnonzero(codes == ord(".")) + 1, 0
    for _ in range(_MAX_ZEROS):
        after = after[after < len(codes) - 1]
        after = after[codes[after] == ord("0")] + 1
        following = codes[after]
        count += int(np.isin(following, list(b",}]")).sum())
    return count


def _check_long_numbers(data: bytes) -> None:
    """Raises `NeedsPlainParser` for a number with more digits than its double gives back."""
    codes = np.frombuffer(data, np.uint8)
    run = (codes - np.uint8(ord(".")) <= ord("9") - ord(".")) & (codes != ord("/"))
    for width in (1, 2, 4, 8):
        run = run[:-width] & run[width:]
    if not run.any():
        return
    # A block starts with { and ends with }, so each run of 16 digits and points has both its edges.
    edges = (np.flatnonzero(run[1:] != run[:-1]) + 1).reshape(-1, 2)
    edges[:, 1] += 15
    edges = edges[np.isin(codes[edges[:, 0] - 1], list(b":,[- \t"))]
    with_exponent = np.isin(codes[edges[:, 1]], list(b"eE"))
    suspects = [match[0].decode() for at in edges[with_exponent, 0].tolist() if (match := _NUMBER.match(data, at))]
    if len(offsets := edges[~with_exponent].astype(np.int32).ravel()):
        pieces = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
        numbers = pieces.take(np.arange(0, len(pieces), 2)).view(pa.string())
        numbers = numbers.filter(pc.equal(pc.count_substring(numbers, "."), 1))
        suspects += numbers.filter(pc.not_equal(numbers.cast(pa.float64()).cast(pa.string()), numbers)).to_pylist()
    if any(text.count(".") < 2 and not isinstance(exact_number(text), float) for text in suspects):
        raise NeedsPlainParser


def _with_integers(array: pa.Array) -> pa.Array:
    arrow = array.type
    if pa.types.is_struct(arrow) and arrow.num_fields:
        children = list(map(_with_integers, array.flatten()))
        return pa.StructArray.from_arrays(children, arrow.names, mask=array.is_null())
    if pa.types.is_list(arrow):
        return pa.ListArray.from_arrays(array.offsets, _with_integers(array.values), mask=array.is_null())
    if not pa.types.is_floating(arrow):
        return array
    whole = pc.equal(pc.floor(array), array)
    if not whole.true_count:
        return array
    integers = array.cast(pa.int64(), safe=False)
    if not whole.false_count:
        return integers
    # The kind that comes first has first claim on the column.
    first = whole.drop_null()[0].as_py()
    kinds = pc.not_equal(whole, first).fill_null(False).cast(pa.int8())
    return pa.UnionArray.from_sparse(kinds, [integers, array] if first else [array, integers])
