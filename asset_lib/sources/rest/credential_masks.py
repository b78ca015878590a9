"""Masks the credentials that an API repeats in its records, such as the key in each record's links."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from asset_lib.definitions.options import Record
from asset_lib.secrets import MASK, escaped_pattern

CREDENTIAL_NAME = re.compile(r"key|token|secret|auth|passw|pwd|signature|credential|app.?id|session", re.IGNORECASE)
"""Matches the name of a parameter or header that carries a credential."""
_LABEL = (
    r"(?:(?:api|access|secret|app|auth|licen[cs]e|subscription)[_ -]?key|token|secret|passw(?:or)?d|pwd|"
    r"authorization|credentials?|bearer|basic|app[_-]?id"
)
_EDGE, _END = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2}))", r"(?![A-Za-z0-9])"
_SEPARATOR = r"(?:[\s=:\"'\\]|%(?:25)?(?:3[DdAa]|2[02])|\bis\b){1,8}"
_LONG = 12


class CredentialMask:
    """Masks one credential. If it could be an ordinary word or number, only where it is labelled as a credential."""

    def __init__(self, value: str, sent_as: Collection[str]) -> None:
        self._value, escaped = value, escaped_pattern(value)
        # Escaping leaves letters and digits as they are.
        self._run = max(re.findall("[A-Za-z0-9]+", value), key=len, default="").encode()
        label = "|".join([_LABEL, *map(re.escape, sent_as)]) + ")"
        self._field = re.compile(rf"(?i:(?:.*[_.-])?{label})|.*[a-z](?:Token|Secret|Password)")
        if len(value) >= _LONG or (len(value) >= 8 and _looks_random(value)):
            self._anywhere = re.compile(f"(){escaped}")
        elif len(value) >= 6 and _looks_random(value):
            self._anywhere = re.compile(f"(){_EDGE}{escaped}{_END}")
        else:
            labelled = rf"(?i:{label}|\bkey){_SEPARATOR}|://[^/\s:@]*:(?={escaped}@)|://(?={escaped}[:@])"
            self._anywhere = re.compile(f"({labelled}){escaped}{_END}")

    def may_be_in(self, content: bytes) -> bool:
        return self._run in content

    def masked(self, value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {self.masked(key): self.masked(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.masked(item, field) for item in value]
        if type(value) in (str, int) and str(value) == self._value and self._field.fullmatch(field):
            return MASK
        return self._anywhere.sub(rf"\g<1>{MASK}", value) if isinstance(value, str) else value


def mask_credentials(records: list[Record], masks: Collection[CredentialMask], content: bytes | None) -> list[Record]:
    """`content` is the response that the records came in, where there is just one."""
    for mask in masks:
        if content is None or mask.may_be_in(content):
            records = mask.masked(records)
    return records


def _looks_random(value: str) -> bool:
    """Letters mixed with digits or symbols, or with capitals inside."""
    has_letter = re.search("[A-Za-z]", value)
    return bool(has_letter and (re.search(r"[^A-Za-z _.'-]", value) or len(re.findall("[a-z][A-Z]", value)) > 1))
