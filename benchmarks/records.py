"""Generated records, the same for every tool. Uses only the standard library, since the peers import it too."""

import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

Record = dict[str, Any]
Shape = Callable[[int, random.Random], Record]
_WORDS = "load table cursor window schema column merge query parquet error retry index batch stream value".split()  # noqa: SIM905
_START = datetime(2024, 1, 1, tzinfo=UTC)


def time_text(seconds: int) -> str:
    return (_START + timedelta(seconds=seconds)).isoformat()[:19] + "Z"


def text(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_WORDS, k=words))


def flat(n: int, chance: random.Random) -> Record:
    return {
        "id": n,
        "account": chance.randrange(100_000),
        "name": f"customer {chance.randrange(10**6)}",
        "email": f"user{n}@example.org",
        "status": chance.choice(("new", "paid", "shipped", "returned")),
        "quantity": chance.randrange(20),
        "amount": chance.randrange(10**6) / 100,
        "active": chance.random() < 0.8,
        "note": text(chance, 4) if n % 3 else None,
        "updated_at": time_text(n),
    }


def ticket(n: int, chance: random.Random) -> Record:
    """Mostly text and times, in several spellings, with many nulls."""
    closed = chance.random() < 0.6
    return {
        "id": n,
        "subject": text(chance, 6),
        "description": text(chance, chance.randrange(5, 30)) if chance.random() < 0.7 else None,
        "city": chance.choice(("Zürich", "São Paulo", "Oslo", "東京", "Lagos", None)),
        "assignee_id": chance.randrange(500) if chance.random() < 0.5 else None,
        "score": chance.randrange(50) / 10 if closed else None,
        "created_at": f"{time_text(n)[:19]}.{chance.randrange(1000):03}Z",
        "closed_at": f"{time_text(n + 900)[:19]}+02:00" if closed else None,
        "updated_at": time_text(n + 1000),
    }


def user(number: int) -> Record:
    links = ("avatar", "html", "followers", "following", "gists", "starred", "subscriptions", "repos", "events")
    return {
        "login": f"user-{number}",
        "id": number,
        "node_id": f"U_{number:016x}",
        "url": f"https://api.example.org/users/user-{number}",
        **{f"{link}_url": f"https://api.example.org/users/user-{number}/{link}" for link in links},
        "gravatar_id": "",
        "type": "User",
        "site_admin": False,
    }


def nested(n: int, chance: random.Random) -> Record:
    """An issue with the shape and the size of GitHub's."""
    url = f"https://api.example.org/repos/example/sample/issues/{n}"
    assignees = [user(chance.randrange(20))] if chance.random() < 0.3 else []
    reactions = ("+1", "-1", "laugh", "hooray", "confused", "heart", "rocket", "eyes")
    pull = {"url": f"{url}/pull", "diff_url": f"{url}.diff", "patch_url": f"{url}.patch", "merged_at": time_text(n + 9)}
    return {
        "url": url,
        **{
            f"{link}_url": f"{url}/{link}"
            for link in ("repository", "labels", "comments", "events", "html", "timeline")
        },
        "id": n,
        "node_id": f"I_{n:020x}",
        "number": n,
        "title": text(chance, 8),
        "user": user(chance.randrange(5000)),
        "labels": [
            {"id": k, "url": f"{url}/labels/{k}", "name": _WORDS[k], "color": "d73a4a", "default": k < 3}
            for k in chance.sample(range(10), chance.choice((0, 0, 0, 1, 2)))
        ],
        "state": chance.choice(("open", "closed")),
        "locked": False,
        "assignee": assignees[0] if assignees else None,
        "assignees": assignees,
        "milestone": None,
        "comments": chance.randrange(15),
        "created_at": time_text(n),
        "updated_at": time_text(n + 100),
        "closed_at": time_text(n + 50) if n % 5 else None,
        "author_association": "CONTRIBUTOR",
        **({"draft": False, "pull_request": pull} if n % 3 == 0 else {}),
        "body": text(chance, chance.randrange(400)),
        "reactions": {"url": f"{url}/reactions", **{name: chance.randrange(3) for name in reactions}},
    }


def sparse(n: int, chance: random.Random) -> Record:
    """An event of one of 20 kinds. Each kind has 25 fields of its own, and a record has most of them."""
    kind = chance.randrange(20)

    def fields(count: int) -> Record:
        values = (chance.randrange(10**6), text(chance, 3), chance.random() < 0.5, time_text(n), chance.random())
        return {f"field_{kind}_{k}": values[k % 5] for k in range(count) if chance.random() < 0.8}

    payload = {**fields(15), f"detail_{kind}": fields(10)}
    if kind % 5 == 0:
        payload[f"items_{kind}"] = [{"position": k, "text": text(chance, 2)} for k in range(chance.randrange(4))]
    return {"id": n, "kind": f"kind {kind}", "updated_at": time_text(n), "actor": {"id": n % 999}, "payload": payload}


def wide(columns: int) -> Shape:
    names = [f"field_{k}" for k in range(1, columns)]
    return lambda n, chance: {"id": n, **{name: n + k if k % 2 else f"v{n % 997}" for k, name in enumerate(names)}}


def generate(shape: Shape, count: int, first: int = 0) -> Iterator[Record]:
    chance = random.Random(first)
    return (shape(n, chance) for n in range(first, first + count))


def revised(shape: Shape, count: int) -> Iterator[Record]:
    """A later state of `generate`: a third of these records are as they were, a third changed, and a third new."""
    for record in islice(generate(shape, count + count // 3), count // 3, None):
        yield record | {"updated_at": time_text(10**7)} if record["id"] % 2 else record


def pages(records: Iterator[Record], size: int = 1000) -> Iterator[list[Record]]:
    while page := list(islice(records, size)):
        yield page


def increment(first: int, tags: bool) -> list[Record]:
    """Ten flat records. Their `tags` make a child table."""
    return [row | ({"tags": ["a", "b"]} if tags else {}) for row in generate(flat, 10, first)]
