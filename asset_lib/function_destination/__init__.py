"""A function as a destination. A load commits to an outbox beside its cursor, and is delivered from there."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from asset_lib.destinations import destination_from
from asset_lib.destinations.base import Destination
from asset_lib.destinations.session import Session
from asset_lib.errors import ConfigError
from asset_lib.schema.capabilities import Capabilities

if TYPE_CHECKING:
    import pyarrow as pa

    from asset_lib.definitions.context import Context
    from asset_lib.definitions.resources import Resource
    from asset_lib.write.target import Write

T = TypeVar("T")
_NOT_SENT = "A destination function sends its batch before it returns: it cannot be async, or yield."


@dataclass(frozen=True)
class Batch:
    """Rows for a destination function. One that comes again has the same `key` and the same rows."""

    rows: pa.RecordBatch = field(repr=False)
    table: str
    load_id: str
    number: int
    """From 0, in each table of each load."""
    secret: Callable[[str], str] = field(repr=False, compare=False)

    @property
    def key(self) -> str:
        """Names this batch, the same on every delivery, so that the receiver can drop a repeat."""
        return f"{self.load_id}-{self.table}-{self.number}"


class FunctionDestination(Destination):
    kind = "function"
    capabilities = replace(Destination.capabilities, dispositions=("append", "merge"))

    def __init__(self, send: Callable[[Batch], object], state: Destination, batch_size: int, keep_rows: bool) -> None:
        self.send, self.state, self.batch_size, self.keep_rows = send, state, batch_size, keep_rows
        both = tuple(each for each in self.capabilities.dispositions if each in state.capabilities.dispositions)
        self.capabilities = replace(state.capabilities, dispositions=both)

    def capabilities_in(self, session: Session) -> Capabilities:
        return replace(self.state.capabilities_in(session), dispositions=self.capabilities.dispositions)

    def check(self, resource: Resource) -> None:
        super().check(resource)
        if resource.delete_flag or resource.keep_omitted:
            raise ConfigError(
                f"Resource {resource.name!r}: a function receives rows as they arrived, so delete_flag and "
                "keep_omitted do not apply. Leave them out, and read the flag in the function."
            )

    def read(self, dataset: str) -> AbstractContextManager[Session]:
        return self.state.read(dataset)

    def write(self, dataset: str, locks: Sequence[str]) -> AbstractContextManager[Session]:
        return self.state.write(dataset, locks)

    def transact(self, dataset: str, locks: Sequence[str], work: Callable[[Session], T]) -> T:
        return self.state.transact(dataset, locks, work)

    def query(self, sql: str, dataset: str) -> pa.Table:
        return self.state.query(sql, dataset)

    def put_in_outbox(self, write: Write, owner: str, load_id: str) -> None:
        """Inside a load's transaction. `owner` names the pipeline and resource."""
        from asset_lib.function_destination import outbox

        outbox.put(write, owner, load_id, self.batch_size)

    def deliver(self, dataset: str, owner: str, ctx: Context) -> None:
        """After each commit."""
        from asset_lib.function_destination import outbox

        with outbox.waiting(self.state, dataset, owner, keep_rows=self.keep_rows) as batches:
            for batch in batches:
                result = self.send(Batch(*batch, ctx.secret))
                # A wrapper or a callable object hides this from the check at definition.
                if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
                    if inspect.iscoroutine(result):
                        result.close()
                    raise ConfigError(_NOT_SENT)

    def __repr__(self) -> str:
        return f"destination({getattr(self.send, '__name__', 'function')}, state={self.state!r})"


def destination(
    function: None = None,
    /,
    *,
    state: str | Destination | None = None,
    batch_size: int = 10_000,
    keep_rows: bool = True,
) -> Callable[[Callable[[Batch], object]], Destination]:
    """Makes a destination of a function that takes a `Batch`. `state` keeps the cursors, and what was sent."""
    if function is not None or state is None:
        raise ConfigError("Say where the cursors are kept: @al.destination(state='duckdb:///state.duckdb').")
    if type(batch_size) is not int or batch_size < 1:
        raise ConfigError("batch_size is a whole number of rows, 1 or more.")
    kept_in = destination_from(state)
    if isinstance(kept_in, FunctionDestination):
        raise ConfigError("state takes a destination that stores tables, such as duckdb:///state.duckdb.")

    def decorate(send: Callable[[Batch], object]) -> Destination:
        # Calling one of these would send nothing, and look like success.
        lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(test(send) for test in lazy):
            raise ConfigError(_NOT_SENT)
        try:
            inspect.signature(send).bind(None)
        except TypeError as error:
            raise ConfigError(f"A destination function takes one argument, an al.Batch: {error}.") from None
        return FunctionDestination(send, kept_in, batch_size, keep_rows)

    return decorate
