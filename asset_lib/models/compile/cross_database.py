"""dbt's cross-database macros, such as `dbt.dateadd`, for DuckDB and Postgres."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from asset_lib.errors import ConfigError

_TYPES = {"string": "text", "timestamp": "timestamp", "float": "float", "numeric": "numeric(28,6)"}
_TYPES |= {"bigint": "bigint", "int": "integer", "boolean": "boolean"}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def _dateadd(datepart: str, interval: object, from_date_or_timestamp: str) -> str:
    step = "3 month" if datepart.lower() == "quarter" else f"1 {datepart}"
    return f"({from_date_or_timestamp} + cast({interval} as bigint) * interval '{step}')"


def _datediff(first_date: str, second_date: str, datepart: str) -> str:
    """The number of boundaries crossed. Weeks start on Sunday."""
    part = datepart.lower()

    def position(value: str) -> str:
        moment = f"cast({value} as timestamp)"
        if part in _SECONDS:
            return f"floor(extract(epoch from {moment}) / {_SECONDS[part]})"
        if part in _MONTHS:
            return f"floor((extract(year from {moment}) * 12 + extract(month from {moment}) - 1) / {_MONTHS[part]})"
        if part in ("day", "week"):
            return f"floor((cast({moment} as date) - date '1970-01-04') / {7 if part == 'week' else 1}.0)"
        raise ConfigError(f"dbt.datediff does not support the part {datepart!r}.")

    return f"cast({position(second_date)} - {position(first_date)} as bigint)"


def _last_day(date: str, datepart: str) -> str:
    return f"cast({_dateadd('day', -1, _dateadd(datepart, 1, f'date_trunc({datepart!r}, {date})'))} as date)"


def _concat(fields: Sequence[object]) -> str:
    return " || ".join(map(str, fields))


@cache
def cross_database_macros(dialect: str) -> dict[str, Callable[..., str]]:
    """The macros by name. Each returns SQL."""

    def split_part(string_text: str, delimiter_text: str, part_number: int) -> str:
        if dialect == "duckdb":
            return f"string_split({string_text}, {delimiter_text})[{part_number}]"
        return f"split_part({string_text}, {delimiter_text}, {part_number})"

    return {
        **{f"type_{name}": type_.__str__ for name, type_ in _TYPES.items()},
        "dateadd": _dateadd,
        "datediff": _datediff,
        "last_day": _last_day,
        "concat": _concat,
        "split_part": split_part,
        "current_timestamp": lambda: "now()",
        "date_trunc": lambda datepart, date: f"date_trunc('{datepart}', {date})",
        "hash": lambda field: f"md5(cast({field} as text))",
        "cast": lambda field, type: f"cast({field} as {type})",
        "length": lambda expression: f"length({expression})",
        "replace": lambda field, old_chars, new_chars: f"replace({field}, {old_chars}, {new_chars})",
        "right": lambda string_text, length_expression: f"right({string_text}, {length_expression})",
        "position": lambda substring_text, string_text: f"position({substring_text} in {string_text})",
        "bool_or": lambda expression: f"bool_or({expression})",
        "string_literal": lambda value: f"'{value}'",
        "escape_single_quotes": lambda expression: str(expression).replace("'", "''"),
        "except": lambda: "except",
        "intersect": lambda: "intersect",
    }
