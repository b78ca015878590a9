"""Drops or hashes personal fields before anything else sees the record."""

from __future__ import annotations

import hashlib
import hmac
import json
import re
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from operator import ne
from typing import Any

from asset_lib.codec import RawJSON
from asset_lib.errors import ConfigError, DataError
from asset_lib.normalize.flatten import MAX_DEPTH, too_deep
from asset_lib.normalize.scalars import json_text, plain
from asset_lib.schema.naming import Path, snake_case

_MOST_NAMES = 5000


class Scrubber:
    """Applies `pii`. A name matches at any depth and in any case, and a dotted name matches the end of a path."""

    def __init__(self, rules: Mapping[str, str], key: str | None) -> None:
        self._rules = {"".join(_name_parts(name)): (name, how) for name, how in rules.items()}
        self._key = key
        self._unmatched = set(rules)
        self._names: set[str] = set()

    def scrub(self, value: Any, path: tuple[str, ...] = (), depth: int = 0) -> Any:
        if depth > MAX_DEPTH + 1:
            raise too_deep("A record")
        if isinstance(value, RawJSON):
            try:
                parsed = json.loads(value, parse_float=RawJSON) if value.lstrip()[:1] in "[{" else value
            except (ValueError, RecursionError):
                raise DataError("A JSON column holds text that is not JSON, so pii cannot be applied to it.") from None
            return value if parsed is value else RawJSON(json_text(self.scrub(parsed, path, depth)))
        value = plain(value)
        if isinstance(value, list):
            return [self.scrub(item, path, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() == {"key", "value"} and isinstance(key := value["key"], str):  # an entry of a map
            return {"key": key, "value": self.scrub({key: value["value"]}, path, depth).get(key)}
        scrubbed = {}
        for key, item in value.items():
            here = (*path, *_name_parts(str(key)))
            rule = next(filter(None, (self._rules.get("".join(here[start:])) for start in range(len(here)))), None)
            if rule is None:
                if len(self._names) < _MOST_NAMES:
                    self._names.add(str(key))
                scrubbed[key] = self.scrub(item, here, depth + 1)
                continue
            self._unmatched.discard(rule[0])
            if rule[1] == "hash":
                scrubbed[key] = self._hashed(item)
        return scrubbed

    def _hashed(self, value: Any) -> Any:
        value = plain(value)
        if value is None:
            return None
        if isinstance(value, list):
            return [self._hashed(item) for item in value]
        raw = (value if isinstance(value, str) else json_text(value)).encode(errors="surrogatepass")
        return hmac.new(self._key.encode(), raw, "sha256").hexdigest() if self._key else hashlib.sha256(raw).hexdigest()

    def treatments(self) -> dict[str, str]:
        """What each rule that has matched does. Hashes under different secrets differ here too."""
        hashing = f"hash:{self._hashed('')[:8]}"
        rules = (rule for rule in self._rules.values() if rule[0] not in self._unmatched)
        return {name: hashing if how == "hash" else how for name, how in rules}

    def check_spelling(self, known: Collection[Path], matched_before: Collection[str]) -> None:
        """Refuses a name in `pii` that looks misspelt, since the real field would be stored as it is."""
        for name in sorted(self._unmatched.difference(matched_before)):
            near = [each for each in sorted(self._names) if _resembles(_name_parts(name)[-1], _name_parts(each)[-1])]
            if near and not any(treatment_of(path, {name: "drop"}) for path in known):
                raise ConfigError(
                    f"pii names {name!r}, which no record has, while {near[0]!r} would be stored as it is. "
                    "Correct the name. If both are right, declare the missing field in columns."
                )


def treatment_of(path: Path, rules: Mapping[str, str]) -> str | None:
    """The value in `rules` whose name matches the field at this path, if any."""
    steps = [step for name in path for step in _name_parts(name)]
    endings = {"".join(steps[start:]) for start in range(len(steps))}
    return next((how for name, how in reversed(dict(rules).items()) if "".join(_name_parts(name)) in endings), None)


def is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-f]{64}", value))


def _resembles(wanted: str, found: str) -> bool:
    # Short words that start differently are other words, as ip and zip are, or dob and job.
    if wanted[:1] != found[:1] and max(len(wanted), len(found)) < 5 and sorted(wanted) != sorted(found):
        return False
    # One typo in a short name gives too low a ratio, so it is tested for separately.
    one_typo = len(wanted) == len(found) > 2 and (sum(map(ne, wanted, found)) == 1 or sorted(wanted) == sorted(found))
    return one_typo or SequenceMatcher(None, wanted, found).ratio() >= 0.8


@lru_cache(maxsize=16384)
def _name_parts(name: str) -> tuple[str, ...]:
    return tuple(snake_case(step).replace("_", "") for step in name.replace("__", ".").split("."))
