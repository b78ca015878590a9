"""The options that every resource takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.schema.contract import Contract, Expectation

Disposition = Literal["append", "replace", "merge", "scd2"]
Record = dict[str, Any]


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
