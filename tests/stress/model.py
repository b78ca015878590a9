"""What the tables should hold, worked out in memory from the promises alone. It shares no code with the loader."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import asset_lib as al

FROM, TO, PARTITION = "_al_valid_from", "_al_valid_to", "_al_partition"


@dataclass(frozen=True)
class Load:
    records: list
    window: al.Window | None = None
    partition: str | None = None
    run_id: str | None = None

    @property
    def run_options(self):
        return {"window": self.window, "partition": self.partition, "run_id": self.run_id}


def flat(record, prefix=""):
    """A hashable row: objects become `a__b`, lists keep their order, and nulls and empty lists are absent."""
    pairs = []
    for name, value in record.items():
        if isinstance(value, dict):
            pairs += flat(value, f"{prefix}{name}__")
        elif isinstance(value, list) and value:
            pairs.append((prefix + name, tuple(flat(x if isinstance(x, dict) else {"value": x}) for x in value)))
        elif value not in (None, []):
            pairs.append((prefix + name, value))
    return tuple(sorted(pairs))


def patched(old, change):
    return old | {
        name: patched(old.get(name) or {}, value) if isinstance(value, dict) else value
        for name, value in change.items()
    }


def counted(rows, *, rank_times=False):
    """Snapshots are dated by the clock, so only the order of their times can be compared."""
    if rank_times:
        times = sorted({row.get(end) for row in rows for end in (FROM, TO)} - {None})
        rows = [row | {end: times.index(row[end]) for end in (FROM, TO) if row.get(end) is not None} for row in rows]
    return Counter(map(flat, rows))


@dataclass
class Model:
    write_disposition: str = "append"
    primary_key: tuple = ()
    cursor: str | None = None
    version: str | None = None
    delete_flag: str | None = None
    keep_omitted: bool = False
    partition_by: str | None = None
    partitioned: bool = False

    rows: list = field(default_factory=list, init=False)
    cursors: dict = field(default_factory=dict, init=False)
    _changes: dict = field(default_factory=lambda: defaultdict(list), init=False)
    _appended: dict = field(default_factory=lambda: defaultdict(Counter), init=False)
    _clock: int = field(default=0, init=False)

    @property
    def snapshots(self):
        return self.write_disposition == "scd2" and not (self.version or self.cursor)

    def table(self):
        return counted(self.rows, rank_times=self.snapshots)

    def start(self, load):
        """The `ctx.start` that the source should get."""
        if load.window and (self.partition_by or self.cursor):
            return load.window.start
        return None if self.write_disposition == "replace" else self.cursors.get(load.partition)

    def apply(self, load):
        self._clock += 1
        records = [record | {PARTITION: load.partition} for record in load.records]
        records = [record for record in records if self._in_scope(record, load)]
        if self.cursor and records and not load.window:
            highest = max(record[self.cursor] for record in records)
            self.cursors[load.partition] = max(highest, self.cursors.get(load.partition, highest))
        if self.write_disposition == "append":
            self._append(records, load)
        elif self.write_disposition == "replace":
            self._replace(records, load)
        elif self.snapshots:
            self._snapshot(records, load)
        else:
            for record in records:
                self._changes[self._key(record)].append(record)
            self.rows = [row for changes in self._changes.values() for row in self._rows_of(changes)]

    def _in_scope(self, row, load):
        along = self.partition_by or self.cursor
        inside = not (load.window and along) or load.window.start <= row[along] < load.window.end
        return inside and row[PARTITION] == load.partition

    def _key(self, row):
        return tuple(row[name] for name in self.primary_key)

    def _version(self, row):
        return row[self.version or self.cursor] if self.version or self.cursor else 0

    def _append(self, records, load):
        if self.cursor or self.partition_by or self.partitioned:
            same_work = "any run"
        else:
            same_work = str(load.window or load.run_id or self._clock)
        stored, arrived = self._appended[same_work], Counter()
        for record in records:
            row = flat(record)
            arrived[row] += 1
            if arrived[row] > stored[row]:
                stored[row] += 1
                self.rows.append(record)

    def _replace(self, records, load):
        self.rows = [row for row in self.rows if not self._in_scope(row, load)] + records
        if self.primary_key:
            # The sort is stable, so the later arrival wins a tie.
            newest = {(self._key(row), row[PARTITION]): row for row in sorted(self.rows, key=self._version)}
            self.rows = list(newest.values())

    def _rows_of(self, changes):
        """Plays all of one key's changes again, in order of version and then of arrival."""
        state, states = None, {}
        for change in sorted(changes, key=self._version):
            if change.get(self.delete_flag):
                state = None
            else:
                state = patched(state or {}, change) if self.keep_omitted else change
            states[self._version(change)] = state
        if self.write_disposition == "merge":
            return [state] if state else []
        ends = [*list(states)[1:], None]
        return [row | {FROM: start, TO: end} for (start, row), end in zip(states.items(), ends, strict=True) if row]

    def _snapshot(self, records, load):
        arrived = {self._key(record): record for record in records}
        for row in (row for row in self.rows if row[TO] is None):
            key = self._key(row)
            if key in arrived and flat(arrived[key]) == flat(row | {FROM: None}):
                del arrived[key]
            elif key in arrived or self._in_scope(row, load):
                row[TO] = self._clock
        self.rows += [row | {FROM: self._clock, TO: None} for row in arrived.values() if not row.get(self.delete_flag)]
