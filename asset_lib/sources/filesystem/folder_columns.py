"""The columns that Hive folders such as `region=eu/` give to the rows of their files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any
from urllib.parse import unquote

from asset_lib.schema.naming import plain_name
from asset_lib.schema.types import is_number

_FOLDER = re.compile(r"([^\W\d][\w %.-]*)=(.*)", re.DOTALL)
_NULLS = ("", "__HIVE_DEFAULT_PARTITION__")
_CONVERSIONS: dict[str, Callable[[str], Any]] = {
    r"0|-?[1-9][0-9]{0,17}": int,
    r"\d{4}-\d\d-\d\d": date.fromisoformat,
    "(?i:true|false)": lambda text: text.lower() == "true",
}


def folder_values(name: str) -> dict[str, str | None]:
    """By column, the text that the folders in a file's name give."""
    matches = filter(None, map(_FOLDER.fullmatch, name.split("/")[:-1]))
    return {_unescaped(match[1]): None if match[2] in _NULLS else _unescaped(match[2]) for match in matches}


def _unescaped(text: str) -> str:
    return unquote(text, errors="backslashreplace")


class FolderColumns:
    def __init__(self, names: Iterable[str], types: Mapping[str, str]) -> None:
        """A column gets one type by the folders of all `names`. `types` has those that are settled, by column name."""
        texts: dict[str, set[str]] = {}
        for name in names:
            for column, text in folder_values(name).items():
                if text is not None:
                    texts.setdefault(column, set()).add(text)
        self._values = {column: _typed(each, types.get(plain_name((column,)))) for column, each in texts.items()}

    def of(self, name: str) -> dict[str, Any]:
        found = folder_values(name)
        return {column: self._values.get(column, {}).get(text or "", text) for column, text in found.items()}


def _typed(texts: set[str], type_: str | None) -> Mapping[str, Any]:
    """The value of each text that does not stay text."""
    if type_:  # the load converts text to a declared type, except with a leading zero as in `month=01`
        return {text: int(text) for text in texts if is_number(type_) and re.fullmatch("[0-9]{1,18}", text)}
    for pattern, convert in _CONVERSIONS.items():
        if all(re.fullmatch(pattern, text) for text in texts):
            try:
                return {text: convert(text) for text in texts}
            except ValueError:
                break
    return {}
