"""Turns a project's files and YAML into models and sources, each with its settings and its table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from asset_lib.errors import did_you_mean
from asset_lib.models.compile.names import Names
from asset_lib.models.compile.rendering import Rendering
from asset_lib.models.project.config import HISTORIES, Config, folder_layers
from asset_lib.models.project.files import Code, Entry, Place
from asset_lib.models.project.nodes import Model, Node, Source
from asset_lib.models.project.packages import File, Package, Project
from asset_lib.models.project.python_source import PythonSource
from asset_lib.models.project.settings import constraints, is_enforced
from asset_lib.schema.description import TableName
from asset_lib.schema.naming import MAX_NAME_BYTES, OUR_PREFIX

SECTIONS = ("models", "seeds", "snapshots")
_DESCRIBED = {"name", "description", "config", "meta", "tags", "docs", "tests", "data_tests"}
_TABLE_KEYS = {*_DESCRIBED, "columns", "constraints", "group", "access", "time_spine", "deprecation_date"}
_COLUMN_KEYS = {*_DESCRIBED, "data_type", "constraints", "quote", "granularity"}
_FRESHNESS = ("freshness", "loaded_at_field")
_SOURCE_KEYS = {*_DESCRIBED, *_FRESHNESS, "schema", "database", "loader", "tables", "quoting"}
_SOURCE_TABLE_KEYS = {*_DESCRIBED, *_FRESHNESS, "identifier", "columns", "quoting"}


class Definitions:
    """Defines the models and sources of one project."""

    def __init__(self, names: Names, project: Project) -> None:
        self._names, self._project = names, project

    def add_to_names(self) -> None:
        """Registers each enabled model and source, so that `ref` and `source` can find it."""
        for package in self._project.packages.values():
            described = self._described(package)
            for file in [*package.files, *self._yaml_snapshots(package)]:
                if file.section != "tests":
                    self._add_model(package, file, described.pop(file.name, None))
            for entry in described.values():
                self._add_loaded(package, entry)
            for folders, properties in package.properties:
                for entry in properties.entries("sources"):
                    self._add_source(package, folders, entry.only(_SOURCE_KEYS, "a source"))

    def yaml_rendering(self, package: Package, place: Place) -> Rendering:
        """A context for the templates in a package's YAML."""
        return Rendering(self._names, Node("", self._project, package, Code("", place), Config(place)), lenient=True)

    def configure(self, node: Node, sections: Sequence[str], path: Sequence[str], layers: Sequence[Entry]) -> None:
        """Merges the settings of the package's project file, `layers`, `config()`, and the root's project file."""
        rendering = Rendering(self._names, node, lenient=True)

        def from_project(package: Package) -> None:
            for section in sections:
                for layer in folder_layers(package.settings.child(section), [node.package.name, *path]):
                    node.config.absorb(layer, layer.place, rendering.value)

        from_project(node.package)
        for layer in layers:
            node.config.absorb(layer, layer.place, rendering.value)
        language = node.language if isinstance(node, Model) else "sql"
        if language == "sql":
            rendering.text(node.code)
        for settings in [PythonSource(node.code).settings] if language == "python" else rendering.settings:
            above = node.code.text.partition("config")[0] if "config" in node.code.text else ""
            node.config.absorb(settings, node.place.below(above.count("\n")))
        if node.package is not self._project.root:
            from_project(self._project.root)

    def _described(self, package: Package) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for _, properties in package.properties:
            for section in SECTIONS:
                for entry in properties.entries(section):
                    entry.only(_TABLE_KEYS | ({"relation"} if section == "snapshots" else set()), section)
                    if (other := found.setdefault(entry["name"], entry)) is not entry:
                        raise entry.place.error(f"{entry['name']!r} is described at {other.place} too.")
        return found

    def _yaml_snapshots(self, package: Package) -> Iterator[File]:
        for folders, properties in package.properties:
            for entry in (each for each in properties.entries("snapshots") if "relation" in each):
                code = Code(f"select * from {{{{ {entry['relation']} }}}}", entry.at("relation"))
                yield File(entry["name"], "snapshots", folders, "sql", code)

    def _add_model(self, package: Package, file: File, entry: Entry | None) -> None:
        names, table, config = self._names, TableName(self._names.dataset, file.name), Config(file.code.place)
        model = Model(file.name, self._project, package, file.code, config, file.name, file.language, table, table)
        self.configure(model, [file.section], [*file.folders, file.name], [entry.child("config")] if entry else [])
        if not config.get("enabled", True):
            names.disabled.add(file.name)
            return
        self._choose_kind(model, file)
        config.check_model()
        model.home = self._home(model)
        model.target = TableName(names.in_environment(model.home.dataset), model.home.name)
        for name in model.target:
            if not name or len(name.encode()) > MAX_NAME_BYTES or name.startswith(OUR_PREFIX):
                raise model.place.error(
                    f"{name!r} cannot name a table or schema: it takes 1 to {MAX_NAME_BYTES} bytes, "
                    f"and names that start with {OUR_PREFIX} are ours."
                )
        if file.name in names.resources:
            model.name = str(model.home)
        if entry:
            model.properties, model.columns = entry, self._columns(package, entry)
            model.description = self._description(package, entry)
        if is_enforced(model):
            list(constraints(model, names.dialect))
        names.add(model)

    def _choose_kind(self, model: Model, file: File) -> None:
        config = model.config
        if file.section == "seeds" or (file.section == "snapshots" and config.get("materialized") != "scd2"):
            config["materialized"] = file.section.removesuffix("s")
        default = "incremental" if "partition_by" in config else "table" if file.language == "python" else "view"
        kind = config.setdefault("materialized", default)
        if (kind == "seed") != (file.language == "csv") or (
            file.language == "python" and kind not in ("table", "incremental", *HISTORIES)
        ):
            raise config.at("materialized").error(f"a {file.language} file cannot be materialized as {kind!r}.")

    def _home(self, model: Model) -> TableName:
        rendering, config, root = Rendering(self._names, model, lenient=True), model.config, self._project.root

        def generated(macro: str, custom: str | None, default: str) -> str:
            if function := rendering.macro(macro):
                return str(self._project.templates.invoke(function, model.place, custom, rendering.model)).strip()
            return default

        schema, alias, dataset = config.get("schema"), config.get("alias"), self._names.dataset
        usual = dataset if not schema else f"{dataset}_{schema}" if root.is_dbt else schema
        fixed = config.get("target_schema") if model.kind == "snapshot" else None
        return TableName(
            fixed or generated("generate_schema_name", schema, usual),
            generated("generate_alias_name", alias, alias or model.ref),
        )

    def _description(self, package: Package, entry: Entry) -> str | None:
        text = str(entry.get("description") or "")
        return str(self.yaml_rendering(package, entry.place).value(text, entry.at("description"))).strip() or None

    def _columns(self, package: Package, entry: Entry) -> dict[str, Entry]:
        columns = {}
        for given in entry.entries("columns"):
            column = columns[given["name"]] = given.only(_COLUMN_KEYS, "a column").subset(given)
            column["description"] = self._description(package, given)
        return columns

    def _add_loaded(self, package: Package, entry: Entry) -> None:
        """Under `models`, a loaded table may be described and tested like any other."""
        table = TableName(self._names.dataset, entry["name"])
        if not self._names.loaders(table):
            known = [*self._names.plain_names, *self._names.disabled]
            raise entry.place.error(f"there is no model {table.name!r}. {did_you_mean(table.name, known)}")
        config = Config(entry.place)
        config.absorb(entry.child("config").only({"tags", "meta", *_FRESHNESS}, "a loaded table"), entry.place)
        self._register(Source(table.dataset, table.name, table, None, entry, config, self._project, package))

    def _add_source(self, package: Package, folders: Sequence[str], source: Entry) -> None:
        rendering = self.yaml_rendering(package, source.place)
        for entry in source.entries("tables"):
            node = Node("", self._project, package, Code("", entry.place), Config(entry.place))
            layers = []
            for each in (source, entry.only(_SOURCE_TABLE_KEYS, "a source's table")):
                layers += [each.subset((*_FRESHNESS, "tags", "meta")), each.child("config")]
            self.configure(node, ["sources"], [*folders, source["name"], entry["name"]], layers)
            node.config.only({"enabled", "tags", "meta", "event_time", *_FRESHNESS})
            if "external_location" in node.config.get("meta", ()):
                raise entry.place.error("external_location is not supported. Load the files with a files() resource.")
            if node.config.get("enabled", True):
                schema = str(rendering.value(source.get("schema", source["name"]), source.at("schema")))
                name = str(rendering.value(entry.get("identifier", entry["name"]), entry.at("identifier")))
                database = rendering.value(source.get("database"), source.at("database"))
                table, project = TableName(schema, name), self._project
                self._register(
                    Source(source["name"], entry["name"], table, database, entry, node.config, project, package)
                )

    def _register(self, source: Source) -> None:
        entry = source.properties
        if (other := self._names.sources.setdefault((source.source, source.name), source)) is not source:
            raise entry.place.error(f"{source.source}.{source.name} is described at {other.properties.place} too.")
        source.description = self._description(source.package, entry)
        source.columns = self._columns(source.package, entry)
