"""Tells whether a resource's own code may open a DuckDB file, which a run must then not keep open."""

from __future__ import annotations

import sys
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from asset_lib.definitions.resources import Resource


def uses_duckdb(resource: Resource) -> bool:
    """To start it again once it has failed is not enough: it may catch the error, or have used up its input."""
    duckdb = sys.modules.get("duckdb")
    connect = getattr(duckdb, "connect", None)
    waiting: list[Any] = [resource.data, *(function for _, function in resource.steps)]
    seen: set[FunctionType] = set()
    while waiting:
        value = waiting.pop()
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if kind is partial:
            waiting.append(value.func)
        elif kind is MethodType:
            waiting.append(value.__func__)
        elif kind is FunctionType and value not in seen:
            seen.add(value)
            if "duckdb" in (names := _names(value.__code__)):
                return True
            used = [value.__globals__.get(name) for name in names]
            in_modules = [vars(each).get(name) for each in used if type(each) is ModuleType for name in names]
            waiting += [*used, *in_modules, vars(value).get("__wrapped__")]
        elif value is not None and (value is duckdb or value is connect):
            return True
    return False


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
