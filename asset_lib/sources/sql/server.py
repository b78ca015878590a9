"""The interface that each kind of source database implements."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from asset_lib.definitions.context import Context
from asset_lib.sources.sql.selection import TableSelection

if TYPE_CHECKING:
    from asset_lib.sources.sql.ranges import Range


@dataclass(frozen=True)
class Serial:
    """The counter that a column takes its ids from."""

    last: int | None = None
    """The last id that it gave out, if the role may see that."""
    identity: str | None = None
    """Changes when the counter is made anew, restarted or altered."""
    cached: bool = False
    """Each session reserves a block of ids, so that they do not rise from row to row."""


@dataclass(frozen=True)
class Reflection:
    types: Mapping[str, str | None]
    """Our type for each selected column, where the database tells."""
    key: Sequence[str]
    unique: Sequence[Sequence[str]] = ()
    """The columns of each unique index, the primary key among them."""
    comparisons: Mapping[str, str] = field(default_factory=dict)
    """For text columns of those indexes, their entries in `Resource.key_comparisons`."""
    serials: Mapping[str, Serial] = field(default_factory=dict)


class Server(Protocol):
    def tables(self, schema: str | None) -> list[str]:
        """The schema's tables, without views and partitions."""

    def reflect(self, selection: TableSelection) -> Reflection: ...

    def repeats_key(self, selection: TableSelection, key: Sequence[str]) -> bool:
        """Whether rows share a value of the table's own primary key, as those of inheriting tables can."""

    def limit_cursor(self, selection: TableSelection, wanted: Range, ctx: Context) -> None:
        """Keeps the cursor from passing any value that a transaction may yet commit."""

    def writers_in(self, selection: TableSelection, wanted: Range, among: Sequence[str] = ()) -> list[str]:
        """Names each open write that may fall in this window of time. `among` is an earlier answer, to narrow down."""

    def read(self, selection: TableSelection, wanted: Range | None, connections: int) -> Generator[Any, None, None]: ...
