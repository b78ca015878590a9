"""Generates records shaped like GitHub's issues."""

import random
from datetime import UTC, datetime, timedelta
from typing import Any

LABELS = ["bug", "documentation", "enhancement", "performance", "question"]
SUBJECTS = ["CSV reader", "Query planner", "Installer", "JSON export", "Command line", "Cache"]
FAULTS = ["is slow", "drops the zone", "needs an example", "fails on no input"]


def sample_issues(count: int = 600, days: int = 120) -> list[dict[str, Any]]:
    """Issues that were last updated in the `days` before today. The same all day."""
    chance = random.Random(0)
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    step = timedelta(days=days) / count
    return [_issue(number, today - step * (count - number + 1), chance) for number in range(1, count + 1)]


def _issue(number: int, updated: datetime, chance: random.Random) -> dict[str, Any]:
    closed = chance.random() < 0.7
    return {
        "id": 1000 + number,
        "number": number,
        "repository_url": "https://example.org/repos/example/sample",
        "title": f"{chance.choice(SUBJECTS)} {chance.choice(FAULTS)}",
        "state": "closed" if closed else "open",
        "user": _user(chance.randint(1, 40)),
        "labels": [
            {"id": LABELS.index(name) + 1, "name": name} for name in chance.sample(LABELS, chance.randint(0, 2))
        ],
        "assignees": [_user(user) for user in chance.sample(range(1, 6), chance.randint(0, 1))],
        "comments": chance.randint(0, 12),
        "reactions": {"+1": chance.randint(0, 5), "-1": chance.randint(0, 1)},
        "created_at": _time(updated - timedelta(hours=chance.randint(1, 500))),
        "updated_at": _time(updated),
        "closed_at": _time(updated) if closed else None,
    }


def _user(number: int) -> dict[str, Any]:
    return {"id": number, "login": f"user-{number}"}


def _time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
