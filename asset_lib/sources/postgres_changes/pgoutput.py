"""Reads version 1 of the messages of Postgres's `pgoutput` plugin."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from struct import Struct, unpack_from

Values = dict[str, str | None]
"""Each column's value as Postgres prints it. A TOAST value that did not change is left out."""
_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_LENGTH = Struct("!i")
_TEXT, _NULL = b"tn"


@dataclass(frozen=True)
class Begin:
    commit_lsn: int
    committed_at: datetime
    xid: int


@dataclass(frozen=True)
class Commit:
    end_lsn: int


@dataclass(frozen=True)
class TableColumns:
    """The table's columns, for the changes that follow."""

    types: dict[str, tuple[int, int]]
    """Each one's type oid and modifier."""
    identity: list[str]
    """Those whose old values are sent."""


@dataclass(slots=True)
class Change:
    """An insert has no `old`, and a delete no `new`. An update may lack `old` if it leaves the identity alone."""

    old: Values | None
    new: Values | None


class Truncation:
    pass


Message = Begin | Commit | TableColumns | Change | Truncation


class Decoder:
    def __init__(self, table_oid: int) -> None:
        self._table = table_oid.to_bytes(4)
        self._layout = TableColumns({}, [])

    def decode(self, data: bytes) -> Message | None:
        """`None` for messages about other tables, types and origins."""
        kind = data[:1]
        if kind in b"IUD":
            return self._change(data) if data[1:5] == self._table else None
        if kind == b"B":
            lsn, microseconds, xid = unpack_from("!QqI", data, 1)
            return Begin(lsn, _EPOCH + timedelta(microseconds=microseconds), xid)
        if kind == b"C":
            return Commit(*unpack_from("!Q", data, 10))
        if kind == b"R" and data[1:5] == self._table:
            self._layout = _layout(data)
            return self._layout
        if kind == b"T" and self._table in (data[at : at + 4] for at in range(6, len(data), 4)):
            return Truncation()
        return None

    def _change(self, data: bytes) -> Change:
        change, at = Change(None, None), 5
        if data[at] in b"KO":
            old, at = self._values(data, at)
            change.old = {name: old[name] for name in self._layout.identity if name in old}
        if at < len(data):
            change.new, at = self._values(data, at)
        return change

    def _values(self, data: bytes, at: int) -> tuple[Values, int]:
        values: Values = {}
        at += 3  # the tuple's tag and its number of columns
        for name in self._layout.types:
            if data[at] == _TEXT:
                start = at + 5
                at = start + _LENGTH.unpack_from(data, at + 1)[0]
                values[name] = data[start:at].decode()
                continue
            if data[at] == _NULL:
                values[name] = None
            at += 1
        return values, at


def _layout(data: bytes) -> TableColumns:
    layout = TableColumns({}, [])
    # Past the schema's name, the table's, the kind of identity and the number of columns.
    at = data.index(0, data.index(0, 5) + 1) + 4
    while at < len(data):
        end = data.index(0, at + 1)
        name = data[at + 1 : end].decode()
        layout.types[name] = unpack_from("!Ii", data, end + 1)
        if data[at] & 1:
            layout.identity.append(name)
        at = end + 9
    return layout
