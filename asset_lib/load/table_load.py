"""Writes one root table's admitted rows: turns the resource's options into a `Write`, and runs it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from asset_lib.destinations import Rows
from asset_lib.errors import ConfigError, DataError
from asset_lib.extract.extraction import Cargo
from asset_lib.extract.marks import path_token
from asset_lib.extract.ordering import order_of_type
from asset_lib.extract.roles import Roles
from asset_lib.load.admission import Admission, replayed_ids
from asset_lib.load.catalog import Catalog
from asset_lib.load.migration import describe_columns, migrate
from asset_lib.load.rejected import RejectedRows
from asset_lib.load.staging import Stager
from asset_lib.load.work import Work
from asset_lib.schema.evolve import Plan, Route
from asset_lib.schema.model import Field, Table
from asset_lib.schema.naming import (
    DELETED,
    ID,
    LOAD_ID,
    PARTITION,
    ROOT_ID,
    SET_FIELDS,
    VALID_FROM,
    VALID_TO,
    find_path,
)
from asset_lib.write import fields
from asset_lib.write.append import append
from asset_lib.write.events import Feed, event_columns, graves_table
from asset_lib.write.history import CURRENT, snapshot_history, versioned_history
from asset_lib.write.merge import keys_are_unique, merge
from asset_lib.write.patches import patches_table
from asset_lib.write.replace import replace
from asset_lib.write.target import Expression, Part, Write


class TableLoad:
    def __init__(
        self, catalog: Catalog, work: Work, roles: Roles, cargo: Cargo, admission: Admission, load_id: str
    ) -> None:
        self._catalog, self._session = catalog, catalog.session
        self._work, self._resource = work, work.resource
        self._roles, self._cargo, self._admission = roles, cargo, admission
        self.family = family = admission.plan.family
        self.stager = Stager(
            admission.admitted,
            admission.plan,
            family.next_id,
            {LOAD_ID: load_id, PARTITION: work.partition},
            replayed_ids(work, admission.arrived, family.next_id),
        )

    def write(self, rejected: RejectedRows) -> Write:
        family, session, admission = self.family, self._session, self._admission
        key, version = self._key(), self._ordered(self._resource.version_field)
        empty = family.name not in admission.layout or not session.value(
            f"select 1 from {session.table(family.name)} limit 1"
        )
        new_key = self._adopt_rules(empty)
        self._lay_out(key, version)
        migrate(session, admission.layout, family.layout())
        describe_columns(session, admission.stored, family)
        write = Write(
            session, self._part(family.root), family.next_id + admission.arrived.ids_used, key, version, empty
        )
        if new_key and not empty:
            self._check_stored_keys(write)
        self._dispose(write, rejected)
        self._index(write)
        family.next_id = write.next_id
        return write

    def _field(self, name: str | None) -> Field | None:
        if name is None:
            return None
        known = self.family.root.fields
        path = self.family.option_paths.get(name) or self._roles.paths.get(name) or find_path(name, known)
        found = known.get(path) if path else None
        if (
            found
            and found.seen
            and self.family.option_paths.setdefault(name, found.path) != self._roles.paths.get(name, found.path)
        ):
            raise DataError(
                f"Another run has just loaded {name!r} under another spelling. Run this again.", retryable=True
            )
        return found

    def _key_names(self) -> list[str]:
        resource = self._resource
        if resource.write_disposition == "append" or not resource.primary_key:
            return []
        # Replacing one partition must leave the others alone, even where they have the same keys.
        own = [PARTITION] * (resource.partitioned and resource.write_disposition == "replace")
        return [*dict.fromkeys((*resource.primary_key, *own))]

    def _key(self) -> list[Expression]:
        key = []
        for name in self._key_names():
            if name == PARTITION:
                key.append(Expression(PARTITION, "text"))
            elif found := self._field(name):
                key.append(fields.identity(self._session, found))
            elif self._admission.admitted.rows:
                raise ConfigError(
                    f"The contract of {self.family.name} discards its key {name!r}. Declare it in columns."
                )
            else:
                return []
        return key

    def _ordered(self, name: str | None) -> Expression | None:
        found = self._field(name)
        if not found or not name:
            return None
        order = self._order(name, found)
        return fields.ordered(self._session, found, order) if order else None

    def _order(self, name: str | None, found: Field) -> str | None:
        stored = self.family.version_order if self.family.version == found.main.name else None
        return stored or self._roles.orders.get(name or "") or order_of_type(found.main.type)

    def _adopt_rules(self, empty: bool) -> bool:
        """Records the disposition, key and version, and returns whether the key is a new one."""
        family, resource = self.family, self._resource
        version = self._field(resource.version_field)
        names = [found.main.name if (found := self._field(name)) else name for name in self._key_names()]
        version_name = version.main.name if version else resource.version_field
        was_history, is_history = family.disposition == "scd2", resource.write_disposition == "scd2"
        if not empty and (was_history != is_history or (is_history and family.version != version_name)):
            raise ConfigError(
                f"{family.name} was loaded with {family.disposition}"
                + (f", by {family.version or 'snapshots'}" if was_history else "")
                + f", and its history cannot be carried on by {resource.write_disposition}"
                + (f", by {version_name or 'snapshots'}" if is_history else "")
                + ". Change that back, load into another table_name, or run a full refresh."
            )
        new_key = names != family.key
        if new_key or version_name != family.version:
            for table in (graves_table(family.name), patches_table(family.name)):
                family.extra.pop(table, None)
                if self._admission.layout.pop(table, None):
                    self._session.drop_table(table)
        family.version_order = self._order(resource.version_field, version) if version else None
        family.disposition, family.key, family.version = resource.write_disposition, names, version_name
        return new_key

    def _lay_out(self, key: list[Expression], version: Expression | None) -> None:
        family, resource = self.family, self._resource
        ours = family.extra.setdefault(family.name, {})
        if resource.partitioned:
            ours[PARTITION] = "text"
        if resource.is_snapshot or (resource.write_disposition == "scd2" and version):
            ours[VALID_FROM] = ours[VALID_TO] = version.type if version else "timestamp"
        graves, patches = graves_table(family.name), patches_table(family.name)
        deletes = resource.delete_flag or any(each.version is not None for each in self._cargo.truncations)
        if key and version and (deletes or graves in family.extra) and resource.write_disposition != "replace":
            family.extra[graves] = event_columns(key, version)
        if key and resource.keep_omitted:
            family.extra[patches] = {**event_columns(key, version), "fields": "text"}
        elif self._admission.admitted.rows:
            family.extra.pop(patches, None)  # whole rows are about to overwrite what it describes

    def _part(self, table: Table) -> Part:
        layout = self.family.table_layout(table)
        columns = {name: type_ for name, type_ in layout.items() if name not in (VALID_FROM, VALID_TO)}
        marks = {}
        if not table.path:
            marks = {DELETED: "bool"} if self._resource.delete_flag else {}
            marks |= {SET_FIELDS: "text"} if self._resource.keep_omitted else {}
        shape = self._admission.admitted.shapes.get(table.path)
        source = self.stager.rows(table, columns | marks) if shape else None
        children = [self._part(child) for child in self.family.children(table)]
        return Part(table.name, columns, source, shape.rows if shape else 0, children)

    def _check_stored_keys(self, write: Write) -> None:
        whole_table = self._resource.write_disposition == "replace" and self._scope() == "true"
        current = (
            f"(select * from {write.stored} where {CURRENT}) c" if self.family.disposition == "scd2" else write.stored
        )
        if write.key and not whole_table and not keys_are_unique(write, current):
            raise ConfigError(
                f"{self.family.name} is now keyed by {', '.join(self.family.key)}, but rows stored earlier repeat "
                "or lack that key. Change the key or the disposition back, remove those rows, or run a full refresh."
            )

    def _dispose(self, write: Write, rejected: RejectedRows) -> None:
        resource, work = self._resource, self._work
        if self.family.key and not write.key and resource.write_disposition != "replace":
            return  # no row has had a key yet
        if not write.key and (incomplete := rejected.incomplete_rows(self.family.name)):
            write.remove(f"{ID} in ({incomplete})")
        versioned = write.version and resource.write_disposition in ("merge", "scd2")
        truncations = list(self._truncations(write))
        for where, as_of in truncations if not resource.is_whole else ():
            if as_of is None and resource.write_disposition == "scd2" and versioned:
                raise DataError("Under scd2, Truncate needs the version at which the rows ended.")
            if as_of is None or not versioned:
                write.deleted += write.remove(where)
        if resource.write_disposition == "append":
            self._append(write)
        elif resource.write_disposition == "replace":
            self._replace(write)
        elif resource.is_snapshot:
            scope = None if work.cut_short or work.replay else self._scope()
            snapshot_history(write, Feed(bool(resource.delete_flag)), scope, self._discarded_rows(write))
        else:
            feed = self._feed(write, rejected, [(w, v) for w, v in truncations if v and versioned])
            if resource.write_disposition == "merge":
                merge(write, feed)
            elif write.version:
                versioned_history(write, feed)

    def _feed(self, write: Write, rejected: RejectedRows, truncations: list[tuple[str, str]]) -> Feed:
        family, root = self.family, self.family.root
        graves, patches = graves_table(family.name), patches_table(family.name)
        paths = {column.name: each.path for each in root.fields.values() for column in each.columns}
        paths |= {child.name: child.path[0] for child in family.children(root)}
        waiting = 0
        if not write.version and not write.empty:
            discarded = [each.roots[-1:] for each in self._admission.findings if each.mode == "discard_row"]
            waiting = max(
                rejected.last_waiting_id(family.name), *(int(self.stager.root_id(r)[0]) for r in discarded), 0
            )
        keeps = self._resource.keep_omitted
        return Feed(
            deletes=bool(self._resource.delete_flag),
            graves=graves if write.version and graves in family.extra else None,
            truncations=tuple(truncations),
            patches=patches if keeps else None,
            tokens={n: [path_token(p[: i + 1]) for i in range(len(p))] for n, p in paths.items()} if keeps else None,
            rewrite_below=waiting,
        )

    def _discarded_rows(self, write: Write) -> str | None:
        admission = self._admission
        if admission.admitted is admission.arrived:
            return None
        keys = [found for name in self._key_names() if (found := self._field(name))]
        slots = admission.arrived.shapes[()].slots
        routes = {slot: Route(key.columns) for key in keys for slot in slots if slot[0] == key.path}
        stager = Stager(admission.arrived, Plan(self.family, {(): routes}), 0, self.stager.constants)
        return self._session.stage(stager.rows(self.family.root, write.root.columns))

    def _truncations(self, write: Write) -> Iterator[tuple[str, str | None]]:
        """Each one's condition and version. Those that differ only in one value are taken together."""
        session = self._session
        grouped: dict[tuple[Any, ...], list[Any]] = {}
        for each in self._cargo.truncations:
            *others, (name, value) = list(each.where.items()) or [("", None)]
            grouped.setdefault((each.version, tuple(others), name), []).append(value)
        for (version, others, name), values in grouped.items():
            tests = [self._own_rows(), *(self._has_value(n, [v]) for n, v in others)]
            tests += [self._has_value(name, values)] if name else []
            as_of = (
                None
                if version is None or not write.version
                else session.cast(session.literal(version), write.version.type)
            )
            yield _all_of(tests), as_of

    def _has_value(self, name: str, values: list[Any]) -> str:
        path = find_path(name, self.family.root.fields)
        if path is None:
            return "false"
        column = fields.identity(self._session, self.family.root.fields[path])
        return self._session.one_of(column.sql, map(str, values) if column.type == "text" else values)

    def _own_rows(self) -> str:
        """Not another partition's, nor those of the pipeline's other resources for this table."""
        work, catalog = self._work, self._catalog
        tests = [catalog.where(**{PARTITION: work.partition})] if work.partition else []
        if siblings := [each.name for each in work.run.siblings(work.resource)]:
            theirs = (
                f"{catalog.where(pipeline=work.run.pipeline.name)} and {self._session.one_of('resource', siblings)}"
            )
            tests.append(f"not {catalog.loaded_by(theirs)}")
        return _all_of(tests)

    def _scope(self) -> str:
        window = self._work.window
        inside = fields.in_window(self._session, self._field(self._roles.range), window) if window else "true"
        return _all_of([self._own_rows(), inside])

    def _replace(self, write: Write) -> None:
        if self._work.replay:
            merge(write) if write.key else write.insert()
            return
        scope = self._scope()
        if self._work.cut_short and not write.empty:
            samples = self._session.one_of(LOAD_ID, self._work.tentative_loads)
            if self._session.value(f"select 1 from {write.stored} where {scope} and not {samples} limit 1"):
                raise ConfigError(
                    f"With a limit, this run would replace the rows of {self.family.name} by a sample of them. "
                    "Try it in another dataset, or run it without the limit."
                )
        replace(write, scope)

    def _append(self, write: Write) -> None:
        work, catalog, session = self._work, self._catalog, self._session
        same_resource = catalog.where(resource=work.resource.name)
        if work.overlaps or work.partition:
            # Rows with a key are the same rows whichever resource brought them.
            earlier = "true" if work.resource.primary_key else catalog.loaded_by(same_resource)
            earlier = _all_of([earlier, catalog.where(**{PARTITION: work.partition}) if work.partition else "true"])
        else:
            same_work = catalog.where(scope=work.scope) if work.scope else "false"
            if work.run.run_id and not work.scope:
                same_work = catalog.where(run_id=work.run.run_id)
            if same_work == "false" and not work.tentative_loads:
                write.insert()
                return
            earlier = catalog.loaded_by(
                f"{same_resource} and ({same_work} or {session.one_of('load_id', work.tentative_loads)})"
            )
        if work.own_loads:
            earlier += f" and not {session.one_of(LOAD_ID, work.own_loads)}"
        used = work.matched.setdefault(self.family.name, [])
        if used:
            ids = Rows({"id": "bigint"}, lambda: (batch for table in used for batch in table.to_batches()))
            earlier += f" and not exists (select 1 from {session.stage(ids)} used where used.id = {ID})"
        matched = append(write, earlier, self._ordered(self._roles.range))
        if matched and not self._cargo.final:
            used.append(session.arrow(matched))

    def _index(self, write: Write) -> None:
        resource, session = self._resource, self._session
        along = self._field(self._roles.range) if not write.key or resource.is_whole else None
        lookups = [
            self.family.key if write.key else [],
            [along.main.name] if along else [],
            [PARTITION] if resource.partitioned else [],
        ]
        if resource.write_disposition == "replace" and not (self._work.window or self._work.partition):
            return
        for columns in filter(None, [*lookups, [ID] if write.key else []]):
            session.index(self.family.name, columns)
        for part in list(write.root.walk())[1:] if any(lookups) else ():
            session.index(part.name, [ROOT_ID])


def _all_of(tests: list[str]) -> str:
    return " and ".join(test for test in tests if test != "true") or "true"
