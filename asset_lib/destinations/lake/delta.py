"""Delta Lake. deltalake reads tables and writes checkpoints.

The commits are written here, since deltalake cannot change files, schema, partitions and protocol in one commit
that fails if the table has moved on.
"""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError

from asset_lib.destinations.lake.tables import WRITER, Change, DataFile, Definition, Snapshot, TableFormat

_TYPES = {"text": "string", "bigint": "long", "bool": "boolean"}
_CHECKPOINT_EVERY = 10
_NAIVE_TIMES = "timestampNtz"
# Features that ask nothing of a writer of plain files, unless a property or a file says otherwise.
_HARMLESS = {_NAIVE_TIMES, "appendOnly", "invariants", "vacuumProtocolCheck", "deletionVectors", "changeDataFeed"}
_RANGED_TYPES = ("bigint", "text", "date", "timestamp", "timestamp_ntz")


class DeltaFormat(TableFormat):
    def exists(self, table: str) -> bool:
        return any(name.endswith(".json") for name in self.store.names(f"{self.folder(table)}/_delta_log"))

    def _open(self, table: str, version: int | None) -> DeltaTable:
        given, options = self.store.address.options, {}
        if "endpoint" in given:
            options = {"aws_endpoint_url": given["endpoint"], "aws_allow_http": "true"}
        if "region" in given:
            options["aws_region"] = given["region"]
        return DeltaTable(self.folder(table), version, options or None)

    def snapshot(self, table: str, version: int | None = None) -> Snapshot | None:
        try:
            delta = self._open(table, version)
        except TableNotFoundError:
            return None
        actions, keys = pa.table(delta.get_add_actions()), delta.metadata().partition_columns
        wanted = [
            name for name in ("path", "size_bytes", "partition", "deletion_vector") if name in actions.schema.names
        ]
        rows = actions.select(wanted).to_pylist()
        files = [
            DataFile(unquote(row["path"]), row["size_bytes"], tuple(_text(row["partition"][key]) for key in keys))
            for row in rows
        ]
        deleting = "deletion vectors" if any(row.get("deletion_vector") for row in rows) else None
        return Snapshot(
            delta.version(),
            files,
            delta.transaction_version(WRITER) or 0,
            [field.name for field in delta.schema().fields],
            unsupported=deleting or _unknown_features(delta),
            native=delta,
        )

    def commit(self, table: str, on: Snapshot | None, number: int, definition: Definition, change: Change) -> bool:
        now, keys = time.time_ns() // 10**6, [split.name for split in definition.splits]

        def described(file: DataFile) -> dict[str, Any]:
            return {"path": quote(file.path, safe="/="), "size": file.size, "dataChange": not change.same_rows}

        actions = [
            {"commitInfo": {"timestamp": now, "operation": "OPTIMIZE" if change.same_rows else "WRITE"}},
            *_table_actions(on.native if on else None, definition, now),
            {"txn": {"appId": WRITER, "version": number}},
            *({"remove": {**described(file), "deletionTimestamp": now}} for file in change.removed),
        ]
        for file in change.added:
            partition, stats = dict(zip(keys, file.partition, strict=True)), self._stats(table, definition, file)
            actions.append(
                {"add": {**described(file), "partitionValues": partition, "modificationTime": now, "stats": stats}}
            )
        version = on.version + 1 if on else 0
        content = "".join(f"{json.dumps(action)}\n" for action in actions).encode()
        if not self.store.create(f"{self.folder(table)}/_delta_log/{version:020}.json", content):
            return False
        if version and not version % _CHECKPOINT_EVERY:
            delta = self._open(table, version)
            delta.create_checkpoint()
            delta.cleanup_metadata()
        return True

    def _stats(self, table: str, definition: Definition, file: DataFile) -> str:
        """They let a reader skip the file. A column with no range here is never a reason to skip."""
        footer = self.store.footer(file.under(self.folder(table)))
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        lows, highs, nulls = {}, {}, {}
        for number, name in enumerate(footer.schema.names):
            chunks = [group.column(number).statistics for group in groups]
            if not all(chunk and chunk.has_null_count for chunk in chunks):
                continue
            nulls[name], filled = sum(chunk.null_count for chunk in chunks), [c for c in chunks if c.num_values]
            if definition.columns.get(name) in _RANGED_TYPES and filled and all(c.has_min_max for c in filled):
                with suppress(OverflowError, ValueError):  # a year that Python cannot hold
                    lows[name], highs[name] = min(c.min for c in filled), max(c.max for c in filled)
        stats = {"numRecords": footer.num_rows, "minValues": lows, "maxValues": highs, "nullCount": nulls}
        return json.dumps(stats, default=lambda value: value.isoformat().replace("+00:00", "Z"))


def _text(value: object) -> str | None:
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _unknown_features(delta: DeltaTable) -> str | None:
    protocol, properties = delta.protocol(), delta.metadata().configuration
    found = {*(protocol.reader_features or ()), *(protocol.writer_features or ())} - _HARMLESS
    found |= {name for name in properties if name.startswith("delta.constraints.")}
    if properties.get("delta.columnMapping.mode", "none") != "none":
        found.add("column mapping")
    if properties.get("delta.appendOnly") == "true":
        found.add("delta.appendOnly")
    return ", ".join(sorted(found)) or None


def _table_actions(delta: DeltaTable | None, definition: Definition, now: int) -> Iterator[dict[str, Any]]:
    """The protocol and the metadata, where they change."""
    old = delta.protocol() if delta else None
    if "timestamp_ntz" in definition.columns.values() and not (old and _NAIVE_TIMES in (old.writer_features or ())):
        implied = ["appendOnly", "invariants", *(["changeDataFeed"] if old and old.min_writer_version > 3 else [])]
        readers, writers = (old and old.reader_features) or [], (old and old.writer_features) or implied
        features = {"readerFeatures": [*readers, _NAIVE_TIMES], "writerFeatures": [*writers, _NAIVE_TIMES]}
        yield {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    elif old is None:
        yield {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}
    periods = {s.name: "date" if s.period == "day" else "text" for s in definition.splits if s.period}
    stored = json.loads(delta.schema().to_json()) if delta else {"fields": []}
    notes = {field["name"]: field["metadata"] for field in stored["fields"]}
    notes |= {name: {**notes.get(name, {}), "comment": text} for name, text in definition.descriptions.items()}
    fields = [
        {"name": name, "type": _TYPES.get(type_, type_), "nullable": True, "metadata": notes.get(name, {})}
        for name, type_ in {**definition.columns, **periods}.items()
    ]
    schema, keys = {"type": "struct", "fields": fields}, [split.name for split in definition.splits]
    metadata = delta.metadata() if delta else None
    if metadata and (stored, metadata.partition_columns) == (schema, keys):
        return
    yield {
        "metaData": {
            "id": metadata.id if metadata else str(uuid.uuid4()),
            "name": metadata and metadata.name,
            "description": metadata and metadata.description,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(schema),
            "partitionColumns": keys,
            "configuration": metadata.configuration if metadata else {},
            "createdTime": metadata.created_time if metadata else now,
        }
    }
