"""Builds settings from plain data, and refuses a wrong key or type. Messages leave values out: they may be secret."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from asset_lib.errors import ConfigError, refuse_unknown

T = TypeVar("T")
_hints: Callable[[Any], dict[str, Any]] = cache(get_type_hints)
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", NoneType: "null"}


def build(cls: type[T], given: Any, what: str, also: frozenset[str] = frozenset()) -> T:
    """An instance of a dataclass. The keys in `also` are allowed, and left to the caller."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"{what} takes a mapping, not a {type(given).__name__}.")
    known = {each.name: each for each in fields(cls) if each.init}  # type: ignore[arg-type]
    refuse_unknown(what, given, {*known, *also}, "key")
    for name, each in known.items():
        hint = _hints(cls)[name]
        if name not in given and each.default is each.default_factory is MISSING:
            raise ConfigError(f"{what} needs {name!r}.")
        if name in given and not _fits(given[name], hint):
            raise ConfigError(f"In {what}, {name!r} takes {_described(hint)}.")
    return cls(**{key: value for key, value in given.items() if key in known})


def build_by_type(types: Mapping[str, type[T]], given: Any, what: str) -> T:
    """Takes a type's name, or a mapping with the name under `type`."""
    given = {"type": given} if isinstance(given, str) else given
    name = given.get("type") if isinstance(given, Mapping) else None
    if not isinstance(name, str):
        raise ConfigError(f"{what} takes a mapping with a 'type': {', '.join(types)}.")
    refuse_unknown(what, [name], types, "type")
    return build(types[name], given, f"the {name} {what}", frozenset({"type"}))


def function(given: Any, what: str) -> Callable[..., Any]:
    """A function, or its name as a config file gives it."""
    if isinstance(given, str):
        try:
            given = pkgutil.resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(f"{what} names a function as 'package.module:function', but {error}.") from None
    if not callable(given):
        raise ConfigError(f"{what} takes a function, or its name as 'package.module:function'.")
    return given  # type: ignore[no-any-return]


def _fits(value: Any, hint: Any) -> bool:
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in get_args(hint))
    if origin is Literal:
        return any(type(value) is type(each) and value == each for each in get_args(hint))
    if hint in (int, float):
        return type(value) in (int, hint) and value >= 0
    return hint is Any or isinstance(value, origin or hint)


def _described(hint: Any) -> str:
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        return " or ".join(map(_described, get_args(hint)))
    if origin is Literal:
        return " or ".join(map(repr, get_args(hint)))
    word = _WORDS.get(hint) or f"a {(origin or hint).__name__.lower()}"
    return f"{word}, not below zero" if hint in (int, float) else word
