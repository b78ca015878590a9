"""One try at one resource: read where it stands, extract without holding the destination, and commit."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from copy import copy, deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from asset_lib.definitions.context import Context
from asset_lib.definitions.markers import Checkpoint, Truncate, Unreadable
from asset_lib.definitions.report import LoadReport
from asset_lib.errors import Error, RefusedInputs
from asset_lib.extract.cursor import ZONE_MARGIN
from asset_lib.extract.extraction import Extracted, Extraction
from asset_lib.extract.items import Chunker
from asset_lib.extract.ordering import order_of_value
from asset_lib.extract.pii import Scrubber
from asset_lib.extract.roles import Roles
from asset_lib.extract.workers import uses_destination
from asset_lib.function_destination import FunctionDestination
from asset_lib.load.admission import contract_for
from asset_lib.load.commit import commit
from asset_lib.load.progress import Progress, initial_value
from asset_lib.load.reflection import reflected_orders
from asset_lib.load.rules import with_table_version
from asset_lib.load.stored_state import StoredState
from asset_lib.load.work import Work
from asset_lib.normalize.chunks import Chunk
from asset_lib.normalize.flatten import Flattener
from asset_lib.schema.contract import VARIANT_CHECK
from asset_lib.schema.model import Family
from asset_lib.schema.naming import find_path
from asset_lib.schema.types import order_of_type
from asset_lib.secrets import Secrets
from asset_lib.state.catalog import Catalog
from asset_lib.state.position import Position


class FoundFileHeld(Exception):
    """The source was refused the DuckDB file that the run kept open. It may have gone on without those rows."""


class Attempt:
    @uses_destination
    def __init__(self, work: Work) -> None:
        self._work = work
        resource, pipeline = work.resource, work.run.pipeline
        with pipeline.destination.read(pipeline.dataset) as session:
            session.expect_rows(0)
            stored = StoredState(Catalog(session), work)
        position, families = stored.position, stored.existing_families
        self._fed = list(position.tables)
        self.found_rejected_rows = stored.has_rejected_rows
        work.repaired = {name: family.repaired for name, family in families.items()}
        if work.run.full_refresh:
            position = position.rewound()
            families = {name: family for name, family in families.items() if not work.run.drops(family)}
        work.stored_below = {name: family.next_id for name, family in families.items()}
        versioned = with_table_version(resource, families.get(resource.table or ""))
        work.borrowed_version = versioned is not resource
        self._resource = resource = work.resource = versioned
        position.orders = reflected_orders(resource) | position.orders
        if (
            work.window
            and not resource.partition_by
            and self._cursor_order(position) not in (None, "time" if work.window.is_time else "number")
        ):
            work.window = work.window_as_numbers
        self._keep_records = bool(
            work.replay
            or stored.has_discarded_rows
            or any(contract_for(resource, family).discards for family in (None, *families.values()))
            or any(each.action == "reject" for each in resource.expectations)
        )
        self._matched_pii = {name for family in families.values() for name in family.pii or ()}
        self._stored_paths = [path for f in families.values() for table in f.tables.values() for path in table.fields]
        paths = {name: path for family in families.values() for name, path in family.option_paths.items()}
        flat = [each for family in families.values() for each in family.root.fields.values() if len(each.path) == 1]
        self._stored_types = {each.main.name: each.main.type for each in flat} | {f.path[0]: f.main.type for f in flat}
        self._stored_fields = frozenset(name for family in families.values() for name in _top_level_names(family))
        self._declared = [*resource.declared, *(each for f in families.values() for each in f.adopted_json())]
        self._progress = Progress(work, position)
        self._roles = Roles(resource, work.window, paths, position.orders, self._progress.clock)
        self._first_state = deepcopy(self._progress.state)
        self._window_in_doubt = bool(
            work.window
            and not (resource.partition_by or resource.reads_once or resource.unix_unit or self._cursor_order(position))
        )
        """Nothing has shown yet that the cursor is of the window's kind."""
        self._secrets = Secrets(work.run.secrets)
        self._report = LoadReport(resource.name, window=work.window, partition=work.partition)
        self._overwrites = work.run.full_refresh and (work.run.drop_history or resource.write_disposition != "scd2")
        self._clock = time.perf_counter()
        self._was_refused: Callable[[], bool] = lambda: False

    def _cursor_order(self, position: Position) -> str | None:
        """What is known of the cursor before any row is read."""
        resource = self._resource
        name = resource.cursor or ""
        declared = {column.path: column.type for column in resource.declared if not column.table and column.type}
        if name in position.orders:
            return str(position.orders[name])
        if (path := find_path(name, declared)) and (order := order_of_type(declared[path] or "")):
            return order
        if resource.unix_unit:  # its initial_value and lookback may be of either kind
            return None
        if resource.initial_value is not None:
            return order_of_value(initial_value(resource.initial_value))
        if resource.lookback is not None:
            return "time" if isinstance(resource.lookback, timedelta) else "number"
        return None

    def run(self) -> LoadReport:
        work, resource = self._work, self._resource
        ctx = self._context()
        with self._secrets.masking():
            key = self._secrets.get(resource.pii_secret) if resource.pii and resource.pii_secret else None
            scrubber = Scrubber(resource.pii, key) if resource.pii else None
            extraction = self._extraction(self._roles, scrubber)
            chunker = Chunker(work.limit)
            checkpoints = not (resource.is_whole or work.limit is not None or work.run.full_refresh)
            if isinstance(destination := work.run.pipeline.destination, FunctionDestination):
                dataset = work.run.pipeline.dataset
                destination.check_receiver(dataset, work.owner, resource.table, ctx, overwrite=self._overwrites)
            self._make_way()
            try:
                with closing(chunker.chunks(resource.read(ctx), borrow=True)) as items:
                    for item in items:
                        if isinstance(item, Checkpoint):
                            if checkpoints:
                                self._commit(extraction, ctx, scrubber, item)
                        elif isinstance(item, Truncate):
                            extraction.add_truncation(item)
                        elif isinstance(item, Unreadable):
                            extraction.add_unreadable(item, self._secrets.mask)
                        else:
                            chunker.adjust_size(len(item), extraction.add(item))
                            self._show_progress(extraction.extracted)
                work.cut_short = chunker.cut_short
                self._commit(extraction, ctx, scrubber, None)
            except Exception as error:
                if self._was_refused():
                    raise FoundFileHeld from None
                if isinstance(error, RefusedInputs):  # the source may go on without them, after its checkpoints
                    error.committed = self._report
                raise
            finally:
                extraction.extracted.spool.close()
        return self._report

    def _extraction(self, roles: Roles, scrubber: Scrubber | None) -> Extraction:
        resource, capabilities = self._resource, self._work.run.pipeline.destination.capabilities
        flattener = Flattener(
            self._declared,
            resource.max_nesting,
            capabilities,
            one_table=bool(resource.table),
            lists_nest_once=resource.lists_nest_once,
        )
        return Extraction(resource, roles, flattener, scrubber, self._keep_records)

    def _settle_window(self) -> None:
        """A source that is given a time for a number may find nothing, so this reads a little with no window.

        Only the cursor's kind is kept of that read.
        """
        in_doubt, self._window_in_doubt = self._window_in_doubt and not self._roles.has_rows, False
        if not in_doubt or self._work.limit == 0:
            return
        roles = Roles(self._resource, None, self._roles.paths, {}, copy(self._progress.clock))
        extraction, ctx = self._extraction(roles, None), self._context()
        ctx.start = ctx.end = ctx.window = ctx.checkpoint = None
        ctx.state, ctx.may_guess = self._first_state, False
        try:
            with closing(extraction.extracted.spool), closing(Chunker(None).chunks(self._resource.read(ctx))) as items:
                for chunk in (item for item in items if isinstance(item, Chunk)):
                    extraction.add(chunk)
                    if roles.has_rows:
                        break
        except Exception as error:
            # A source that cannot go without a bound is written for windows. One that may work next time shows nothing.
            if not (error.retryable if isinstance(error, Error) else isinstance(error, ConnectionError | TimeoutError)):
                return
            error.add_note(
                f"Resource {self._resource.name!r} had no rows in {self._work.window}, so it was read with no window, "
                "to learn whether its cursor is of that kind. To skip that read, set initial_value."
            )
            raise
        self._roles.orders |= roles.orders
        self._roles.check_window_kind()

    @uses_destination
    def _make_way(self) -> None:
        """Called before the source's code runs, since that may open the destination's own file."""
        destination = self._work.run.pipeline.destination
        if self._work.needs_destination_free:
            destination.disconnect()
        else:
            self._was_refused = destination.make_way()

    def _context(self) -> Context:
        work, run = self._work, self._work.run
        # A partitioned resource with no column of its own still needs to know its period.
        window = work.window or (run.window if work.partition and not work.resource.cursor else None)
        return Context(
            start=self._progress.start,
            window=window,
            partition=run.partition or work.partition,
            partition_ignored=bool(run.partition and not work.partition and not work.window),
            state=self._progress.state,
            checkpoint=self._progress.checkpoint,
            secrets=self._secrets,
            log=run.log,
            stored_types=self._stored_types,
            stored_fields=self._stored_fields,
            may_guess=work.may_guess,
            target=work.target,
            is_trial=run.pipeline.destination.is_trial,
        )

    def _show_progress(self, extracted: Extracted) -> None:
        if callback := self._work.run.on_progress:
            callback(replace(self._report, rows_read=self._report.rows_read + extracted.rows_read))

    def _commit(
        self, extraction: Extraction, ctx: Context, scrubber: Scrubber | None, checkpoint: Checkpoint | None
    ) -> None:
        self._settle_window()
        if self._was_refused():
            raise FoundFileHeld
        self._was_refused = lambda: False
        work, extracted = self._work, extraction.extracted
        extracted.final = checkpoint is None
        if work.window and not self._roles.window:
            work.window = self._report.window = None
        if scrubber:
            known = [*(column.path for column in self._resource.declared), *self._stored_paths]
            scrubber.check_spelling(known, self._matched_pii)
            work.pii = scrubber.treatments()

        def advance(stored: Position, load_id: str) -> Position:
            return self._progress.advance(stored, load_id, self._roles, ctx, checkpoint)

        self._store(extracted, ctx, advance, time.perf_counter() - self._clock)
        extraction.extracted, self._clock = Extracted(), time.perf_counter()
        if not work.cut_short:
            ctx.committed()
        if isinstance(destination := work.run.pipeline.destination, FunctionDestination):
            dataset = work.run.pipeline.dataset
            destination.deliver(dataset, work.owner, ctx, final=not checkpoint, overwrite=self._overwrites)
        if checkpoint:
            self._make_way()

    @uses_destination
    def _store(
        self, extracted: Extracted, ctx: Context, advance: Callable[[Position, str], Position], seconds: float
    ) -> None:
        work = self._work
        report = commit(work, self._roles, extracted, self._fed, advance, seconds)
        self._progress.committed(report.load_id, ctx.state)
        self._report.absorb(report)
        extracted.spool.close()
        self._announce(report, ctx)
        if ctx.awaits_commit:
            work.run.pipeline.destination.disconnect()

    def _announce(self, report: LoadReport, ctx: Context) -> None:
        ctx.log.info("%s", report)
        if self._progress.clock.is_after(self._roles.future, datetime.now(UTC) + ZONE_MARGIN):
            ctx.log.warning(
                "%s: %s has values in the future, up to %s. They are loaded, and do not move the cursor",
                report.name,
                self._resource.cursor,
                self._roles.future,
            )
        warnings = {VARIANT_CHECK, *(each.name for each in self._resource.expectations if each.action == "warn")}
        for detail in (detail for name, check in report.checks.items() if name in warnings for detail in check.details):
            ctx.log.warning("%s", detail)
        hook: Any = self._work.run.pipeline.on_schema_change
        if hook and report.schema_changes:
            self._work.run.pipeline.destination.disconnect()
            try:
                hook(list(report.schema_changes))
            except Exception:
                # The load is committed, and a retry would find no change to tell of.
                ctx.log.exception("on_schema_change failed for: %s", "; ".join(map(str, report.schema_changes)))


def _top_level_names(family: Family) -> list[str]:
    paths = [*family.root.fields, *(child.path[0] for child in family.children(family.root))]
    return [path[0] for path in paths if path]
