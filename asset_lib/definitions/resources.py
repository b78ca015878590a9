"""Defines a resource, and refuses bad options at that moment."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, Unpack, get_args, overload

from asset_lib.definitions.context import Context
from asset_lib.definitions.options import Disposition, Options, Record, check_option_names
from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.schema import naming
from asset_lib.schema.contract import CONTRACT_CHECK, REJECTED_CHECK, VARIANT_CHECK, Contract, Expectation
from asset_lib.schema.declared import Declared, declared_columns
from asset_lib.schema.description import CheckInfo

TABLE_FIELD = re.compile(r"\{([^{}]+)\}")
_DURATION = re.compile(r"(\d+) ?(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?")
_SPLIT = re.compile(r"(year|month|day)\(.+\)|[^()]+")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(eq=False, repr=False)
class Resource:
    """One root table and its child tables. Make one with `resource`."""

    data: Any
    name: str
    description: str | None = None
    table_name: str | Callable[[Record], str] | None = None
    write_disposition: Disposition = "append"
    primary_key: Sequence[str] = ()
    cursor: str | None = None
    initial_value: Any = None
    lookback: Any = None
    version: str | None = None
    delete_flag: str | None = None
    keep_omitted: bool = False
    partition_by: str | None = None
    partitioned: bool = False
    file_partitions: Sequence[str] = ()
    columns: Any = None
    max_nesting: int | None = None
    contract: Contract | None = None
    expectations: Sequence[Expectation] = ()
    pii: Mapping[str, str] = field(default_factory=dict)
    pii_secret: str | None = None
    limit: int | None = None
    steps: tuple[tuple[Literal["map", "filter"], Callable[[Record], Any]], ...] = ()
    reflect: Callable[[Resource, Context], Resource] | None = None
    """For a source that learns its key and types as a run starts: returns this resource, completed."""
    source_types: Mapping[str, str] = field(default_factory=dict)
    """The source's own type of each field. Unlike `columns`, it approves nothing and gives way to a stored type."""
    poll: Callable[[Context], list[str]] | None = None
    """Given `ctx.state`, a fingerprint of each input that waits to be loaded. It must be cheap, and write nothing."""
    origin_field: str | None = None
    """A field in which the source says where a row came from. Contracts allow it, and scd2 sees no change in it."""
    key_comparisons: Mapping[str, str] = field(default_factory=dict)
    """For a key field that the source compares loosely, such as by ignoring case: SQL that makes `{}` alike."""
    gives_current_rows: bool = False
    """Its source holds one row for each key, so a later read is right even where its cursor value is lower."""
    declared: tuple[Declared, ...] = field(init=False)

    def __post_init__(self) -> None:
        try:
            self._read_options()
            for broken, problem in self._rules():
                if broken:
                    raise ConfigError(problem)
        except ConfigError as error:
            raise ConfigError(f"Resource {self.name!r}: {error}") from None

    def _read_options(self) -> None:
        self.name = naming.table_name(self.name)
        if isinstance(self.table_name, str) and not TABLE_FIELD.search(self.table_name):
            self.table_name = naming.table_name(self.table_name)
        key = self.primary_key or ()
        self.primary_key = tuple(key) if isinstance(key, list | tuple) else (key,)  # type: ignore[assignment]
        splits = self.file_partitions or ()
        self.file_partitions = tuple(splits) if isinstance(splits, list | tuple) else (splits,)  # type: ignore[assignment]
        if isinstance(self.lookback, str) and (match := _DURATION.fullmatch(self.lookback)):
            self.lookback = timedelta(seconds=int(match[1]) * _SECONDS[match[2][0]])
        self.declared = declared_columns(self.columns)
        if self.origin_field and all(each.path != (self.origin_field,) for each in self.declared):
            self.declared += (Declared(path=(self.origin_field,)),)
        if self.contract is not None:
            self.contract = _instance(Contract, self.contract)
        listed = self.expectations if isinstance(self.expectations, list | tuple) else [self.expectations]
        self.expectations = tuple(_instance(Expectation, each) for each in listed)
        if isinstance(self.data, Iterator):
            self.data = _OneShot(self.name, self.data)
        elif callable(self.data):
            _takes_context(self.data)

    def _rules(self) -> Iterator[tuple[object, str]]:
        """Each is a condition under which the options are wrong, and what to say. Sources add their own."""
        return _option_rules(self)

    @property
    def table(self) -> str | None:
        """The root table, or `None` where each record names its own."""
        if self.table_name is None:
            return self.name
        return self.table_name if isinstance(self.table_name, str) and "{" not in self.table_name else None

    @property
    def has_key(self) -> bool:
        return bool(self.primary_key or self.reflect)

    @property
    def version_field(self) -> str | None:
        """The field that decides between rows of one key."""
        return (self.version or self.cursor) if self.has_key and self.write_disposition != "append" else None

    @property
    def is_snapshot(self) -> bool:
        return self.write_disposition == "scd2" and not self.version_field

    @property
    def is_whole(self) -> bool:
        """Each run is the whole content of its scope, so it cannot be committed in pieces."""
        return self.write_disposition == "replace" or self.is_snapshot

    @property
    def pollable(self) -> bool:
        """Partitions keep no common record of what was loaded, so nothing would ever stop waiting."""
        return self.poll is not None and not (self.partition_by or self.partitioned)

    @property
    def reads_once(self) -> bool:
        """Its data is an iterator."""
        return isinstance(self.data, _OneShot)

    @property
    def maps_records(self) -> bool:
        return any(kind == "map" for kind, _ in self.steps)

    def add_map(self, function: Callable[[Record], Record]) -> Resource:
        """Replaces each record by what `function` returns. Changes this resource, and returns it."""
        return self._add_step("map", function)

    def add_filter(self, function: Callable[[Record], object]) -> Resource:
        """Keeps the records for which `function` is true. Changes this resource, and returns it."""
        return self._add_step("filter", function)

    def _add_step(self, kind: Literal["map", "filter"], function: Callable[[Record], Any]) -> Resource:
        if not callable(function):
            raise ConfigError(f"Resource {self.name!r}: add_{kind} takes a function of one record.")
        self.steps += ((kind, function),)
        return self

    def with_options(self, **options: Unpack[Options]) -> Resource:
        """A copy with some options changed."""
        check_option_names(options)
        return replace(self, **options)  # type: ignore[arg-type]

    @property
    def guesses(self) -> bool:
        """Whether its source has use for `Context.may_guess`."""
        return False

    def state_after_reset(self, state: dict[str, Any]) -> dict[str, Any]:
        """What `reset_state` leaves of `ctx.state`."""
        return {}

    def read(self, ctx: Context) -> Any:
        """Calls the function, or gives the data."""
        if self.reflect:
            return self.reflect(self, ctx).read(ctx)
        if not callable(self.data):
            return self.data
        return self.data(ctx) if _takes_context(self.data) else self.data()

    def checks(self) -> Iterator[CheckInfo]:
        required = [".".join(column.path) for column in self.declared if not column.nullable]
        if self.contract or required:
            modes = vars(self.contract or Contract())
            description = ", ".join(f"{scope}: {mode}" for scope, mode in modes.items())
            description += f"; required: {', '.join(required)}" if required else ""
            yield CheckInfo(CONTRACT_CHECK, description, bool(required) or "freeze" in modes.values())
        for each in self.expectations:
            yield CheckInfo(each.name, each.condition, each.action == "fail")
        yield CheckInfo(REJECTED_CHECK, "The run put no row in _al_rejected.", blocking=False)
        yield CheckInfo(VARIANT_CHECK, "The run put no value in a variant column.", blocking=False)

    def __repr__(self) -> str:
        return f"Resource({self.name!r}, write_disposition={self.write_disposition!r})"


@overload
def resource(data: None = None, **options: Unpack[Options]) -> Callable[[Any], Resource]: ...
@overload
def resource(data: object, **options: Unpack[Options]) -> Resource: ...
def resource(data: Any = None, **options: Unpack[Options]) -> Resource | Callable[[Any], Resource]:
    """Makes a resource of a function or of data. With options alone, it is a decorator."""
    check_option_names(options)
    if data is None:
        return lambda function: resource(function, **options)
    if "name" not in options:
        name = getattr(data, "__name__", "<") if callable(data) or inspect.isgenerator(data) else "<"
        if name.startswith("<"):
            raise ConfigError("This resource needs a name: al.resource(data, name='users').")
        options["name"] = name
    if inspect.isfunction(data):
        options.setdefault("description", inspect.getdoc(data))
    return Resource(data, **options)  # type: ignore[arg-type]


def _instance(cls: Any, given: Any) -> Any:
    """Takes plain data too, as a config file gives it."""
    if isinstance(given, cls):
        return given
    names = [each.name for each in fields(cls)]
    if not isinstance(given, Mapping):
        raise ConfigError(f"expected al.{cls.__name__}({', '.join(f'{n}=...' for n in names)}), not {given!r}.")
    for key in given.keys() - set(names):
        raise ConfigError(f"{cls.__name__} has no option {key!r}. {did_you_mean(key, names)}")
    try:
        return cls(**given)
    except TypeError as error:
        raise ConfigError(str(error)) from None


def _takes_context(function: Callable[..., Any]) -> bool:
    signature = inspect.signature(function)
    first = next(iter(signature.parameters.values()), None)
    takes = first is not None and (
        first.name in ("ctx", "context")
        or (first.default is first.empty and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD))
    )
    try:
        signature.bind(*[None] * takes)
    except TypeError as error:
        raise ConfigError(
            f"its function takes ctx or nothing, but has the signature {signature}: {error}. "
            "Give other arguments defaults, or bind them with functools.partial."
        ) from None
    return takes


class _OneShot:
    """An iterator's second run would be empty, which `replace` would take for an empty source."""

    def __init__(self, name: str, items: Iterator[Any]) -> None:
        self._name, self._items = name, [items]

    def __call__(self) -> Iterator[Any]:
        if not self._items:
            raise ConfigError(
                f"Resource {self._name!r} was given an iterator, which an earlier run used up. "
                "Pass the function itself, without calling it, or a list."
            )
        return self._items.pop()


def _option_rules(resource: Resource) -> Iterator[tuple[object, str]]:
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
