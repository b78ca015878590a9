"""What a run did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from asset_lib.definitions.display import html_table
from asset_lib.errors import ContractViolation, Violation, did_you_mean
from asset_lib.schema.contract import REJECTED_CHECK
from asset_lib.schema.description import ColumnInfo, TableName
from asset_lib.window import Window

_LONGEST_SHOWN = 60


@dataclass(frozen=True)
class SchemaChange:
    """One change that a load made to the destination's tables or columns."""

    kind: Literal["new_table", "new_column", "dropped_column", "widened", "retyped", "variant", "variant_merged"]
    table: str
    column: str | None = None
    type: str | None = None
    previous_type: str | None = None

    def __str__(self) -> str:
        if self.kind == "new_table":
            return f"new table {self.table}"
        if self.kind in ("widened", "retyped"):
            return f"{self.table}.{self.column} {self.kind} from {self.previous_type} to {self.type}"
        if self.kind == "dropped_column":
            return f"{self.table}.{self.column} dropped"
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
    examples: tuple[Mapping[str, Any], ...] = ()
    """A few of those rows, without the columns that may hold personal data."""
    advice: str = ""
    """What to do about a failure."""

    @property
    def passed(self) -> bool:
        """Whether no row failed."""
        return self.failed_rows == 0

    @property
    def blocks(self) -> bool:
        """Whether it failed in a way that stops the steps downstream."""
        return not self.passed and self.severity == "error"

    @property
    def lines(self) -> list[str]:
        """All that there is to tell of a failure, for people."""
        rows = (", ".join(f"{name}={_shown(value)}" for name, value in row.items()) for row in self.examples)
        return [*self.details, *(f"Failing row: {row}" for row in rows), *filter(None, [self.advice])]


def _shown(value: Any) -> str:
    text = "null" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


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
    skip_reasons: dict[str, int] = field(default_factory=dict)
    """`rows_skipped`, by cause."""
    rows_replayed: int = 0
    """Those of `rows_loaded` that an earlier run had rejected."""
    rows_waiting: int = 0
    """All of the resource's rows that are in `_al_rejected` after this run."""

    def absorb(self, later: LoadReport) -> None:
        """Adds a later commit of the same run."""
        for name, value in vars(later).items():
            if name.startswith("rows_") or name.endswith("_seconds") or name == "schema_changes":
                setattr(self, name, getattr(self, name) + value)
        self.skip_reasons = dict(Counter(self.skip_reasons) + Counter(later.skip_reasons))
        self.rows_waiting = later.rows_waiting
        for name, table in later.tables.items():
            earlier = self.tables.get(name, TableReport(name)).rows_loaded
            self.tables[name] = replace(table, rows_loaded=earlier + table.rows_loaded)
        for name, check in later.checks.items():
            before = self.checks.get(name, CheckResult(name))
            if name == REJECTED_CHECK:  # it tells of all that waits, and not of one commit
                before = CheckResult(name)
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
        replayed = f" ({self.rows_replayed} replayed)" if self.rows_replayed else ""
        waiting = f"; rejected rows that wait: {self.rows_waiting}" if self.rows_waiting > self.rows_rejected else ""
        why = f" ({self.why_skipped})" if self.skip_reasons else ""
        return (
            f"{step}: {self.rows_loaded} loaded{replayed}, {self.rows_skipped} skipped{why}, "
            f"{self.rows_rejected} rejected, {self.rows_deleted} deleted{waiting}"
        )

    def _repr_html_(self) -> str:
        return Report([self])._repr_html_()

    @property
    def seconds(self) -> float:
        """Of the reading and the commit together, to two places."""
        return round(self.extract_seconds + self.commit_seconds, 2)

    @property
    def failed_checks(self) -> list[CheckResult]:
        """Those of `checks` that did not pass."""
        return [check for check in self.checks.values() if not check.passed]

    @property
    def result(self) -> Literal["success", "warn", "fail"]:
        """How its checks went: `fail` if one of them blocks."""
        failed = self.failed_checks
        return "fail" if any(check.blocks for check in failed) else "warn" if failed else "success"

    @property
    def why_skipped(self) -> str:
        """`skip_reasons` in words."""
        if len(self.skip_reasons) == 1:
            return next(iter(self.skip_reasons))
        return ", ".join(f"{rows} {reason}" for reason, rows in self.skip_reasons.items())


class _UnknownStep(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Report(Mapping[str, LoadReport]):
    """The report of each step that ran, by name."""

    def __init__(
        self, loads: Iterable[LoadReport], errors: Mapping[str, Exception] | None = None, skipped: Iterable[str] = ()
    ) -> None:
        self._loads = {load.name: load for load in loads}
        self.errors = dict(errors or {})
        """What each failed step raised. A run raises the first of them, with this report as its `report`."""
        self.skipped = list(skipped)
        """The selected steps that a failure kept from running."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (list(self.values()), None, self.skipped)  # the errors refer back to it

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

    def _repr_html_(self) -> str:
        rows, notes = list[list[Any]](), list[list[str]]()
        for load in self.values():
            result = load.result if load.failed_checks else load.action or "loaded"
            counts = [load.rows_loaded, load.rows_skipped, load.rows_rejected, load.rows_deleted]
            rows.append([load.name, result, *counts, load.seconds, "" if load.cursor is None else load.cursor])
            rows += [[f"  {t.name}", "", t.rows_loaded, *[""] * 5] for t in load.tables.values() if t.name != load.name]
            notes += [[load.name, f"{check.name}: {line}"] for check in load.failed_checks for line in check.lines]
            notes += [[load.name, str(change)] for change in load.schema_changes]
        rows += [
            [name, "error" if name in self.errors else "not run", *[""] * 6] for name in (*self.errors, *self.skipped)
        ]
        notes += [[name, str(error)] for name, error in self.errors.items()]
        names = ["asset", "result", "loaded", "skipped", "rejected", "deleted", "seconds", "cursor"]
        return html_table("", names, rows) + (html_table("", ["asset", "note"], notes) if notes else "")


class ChecksFailed(ContractViolation):
    """Data tests failed with the severity `error`. Their steps are committed; what is downstream did not run."""

    def __init__(self, message: str, violations: Sequence[Violation] = (), report: Report | None = None) -> None:
        super().__init__(message, violations)
        self.report = report
        """Every step that ran, with the results of all its checks."""
