"""What a Delta table's protocol and properties ask of its readers and writers."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from deltalake.table import ProtocolVersions

from asset_lib.destinations.lake.tables import Rules

NAIVE_TIMES = "timestampNtz"
CHANGE_FEED = "delta.enableChangeDataFeed"
# Before writer version 7, a version stood for its own features and those of the versions below.
_FEATURES_BY_VERSION = {
    2: ("appendOnly", "invariants"),
    3: ("checkConstraints",),
    4: ("changeDataFeed", "generatedColumns"),
    5: ("columnMapping",),
    6: ("identityColumns",),
}
# These ask nothing of us until a property, a column or a file uses them.
_READABLE = {NAIVE_TIMES, "vacuumProtocolCheck", "deletionVectors", "columnMapping", "v2Checkpoint"}
_WRITABLE = _READABLE.union(*_FEATURES_BY_VERSION.values()) - {"v2Checkpoint"}
_COLUMN_RULES = ("delta.invariants", "delta.generationExpression", "delta.identity.")
_CHANGE_FEED_COLUMNS = frozenset({"_change_type", "_commit_version", "_commit_timestamp"})
_CHECKPOINT_EVERY = 10
# deltalake takes any other spelling, such as Spark's "365 days", for its own default.
_UNDERSTOOD_DURATION = re.compile(r"interval \d+ (second|minute|hour|day|week)s?")


def is_on(properties: Mapping[str, str], name: str, *, default: bool = False) -> bool:
    return properties.get(name, str(default)).lower() == "true"


def unreadable(protocol: ProtocolVersions, properties: Mapping[str, str]) -> str | None:
    found = set(protocol.reader_features or ()) - _READABLE
    if properties.get("delta.columnMapping.mode", "none").lower() != "none":
        found.add("column mapping")
    return ", ".join(sorted(found)) or None


def rules(protocol: ProtocolVersions, properties: Mapping[str, str], fields: Sequence[Mapping[str, Any]]) -> Rules:
    found = set(protocol.writer_features or ()) - _WRITABLE
    if protocol.min_writer_version > 7:
        found.add(f"writer version {protocol.min_writer_version}")
    found |= {name for name in properties if name.lower().startswith("delta.constraints.")}
    found |= {
        f"{key} on {each['name']}" for each in fields for key in each["metadata"] if key.startswith(_COLUMN_RULES)
    }
    # It would expire the transaction id that keeps a load from being applied twice.
    found |= properties.keys() & {"delta.setTransactionRetentionDuration"}
    if is_on(properties, manifests := "delta.compatibility.symlinkFormatManifest.enabled"):
        found.add(manifests)
    return Rules(
        unwritable=", ".join(sorted(found)) or None,
        append_only=is_on(properties, "delta.appendOnly"),
        required_columns=frozenset(each["name"] for each in fields if not each["nullable"]),
        reserved_columns=_CHANGE_FEED_COLUMNS if is_on(properties, CHANGE_FEED) else frozenset(),
    )


def protocol_action(old: ProtocolVersions | None, *, naive_times: bool) -> dict[str, Any] | None:
    """`None` if the table's own will do. A new one keeps every feature that the old one had."""
    if not naive_times:
        return None if old else {"minReaderVersion": 1, "minWriterVersion": 2}
    if old and NAIVE_TIMES in (old.writer_features or ()):
        return None
    reader, writer = (old.min_reader_version, old.min_writer_version) if old else (1, 2)
    readers = ["columnMapping"] if reader == 2 else (old and old.reader_features) or []
    writers = [name for version, names in _FEATURES_BY_VERSION.items() if version <= writer < 7 for name in names]
    return {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": [*readers, NAIVE_TIMES],
        "writerFeatures": [*writers, *((old and old.writer_features) or ()), NAIVE_TIMES],
    }


def checkpoint_interval(properties: Mapping[str, str]) -> int:
    given = properties.get("delta.checkpointInterval", "")
    return (given.isdecimal() and int(given)) or _CHECKPOINT_EVERY


def misread_duration(properties: Mapping[str, str], name: str) -> bool:
    return name in properties and not _UNDERSTOOD_DURATION.fullmatch(properties[name])
