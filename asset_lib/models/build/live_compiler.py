"""Compiles inside a transaction, where templates may look at the destination."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from asset_lib.destinations import Session
from asset_lib.models.build.model_run import ModelRun
from asset_lib.models.compile.compiler import Compiler
from asset_lib.models.compile.rendering import Rendering
from asset_lib.models.project.nodes import Model, Node
from asset_lib.models.project.sql import relation
from asset_lib.schema.description import TableName

if TYPE_CHECKING:
    import pyarrow as pa


class LiveCompiler(Compiler):
    """A `Compiler` that can also run what it compiles, and answer a template's `run_query`."""

    def __init__(
        self,
        run: ModelRun,
        session: Session,
        standing_in: Mapping[TableName, str] | None = None,
        inlined: Collection[Model] = (),
    ) -> None:
        super().__init__(run.graph, standing_in, inlined)
        self.run, self.session = run, session

    def text(self, model: Model) -> str:
        return Rendering(self._names, model, live=self).text(model.code)

    def stored_as(self, table: TableName) -> TableName:
        """An environment reads the models that it has not built from where they usually are."""
        model = self._names.model(table)
        if model and model.home != table and not self.exists(table) and self.exists(model.home):
            self.borrowed = True
            return model.home
        return table

    def exists(self, table: TableName) -> bool:
        """Whether the destination has this table or view."""
        return table.name in self.session.at(table.dataset).tables()

    def evaluated(self, node: Node, text: str) -> str:
        """The rows of a rendered select, as a select for the session's own methods."""
        return self.session.evaluate(self.select(node, text), list(self.reads))

    def run_script(self, node: Node, text: str) -> None:
        """Runs the rendered statements of a hook or an operation."""
        self.run.forget_functions()
        for statement in self.script(node, text):
            self.session.script(statement)

    def run_query(self, text: str, node: Node) -> pa.Table | None:
        """A template's `run_query`: the rows of a select, or `None` after other statements."""
        if node.project.query(text, self._dialect).is_select:
            return self.session.result(self._aside().evaluated(node, text))
        self.run_script(node, text)
        return None

    def columns(self, table: TableName, node: Node) -> dict[str, str]:
        """The names and types of a table or an ephemeral model. Empty if it does not exist."""
        model = self._names.model(table)
        if not (model and model.kind == "ephemeral") and not self.exists(self.stored_as(table)):
            return {}
        return self.session.columns_of(self._aside().evaluated(node, f"select * from {relation(table, self._dialect)}"))

    def _aside(self) -> LiveCompiler:
        """What a template looks up shows in the SQL that it renders, so it is no input of the model."""
        return LiveCompiler(self.run, self.session, self._standing_in)
