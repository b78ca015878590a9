"""What the example's mart must hold, worked out in plain Python."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

FACTS = "select issue_id, author, state, comments, updated_at, hours_to_close, labels, is_bug from raw.issue_facts"


def expected_facts(issues: Iterable[dict[str, Any]]) -> list[tuple[Any, ...]]:
    return sorted(map(_facts, issues))


def _facts(issue: dict[str, Any]) -> tuple[Any, ...]:
    created, updated = (datetime.fromisoformat(issue[name]) for name in ("created_at", "updated_at"))
    hours = issue["closed_at"] and (datetime.fromisoformat(issue["closed_at"]) - created) // timedelta(hours=1)
    labels = [label["name"].lower() for label in issue["labels"]]
    author = issue["user"]["login"]
    return issue["id"], author, issue["state"], issue["comments"], updated, hours, len(labels), "bug" in labels
