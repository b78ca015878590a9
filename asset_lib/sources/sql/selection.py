"""Which database, table and columns to read, checked when the source is defined."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from asset_lib.definitions.context import Context
from asset_lib.errors import ConfigError, did_you_mean

Url = str | Mapping[str, str]
"""A database URL, or `{"secret": name}`."""
_SCHEME = re.compile(r"[\w+]+://")
_EXAMPLE = "a database URL such as postgresql://user@host/shop, mysql://user@host/shop or sqlite:///shop.db"


class DatabaseUrl:
    """A URL, or the name of the secret that holds it. Its `repr` shows neither."""

    def __init__(self, url: Url) -> None:
        named = isinstance(url, Mapping) and list(url) == ["secret"] and isinstance(url["secret"], str)
        if not (named or (isinstance(url, str) and _SCHEME.match(url))):
            raise ConfigError(f"url takes {_EXAMPLE}, or {{'secret': name}} for a secret that holds one.")
        self._url = url

    def resolve(self, ctx: Context) -> str:
        if isinstance(self._url, str):
            return self._url
        url = ctx.secret(self._url["secret"]).strip()
        if not _SCHEME.match(url):
            raise ConfigError(f"The secret {self._url['secret']!r} must hold {_EXAMPLE}.")
        return url


def is_postgres(url: str) -> bool:
    return bool(re.match(r"postgres(ql)?(\+\w+)?://", url))


@dataclass(frozen=True)
class TableSelection:
    table: str
    schema: str | None = None
    query: str | None = None
    included_columns: Sequence[str] | None = None
    excluded_columns: Sequence[str] | None = None
    allow_row_security: bool = False
    copied_separately: Collection[str] = ()
    """Tables of the schema that get a copy of their own, so that a table they inherit from leaves their rows out."""

    def __post_init__(self) -> None:
        for option in ("table", "schema", "query"):
            value = getattr(self, option)
            if (value is not None or option == "table") and not (isinstance(value, str) and value.strip()):
                raise ConfigError(f"{option} takes text, not {value!r}.")
        for option in ("included_columns", "excluded_columns"):
            if getattr(self, option) is not None:
                check_name_list(option, getattr(self, option))
        if not isinstance(self.allow_row_security, bool):
            raise ConfigError(f"allow_row_security is True or False, not {self.allow_row_security!r}.")
        if self.query and self.schema:
            raise ConfigError("schema does not apply to a query. Name the schema in the query itself.")

    @property
    def subquery(self) -> str:
        """The user's query, fit to stand in a from clause, even if it ends in a comment."""
        return re.sub(r";\s*(--[^\n']*\s*)*$", "", self.query or "") + "\n"

    def kept(self, columns: Sequence[str]) -> list[str]:
        for name in columns:
            if columns.count(name) > 1:
                raise ConfigError(f"{self} has more than one column named {name!r}. Rename all but one with `as`.")
        for name in (*(self.included_columns or ()), *(self.excluded_columns or ())):
            if name not in columns:
                raise ConfigError(f"{self} has no column {name!r}. {did_you_mean(name, columns, 'Its columns')}")
        wanted = set(columns if self.included_columns is None else self.included_columns)
        if not (wanted := wanted - set(self.excluded_columns or ())):
            raise ConfigError(f"{self} has no columns left to read.")
        return [name for name in columns if name in wanted]

    def not_found(self, tables: Collection[str]) -> ConfigError:
        hint = " Give the schema apart, as schema=." if "." in self.table else ""
        return ConfigError(f"{self} does not exist.{hint} {did_you_mean(self.table, tables, 'Tables found')}")

    def __str__(self) -> str:
        if self.query:
            return f"The query of {self.table!r}"
        return f"The table {self.table!r}" + (f" of schema {self.schema!r}" if self.schema else "")


def check_name_list(option: str, names: object) -> None:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{option} takes a list of names, not {names!r}.")
