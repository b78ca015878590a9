"""Arrow arrays without `pa.array` and `to_numpy`, which import pandas: a third of a small run's time."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

_FEW = 1000
_EPOCH = datetime.fromtimestamp(0, UTC)
_INSTANT = pa.timestamp("us", "UTC")
_NUMBERS = {pa.int64(): np.int64, pa.float64(): np.float64, pa.bool_(): np.bool_, _INSTANT: np.int64}


def array_of(values: Sequence[Any], arrow: pa.DataType) -> pa.Array:
    """The values must be None or of the Python type that matches `arrow`."""
    if "pandas" in sys.modules or len(values) > _FEW or not (arrow in _NUMBERS or arrow == pa.string()):
        return pa.array(values, arrow)
    return from_buffers(values, arrow)


def from_buffers(values: Sequence[Any], arrow: pa.DataType) -> pa.Array:
    valid = _buffer(np.array([value is not None for value in values], np.bool_))
    if arrow == pa.string():
        texts = [value.encode() if value else b"" for value in values]
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        return pa.Array.from_buffers(arrow, len(values), [valid, _buffer(offsets), pa.py_buffer(b"".join(texts))])
    if arrow == _INSTANT:
        values = [value and (value - _EPOCH) // timedelta(microseconds=1) for value in values]
    numbers: NDArray[Any] = np.array([0 if value is None else value for value in values], _NUMBERS[arrow])
    return pa.Array.from_buffers(arrow, len(values), [valid, _buffer(numbers)])


def from_numpy(numbers: NDArray[Any]) -> pa.Array:
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, _buffer(numbers)])


def to_numpy(array: pa.Array, dtype: DTypeLike, *, extra: int = 0) -> NDArray[Any]:
    """A view of its values, with anything in the place of a null. Of text, its offsets, which have 1 `extra`."""
    return np.frombuffer(array.buffers()[1], dtype, len(array) + extra, array.offset * np.dtype(dtype).itemsize)


def _buffer(numbers: NDArray[Any]) -> pa.Buffer:
    packed = np.packbits(numbers, bitorder="little") if numbers.dtype == np.bool_ else numbers
    return pa.py_buffer(np.ascontiguousarray(packed))
