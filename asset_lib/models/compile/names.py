"""Which table a name means, and which steps write it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from asset_lib.definitions.environment import Environment
from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.load.run import PipelineContext
from asset_lib.models.project.nodes import Model, Node, Source
from asset_lib.models.project.sql import Mention
from asset_lib.schema.description import TableInfo, TableName
from asset_lib.schema.naming import OUR_PREFIX, snake_case


def _folded(table: Sequence[str]) -> tuple[str, ...]:
    return tuple(part.lower() for part in table)


class Names:
    """Resolves names across a pipeline's resources, models and sources."""

    def __init__(self, pipeline: PipelineContext, environment: Environment | None) -> None:
        destination = pipeline.given_destination
        self.pipeline, self.destination = pipeline, destination
        self.dataset, self.environment = pipeline.dataset, environment
        self.dialect = destination.capabilities.dialect if destination else "duckdb"
        self.resources = {each.name: each for each in pipeline.resources}
        self.models: dict[str, Model] = {}
        """By the name that `ref` takes."""
        self.disabled: set[str] = set()
        self.sources: dict[tuple[str, str], Source] = {}
        self._by_table: dict[tuple[str, ...], Model] = {}
        self._by_name: dict[str, Model] = {}

    def in_environment(self, dataset: str) -> str:
        """The schema that stands for this one in the current environment."""
        return self.environment.dataset(dataset) if self.environment else dataset

    def add(self, model: Model) -> None:
        """Registers a model, unless its name or its table is taken."""
        other = self._by_name.get(model.ref.lower()) or self._by_table.get(_folded(model.home))
        if other:
            clash = f"the name {model.ref!r}" if other.ref.lower() == model.ref.lower() else f"the table {model.home}"
            raise model.place.error(f"{clash} is that of {other.place} too. Rename one of them.")
        if model.has_table and (loaders := self.loaders(model.home, guess=False)):
            raise model.place.error(
                f"{model.home} is loaded by the resource {loaders[0]!r}. Give the model another name, alias or schema."
            )
        self.models[model.ref] = self._by_name[model.ref.lower()] = model
        self._by_table[_folded(model.home)] = self._by_table[_folded(model.target)] = model

    def model(self, table: TableName) -> Model | None:
        """The model that builds this table, if any."""
        return self._by_table.get(_folded(table))

    @cached_property
    def loaded(self) -> dict[str, tuple[TableInfo, list[str]]]:
        """Each table that resources are known to load, with those resources."""
        found: dict[str, tuple[TableInfo, list[str]]] = {}
        for resource in self.resources.values():
            for table in self.pipeline.describe(resource).tables:
                found.setdefault(table.name, (table, []))[1].append(resource.name)
        return found

    def loaders(self, table: TableName, *, guess: bool = True) -> list[str]:
        """The resources that load it. Child and routed tables appear only with their rows, so those go by name."""
        if table.dataset != self.dataset:
            return []
        if table.name in self.loaded or not guess:
            return self.loaded[table.name][1] if table.name in self.loaded else []
        if roots := [name for name in self.loaded if table.name.startswith(f"{name}__")]:
            return self.loaded[max(roots, key=len)][1]
        return [name for name, prefix in self._routed.items() if table.name.startswith(prefix)]

    @cached_property
    def _routed(self) -> dict[str, str]:
        return {
            name: snake_case(each.table_name.partition("{")[0]).strip("_") if isinstance(each.table_name, str) else ""
            for name, each in self.resources.items()
            if not each.table
        }

    def ref(self, name: str) -> TableName:
        """The table that `ref(name)` means."""
        if name in self.models:
            return self.models[name].target
        if table := self._loaded(name):
            return table
        if name in self.disabled:
            raise ConfigError(f"the model {name!r} is disabled.")
        raise ConfigError(f"there is no model {name!r}. {did_you_mean(name, self.plain_names)}")

    def source(self, source: str, name: str) -> tuple[TableName, str | None]:
        """The table, and its database if the YAML gives one. The pipeline's own tables need no YAML."""
        if found := self.sources.get((source, name)):
            model = self.model(found.table)
            return model.target if model else found.table, found.database
        if source in (self.dataset, self.pipeline.name) and (table := self._loaded(name)):
            return table, None
        known = [*map(".".join, self.sources), *(f"{self.dataset}.{name}" for name in self.loaded)]
        raise ConfigError(f"there is no source {source}.{name}. {did_you_mean(f'{source}.{name}', known)}")

    def _loaded(self, name: str) -> TableName | None:
        table = TableName(self.dataset, name)
        return table if self.loaders(table) else None

    @property
    def plain_names(self) -> list[str]:
        """The names that a select may use without a schema."""
        return [*self.models, *self.loaded, *(name for _, name in self.sources)]

    def resolve(self, mention: Mention, reader: Node) -> TableName | None:
        """The table that a name in SQL means. `None` if it is unknown."""
        if len(mention.parts) > 1:
            table = TableName(*mention.parts[-2:])
            if model := self.model(table):
                return model.target
            return table if mention.certain or mention.written or self.is_known(table) else None
        (name,) = mention.parts
        model = self._by_name.get(name.lower()) or self.model(TableName(self.dataset, name))
        sources = {each.table for (_, table), each in self.sources.items() if table.lower() == name.lower()}
        other = self._loaded(name) or (sources.pop() if len(sources) == 1 else None)
        if name.startswith(OUR_PREFIX):
            other = TableName(self.dataset, name)
        return model.target if model and not (model is reader and other) else other

    def is_known(self, table: TableName) -> bool:
        """Whether the pipeline builds, loads or declares the table."""
        declared = any(each.table == table for each in self.sources.values())
        return bool(self.model(table) or self.loaders(table) or declared)
