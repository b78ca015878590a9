"""Gives arriving fields and lists the spelling that their table knows, so that a rename does not empty a column.

`firstName` and `first_name` are one field until they meet in a record. From then on the schema has both, unless
values of each are stored together already: nothing tells those apart, so they stay one field, and must agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import pyarrow.compute as pc

from asset_lib.errors import DataError
from asset_lib.extract.arrivals import Arrivals
from asset_lib.extract.row_flags import path_token
from asset_lib.normalize.frame import Frame
from asset_lib.schema.arrow_types import Positions, true_mask
from asset_lib.schema.evolve import Shape
from asset_lib.schema.model import Family
from asset_lib.schema.naming import ID, PARENT_ID, SET_FIELDS, Path, TablePath, plain_name, spelling_key


@dataclass
class _Respelling:
    """Of one table's rows, under one spelling of its list."""

    table: TablePath
    first_id: int = 0
    """Rows under other spellings of the list have the ids below."""
    fields: dict[Path, Path] = field(default_factory=dict)
    others: dict[Path, Path] = field(default_factory=dict)
    """Lists, and what is only null or empty."""

    def empty(self, paths: Iterable[Path]) -> set[Path]:
        return {self.fields.get(path) or self.others.get(path, path) for path in paths}


class RespeltArrivals(Arrivals):
    def __init__(self, source: Arrivals, respellings: Mapping[TablePath, _Respelling]) -> None:
        self._source, self._respellings = source, respellings
        self.table, self.ids_used, self.shapes = source.table, source.ids_used, {}
        for path, shape in source.shapes.items():
            each = respellings[path]
            merged = self.shapes.setdefault(each.table, Shape())
            merged.rows += shape.rows
            merged.slots.update(dict.fromkeys((each.fields.get(where, where), kind) for where, kind in shape.slots))
            merged.empty |= each.empty(shape.empty)
            self.ids_used = max(self.ids_used, each.first_id + shape.rows)

    def frames(self, path: TablePath) -> Iterator[Frame]:
        for source, each in self._respellings.items():
            for frame in self._source.frames(source) if each.table == path else ():
                yield self._respelt(frame, source)

    def _respelt(self, frame: Frame, source: TablePath) -> Frame:
        each = self._respellings[source]
        result = replace(frame, values={}, empty=each.empty(frame.empty), row_flags=dict(frame.row_flags))
        for (path, kind), array in frame.values.items():
            result.add(each.fields.get(path, path), kind, array)
        if source:
            parents = frame.links[PARENT_ID] + self._respellings[source[:-1]].first_id
            result.links = {**frame.links, ID: frame.links[ID] + each.first_id, PARENT_ID: parents}
        for old, new in (each.others | each.fields).items() if SET_FIELDS in frame.row_flags else ():
            result.row_flags[SET_FIELDS] = pc.replace_substring(
                result.row_flags[SET_FIELDS], path_token(old), path_token(new)
            )
        return result

    def without(self, roots: Positions) -> Arrivals:
        return RespeltArrivals(self._source.without(roots), self._respellings)


class Respeller:
    """`source_fields` are in every record, whatever arrives. With `replaces_all`, no stored value stays."""

    def __init__(
        self, arrivals: Arrivals, families: Sequence[Family], source_fields: Sequence[Path], *, replaces_all: bool
    ) -> None:
        self._arrivals, self._families, self._source_fields = arrivals, families, source_fields
        self._replaces_all = replaces_all
        self._lists: dict[TablePath, list[Path]] = {}
        for path in filter(None, arrivals.shapes):
            self._lists.setdefault(path[:-1], []).append(path[-1])
        self._found: dict[TablePath, _Respelling] = {}
        self._aliases: dict[TablePath, dict[Path, Path]] = {}
        self._visit((), [()])
        changed = any(each.fields or each.others or each.table != path for path, each in self._found.items())
        self.arrivals = RespeltArrivals(arrivals, self._found) if changed else arrivals
        self.root_fields = self._found[()].fields

    def record(self, family: Family) -> None:
        """Notes in the new schema which spellings share their stored values."""
        for path, table in family.tables.items():
            table.aliases = self._lasting(table.aliases) | self._aliases.get(path, {})

    def _lasting(self, aliases: Mapping[Path, Path]) -> dict[Path, Path]:
        """A mere spelling goes with the values that were stored under it. The former name of a renamed column stays."""
        return {a: b for a, b in aliases.items() if not self._replaces_all or spelling_key(a) != spelling_key(b)}

    def _visit(self, table: TablePath, sources: list[TablePath]) -> None:
        """`sources` are the arriving spellings of this table."""
        shapes = [self._arrivals.shapes.get(source, Shape()) for source in sources]
        stored = [(family, family.tables[table]) for family in self._families if table in family.tables]
        aliases = self._lasting({a: b for _, each in stored for a, b in each.aliases.items()})
        known_fields = [path for _, each in stored for path, field in each.fields.items() if field.seen]
        paths = [*(() if table else self._source_fields), *(path for shape in shapes for path, _ in shape.slots)]
        fields = _merged(known_fields, paths, aliases, lambda a, b: self._fields_meet(sources, a, b))

        arriving_lists = [path for source in sources for path in self._lists.get(source, ())]
        empty = {path for shape in shapes for path in shape.empty}
        known_lists = [c.path[-1] for f, each in stored if arriving_lists or empty for c in f.children(each) if c.seen]
        lists = _merged(known_lists, arriving_lists, aliases, lambda a, b: self._lists_meet(sources, a, b))
        for merged, differ in ((fields, self._values_differ), (lists, self._both_have_items)):
            for target in {aliases[path] for path in merged.keys() & aliases.keys()}:
                for a, b in combinations([target, *(path for path in merged if merged[path] == target)], 2):
                    if differ(sources, a, b):
                        raise _inseparable(self._arrivals.table, table, a, b)
        self._aliases[table] = fields | lists

        # A null clears a patched field under any spelling, and so does a null in place of the object around it.
        kept = [
            *known_fields,
            *known_lists,
            *(fields.get(p, p) for p in paths),
            *(lists.get(p, p) for p in arriving_lists),
        ]
        prefixes = [path[: length + 1] for path in kept for length in range(len(path))] if empty else []
        others = _merged(prefixes, sorted(empty), aliases, lambda a, b: self._keys_meet(sources, a, b)) | lists

        first_id = 0
        children: dict[Path, list[TablePath]] = {}
        for source, shape in zip(sources, shapes, strict=True):
            self._found[source] = _Respelling(table, first_id, fields, others)
            first_id += shape.rows
            for path in self._lists.get(source, ()):
                children.setdefault(lists.get(path, path), []).append((*source, path))
        for path, spellings in children.items():
            self._visit((*table, path), spellings)

    def _frames(self, sources: list[TablePath]) -> Iterator[Frame]:
        return (frame for source in sources for frame in self._arrivals.frames(source))

    def _keys_meet(self, sources: list[TablePath], a: Path, b: Path) -> bool:
        """Whether one object has a key of each path, null or not."""
        pairs = {frozenset((a[:length], b[:length])) for length in range(1, max(len(a), len(b)) + 1)}
        return any(frame.clashes & pairs for frame in self._frames(sources))

    def _fields_meet(self, sources: list[TablePath], a: Path, b: Path) -> bool:
        if sources == [()] and a in self._source_fields and b in self._source_fields:
            return True
        return self._keys_meet(sources, a, b) or any((f.has(a) & f.has(b)).any() for f in self._frames(sources))

    def _values_differ(self, sources: list[TablePath], a: Path, b: Path) -> bool:
        for frame in self._frames(sources):
            differ, others = frame.has(a) & frame.has(b), frame.at(b)
            for kind, values in frame.at(a).items():
                if kind in others:
                    differ &= ~true_mask(pc.equal(values, others[kind]))
            if differ.any():
                return True
        return False

    def _lists_meet(self, sources: list[TablePath], a: Path, b: Path) -> bool:
        return self._keys_meet(sources, a, b) or self._both_have_items(sources, a, b)

    def _both_have_items(self, sources: list[TablePath], a: Path, b: Path) -> bool:
        def parents(path: TablePath) -> Positions:
            ids = [np.unique(frame.links[PARENT_ID]) for frame in self._arrivals.frames(path)]
            return np.concatenate([np.zeros(0, np.int64), *ids])

        shared = (np.intersect1d(parents((*source, a)), parents((*source, b))) for source in sources)
        return any(map(len, shared))


def _inseparable(root: str, table: TablePath, *spellings: Path) -> DataError:
    a, b = (".".join(key for step in (*table, path) for key in step) for path in spellings)
    return DataError(
        f"A record has both {a!r} and {b!r}, but {root} has stored them as one field, and cannot tell their earlier "
        "values apart. If they are one field, drop one of them with add_map. If they are two, run a full refresh, "
        "or give one another name with add_map and leave the stored rows as they are."
    )


def _merged(
    known: list[Path], arriving: list[Path], aliases: Mapping[Path, Path], meet: Callable[[Path, Path], bool]
) -> dict[Path, Path]:
    """The spelling that each arriving path takes, where that is not its own."""
    known_set = set(known)
    if known_set.issuperset(arriving):
        return {}
    groups: dict[object, list[Path]] = {}
    for path in dict.fromkeys((*known, *arriving)):
        groups.setdefault(spelling_key(path), []).append(path)
    merged = {path: aliases[path] for path in arriving if aliases.get(path) in known_set and path not in known_set}
    for group in (group for group in groups.values() if len(group) > 1):
        stored = [path for path in group if path in known_set]
        if len(stored) < 2 and not any(meet(a, b) for a, b in combinations(group, 2)):
            # The same choice in any order of arrival.
            target = stored[0] if stored else min(group, key=lambda path: (path != (plain_name(path),), path))
            merged |= {path: target for path in group if path != target}
    return merged
