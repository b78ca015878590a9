"""The options that every resource takes, and which values and combinations of them are wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.schema import naming
from asset_lib.schema.contract import Contract, Expectation

if TYPE_CHECKING:
    from asset_lib.resources import Resource

Disposition = Literal["append", "replace", "merge", "scd2"]
Record = dict[str, Any]
_SPLIT = re.compile(r"(year|month|day)\(.+\)|[^()]+")


class Options(TypedDict, total=False):
    """The options of `resource`, which every source takes too."""

    name: str
    description: str | None
    table_name: str | Callable[[Record], str] | None
    write_disposition: Disposition
    primary_key: str | Sequence[str]
    cursor: str | None
    initial_value: Any
    lookback: timedelta | float | str | None
    version: str | None
    delete_flag: str | None
    keep_omitted: bool
    partition_by: str | None
    partitioned: bool
    file_partitions: str | Sequence[str]
    columns: Any
    max_nesting: int | None
    contract: Contract | Mapping[str, str] | None
    expectations: Sequence[Expectation | Mapping[str, str]]
    pii: Mapping[str, Literal["drop", "hash"]]
    pii_secret: str | None
    limit: int | None


def check_option_names(options: Iterable[str]) -> None:
    for name in set(options) - Options.__optional_keys__:
        raise ConfigError(f"A resource has no option {name!r}. {did_you_mean(name, Options.__optional_keys__)}")


def option_rules(resource: Resource) -> Iterator[tuple[object, str]]:
    disposition, dispositions = resource.write_disposition, get_args(Disposition)
    if disposition not in dispositions:
        yield True, f"{disposition!r} is not a write_disposition. {did_you_mean(disposition, dispositions)}"
    yield (
        isinstance(resource.data, str | bytes)
        or not (callable(resource.data) or isinstance(resource.data, Iterable) or _is_table(resource.data)),
        f"its data must be a function, records, an Arrow table or a DataFrame, not {type(resource.data).__name__}. "
        "To name a resource, write name=.",
    )
    for option in ("cursor", "version", "delete_flag", "partition_by", "pii_secret"):
        value = getattr(resource, option)
        yield value is not None and not (isinstance(value, str) and value), f"{option} takes one name."
    yield (
        not all(isinstance(name, str) and name for name in resource.primary_key)
        or len(set(resource.primary_key)) < len(resource.primary_key),
        "primary_key takes a field's name, or a list of different names.",
    )
    yield (
        not all(isinstance(each, str) and _SPLIT.fullmatch(each) for each in resource.file_partitions),
        "file_partitions takes fields, or year(field), month(field) or day(field), as in ['region', 'day(at)'].",
    )
    yield (
        naming.PARTITION in (*resource.primary_key, *resource.file_partitions) and not resource.partitioned,
        f"{naming.PARTITION} in the primary_key or file_partitions needs partitioned=True.",
    )
    keyed = disposition in ("merge", "scd2")
    yield keyed and not resource.has_key, f"{disposition} needs a primary_key."
    yield (
        (resource.delete_flag or resource.keep_omitted) and not keyed,
        "delete_flag and keep_omitted need merge or scd2.",
    )
    yield (
        resource.keep_omitted and resource.is_snapshot,
        "keep_omitted needs a cursor or a version under scd2, since a snapshot's rows are complete.",
    )
    yield (
        resource.version and (disposition == "append" or not resource.has_key),
        "version picks between rows of one key, so it needs a primary_key and merge, scd2 or replace.",
    )
    yield (
        (resource.lookback is not None or resource.initial_value is not None) and not resource.cursor,
        "lookback and initial_value need a cursor.",
    )
    yield (
        resource.lookback is not None
        and not (type(resource.lookback) in (int, float, Decimal) and resource.lookback >= 0)
        and not (isinstance(resource.lookback, timedelta) and resource.lookback >= timedelta()),
        "lookback is a timedelta or text such as '2 hours' (a number, for a numeric cursor), not below zero.",
    )
    for option in ("limit", "max_nesting"):
        value = getattr(resource, option)
        yield value is not None and (type(value) is not int or value < 0), f"{option} is a whole number, 0 or more."
    for option in ("partitioned", "keep_omitted"):
        yield not isinstance(getattr(resource, option), bool), f"{option} is True or False."
    yield (
        not (resource.table_name is None or isinstance(resource.table_name, str) or callable(resource.table_name)),
        "table_name is a name, a pattern such as 'events_{type}', or a function of the record.",
    )
    yield (
        len({each.name for each in resource.expectations}) < len(resource.expectations),
        "two expectations have the same name.",
    )
    yield (
        not isinstance(resource.pii, Mapping) or not all(how in ("drop", "hash") for how in resource.pii.values()),
        "pii maps each field to 'drop' or 'hash', as in {'email': 'hash'}.",
    )
    ordering = (resource.cursor, resource.version, resource.partition_by, resource.delete_flag)
    for name, how in resource.pii.items():
        needed = [(each,) for each in (*ordering, *(resource.primary_key if how == "drop" else ())) if each]
        yield naming.find_path(name, needed), f"cannot {how} {name!r}, since loading depends on its value."


def _is_table(data: object) -> bool:
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "__aiter__")
