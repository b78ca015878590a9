"""What a resource may yield besides rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Checkpoint:
    """Commits what was yielded so far. A retry finds `position` in `ctx.checkpoint`."""

    position: Any = None


@dataclass(frozen=True)
class Truncate:
    """Withdraws stored rows, in the same commit as the rows that take their place.

    `where` narrows it to rows whose fields have these values. In a table with a version column,
    it deletes each key as of `version`, so that later versions stay.
    """

    where: Mapping[str, Any] = field(default_factory=dict)
    version: Any = None


@dataclass(frozen=True)
class Unreadable:
    """Input that is no record, such as a malformed line. It is counted and kept in `_al_rejected`."""

    raw: str
    reason: str
