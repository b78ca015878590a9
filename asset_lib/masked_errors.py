"""Copies an error with its secrets masked, so that callers can still catch it and read its details."""

from __future__ import annotations

import gc
import logging
import traceback
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

from asset_lib.errors import Error, SourceError

Mask = Callable[[str], str]
# These lead to the whole program.
_NOT_DATA = (type, ModuleType, FunctionType, CodeType, FrameType, TracebackType, logging.Logger)
_MAX_DEPTH = 8


def holds_secret(value: object, mask: Mask) -> bool:
    """Looks at all that the value refers to, such as an error's causes and the request inside its `response`."""
    waiting, seen = [value], {}
    while waiting:
        item = waiting.pop()
        if id(item) in seen or issubclass(type(item), _NOT_DATA):
            continue
        seen[id(item)] = item  # kept, so that its id is not used again
        if issubclass(type(item), str | bytes | bytearray):
            if mask(text := _as_text(item)) != text:
                return True
            continue
        waiting += gc.get_referents(item)
        if isinstance(item, dict):
            waiting += list(item)  # the collector passes over keys that are text
        elif isinstance(item, BaseException):
            waiting += [repr(item), *traceback.format_exception_only(item)]
    return False


def masked_error(error: Exception, mask: Mask) -> Error:
    """A copy of the same type. Another library's error also becomes a `SourceError`."""
    copies: dict[int, Any] = {id(error): None}
    attributes = {name: _masked(value, mask, copies, 0) for name, value in vars(error).items()}
    if isinstance(error, Error):
        return _new_error(type(error), mask(str(error)), attributes)
    message = mask(f"{type(error).__name__}: {error}")
    # A group would need its members, and a SyntaxError is printed from fields that cannot be copied this way.
    if not isinstance(error, BaseExceptionGroup | SyntaxError):
        with suppress(TypeError, AttributeError):  # some types take no subclass
            both = type("SourceError", (_ForeignError, type(error)), {"__module__": SourceError.__module__})
            if isinstance(error, OSError):
                attributes["errno"] = error.errno
            return _new_error(both, message, attributes)
    return SourceError(message, retryable=True)


class _ForeignError(SourceError):
    """The first base of a copied error: the other library's methods may need fields that the copy lacks."""

    retryable = True

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        return f"SourceError({self.args[0]!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceError, self.args, {"retryable": self.retryable}


def _new_error(kind: type[Error], message: str, attributes: dict[str, Any]) -> Error:
    """Skips `__init__`, whose arguments differ from type to type."""
    error = (OSError if issubclass(kind, OSError) else Exception).__new__(kind)
    error.args = (message,)
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else bytes(value).decode(errors="surrogateescape")


def _masked(value: Any, mask: Mask, copies: dict[int, Any], depth: int) -> Any:
    """The value itself if it holds no secret, else a masked copy, or its masked `repr` if it cannot be copied."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, bytes | bytearray):
        return mask(_as_text(value)).encode(errors="surrogateescape")
    if id(value) not in copies:
        if not holds_secret(value, mask) and mask(shown := repr(value)) == shown:
            return value
        copies[id(value)] = None  # for a value that refers to itself
        with suppress(TypeError):
            if depth < _MAX_DEPTH:
                copies[id(value)] = _copy(value, lambda item: _masked(item, mask, copies, depth + 1))
        if copies[id(value)] is None:
            copies[id(value)] = mask(repr(value))
    return copies[id(value)]


def _copy(value: Any, masked: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if kind in (list, tuple, set, frozenset):
        return kind(map(masked, value))
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(masked, value))
    if kind in (dict, OrderedDict):
        return kind((masked(key), masked(item)) for key, item in value.items())
    if hasattr(kind, "__del__"):  # a copy would close what it shares with the original
        return None
    # Not `copy`, which makes a response read the rest of its body.
    attributes, copied = dict(vars(value)), object.__new__(kind)
    vars(copied).update({name: masked(item) for name, item in attributes.items()})
    return copied
