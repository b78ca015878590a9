"""How files are to be read, checked when the source is defined."""

from __future__ import annotations

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from asset_lib.definitions.options import Options, check_counts, check_flags, check_names, prefixing_errors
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
    """The options of `files`: those of `resource`, and those of `FileSettings`."""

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
    repeat_merged: Sequence[str] | None
    data_selector: str | None


@dataclass(frozen=True)
class FileSettings:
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
    repeat_merged: Sequence[str] | None = None
    data_selector: str | None = None

    def __post_init__(self) -> None:
        with prefixing_errors("files"):
            self._check()

    def _check(self) -> None:
        for option, choices in _CHOICES.items():
            value = getattr(self, option)
            if value is not None and value not in choices:
                raise ConfigError(f"{option} cannot be {value!r}. {did_you_mean(value, choices)}")
        marks = [mark for mark in (self.delimiter, self.quote, self.escape) if mark is not None]
        single = all(isinstance(mark, str) and len(mark) == 1 and mark not in "\r\n" for mark in marks)
        if not single or len(set(marks)) < len(marks):
            raise ConfigError("delimiter, quote and escape each take one character, and a different one.")
        check_names(self, "file_column", "sheet", "data_selector")
        check_counts(self, "skip_rows")
        check_counts(self, "files_per_commit", least=1)
        check_flags(self, "allow_empty", "folder_columns")
        if (self.file_column or "").startswith(OUR_PREFIX):
            raise ConfigError(f"file_column cannot start with {OUR_PREFIX}.")
        if not _is_texts(self.null_values):
            raise ConfigError("null_values is a list of texts, such as ['NULL', 'n/a'].")
        if self.repeat_merged is not None and not _is_texts(self.repeat_merged):
            raise ConfigError("repeat_merged is a list of column names, which may be empty.")
        if self.header is not None and not (self.header and _is_texts(self.header)):
            raise ConfigError("header is the list of column names, for files that have none.")
        if not isinstance(self.storage_options, Mapping):
            raise ConfigError("storage_options is a dict of the store's options.")
        try:
            codecs.lookup(self.encoding)
        except (LookupError, TypeError):
            raise ConfigError(
                f"{self.encoding!r} is not an encoding. Common ones are utf-8, cp1252 and utf-16."
            ) from None


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
