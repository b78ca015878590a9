"""Decides what to do with a response, by its status and by the errors in its body."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from asset_lib.errors import ConfigError, SourceError, did_you_mean
from asset_lib.sources.rest.failures import NO_ROWS, THROTTLED, TRANSIENT, Failure
from asset_lib.sources.rest.messages import Response
from asset_lib.sources.rest.pagination_hints import is_about_paging

ACTIONS = ("fail", "retry", "ignore", "end", "load")
"""Of several errors in one response, the one with the earliest action decides."""
_TRANSIENT_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}
_DATA_STATUSES = (200, 201, 203, 204, 206)
_NOT_THERE = re.compile(r"not.?found|not_in_|does.?n.?.?t.exist|no.such", re.IGNORECASE)


@dataclass(frozen=True)
class Decision:
    action: str
    failure: Failure | None = None
    throttled: bool = False
    by_user_rule: bool = False
    """Whether a rule of the user's gave the action."""


@dataclass(frozen=True)
class Rules:
    statuses: Mapping[int, str] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)
    allow_errors: bool = False
    find_failure: Callable[[Response], Failure | None] = lambda response: None
    needs_data: bool = False
    """Whether the response is to be read as a page, so that a status such as 202 will not do."""

    def past_the_end(self) -> Rules:
        """The rules for a page that may not exist: a refusal such as 404 ends paging."""
        return replace(self, statuses={**dict.fromkeys((400, 404, 416, 422), "end"), **self.statuses})

    def decide(self, response: Response) -> Decision:
        status, given = response.status, self.statuses.get(response.status)
        if status >= 400 and self.errors and (failure := _whole_body(response)):
            named = [self._rule(values) for values in failure.errors()]
            if all(named) and "load" not in named:
                return Decision(min(filter(None, named), key=ACTIONS.index), failure, status == 429, by_user_rule=True)
        if given and given != "load":
            return Decision(given, throttled=status == 429, by_user_rule=True)
        if not given and (status >= 300 or (self.needs_data and status not in _DATA_STATUSES)):
            transient = status in _TRANSIENT_STATUSES or status == 202
            return Decision("retry" if transient else "fail", throttled=status == 429)
        failure = self.find_failure(response) or self._named_failure(response)
        if failure is None:
            return Decision("load")
        errors = failure.errors()
        action = min((self._rule(each) or self._default(each, failure) for each in errors), key=ACTIONS.index)
        if failure.has_records and action in ("ignore", "end"):
            action = "load"
        throttled = action == "retry" and any(THROTTLED.search(value) for each in errors for value in each)
        return Decision(action, failure, throttled, by_user_rule=all(map(self._rule, errors)))

    def _named_failure(self, response: Response) -> Failure | None:
        """Finds a failure under a key of the API's own, by a value that the user has named in `errors`."""
        failure = _whole_body(response) if {"fail", "retry"} & set(self.errors.values()) else None
        members = failure.members.items() if failure and "id" not in failure.members else ()
        said = {
            key: value
            for key, value in members
            if type(value) in (str, int) and not is_about_paging(key, value)
            if self.errors.get(str(value)) in ("fail", "retry")
        }
        return Failure(said) if said else None

    def _rule(self, values: list[str]) -> str | None:
        matching = [
            action
            for text, action in self.errors.items()
            if any(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", value, re.IGNORECASE) for value in values)
        ]
        return min(matching, key=ACTIONS.index, default=None)

    def _default(self, values: list[str], failure: Failure) -> str:
        def says(pattern: re.Pattern[str]) -> bool:
            return any(map(pattern.search, values))

        if says(THROTTLED) or says(TRANSIENT):
            return "retry"
        if failure.no_rows:
            return "ignore"
        if not self.allow_errors:
            return "fail"
        if failure.has_records:
            return "load"
        return "end" if says(NO_ROWS) else "ignore" if says(_NOT_THERE) else "fail"


def status_rules(given: Mapping[Any, str]) -> dict[int, str]:
    for status, action in given.items():
        if not (str(status).isdecimal() and 200 <= int(status) < 600):
            raise ConfigError(f"statuses maps HTTP statuses to actions, as in {{404: 'ignore'}}, not {status!r}.")
        _check_action(action, "a status")
        if action == "load" and int(status) >= 300:
            raise ConfigError(f"'load' is for a status from 200 to 299. For {status}, choose 'ignore' or 'end'.")
    return {int(status): action for status, action in given.items()}


def error_rules(given: Mapping[Any, str]) -> dict[str, str]:
    for value, action in given.items():
        if type(value) not in (str, int) or not str(value).strip():
            raise ConfigError("errors maps an error's code or words to an action, as in {'not_in_channel': 'ignore'}.")
        _check_action(action, "an error")
    return {str(value): action for value, action in given.items()}


def _check_action(action: str, what: str) -> None:
    if action not in ACTIONS:
        raise ConfigError(f"{action!r} is not an action for {what}. {did_you_mean(action, ACTIONS)}")


def _whole_body(response: Response) -> Failure | None:
    with suppress(SourceError):
        body = response.json()
        return Failure(body if isinstance(body, dict) else {"errors": body})
    return None
