"""How files are to be read, checked when the source is defined."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from asset_lib.definitions.options import Options
from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.schema.naming import OUR_PREFIX

FORMATS = {
    "csv": ("csv", "tsv", "tab", "psv"),
    "json": ("json",),
    "jsonl": ("jsonl", "ndjson"),
    "parquet": ("parquet", "pq"),
    "xlsx": ("xlsx", "xlsm"),
}
"""With their extensions."""
_CHOICES = {
    "format": tuple(FORMATS),
    "on_malformed": ("reject", "fail"),
    "on_overwrite": ("fail", "replace", "add_new", "add_all"),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy"),
    "totals_row": ("skip", "load"),
}


class FileOptions(Options, total=False):
    """The options of `files`: those of `resource`, and those of `Settings`."""

    format: Literal["csv", "json", "jsonl", "parquet", "xlsx"] | None
    storage_options: Mapping[str, Any]
    file_column: str | None
    folder_columns: bool
    on_overwrite: Literal["fail", "replace", "add_new", "add_all"]
    allow_empty: bool
    files_per_commit: int | None
    on_malformed: Literal["reject", "fail"]
    encoding: str
    delimiter: str | None
    quote: str | None
    escape: str | None
    skip_rows: int | None
    header: Sequence[str] | None
    totals_row: Literal["skip", "load"] | None
    null_values: Sequence[str]
    decimal: Literal[".", ","] | None
    date_order: Literal["dmy", "mdy"] | None
    sheet: str | None
    data_selector: str | None


@dataclass(frozen=True)
class Settings:
    format: str | None = None
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    file_column: str | None = "source_file"
    folder_columns: bool = True
    on_overwrite: str = "fail"
    allow_empty: bool = False
    files_per_commit: int | None = None
    on_malformed: str = "reject"
    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str | None = '"'
    escape: str | None = None
    skip_rows: int | None = None
    header: Sequence[str] | None = None
    totals_row: str | None = None
    null_values: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    data_selector: str | None = None

    def __post_init__(self) -> None:
        for broken, problem in self._rules():
            if broken:
                raise ConfigError(f"files: {problem}")

    def _rules(self) -> Iterator[tuple[object, str]]:
        for option, choices in _CHOICES.items():
            value = getattr(self, option)
            if value is not None and value not in choices:
                yield True, f"{option} cannot be {value!r}. {did_you_mean(value, choices)}"
        marks = [mark for mark in (self.delimiter, self.quote, self.escape) if mark is not None]
        yield (
            not all(isinstance(mark, str) and len(mark) == 1 and mark not in "\r\n" for mark in marks)
            or len(set(marks)) < len(marks),
            "delimiter, quote and escape each take one character, and a different one.",
        )
        for option in ("file_column", "sheet", "data_selector"):
            value = getattr(self, option)
            yield value is not None and not (isinstance(value, str) and value), f"{option} takes one name."
        yield (self.file_column or "").startswith(OUR_PREFIX), f"file_column cannot start with {OUR_PREFIX}."
        for option, least in (("skip_rows", 0), ("files_per_commit", 1)):
            value = getattr(self, option)
            wrong = value is not None and (type(value) is not int or value < least)
            yield wrong, f"{option} is a whole number, {least} or more."
        yield not _is_texts(self.null_values), "null_values is a list of texts, such as ['NULL', 'n/a']."
        yield (
            self.header is not None and not (self.header and _is_texts(self.header)),
            "header is the list of column names, for files that have none.",
        )
        for option in ("allow_empty", "folder_columns"):
            yield not isinstance(getattr(self, option), bool), f"{option} is True or False."
        yield not isinstance(self.storage_options, Mapping), "storage_options is a dict of the store's options."
        try:
            codecs.lookup(self.encoding)
        except (LookupError, TypeError):
            yield True, f"{self.encoding!r} is not an encoding. Common ones are utf-8, cp1252 and utf-16."


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
