"""What a resource may yield besides rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, Literal

from asset_lib.errors import DataError


@dataclass(frozen=True)
class Checkpoint:
    """Commits what was yielded so far. A retry finds `position` in `ctx.checkpoint`."""

    position: Any = None


@dataclass(frozen=True)
class Truncate:
    """Withdraws stored rows, in the same commit as the rows that take their place.

    `where` narrows it to rows whose fields have these values, and a run's window to the rows inside it.
    In a table with a version column, it deletes each key as of `version`, so that later versions stay.
    With `unreadable_only`, rows stay, and only `Unreadable` input whose `origin` matches is withdrawn.
    """

    where: Mapping[str, Any] = field(default_factory=dict)
    version: Any = None
    unreadable_only: bool = False

    def __post_init__(self) -> None:
        if not all(type(value) in (str, int, date) for value in self.where.values()):
            raise DataError("Truncate picks rows by text, integer or date values, as in Truncate({'file': 'a.csv'}).")
        if not isinstance(self.version, str | int | float | Decimal | date | None):
            raise DataError(f"A Truncate's version is a time, a number or text, not a {type(self.version).__name__}.")


@dataclass(frozen=True)
class Reread(Truncate):
    """Under append: the input that `where` names, such as a file, is read again. Stored rows are not doubled."""

    missing: Literal["fail", "keep", "withdraw"] = "fail"
    """What becomes of its stored rows that do not come again."""
    advice: str = ""
    """The last sentence of the error that `fail` raises."""
    may_have_moved: bool = False
    """The source keeps no record of its inputs, so a row that differs only in that field is a repeat too."""

    @property
    def field_name(self) -> str:
        return next(iter(self.where))


@dataclass(frozen=True)
class Unreadable:
    """Input that is no record, such as a malformed line. It is counted and kept in `_al_rejected`."""

    raw: str
    reason: str
    origin: Mapping[str, Any] = field(default_factory=dict)
    """Fields by which a later `Truncate` withdraws it, as it does the rows beside it."""
