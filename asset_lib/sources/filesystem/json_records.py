"""JSON text to records, with every digit and every key kept."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from asset_lib.codec import exact_number
from asset_lib.definitions.markers import Unreadable


class RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise RepeatedKey(f"the key {key!r} comes twice in one object")
    return record


DECODER = json.JSONDecoder(parse_float=exact_number, object_pairs_hook=_object)


def parse_line(line: bytes, name: str, line_number: int) -> dict[str, Any] | Unreadable:
    text = line.decode()
    try:
        value = DECODER.decode(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        problem = f"not JSON ({error.msg}, at column {error.colno})"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    else:
        if isinstance(value, dict):
            return value
        problem = not_an_object(value)
    return Unreadable(text, f"{name}, line {line_number}: {problem}")


def not_an_object(value: object) -> str:
    kind = {list: "a list", str: "a string", bool: "a boolean", type(None): "null"}.get(type(value), "a number")
    return f"a record must be an object, not {kind}"
