"""Reads `columns=`: a dict, a pyarrow schema or a Pydantic model."""

from __future__ import annotations

import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.schema.naming import Path, TablePath
from asset_lib.schema.types import decimal, parse_type

_PYTHON_TYPES = {
    bool: "bool",
    int: "bigint",
    float: "double",
    str: "text",
    bytes: "binary",
    Decimal: parse_type("decimal"),
    datetime: "timestamp",
    date: "date",
    time: "time",
    timedelta: "interval",
    dict: "json",
    list: "json",
}
_PYDANTIC_TYPES = {"AwareDatetime": "timestamp", "NaiveDatetime": "timestamp_ntz", "UUID": "text"}
_SPEC_KEYS = ("type", "nullable", "description")


@dataclass(frozen=True)
class Declared:
    """One entry of `columns`: a field of the root table or of a child table."""

    table: TablePath = ()
    path: Path = ()
    type: str | None = None
    """`None` approves the column and leaves its type to the data."""
    nullable: bool = True
    description: str | None = None

    def field(self, *keys: str, required: bool = False, description: str | None = None) -> Declared:
        # A required field of an optional object is still null where the object is.
        nullable = not required or (bool(self.path) and self.nullable)
        return Declared(self.table, (*self.path, *keys), None, nullable, description)

    def items(self) -> Declared:
        return Declared((*self.table, self.path))


def declared_columns(columns: Any) -> tuple[Declared, ...]:
    if columns is None:
        return ()
    if isinstance(columns, Mapping):
        return tuple(_from_dict(Declared(), columns))
    if hasattr(columns, "model_fields"):
        return tuple(_from_annotation(Declared(), columns, ()))
    if _is_arrow(columns) and hasattr(columns, "names"):
        return tuple(_from_arrow_fields(Declared(), columns))
    raise ConfigError(
        "columns is a dict such as {'id': 'bigint'}, a pyarrow schema or a Pydantic model, "
        f"not a {type(columns).__name__}."
    )


def _is_arrow(value: object) -> bool:
    return type(value).__module__.startswith("pyarrow")


def _from_dict(parent: Declared, columns: Mapping[str, Any]) -> Iterator[Declared]:
    for name, spec in columns.items():
        options = dict(spec) if isinstance(spec, Mapping) else {"type": spec}
        if "data_type" in options:  # dlt's word
            options["type"] = options.pop("data_type")
        if unknown := [key for key in options if key not in _SPEC_KEYS]:
            key = unknown[0]
            raise ConfigError(
                f"Column {name!r} has no option {key!r}. {did_you_mean(key, _SPEC_KEYS)} "
                f"A field of a nested object is declared as '{name}.{key}'."
            )
        here = parent.field(
            *str(name).split("."),
            required=not options.get("nullable", True),
            description=options.get("description"),
        )
        yield from _from_type(here, options.get("type"))


def _from_type(here: Declared, spec: Any) -> Iterator[Declared]:
    if spec is None:
        yield here
    elif isinstance(spec, str):
        yield replace(here, type=parse_type(spec))
    elif isinstance(spec, list) and len(spec) == 1:
        read = _from_dict if isinstance(spec[0], Mapping) else _from_type
        yield from read(here.items(), spec[0])
    elif _is_arrow(spec):
        yield from _from_arrow(here, spec)
    elif isinstance(spec, type) or typing.get_origin(spec):
        yield from _from_annotation(here, spec, ())
    else:
        raise ConfigError(f"Column {'.'.join(here.path)!r} needs a type such as 'text', not {spec!r}.")


def _from_arrow_fields(parent: Declared, fields: Any) -> Iterator[Declared]:
    for field in fields:
        description = (field.metadata or {}).get(b"description", b"").decode() or None
        here = parent.field(field.name, required=not field.nullable, description=description)
        yield from _from_arrow(here, field.type)


def _from_arrow(here: Declared, arrow: Any) -> Iterator[Declared]:
    import pyarrow as pa

    from asset_lib.schema.arrow_types import column_type, is_list

    if pa.types.is_struct(arrow):
        yield from _from_arrow_fields(here, arrow)
    elif is_list(arrow):
        yield from _from_arrow(here.items(), arrow.value_type)
    else:
        yield replace(here, type=column_type(arrow))


def _from_annotation(here: Declared, annotation: Any, within: tuple[type, ...]) -> Iterator[Declared]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        options = [option for option in arguments if option is not type(None)]
        here = replace(here, nullable=here.nullable or len(options) < len(arguments))
        yield from _from_annotation(here, options[0] if len(options) == 1 else Any, within)
    elif origin is typing.Annotated:
        yield from _from_annotation(here, _constrained(arguments[0], arguments[1:]), within)
    elif origin in (list, set, tuple) and len(set(arguments) - {...}) == 1:
        yield from _from_annotation(here.items(), arguments[0], within)
    elif annotation in within:  # a model that holds itself has no end
        yield replace(here, type="json")
    elif hasattr(annotation, "model_fields"):
        for name, info in annotation.model_fields.items():
            field = here.field(info.alias or name, required=info.is_required(), description=info.description)
            inner = _constrained(info.annotation, info.metadata)
            yield from _from_annotation(field, inner, (*within, annotation))
    else:
        type_ = _scalar_type(annotation)
        yield replace(here, type=type_, nullable=here.nullable or annotation is Any)


def _constrained(annotation: Any, constraints: Any) -> Any:
    places = next((n for c in constraints if (n := getattr(c, "decimal_places", None)) is not None), None)
    return decimal(places) if annotation is Decimal and places is not None else annotation


def _scalar_type(annotation: Any) -> str | None:
    if isinstance(annotation, str):
        return annotation
    if typing.get_origin(annotation) is typing.Literal:
        values = list(typing.get_args(annotation))
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        values = [member.value for member in annotation]
    else:
        plain = typing.get_origin(annotation) or annotation
        return _PYTHON_TYPES.get(plain) or _PYDANTIC_TYPES.get(getattr(plain, "__name__", ""))
    kinds = {_PYTHON_TYPES.get(type(value)) for value in values}
    return kinds.pop() if len(kinds) == 1 else None
