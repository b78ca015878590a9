"""One model's transaction: what is stored, what arrives, and the steps that every materialization shares."""

from __future__ import annotations

from asset_lib.caching import cached_property
from asset_lib.definitions.report import LoadReport
from asset_lib.destinations import Session
from asset_lib.load.work import new_load_id
from asset_lib.models.build.evidence import Evidence
from asset_lib.models.build.fallback import Fallback
from asset_lib.models.build.live_compiler import LiveCompiler
from asset_lib.models.build.microbatch import whole_batches
from asset_lib.models.build.model_run import ModelRun
from asset_lib.models.build.stored_arrays import as_stored
from asset_lib.models.compile.rendering import Rendering
from asset_lib.models.compile.walk import reachable
from asset_lib.models.project.config import HISTORIES, HOOKS
from asset_lib.models.project.files import Code, NodeError
from asset_lib.models.project.nodes import Model
from asset_lib.models.project.seeds import seed_select
from asset_lib.schema.description import TableName
from asset_lib.state.model_state import ModelState
from asset_lib.state.warehouse_state import WarehouseState, digest
from asset_lib.window import Window

DROP_HISTORY = "a full refresh with drop_history=True (--full-refresh --drop-history)"
_UNSEEN_IN_TABLE = ("tags", "docs", "group", "access", "description", *HOOKS)


def definition_of(model: Model) -> str:
    """A hash of all that the model's files say about its table."""
    settings = {key: value for key, value in model.config.items() if key not in _UNSEEN_IN_TABLE}
    hooks = [[hook.text for hook in model.config.get(key, ())] for key in HOOKS]
    promises = [[entry.get(key) for key in ("name", "data_type", "constraints")] for entry in model.columns.values()]
    contract = (promises, model.properties and model.properties.get("constraints")) if "contract" in settings else None
    if settings.get("persist_docs"):
        settings["description"] = [model.description, *(each["description"] for each in model.columns.values())]
    texts = [query.text for query in model.queries] or model.code.text
    return digest(texts, repr(sorted(settings.items())), hooks, contract)


class ModelBuild:
    """One build of one model. Each materialization is a function that takes it."""

    def __init__(self, model: Model, run: ModelRun, session: Session, fallback: Fallback | None = None) -> None:
        if model.failure:
            raise NodeError(model.failure)
        self.fallback = fallback or Fallback()
        self.model, self.run, self.session, self.graph = model, run, session, run.graph
        self.name, self.config = model.target.name, model.config
        self.compiler = LiveCompiler(run, session)
        self.warehouse = self.warehouse_now()
        self.definition = definition_of(model)
        self.previous = self.warehouse.state(model.target)
        self.evidence = Evidence(run, session, self.warehouse)
        self.refresh = bool(model.config.get("full_refresh", run.full_refresh))
        if model.kind in HISTORIES:
            self.refresh &= run.drop_history
        extra = dict(self.previous.extra) if self.previous and not self.refresh else {}
        self.state = ModelState(model.kind, self.definition, extra=extra)
        """The state that this build will save."""
        self.edited: bool | None = False
        """Whether its table was changed by other means since the last build. `None` if that is not known."""
        self.input_versions: dict[tuple[TableName, int], str | None] = {}
        """By table and `IdUse`, from before any was read."""
        self.exists = self.warehouse.exists(model.target)
        self.keeps_rows = self.exists and not self.refresh and not session.is_view(self.name)
        """Whether there is a stored table to add to."""
        if model.kind in HISTORIES and self.previous and self.previous.kind not in HISTORIES:
            self.keeps_rows = False
        self.asked_window = False
        self.window = run.window if model.by_period else None
        if model.strategy == "microbatch":
            self.window = whole_batches(model, run.window, run.started_at, is_first=not self.keeps_rows)
        self.report = LoadReport(model.name, new_load_id(), self.window)

    def warehouse_now(self) -> WarehouseState:
        """It reads only the records of this model, of its inputs, and of those that it reads through views."""
        graph = self.graph

        def beneath(table: TableName) -> list[TableName]:
            model = graph.names.model(table)
            return graph.inputs(model) if model and model.kind == "view" else []

        tables = {self.model.target, *reachable(graph.inputs(self.model), beneath)}
        return WarehouseState(self.session, graph.hand_written, tables)

    @property
    def is_incremental(self) -> bool:
        """With `partition_by`, a run with no window replaces everything, so it must select everything."""
        if self.model.by_period:
            return self.window is not None
        return self.model.kind == "incremental" and self.keeps_rows

    @property
    def can_be_view(self) -> bool:
        """False on a lake, and where the view would read a sample or a model outside its environment."""
        return self.run.pipeline.destination.capabilities.views and not self.compiler.borrowed

    def claim_table(self) -> None:
        """Refuses to overwrite what cannot be built again."""
        model, previous = self.model, self.previous
        if self.exists and not previous and self.warehouse.family(model.target):
            raise model.place.error(f"{model.target} is a loaded table. Give the model another name, alias or schema.")
        is_older = previous and previous.kind == "incremental" and not previous.fingerprints
        if is_older and self.keeps_rows and isinstance(model.config.get("partitioned_by"), str):
            raise model.place.error(
                f"an earlier release built {model.target} by window. In a dbt project, partition_by now means that "
                "only where the model uses in_window(). Filter its input with that, or run a full refresh."
            )
        if self.run.full_refresh and self.run.drop_history:
            return
        if self.exists and not previous and not (model.project.root.is_dbt or model.project.workflow):
            raise model.place.error(
                f"{model.target} exists already, and was not built by asset-lib. "
                f"Give the model another name, or replace that table with {DROP_HISTORY}."
            )
        if previous and previous.kind in HISTORIES and previous.kind != model.kind:
            raise model.place.error(
                f"{model.target} holds a history, which a {model.kind} model would replace. "
                f"Give the model another name, or run {DROP_HISTORY}."
            )
        if previous and previous.kind == "streaming_table" != model.kind and previous.extra.get("outlives_stream"):
            raise model.place.error(
                f"{model.target} may hold rows that its stream has lost, which a {model.kind} model would replace. "
                f"Give the model another name, or run {DROP_HISTORY}."
            )

    def rendering(self, *, incremental: bool | None = None) -> Rendering:
        """A context for the model's templates, with access to the destination."""
        incremental = self.is_incremental if incremental is None else incremental
        return Rendering(self.graph.names, self.model, live=self.compiler, incremental=incremental, window=self.window)

    def render(self, *, incremental: bool | None = None) -> str:
        """The model's SQL after Jinja, with table names as written."""
        rendering = self.rendering(incremental=incremental)
        text = rendering.text(self.model.code)
        self.asked_window |= rendering.asked_window
        return text

    def select_of_batch(self, batch: Window, *, incremental: bool) -> str:
        """The rows of one batch of a microbatch model, which reads only that batch of its inputs."""
        names, compiler = self.graph.names, LiveCompiler(self.run, self.session)
        rendering = Rendering(names, self.model, live=compiler, incremental=incremental, window=batch, batch=batch)
        return compiler.evaluated(self.model, rendering.text(self.model.code))

    def run_script(self, code: Code) -> None:
        """Renders and runs a hook or an operation."""
        self.compiler.run_script(self.model, self.rendering().text(code))

    @cached_property
    def sql(self) -> str:
        """The model's select, with full table names."""
        return self.compiler.select(self.model, self.render()) if self.model.language == "sql" else ""

    @cached_property
    def select(self) -> str:
        """The arriving rows, whatever the model's language."""
        if self.model.language == "sql":
            select = self.session.evaluate(self.sql, list(self.compiler.reads))
            return as_stored(select, self.model, self.session, self.graph.names.dialect)
        if self.model.language == "csv":
            return seed_select(self.model, self.session)
        from asset_lib.models.build.python_models import python_select  # which loads DuckDB

        return python_select(self.model, self.compiler, self.rendering())
