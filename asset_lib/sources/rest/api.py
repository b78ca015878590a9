"""Turns a description of an API, in plain data, into resources."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, Unpack

from asset_lib.definitions.context import Context
from asset_lib.definitions.options import Options, Record, as_tuple, check_option_names, prefixing_errors
from asset_lib.definitions.resources import Resource
from asset_lib.errors import ConfigError, SourceError, did_you_mean
from asset_lib.schema.naming import PARTITION
from asset_lib.sources.dependent import Dependent, Fetch
from asset_lib.sources.record_fields import field_values, parent_field
from asset_lib.sources.rest.client import REQUEST_PARTS, RestClient
from asset_lib.sources.rest.config import build, function
from asset_lib.sources.rest.earlier_start import EarlierStart, Pages
from asset_lib.sources.rest.late_edits import with_edits
from asset_lib.sources.rest.response_options import ResponseOptions, TargetTable
from asset_lib.sources.rest.settings import ClientSettings
from asset_lib.sources.rest.templates import BOUNDS, TemplateFiller, placeholders
from asset_lib.window import Window

_OPTIONS = frozenset(Options.__optional_keys__)


@dataclass(kw_only=True, repr=False)
class _Api(ClientSettings):
    resources: list[Any] | tuple[Any, ...]
    resource_defaults: Mapping[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True, repr=False, eq=False)
class _Endpoint(ResponseOptions):
    path: str
    method: Literal["GET", "POST", "get", "post"] | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, Any] = field(default_factory=dict)
    json: Mapping[str, Any] | list[Any] | None = None
    form: Mapping[str, Any] | None = None
    sorted_by: str | None = None
    processing_steps: list[Any] | tuple[Any, ...] = ()
    parent: str | Resource | None = None
    include_from_parent: Any = ()
    selected: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.parts = {name: getattr(self, name) for name in REQUEST_PARTS}
        self.names = list(dict.fromkeys(placeholders([self.path, self.parts])))
        self.parent_fields = [name.removeprefix("parent.") for name in self.names if name.startswith("parent.")]
        if self.json is not None and self.form is not None:
            raise ConfigError("a request has one body: json or form.")
        if self.parent is None and (self.parent_fields or self.include_from_parent):
            raise ConfigError("it uses a parent's fields, so it needs 'parent', the name of that resource.")
        if self.parent is not None and not self.parent_fields:
            raise ConfigError("it has a parent, but no {parent.field} in its request, so each would get the same rows.")

    def check(self, resource: Resource) -> None:
        ranged = resource.cursor or resource.partition_by
        if set(self.names) & set(BOUNDS) and not (ranged or resource.partitioned):
            raise ConfigError("it asks for a range, so it needs a cursor, partition_by or partitioned.")
        if "partition" in self.names and not resource.partitioned:
            raise ConfigError("it uses {partition}, so it needs partitioned.")
        if self.sorted_by and self.sorted_by.removeprefix("-") not in (resource.cursor, resource.partition_by):
            raise ConfigError("sorted_by names the cursor or partition_by, after a '-' if the newest come first.")

    def pages(
        self, client: RestClient, ctx: Context, resource: Resource, parent: Record | None, concurrency: int
    ) -> Iterator[list[Record]]:
        ranged = (resource.partition_by if ctx.window else None) or resource.cursor
        steps = resource.own_steps if isinstance(resource, Dependent) else resource.steps
        target = self._target(resource, ctx, tuple(step for kind, step in steps if kind == "map"))
        earlier = EarlierStart(resource, ctx, ranged, steps) if ranged and "start" in self.names else None

        def read(ctx: Context, concurrency: int = concurrency) -> Pages:
            filler = TemplateFiller(ctx, parent, bool(ranged), earlier)
            request = client.prepare(self.method, filler.url(self.path), **filler.fill(self.parts))
            in_order = ranged and self.sorted_by in (ranged, f"-{ranged}")
            until = partial(self._passes_range, ctx=ctx) if in_order else None
            return client.read(request, self, target, concurrency, until)

        if not earlier:
            return read(ctx)
        resumes = ctx.target and not (ctx.window or resource.is_whole)
        rereads = resumes and self.idempotent and self.check_shifts and not self.sorted_by
        pages = with_edits(read, ctx, resource, merges=target.merges) if rereads else read(ctx)
        ask_again = partial(read, concurrency=1) if self.idempotent else None  # it may need only the first page
        return earlier.with_ties(pages, ask_again, has_end=bool({"end", "last"} & set(self.names)))

    def _target(self, resource: Resource, ctx: Context, maps: tuple[Any, ...]) -> TargetTable:
        added_by_us = {PARTITION, *(resource.included if isinstance(resource, Dependent) else ())}
        key = tuple(name for name in resource.primary_key if name not in added_by_us)
        named = (name.partition(".")[0] for name in (*key, resource.cursor) if name)
        declared = (((column.table[0] if column.table else column.path) or ("",))[0] for column in resource.declared)
        return TargetTable(
            key=key,
            merges=bool(key) and resource.write_disposition != "append",
            stored=ctx.stored_fields - added_by_us,
            declared=frozenset({*named, *declared}),
            maps=maps,
            # `ctx.target` is empty when it is read as a parent, and then its children's table may be replaced.
            replaced=self.parent is None and (not ctx.target or (resource.is_whole and bool(ctx.stored_fields))),
            windowed=bool(ctx.window or resource.partitioned),
            per_parent=self.parent is not None,
            keeps_lists=self.selected,
        )

    def _passes_range(self, records: list[Record], ctx: Context) -> bool:
        """Whether the pages after this one lie outside the range."""
        from asset_lib.extract.ordering import order_of_value, sort_key
        from asset_lib.sources.parent_cursors import ordered_values

        name, descending = (self.sorted_by or "").removeprefix("-"), (self.sorted_by or "").startswith("-")
        bound = ctx.start if descending else ctx.end
        if bound is None:
            return False
        values = field_values(records, name)
        order, found = ordered_values(name, values[::-1] if descending else values, order_of_value(bound))
        if not all(each.ascending for each in found):
            raise SourceError(f"The API's records are not in the order sorted_by={self.sorted_by!r}. Check its params.")
        if order == "text":
            return any(sort_key(value) < bound for each in found for value in each.extremes())
        window = Window(bound, None) if descending else Window(None, bound)
        return any((each.present & ~each.inside(window)).any() for each in found)


class _EndpointResource(Resource):
    """Passes itself to its function, since `with_options` and `add_map` may change it after the function is made."""

    def read(self, ctx: Context) -> Any:
        return self.data(ctx, resource=self)


class _DependentResource(Dependent):
    def read(self, ctx: Context) -> Iterator[Any]:
        bound = copy(self)
        bound.data = partial(self.data, resource=self)
        return Dependent.read(bound, ctx)


def rest_api(config: Mapping[str, Any], **options: Unpack[Options]) -> list[Resource]:
    """A resource for each endpoint in `config`. `options` are defaults for all of them."""
    check_option_names(options)
    api = build(_Api, config, "rest_api")
    entries: dict[str, dict[str, Any]] = {}
    for given in api.resources:
        entry = _merged({**options, **api.resource_defaults}, {"name": given} if isinstance(given, str) else given)
        if entries.setdefault(entry["name"], entry) is not entry:
            raise ConfigError(f"rest_api has two resources named {entry['name']!r}.")
    parents = {name: entry["parent"] for name, entry in entries.items() if isinstance(entry.get("parent"), str)}
    order = TopologicalSorter(dict.fromkeys(entries, ()))
    for name, parent in parents.items():
        if parent not in entries:
            raise ConfigError(f"Resource {name!r}: there is no parent {parent!r}. {did_you_mean(parent, entries)}")
        order.add(name, parent)
    made: dict[str, Resource] = {}
    try:
        for name in order.static_order():
            parent = made[parents[name]] if name in parents else entries[name].get("parent")
            made[name] = _resource(api, entries[name], parent)
    except CycleError as error:
        raise ConfigError(f"Resources depend on one another in a circle: {', '.join(error.args[1][:-1])}.") from None
    return [made[name] for name, entry in entries.items() if entry.get("selected", True)]


def _merged(defaults: Mapping[str, Any], given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not isinstance(given.get("name"), str):
        near = isinstance(given, Mapping) and get_close_matches("name", map(str, given), n=1)
        raise ConfigError(
            "Each of rest_api's resources is a name, or a mapping with a 'name'."
            + (f" Did you mean 'name' for {near[0]!r}?" if near else "")
        )
    entry = {"path": given["name"], **defaults, **given}
    for key in ("params", "headers", "statuses", "errors"):
        if isinstance(defaults.get(key), Mapping) and isinstance(given.get(key), Mapping):
            entry[key] = {**defaults[key], **given[key]}
    return entry


def _resource(api: ClientSettings, entry: dict[str, Any], parent: Any) -> Resource:
    options = {key: value for key, value in entry.items() if key in _OPTIONS}
    with prefixing_errors(f"Resource {entry['name']!r}"):
        endpoint = build(_Endpoint, entry, "an endpoint", _OPTIONS)

    def read(ctx: Context, *, resource: Any = None) -> Iterator[list[Record]]:
        with RestClient(ctx, api) as client:
            yield from endpoint.pages(client, ctx, resource, None, api.concurrency)

    @contextmanager
    def connect(ctx: Context, *, resource: Any = None) -> Iterator[Fetch]:
        def fetch(record: Record, ctx: Context) -> Iterator[list[Record]]:
            # A null refers to nothing, as an issue with no assignee does.
            if all(parent_field(record, name) is not None for name in endpoint.parent_fields):
                yield from endpoint.pages(client, ctx, resource, record, 1)

        with RestClient(ctx, api) as client:
            yield fetch

    if parent is None:
        resource: Resource = _EndpointResource(read, **options)
    else:
        resource = _DependentResource(
            connect,
            parent=parent,
            parent_key=_parent_key(endpoint, parent),
            include_from_parent=endpoint.include_from_parent,
            concurrency=api.concurrency,
            reads_start="start" in endpoint.names or (endpoint.sorted_by or "").startswith("-"),
            **options,
        )
    with prefixing_errors(f"Resource {entry['name']!r}"):
        endpoint.check(resource)
        for step in endpoint.processing_steps:
            if not isinstance(step, Mapping) or len(step) != 1:
                raise ConfigError("each of processing_steps is {'map': function} or {'filter': function}.")
            ((kind, given),) = step.items()
            adders = {"map": resource.add_map, "filter": resource.add_filter}
            if kind not in adders:
                raise ConfigError(f"{kind!r} is not a processing step. {did_you_mean(kind, adders)}")
            adders[kind](function(given, f"a {kind} step"))
    return resource


def _parent_key(endpoint: _Endpoint, parent: Resource) -> list[str]:
    """What tells parents apart: the fields in the request, and their key too if rows copy fields from them."""
    included = endpoint.include_from_parent
    if not included:
        return endpoint.parent_fields
    if isinstance(included, Mapping):
        included = list(included.values())
    own = [name for name in parent.primary_key if name != PARTITION]
    return [*endpoint.parent_fields, *(own or as_tuple(included))]
