"""How to read an endpoint's responses: where the records are, and whether they can be this table's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from asset_lib.definitions.options import Record
from asset_lib.errors import ConfigError, SourceError, did_you_mean
from asset_lib.schema.naming import snake_case
from asset_lib.sources.rest import selectors
from asset_lib.sources.rest.failures import (
    ADVICE,
    Failure,
    data_fields,
    explains_failure,
    failure_beside,
    failure_instead,
    is_about_failure,
    says_no_rows,
)
from asset_lib.sources.rest.messages import Response
from asset_lib.sources.rest.paginators import paginator_from
from asset_lib.sources.rest.response_rules import Rules, error_rules, status_rules


@dataclass(frozen=True)
class TargetTable:
    """What is known of the table that the records go to. For a resource written by hand, nothing is."""

    key: tuple[str, ...] = ()
    merges: bool = False
    """Whether the load keeps one row for each key."""
    stored: frozenset[str] = frozenset()
    """The table's top-level fields."""
    declared: frozenset[str] = frozenset()
    """The top-level fields that the resource's options name."""
    maps: tuple[Callable[[Record], Any], ...] = ()
    replaced: bool = False
    """Whether an empty answer would remove rows."""
    windowed: bool = False
    per_parent: bool = False
    keeps_lists: bool = True
    """False for an endpoint that only serves as a parent."""

    def recognizes(self, records: list[Record], *, lone: bool) -> bool:
        """Whether any record has a field of the table's. `lone` is for an object that is not a list's item."""

        def fits(record: Record) -> bool:
            return self._has_field(record) and not (lone and self._shares_only_an_id(record))

        if any(map(fits, records)) or all(map(is_about_failure, self.stored)):
            return True
        if self.per_parent and all(_is_counts_by_name(record) for record in records):
            return True
        if not self.maps:
            return False
        # The stored names may be a map's. It is tried only on a lone record, since it then runs twice.
        try:
            record = deepcopy(records[0]) if len(records) == 1 else None
            for step in self.maps:
                record = record and step(record)
        except Exception:  # the load runs the map too, and reports this
            return True
        return not isinstance(record, dict) or fits(record)

    def _shares_only_an_id(self, record: Record) -> bool:
        """Reports of failures have an id or a name too. A record that is merely sparse brings nothing new."""
        names = {spelling for key in record for spelling in (key, snake_case(key))}
        usual = data_fields(self.stored, self.key) or {name for name in self.stored if not is_about_failure(name)}
        needed = min(2, len(usual) / 2) if data_fields(self.stored, self.key) else len(usual)
        if len(usual & names) >= needed:
            return False
        fields = {key: value for key, value in record.items() if key not in self.declared}
        new = any(not {key, snake_case(key)} & self.stored for key in fields)
        return explains_failure(fields, self.stored) or (self.replaced and new)

    def _has_field(self, record: Record) -> bool:
        known = (key for key in map(str, record) if {key, snake_case(key)} & self.stored or key in self.declared)
        first = next(known, None)
        if first is None or not is_about_failure(first) or not all(map(is_about_failure, record)):
            return first is not None
        return failure_instead(record, self.key) is None  # it shares only the likes of `status` with the table


@dataclass(kw_only=True, repr=False, eq=False)
class ResponseOptions:
    """The options of an endpoint, or of `paginate`, that say how to read its responses."""

    data_selector: str | None = None
    paginator: Any = None
    statuses: Mapping[Any, str] = field(default_factory=dict)
    errors: Mapping[Any, str] = field(default_factory=dict)
    allow_errors: bool = False
    idempotent: bool = True
    partial_lists: list[str] | tuple[str, ...] = ()
    check_fields: bool = True
    check_shifts: bool = True

    def __post_init__(self) -> None:
        self.paginator = paginator_from(self.paginator)
        self.statuses, self.errors = status_rules(self.statuses), error_rules(self.errors)
        if self.data_selector is not None:
            selectors.steps(self.data_selector)
        if not all(isinstance(name, str) for name in self.partial_lists):
            raise ConfigError("partial_lists takes the dotted names of fields, as in ['lines'].")

    def rules(self, target: TargetTable) -> Rules:
        def find_failure(response: Response) -> Failure | None:
            return None if response.status == 204 else self._failure(response.json(), target)

        return Rules(self.statuses, self.errors, self.allow_errors, find_failure, needs_data=True)

    def select(self, response: Response, asked: object) -> tuple[Any, str, list[Record], bool]:
        """The body, the selector that applies, the records, and whether they are a list's items."""
        if response.status == 204:
            return None, "$", [], True
        body = response.json()
        selector = self.data_selector or selectors.guess(body)
        try:
            return body, selector, *selectors.select(body, selector)
        except selectors.NotFound as error:
            raise SourceError(
                f"{asked}: data_selector={selector!r} finds nothing: {error} "
                "If the API leaves it out of an empty result, end it with '?'."
            ) from None

    def _failure(self, body: Any, target: TargetTable) -> Failure | None:
        selector = self.data_selector or selectors.guess(body)
        path = selectors.steps(selector)
        try:
            records, listed = selectors.select(body, selector)
        except selectors.NotFound:
            return failure_beside(body, path, [], found=True)
        if path:
            found = bool(records) or selectors.first(body, selector) is not None or "*" in path
            if failure := failure_beside(body, path, records, found=found):
                return failure
            # The one list of a failure's report is its messages.
            if not self.data_selector and is_about_failure(path[0]) and (failure := failure_instead(body)):
                return failure
        if records and not listed and (failure := self._lone_failure(records[0], target)):
            return failure
        if records and self.check_fields and not target.recognizes(records, lone=not listed):
            return Failure(
                # Several records are data, which may be personal. A lone one is more likely the API's message.
                records[0] if len(records) == 1 else {"fields": ", ".join(records[0])},
                advice=f"It has none of the table's fields, or little but an id. "
                f"{did_you_mean('', target.stored, 'Those are')} If the API "
                "has changed, declare a new field in columns, or run a full refresh. If the fields differ from "
                "one answer to the next, set check_fields to false.",
            )
        return None

    def _lone_failure(self, record: Record, target: TargetTable) -> Failure | None:
        if says_no_rows(record) and not target.replaced and not set(record) <= target.stored | target.declared:
            return Failure(record, no_rows=True)
        failure = failure_instead(record, target.key, target.stored, target.declared)
        if not failure:
            return None
        # Where the user has said that this is the record, it takes more to doubt it.
        if self.data_selector is not None and (data_fields(record, target.key) or list(record) == ["errors"]):
            return None
        if all(map(is_about_failure, record)) or failure.has_records:
            return failure
        return replace(failure, advice=f"{ADVICE} If it is a record, declare {', '.join(failure.members)} in columns.")


def _is_counts_by_name(record: Record) -> bool:
    """Numbers by name, such as a repository's bytes by language. Each parent may have other names."""
    return all(type(value) in (int, float) and not is_about_failure(key) for key, value in record.items())
