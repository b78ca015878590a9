"""Copies an error with its secrets masked, so that callers can still catch it and read its details."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import is_dataclass
from typing import Any

from asset_lib.errors import Error, SourceError

Mask = Callable[[str], str]


def masked_error(error: Exception, mask: Mask) -> Error:
    """A copy of the same type. Another library's error also becomes a `SourceError`."""
    attributes = {name: _masked(value, mask) for name, value in vars(error).items()}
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


def _masked(value: Any, mask: Mask, depth: int = 0) -> Any:
    def inner(item: Any) -> Any:
        return _masked(item, mask, depth + 1)

    if isinstance(value, str):
        return mask(value)
    if depth > 20:  # it refers to itself
        return None
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(inner, value))
    if type(value) is dict:
        return {inner(key): inner(item) for key, item in value.items()}
    ours = type(value).__module__.startswith("asset_lib.") and isinstance(value, Mapping)
    if (ours or is_dataclass(value)) and not isinstance(value, type) and hasattr(value, "__dict__"):
        copied = copy(value)
        vars(copied).update({name: inner(item) for name, item in vars(value).items()})
        return copied
    shown = mask(text := repr(value))
    return value if shown == text else shown
