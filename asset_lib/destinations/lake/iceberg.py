"""Iceberg, format version 2, through pyiceberg and the user's catalog."""

from __future__ import annotations

from contextlib import suppress
from datetime import date
from typing import Any

from pyiceberg import manifest, transforms
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import (
    CommitFailedException,
    NamespaceAlreadyExistsError,
    NoSuchNamespaceError,
    NoSuchTableError,
)
from pyiceberg.io import pyarrow as arrow_io
from pyiceberg.schema import Schema
from pyiceberg.table import Table, Transaction
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Record
from pyiceberg.types import IcebergType, NestedField
from sqlalchemy.exc import DatabaseError, IntegrityError

from asset_lib.caching import cached_property
from asset_lib.destinations.lake.iceberg_snapshots import (
    Append,
    Compaction,
    Overwrite,
    expire_snapshots,
    transaction_on,
)
from asset_lib.destinations.lake.tables import (
    WRITER,
    Change,
    DataFile,
    Definition,
    Layout,
    Rules,
    Snapshot,
    TableFormat,
)
from asset_lib.destinations.statements import Split
from asset_lib.errors import ConfigError, DestinationError

_APPLIED = f"{WRITER}.record"
_TYPES = {
    "text": "string",
    "bigint": "long",
    "bool": "boolean",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}
_OUR_TYPES = {theirs: ours for ours, theirs in _TYPES.items()}
_FIRST_PROPERTIES = {_APPLIED: "0", "write.metadata.delete-after-commit.enabled": "true"}


class IcebergFormat(TableFormat):
    self_contained = True

    @cached_property
    def _catalog(self) -> Catalog:
        chosen, properties = self.store.address.options.get("catalog"), {}
        if cloud := self.store.address.cloud:
            properties = cloud.iceberg_properties() | {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
        if chosen is None:
            self.store.prepare(self.store.root)
            chosen = f"sqlite:///{self.store.root}/catalog.db?timeout=600"
        if "://" in chosen:
            properties |= {"uri": chosen, "type": "rest" if chosen.startswith("http") else "sql"}
        name = "default" if "://" in chosen else chosen
        try:
            for _ in range(2):
                with suppress(DatabaseError):  # first runs race to create a SQL catalog's two tables
                    return load_catalog(name, **properties)
            return load_catalog(name, **properties)
        except ValueError as error:
            problem = self.store.address.masked(str(error))
            raise ConfigError(f"pyiceberg cannot open the catalog {name!r}: {problem}") from None

    def close(self) -> None:
        if "_catalog" in vars(self):
            self._catalog.close()

    def folder(self, table: str) -> str:
        return f"{self.root}/{table}/data"

    def names(self, *, expected: bool) -> set[str]:
        try:
            return {identifier[-1] for identifier in self._catalog.list_tables((self.dataset,))}
        except NoSuchNamespaceError:
            if expected:
                raise ConfigError(
                    f"{self.root} holds tables, but this catalog has no namespace {self.dataset}. Use the catalog "
                    "that they were loaded with, or remove that folder to start again."
                ) from None
            return set()

    def exists(self, table: str) -> bool:
        return True

    def snapshot(self, table: str, version: int | None = None) -> Snapshot | None:
        try:
            iceberg = self._catalog.load_table((self.dataset, table))
        except (NoSuchTableError, NoSuchNamespaceError):
            return None
        if _APPLIED in iceberg.properties and _path(iceberg.location()).rstrip("/") != f"{self.root}/{table}":
            # Its paths are absolute, so a commit from a copy of the lake would write into the original.
            raise ConfigError(
                f"This catalog has {self.dataset}.{table} in {iceberg.location()}, not in {self.root}. Iceberg tables "
                "cannot be copied to another folder: use that one, or load into an empty folder and catalog."
            )
        if _awaits_first_commit(iceberg):
            return None
        snapshot = iceberg.current_snapshot() if version is None else iceberg.snapshot_by_id(version)
        if version is not None and snapshot is None:
            raise DestinationError(f"Snapshot {version} of {self.dataset}.{table} has expired.", retryable=True)
        manifests = snapshot.manifests(iceberg.io) if snapshot else []
        found = [entry.data_file for each in manifests for entry in each.fetch_manifest_entry(iceberg.io)]
        schema = iceberg.schemas()[snapshot.schema_id or 0] if snapshot and version else iceberg.schema()
        folder = f"{self.folder(table)}/"
        return Snapshot(
            snapshot and snapshot.snapshot_id,
            [
                DataFile(
                    _path(file.file_path).removeprefix(folder),
                    file.file_size_in_bytes,
                    tuple(str(file.partition[number]) for number in range(len(file.partition))),
                    file,
                )
                for file in found
            ],
            int(iceberg.properties.get(_APPLIED, 0)),
            Layout(
                {field.name: _our_type(field.field_type) for field in schema.fields},
                [field.name for field in iceberg.spec().fields],
                {field.name: field.field_id for field in schema.fields},
            ),
            iceberg.metadata.last_column_id,
            "delete files" if any(file.content != manifest.DataFileContent.DATA for file in found) else None,
            _rules(iceberg),
            iceberg,
        )

    def commit(self, table: str, on: Snapshot | None, number: int, definition: Definition, change: Change) -> bool:
        marks = {_APPLIED: str(number)}
        try:
            iceberg = on.native if on else self._created(table, definition)
            if not (on or _awaits_first_commit(iceberg)):
                return False
            with transaction_on(iceberg) as transaction:
                transaction.set_properties(marks)
                removed = change.removed
                if change.replaces and removed:  # while the schema still describes their partitions
                    with Overwrite(transaction, marks) as emptying:
                        for file in removed:
                            emptying.delete_data_file(file.native)
                    removed = []
                _define(transaction, definition)
                # Even with no files: a new snapshot is what makes the commit fail if the table has moved on.
                metadata, removing = transaction.table_metadata, Compaction if change.same_rows else Overwrite
                with (removing if removed else Append)(transaction, marks) as producer:
                    for file in removed:
                        producer.delete_data_file(file.native)
                    for file in change.added:
                        producer.append_data_file(file.native or self._described(table, metadata, definition, file))
        except CommitFailedException:
            return False
        if on:
            expire_snapshots(on.native)
        return True

    def _created(self, table: str, definition: Definition) -> Table:
        """Empty at first, since some catalogs, such as Glue's REST endpoint, cannot stage a table's creation."""
        with suppress(NamespaceAlreadyExistsError, IntegrityError):
            self._catalog.create_namespace_if_not_exists((self.dataset,))
        fields = [NestedField(definition.field_ids[name], name, _type(t)) for name, t in definition.columns.items()]
        return self._catalog.create_table_if_not_exists(
            (self.dataset, table), Schema(*fields), _url(f"{self.root}/{table}"), properties=dict(_FIRST_PROPERTIES)
        )

    def _described(self, table: str, metadata: TableMetadata, definition: Definition, file: DataFile) -> Any:
        path, schema = file.under(self.folder(table)), metadata.schema()
        footer = self.store.footer(path)
        statistics = {"record_count": footer.num_rows}
        with suppress(OverflowError, ValueError):  # a year that Python cannot hold
            plan = arrow_io.compute_statistics_plan(schema, metadata.properties)
            ids = arrow_io.parquet_path_to_id_mapping(schema)
            statistics = arrow_io.data_file_statistics_from_parquet_metadata(footer, plan, ids).to_serialized_dict()
        values = {
            split.name: text and _partition_value(split, definition.columns[split.column], text)
            for split, text in zip(definition.splits, file.partition, strict=True)
        }
        described = manifest.DataFile.from_args(
            content=manifest.DataFileContent.DATA,
            file_path=_url(path),
            file_format=manifest.FileFormat.PARQUET,
            partition=Record(*(values[field.name] for field in metadata.spec().fields)),
            file_size_in_bytes=file.size,
            **statistics,
        )
        described.spec_id = metadata.default_spec_id
        return described


def _awaits_first_commit(table: Table) -> bool:
    return table.properties.get(_APPLIED) == "0"


def _rules(table: Table) -> Rules:
    schema = table.schema()
    fixed = {*schema.identifier_field_ids, *(field.source_id for field in table.sort_order().fields)}
    return Rules(
        unwritable=f"format version {table.format_version}" if table.format_version != 2 else None,
        required_columns=frozenset(field.name for field in schema.fields if field.required),
        fixed_columns=frozenset(field.name for field in schema.fields if field.field_id in fixed),
    )


def _our_type(type_: IcebergType) -> str:
    name = str(type_).replace(" ", "")
    return _OUR_TYPES.get(name, name)


def _url(path: str) -> str:
    return f"file://{path}" if path.startswith("/") else path


def _path(url: str) -> str:
    return url.removeprefix("file:").replace("///", "/")


def _type(type_: str) -> IcebergType:
    return IcebergType.model_validate(_TYPES.get(type_, type_))


def _define(transaction: Transaction, definition: Definition) -> None:
    """Brings the schema and the partition spec into line."""
    metadata, ids = transaction.table_metadata, definition.field_ids
    fields = {field.name: field for field in metadata.schema().fields}
    wanted = {(split.name, ids[split.column]) for split in definition.splits}
    partitioned = {(field.name, field.source_id) for field in metadata.spec().fields}
    if partitioned - wanted:
        with transaction.update_spec() as spec:
            for name, _ in partitioned - wanted:
                spec.remove_field(name)
    docs = {name: text for name, text in definition.descriptions.items() if name in fields and fields[name].doc != text}
    if docs or {name: field.field_id for name, field in fields.items()} != ids:
        with transaction.update_schema() as schema:
            for name in (name for name, field in fields.items() if ids.get(name) != field.field_id):
                schema.delete_column(name)
            for name, type_ in definition.columns.items():
                if name not in fields or fields[name].field_id != ids[name]:
                    schema.add_column(name, _type(type_), definition.descriptions.get(name))
                elif name in docs:
                    schema.update_column(name, doc=docs[name])
        if {field.name: field.field_id for field in transaction.table_metadata.schema().fields} != ids:
            raise DestinationError("Another tool changed an Iceberg table's columns during a load. Drop that table.")
    if wanted - partitioned:
        with transaction.update_spec() as spec:
            for split in definition.splits:
                if (split.name, ids[split.column]) not in partitioned:
                    spec.add_field(split.column, transforms.parse_transform(split.period or "identity"), split.name)


def _partition_value(split: Split, type_: str, text: str) -> object:
    if split.period in ("year", "month"):
        year, _, month = text.partition("-")
        return (int(year) - 1970) * 12 + int(month) - 1 if month else int(year) - 1970
    if split.period or type_ == "date":
        return (date.fromisoformat(text) - date(1970, 1, 1)).days
    return int(text) if type_ == "bigint" else text == "true" if type_ == "bool" else text
