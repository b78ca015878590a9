"""A table's disposition, key and version: who may change them, and what changing them takes."""

from __future__ import annotations

from dataclasses import replace

from asset_lib.definitions.resources import Resource
from asset_lib.destinations import Session
from asset_lib.errors import ConfigError, StateConflict
from asset_lib.extract.pii import is_digest, treatment_of
from asset_lib.load.scopes import names_of
from asset_lib.load.table_fields import TableFields
from asset_lib.load.work import Work
from asset_lib.schema.model import Family


def with_table_version(resource: Resource, family: Family | None) -> Resource:
    """A merge with no version of its own, such as a one-time backfill, goes by that of the table it joins."""
    if family and _borrows_version(resource, family):
        return replace(resource, version=family.version)
    return resource


def _borrows_version(resource: Resource, family: Family) -> bool:
    versionless = resource.write_disposition == "merge" and not resource.version_field
    return versionless and bool(family.version) and not _owns_key(resource, family)


def _owns_key(resource: Resource, family: Family) -> bool:
    return any(name in family.keyed_by for _, name in names_of(resource, ""))


def adopt_rules(family: Family, work: Work, fields: TableFields, *, empty: bool) -> bool:
    """Records the resource's rules as the table's. Returns whether they void what its side tables say."""
    resource, disposition = work.resource, work.resource.write_disposition
    key = [fields.column(option) for option in fields.key_options]
    version = resource.version_field and fields.column(resource.version_field)
    if not empty:
        _check_history(family, disposition, version)
    family.disposition = family.writers[work.owner] = disposition
    if disposition == "append":
        return False  # a merge that shares the table still needs its deletions
    if _borrows_version(resource, family):
        raise StateConflict(f"Another run has just given {family.name} a version field. Run this again.")
    changed = (key, version) != (family.key, family.version)
    clashes = key != family.key or family.version not in (None, version)
    if clashes and not empty and disposition != "replace" and family.keyed_by and not _owns_key(resource, family):
        raise ConfigError(
            f"{', '.join(family.keyed_by)} loads {family.name} by the key {', '.join(family.key)}"
            + (f" and the version {family.version}" if family.version else "")
            + f", and {resource.name} would go by others. Give it the same primary_key and version=, "
            "load it into another table_name, or run a full refresh."
        )
    family.version_order = fields.order(resource.version_field)
    family.key, family.version = key, version
    joining = [resource.name] if key and not work.borrowed_version else []
    family.keyed_by = sorted({*joining, *(() if changed else family.keyed_by)})
    return changed


def adopt_pii(family: Family, work: Work, fields: TableFields, session: Session, *, empty: bool) -> None:
    """Records how personal fields are treated. A key must stay as it is stored, or no row would find its own."""
    if work.replay:  # its records were scrubbed when they were rejected
        family.pii = None if empty else family.pii
        return
    stored = {} if empty else family.pii
    for key in filter(None, () if empty else map(fields.find, work.resource.primary_key)):
        now, before = treatment_of(key.path, work.pii), treatment_of(key.path, stored or {})
        if now is None and treatment_of(key.path, work.resource.pii):
            continue  # no row has arrived
        if stored is None and now:  # format 1 has no record of it, but the values show
            sample = session.value(f"select {session.quote(key.main.name)} from {session.table(family.name)} limit 1")
            before = now if is_digest(sample) else None
        if now != before:
            raise ConfigError(
                f"{family.name} holds its key {key.main.name} "
                f"{'in clear' if not before else 'hashed' if not now else 'hashed with another pii_secret'}, so rows "
                f"from {work.resource.name!r} would be stored beside their own earlier versions. "
                "Change pii and pii_secret back, load into another table_name, or run a full refresh"
                + (" with drop_history=True (--drop-history)." if family.disposition == "scd2" else ".")
            )
    if stored is not None or work.pii:
        family.pii = {**(stored or {}), **work.pii}


def _check_history(family: Family, disposition: str, version: str | None) -> None:
    was_history, is_history = family.disposition == "scd2", disposition == "scd2"
    if was_history != is_history or (is_history and family.version != version):
        raise ConfigError(
            f"{family.name} was loaded with {family.disposition}"
            + (f", by {family.version or 'snapshots'}" if was_history else "")
            + f", and its history cannot be carried on by {disposition}"
            + (f", by {version or 'snapshots'}" if is_history else "")
            + ". Change that back, load into another table_name, or run a full refresh"
            + (" with drop_history=True (--drop-history)." if was_history else ".")
        )
