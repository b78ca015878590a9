"""Generated events in the shape of a code host's public feed: a dozen types, each with a payload of its own."""

import random
from collections.abc import Callable
from typing import Any

from benchmarks.records import Record, nested, text, time_text, user

_REPOSITORY_LINKS = ("forks", "keys", "teams", "hooks", "events", "branches", "tags", "blobs", "trees", "commits")


def _some(chance: random.Random, most: int, make: Callable[[int], Any]) -> list[Any]:
    return [make(k) for k in range(chance.randrange(most + 1))]


def _hash(chance: random.Random) -> str:
    return f"{chance.getrandbits(160):040x}"


def _repository(n: int, chance: random.Random) -> Record:
    url = f"https://api.example.org/repos/owner/project-{n % 997}"
    return {
        "id": n % 997,
        "name": f"project-{n % 997}",
        "owner": user(n % 311),
        "description": text(chance, 9) if n % 4 else None,
        **{f"{link}_url": f"{url}/{link}" for link in _REPOSITORY_LINKS},
        **{f"has_{part}": chance.random() < 0.5 for part in ("issues", "projects", "wiki", "pages")},
        **{f"{counted}_count": chance.randrange(900) for counted in ("stars", "watchers", "forks", "open_issues")},
        **{f"{moment}_at": time_text(n + k) for k, moment in enumerate(("created", "updated", "pushed"))},
        "license": {"key": "mit", "name": "MIT License", "url": None} if n % 3 else None,
        "topics": _some(chance, 3, lambda _: text(chance, 1)),
    }


def _pull_request(n: int, chance: random.Random) -> Record:
    sides = {
        side: {"ref": text(chance, 1), "sha": _hash(chance), "user": user(n % 311), "repo": _repository(n, chance)}
        for side in ("head", "base")
    }
    return {
        **nested(n, chance),
        **sides,
        "requested_reviewers": _some(chance, 2, user),
        "merged_by": user(n % 41) if chance.random() < 0.4 else None,
    }


def _comment(n: int, chance: random.Random) -> Record:
    return {"id": n, "user": user(n % 733), "body": text(chance, chance.randrange(60)), "created_at": time_text(n)}


def _push(n: int, chance: random.Random) -> Record:
    def commit(k: int) -> Record:
        author = {"name": f"user-{k}", "email": f"user{k}@example.org"}
        return {"sha": _hash(chance), "author": author, "message": text(chance, 7), "distinct": k > 0}

    return {"push_id": n, "ref": "refs/heads/main", "head": _hash(chance), "commits": _some(chance, 4, commit)}


def _release(n: int, chance: random.Random) -> Record:
    assets = _some(chance, 3, lambda k: {"id": n + k, "name": text(chance, 1), "uploader": user(k), "size": n * k})
    return {"action": "published", "release": {**_comment(n, chance), "tag_name": f"v{n}", "assets": assets}}


_PAYLOADS: dict[str, tuple[int, Callable[[int, random.Random], Record]]] = {
    "Push": (45, _push),
    "Create": (12, lambda n, chance: {"ref": text(chance, 1), "ref_type": "branch", "description": text(chance, 6)}),
    "PullRequest": (9, lambda n, chance: {"action": "opened", "number": n, "pull_request": _pull_request(n, chance)}),
    "IssueComment": (7, lambda n, chance: {"issue": nested(n, chance), "comment": _comment(n, chance)}),
    "Watch": (7, lambda n, chance: {"action": "started"}),
    "Delete": (4, lambda n, chance: {"ref": text(chance, 1), "ref_type": "tag"}),
    "Issues": (4, lambda n, chance: {"action": "closed", "issue": nested(n, chance)}),
    "Review": (4, lambda n, chance: {"review": _comment(n, chance), "pull_request": _pull_request(n, chance)}),
    "Fork": (3, lambda n, chance: {"forkee": _repository(n, chance)}),
    "Release": (2, _release),
    "Member": (2, lambda n, chance: {"action": "added", "member": user(n % 89)}),
    "Wiki": (1, lambda n, chance: {"pages": _some(chance, 2, lambda _: {"title": text(chance, 2), "summary": None})}),
}
"""How often each type comes, in a hundred, and its payload."""


def event(n: int, chance: random.Random) -> Record:
    (kind,) = chance.choices(list(_PAYLOADS), [share for share, _ in _PAYLOADS.values()])
    return {
        "id": n,
        "type": f"{kind}Event",
        "actor": {"id": n % 4999, "login": f"user-{n % 4999}", "url": f"https://api.example.org/users/{n % 4999}"},
        "repo": {"id": n % 997, "name": f"owner/project-{n % 997}"},
        **({"org": {"id": n % 53, "login": f"team-{n % 53}"}} if n % 4 == 0 else {}),
        "payload": _PAYLOADS[kind][1](n, chance),
        "public": True,
        "updated_at": time_text(n),
    }
