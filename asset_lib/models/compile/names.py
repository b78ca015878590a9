"""Which table a name means, and which steps write it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from asset_lib.definitions.environment import Environment
from asset_lib.errors import did_you_mean
from asset_lib.load.run import PipelineContext
from asset_lib.models.project.files import NodeError, NotFound
from asset_lib.models.project.nodes import Model, Node, Source
from asset_lib.models.project.sql import Mention
from asset_lib.schema.description import TableInfo, TableName
from asset_lib.schema.naming import OUR_PREFIX, snake_case

_Named = TypeVar("_Named", Model, Source)
_OWN_PACKAGE_FIRST = "require_ref_searches_node_package_before_root"


def _folded(table: Sequence[str]) -> tuple[str, ...]:
    return tuple(part.lower() for part in table)


def _nearest(found: Sequence[_Named], reader: Node | None) -> _Named:
    def rank(each: _Named) -> tuple[bool, ...]:
        root = each.project.root
        order = (each.package is root, bool(reader and each.package is reader.package))
        return order[::-1] if root.settings.child("flags").get(_OWN_PACKAGE_FIRST) else order

    return max(found, key=rank)


class Names:
    """Resolves names across a pipeline's resources, models and sources."""

    def __init__(self, pipeline: PipelineContext, environment: Environment | None) -> None:
        destination = pipeline.given_destination
        self.pipeline, self.destination = pipeline, destination
        self.dataset, self.environment = pipeline.dataset, environment
        self.dialect = destination.capabilities.dialect if destination else "duckdb"
        self.resources = {each.name: each for each in pipeline.resources}
        self.models: dict[str, Model] = {}
        """By `Model.ref`."""
        self.disabled: set[str] = set()
        self.sources: dict[tuple[str, str], Source] = {}
        self._sources_by_table: dict[TableName, list[Source]] = {}
        self._source_tables: dict[str, set[TableName]] = {}
        self._by_table: dict[tuple[str, ...], Model] = {}
        self._by_name: dict[str, Model] = {}
        self._namesakes: dict[str, list[Model]] = {}

    @cached_property
    def database(self) -> str:
        """The destination's database. Empty where there is none."""
        name = self.destination.lineage_name("", "")[1] if self.destination else ""
        return name.removesuffix("..") if name.endswith("..") else ""  # a lake's is a path, and ClickHouse has none

    def is_elsewhere(self, database: str | None) -> bool:
        """Whether a setting names another database than the destination's."""
        return bool(database and self.destination and database.lower() != self.database.lower())

    def in_environment(self, dataset: str) -> str:
        """The schema that stands for this one in the current environment."""
        return self.environment.dataset(dataset) if self.environment else dataset

    def add(self, model: Model) -> None:
        """Registers a model, unless its name or its table is taken."""
        namesakes = self._namesakes.setdefault(model.dbt_name, [])
        if model.package.is_dbt and model.ref in self.models and all(m.package is not model.package for m in namesakes):
            model.name = model.ref = f"{model.package.name}__{model.ref}"  # dbt lets each package have its own
        other = self._by_name.get(model.ref.lower()) or self._by_table.get(_folded(model.home))
        if other:
            clash = f"the name {model.ref!r}" if other.ref.lower() == model.ref.lower() else f"the table {model.home}"
            raise model.place.error(f"{clash} is that of {other.place} too. Rename one of them.")
        if model.has_table and (loaders := self.loaders(model.home, guess=False)):
            raise model.place.error(
                f"{model.home} is loaded by the resource {loaders[0]!r}. Give the model another name, alias or schema."
            )
        namesakes.append(model)
        self.disabled.discard(model.dbt_name)  # only its twin is
        self.models[model.ref] = self._by_name[model.ref.lower()] = model
        self._by_table[_folded(model.home)] = self._by_table[_folded(model.target)] = model

    def model(self, table: TableName) -> Model | None:
        """The model that builds this table, if any."""
        return self._by_table.get(_folded(table))

    def add_source(self, key: tuple[str, str], source: Source) -> Source:
        """Registers it, unless the key is taken. Returns the one that has the key."""
        if key not in self.sources:
            self.sources[key] = source
            self._sources_by_table.setdefault(source.table, []).append(source)
            self._source_tables.setdefault(key[1].lower(), set()).add(source.table)
        return self.sources[key]

    def sources_of(self, table: TableName) -> list[Source]:
        """Those that stand for this table."""
        return self._sources_by_table.get(table, [])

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

    def ref(
        self, name: str, package: str | None = None, version: object = None, reader: Node | None = None
    ) -> TableName:
        """The table that `ref` means: by default the latest version, in the root project or else the reader's."""
        found = [
            each
            for each in self._namesakes.get(name, ())
            if package in (None, each.package.name)
            and str(each.version) == str(each.latest_version if version is None else version)
        ]
        if found:
            return _nearest(found, reader).target
        if package is version is None and (table := self._loaded(name)):
            return table
        if name in self.disabled:
            raise NotFound(f"the model {name!r} is disabled.")
        if name in self._namesakes:
            wanted = f"in the package {package!r}" if version is None else f"of version {version}"
            raise NotFound(f"there is no enabled model {name!r} {wanted}.")
        raise NotFound(f"there is no model {name!r}. {did_you_mean(name, self.plain_names)}")

    def source(self, source: str, name: str, reader: Node | None = None) -> tuple[TableName, str | None]:
        """The table, and its database if the YAML gives one. The pipeline's own tables need no YAML."""
        own = self.sources.get((f"{reader.package.name}.{source}", name)) if reader else None
        if first := self.sources.get((source, name)):
            found = _nearest([first, own or first], reader)
            if found.failure:
                raise NodeError(found.failure)
            model = self.model(found.table)
            return model.target if model else found.table, found.database
        if source in (self.dataset, self.pipeline.name) and (table := self._loaded(name)):
            return table, None
        known = [*map(".".join, self.sources), *(f"{self.dataset}.{name}" for name in self.loaded)]
        raise NotFound(f"there is no source {source}.{name}. {did_you_mean(f'{source}.{name}', known)}")

    @cached_property
    def seeded_sources(self) -> list[Model]:
        """The seeds that a dbt project also declares as sources. Under dbt, a `dbt seed` makes them beforehand."""
        models = (self.model(each.table) for each in self.sources.values() if each.package.is_dbt)
        return [each for each in dict.fromkeys(models) if each and each.kind == "seed" and not each.hook_reads]

    def event_time(self, table: TableName) -> str | None:
        """The column by which a microbatch model reads only its batch of this table."""
        owners = [self.model(table), *self.sources_of(table)]
        return next(filter(None, (each.config.get("event_time") for each in owners if each)), None)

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
        if reader.project.workflow:  # in Dataform, only a temporary table has no schema
            return None
        (name,) = mention.parts
        model = self._by_name.get(name.lower()) or self.model(TableName(self.dataset, name))
        sources = self._source_tables.get(name.lower(), set())
        other = self._loaded(name) or (min(sources) if len(sources) == 1 else None)
        if name.startswith(OUR_PREFIX):
            other = TableName(self.dataset, name)
        return model.target if model and not (model is reader and other) else other

    def is_known(self, table: TableName) -> bool:
        """Whether the pipeline builds, loads or declares the table."""
        declared = bool(self.sources_of(table))
        return bool(self.model(table) or self.loaders(table) or declared)
