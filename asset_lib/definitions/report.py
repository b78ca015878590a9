"""What a run did."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from asset_lib.errors import ContractViolation, Violation, did_you_mean
from asset_lib.schema.description import ColumnInfo, TableName
from asset_lib.window import Window


@dataclass(frozen=True)
class SchemaChange:
    """One change that a load made to the destination's tables or columns."""

    kind: Literal["new_table", "new_column", "widened", "retyped", "variant", "variant_merged"]
    table: str
    column: str | None = None
    type: str | None = None
    previous_type: str | None = None

    def __str__(self) -> str:
        if self.kind == "new_table":
            return f"new table {self.table}"
        if self.kind in ("widened", "retyped"):
            return f"{self.table}.{self.column} {self.kind} from {self.previous_type} to {self.type}"
        if self.kind == "variant_merged":
            return f"stored values of {self.table}.{self.column} put where arriving ones go"
        noun = "variant column" if self.kind == "variant" else "column"
        return f"new {noun} {self.table}.{self.column} ({self.type})"


@dataclass(frozen=True)
class CheckResult:
    """The outcome of a contract, an expectation or a data test."""

    name: str
    failed_rows: int = 0
    details: tuple[str, ...] = ()
    severity: Literal["warn", "error"] = "warn"
    """How much a failure matters. An error stops the steps downstream."""
    failures: TableName | None = None
    """The table that holds a data test's failing rows."""

    @property
    def passed(self) -> bool:
        """Whether no row failed."""
        return self.failed_rows == 0


@dataclass
class TableReport:
    """What a step loaded into one table."""

    name: str
    rows_loaded: int = 0
    columns: tuple[ColumnInfo, ...] = ()
    parent: str | None = None


@dataclass
class LoadReport:
    """One step's run. The `rows_` counts are of root rows; `tables` has those of child tables."""

    name: str
    load_id: str = ""
    window: Window | None = None
    """The window that applied: `None` where the resource ignored it."""
    partition: str | None = None
    rows_read: int = 0
    rows_loaded: int = 0
    rows_skipped: int = 0
    """Filtered out, outside the window, already stored, or beaten by a newer version."""
    rows_rejected: int = 0
    """Kept in `_al_rejected`, including rows that were loaded without a discarded value."""
    rows_deleted: int = 0
    tables: dict[str, TableReport] = field(default_factory=dict)
    schema_changes: list[SchemaChange] = field(default_factory=list)
    checks: dict[str, CheckResult] = field(default_factory=dict)
    cursor: Any = None
    changed: bool = False
    data_version: str = ""
    """The last load that changed this window or partition, or else these tables."""
    extract_seconds: float = 0.0
    commit_seconds: float = 0.0
    finished: bool = False
    """False in the reports that `on_progress` gets while the step is running."""
    action: str = ""
    """What a model's step did, such as `built`, `updated` or `unchanged`."""

    def absorb(self, later: LoadReport) -> None:
        """Adds a later commit of the same run."""
        for name, value in vars(later).items():
            if name.startswith("rows_") or name.endswith("_seconds") or name == "schema_changes":
                setattr(self, name, getattr(self, name) + value)
        for name, table in later.tables.items():
            earlier = self.tables.get(name, TableReport(name)).rows_loaded
            self.tables[name] = replace(table, rows_loaded=earlier + table.rows_loaded)
        for name, check in later.checks.items():
            before = self.checks.get(name, CheckResult(name))
            self.checks[name] = replace(
                check, failed_rows=before.failed_rows + check.failed_rows, details=before.details + check.details
            )
        self.load_id, self.cursor = later.load_id, later.cursor
        self.data_version = max(
            self.data_version, later.data_version, key=lambda each: (each not in ("", "none"), each)
        )
        self.changed |= later.changed

    def __str__(self) -> str:
        step = f"{self.name} {self.window}" if self.window else self.name
        if self.action:
            rows = f", {self.rows_loaded} {'row' if self.rows_loaded == 1 else 'rows'}" if self.rows_loaded else ""
            return f"{step}: {self.action}{rows}"
        return (
            f"{step}: {self.rows_loaded} loaded, "
            f"{self.rows_skipped} skipped, {self.rows_rejected} rejected, {self.rows_deleted} deleted"
        )


class _UnknownStep(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Report(Mapping[str, LoadReport]):
    """The report of each step that ran, by name."""

    def __init__(self, loads: Iterable[LoadReport]) -> None:
        self._loads = {load.name: load for load in loads}

    def __getitem__(self, name: str) -> LoadReport:
        if name not in self._loads:
            raise _UnknownStep(f"{name!r} did not run. {did_you_mean(name, self._loads, 'These ran')}")
        return self._loads[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._loads)

    def __len__(self) -> int:
        return len(self._loads)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.values()))


class ChecksFailed(ContractViolation):
    """Data tests failed with the severity `error`. Their steps are committed; what is downstream did not run."""

    def __init__(self, message: str, violations: Sequence[Violation] = (), report: Report | None = None) -> None:
        super().__init__(message, violations)
        self.report = report
        """Every step that ran, with the results of all its checks."""
