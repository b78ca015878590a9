"""Turns a project's files and YAML into models, each with its settings and its table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from asset_lib.destinations.snowflake.names import library_name
from asset_lib.models.compile.names import Names
from asset_lib.models.compile.overrides import refuse_overrides, replaced_parts
from asset_lib.models.compile.properties import DESCRIBED, Description, descriptions, files_of
from asset_lib.models.compile.rendering import Rendering
from asset_lib.models.project.adapter_settings import REFUSED_IN_COLUMNS, adapt, folds_case, separate_partitions
from asset_lib.models.project.config import HISTORIES, SETTINGS, Config, folder_layers
from asset_lib.models.project.files import Code, Entry, Place
from asset_lib.models.project.nodes import Model, Node
from asset_lib.models.project.packages import File, Package, Project
from asset_lib.models.project.problems import Problems
from asset_lib.models.project.python_source import PythonSource
from asset_lib.models.project.settings import constraints, is_enforced
from asset_lib.models.project.templates import Macro
from asset_lib.schema.description import TableName
from asset_lib.schema.naming import MAX_NAME_BYTES, OUR_PREFIX

_COLUMN_KEYS = {*DESCRIBED, "data_type", "constraints", "quote", "granularity", "policy_tags", "codec", "ttl"}


class Definitions:
    """Defines the models of one project."""

    def __init__(self, names: Names, project: Project, problems: Problems) -> None:
        self.names, self.project, self.problems = names, project, problems
        self.described_in: dict[Model, Package] = {}
        """The package whose YAML describes each model, and so owns its tests."""

    @cached_property
    def folders(self) -> dict[tuple[Package, object], Sequence[str]]:
        """Those that each YAML file is in, by its path."""
        packages = self.project.packages.values()
        return {(each, entry.place.path): folders for each in packages for folders, entry in reversed(each.properties)}

    @cached_property
    def replaced(self) -> dict[str, Macro]:
        """The project's overrides of the macros by which dbt builds."""
        return replaced_parts(self.project, self.names.dialect)

    def add_models(self) -> list[Description]:
        """Registers each enabled model, so that `ref` can find it. Returns the YAML that describes no file."""
        described = self._described()
        files = [(package, file) for package in self.project.packages.values() for file in files_of(package)]
        models = [self._model(package, file, described.get((package, file.name))) for package, file in files]
        unused, by_name = [], dict[str, list[int]]()
        for place, (_, file) in enumerate(files):
            by_name.setdefault(file.name, []).append(place)
        for (package, name), description in described.items():
            places = by_name.get(name, [])
            enabled = [n for n in places if models[n]]
            if not places:
                unused.append(description)
            elif enabled and all(files[n][0] is not package for n in enabled):
                # As in dbt, YAML describes another package's model if its own has none of that name.
                owner, file = files[enabled[0]]
                if (owner, name) not in described:
                    models[enabled[0]] = self._model(owner, file, description)
        for model in filter(None, models):
            with self.problems.gathered():
                self.names.add(model)
        return unused

    def yaml_rendering(self, package: Package, place: Place) -> Rendering:
        """A context for the templates in a package's YAML."""
        return Rendering(self.names, Node("", self.project, package, Code("", place), Config(place)), lenient=True)

    def configure(self, node: Node, sections: Sequence[str], layers: Sequence[Mapping[str, Any]]) -> None:
        """Merges the settings of the package's project file, `layers`, `config()`, and the root's project file."""
        rendering = Rendering(self.names, node, lenient=True)
        project_file = Rendering(self.names, node, lenient=True, project_file=True)

        def from_project(package: Package) -> None:
            for section in sections:
                for layer in folder_layers(package.settings.child(section), node.fqn, self.project.warn):
                    node.config.absorb(layer, layer.place, project_file.value)

        from_project(node.package)
        for layer in layers:
            node.config.absorb(layer, node.place, rendering.value if isinstance(layer, Entry) else None)
        language = node.language if isinstance(node, Model) else "sql"
        with self.problems.gathered(node):
            if language == "sql":
                rendering.text(node.code)
        for settings in [PythonSource(node.code).settings] if language == "python" else rendering.settings:
            above = node.code.text.partition("config")[0] if "config" in node.code.text else ""
            node.config.absorb(settings, node.place.below(above.count("\n")))
        if node.package is not self.project.root:
            from_project(self.project.root)

    def _described(self) -> dict[tuple[Package, str], Description]:
        found: dict[tuple[Package, str], Description] = {}
        for package in self.project.packages.values():
            for _, properties in package.properties:
                with self.problems.gathered():
                    for name, each in descriptions(package, properties):
                        if (other := found.setdefault((package, name), each)) is not each:
                            raise each.entry.place.error(f"{name!r} is described at {other.entry.place} too.")
        return found

    def _model(self, package: Package, file: File, described: Description | None) -> Model | None:
        """`None` if it is disabled. One with a mistake is kept, or its readers would seem mistaken too."""
        table, config = TableName(self.names.dataset, file.name), Config(file.code.place)
        model = Model(file.name, self.project, package, file.code, config, file.name, file.language, table, table)
        model.fqn = (package.name, *file.folders, file.name)
        if described and described.version is not None:
            model.dbt_name = described.entry["name"]
            model.version, model.latest_version = described.version, described.latest_version
            model.fqn = (*model.fqn[:-1], model.dbt_name, f"v{model.version}")
            model.name = model.ref = f"{model.dbt_name}_v{str(model.version).replace('.', '_')}"
        with self.problems.gathered(model):
            self.configure(model, [file.section], self._layers(file, described))
        if not config.get("enabled", True):
            self.names.disabled.add(model.dbt_name)
            return None
        with self.problems.gathered(model):
            self._check_settings(model, file)
        if str(config.get("materialized")) not in SETTINGS:
            config["materialized"] = "table"
        with self.problems.gathered(model):
            if described:
                self.described_in[model], model.properties = described.package, described.entry
                model.columns = self.columns(described.package, described.entry, model)
                model.description = self.description(described.package, described.entry, model)
            self._name_table(model)
            if is_enforced(model):
                list(constraints(model, self.names.dialect))
        return model

    def _layers(self, file: File, described: Description | None) -> list[Mapping[str, Any]]:
        # In dbt, a folder's materialization does not reach a Python model.
        is_table = file.language == "python" and self.project.root.is_dbt
        layers: list[Mapping[str, Any]] = [{"materialized": "table"}] if is_table else []
        if not described:
            return layers
        if described.section != file.section and described.package.warn:
            problem = f"{file.name} belongs under {file.section}, so its config is ignored, as in dbt."
            described.package.warn(described.entry.place, problem)
            return layers
        return [*layers, described.entry.subset(("meta", "group", "access")), described.entry.child("config")]

    def _check_settings(self, model: Model, file: File) -> None:
        config, is_dbt, dialect = model.config, self.project.root.is_dbt, self.names.dialect
        if file.section == "seeds" or (file.section == "snapshots" and config.get("materialized") != "scd2"):
            config["materialized"] = file.section.removesuffix("s")
        if is_dbt:
            separate_partitions(model)
        default = "incremental" if "partition_by" in config else "table" if file.language == "python" else "view"
        kind = config.setdefault("materialized", default)
        if is_dbt:
            adapt(model, dialect)
        config.check_model(is_dbt=is_dbt)
        if (kind == "seed") != (file.language == "csv") or (
            file.language == "python" and kind not in ("table", "incremental", *HISTORIES)
        ):
            raise config.at("materialized").node_error(f"a {file.language} file cannot be materialized as {kind!r}.")
        refuse_overrides(model, kind, self.replaced, dialect)
        if model.strategy == "microbatch":
            if file.language != "sql":
                raise config.at("incremental_strategy").node_error("microbatch is supported only in SQL models.")
            config["partition_by"] = config["event_time"]
        if kind == "seed" and folds_case(dialect, config.get("quote_columns", True)):
            config["lower_case_columns"] = True
        if header := config.get("sql_header"):  # rendered already
            code = Code(f"{{% raw %}}{header}{{% endraw %}}", config.at("sql_header"))
            config["pre_hook"] = [*config.get("pre_hook", ()), code]

    def _name_table(self, model: Model) -> None:
        model.home = self.home(model, model.ref)
        model.target = TableName(self.names.in_environment(model.home.dataset), model.home.name)
        if model.ref in self.names.resources:
            model.name = str(model.home)
        for name in model.target if model.has_table else ():
            if not name or len(name.encode()) > MAX_NAME_BYTES or name.startswith(OUR_PREFIX):
                raise model.place.node_error(
                    f"{name!r} cannot name a table or schema: it takes 1 to {MAX_NAME_BYTES} bytes, "
                    f"and names that start with {OUR_PREFIX} are ours."
                )

    def home(self, node: Node, name: str) -> TableName:
        """The node's table outside any environment, by its settings and the project's `generate_` macros."""
        rendering, config, root = Rendering(self.names, node, lenient=True), node.config, self.project.root

        def generated(part: str, default: str | None) -> str:
            macro = f"generate_{part}_name"
            found = node.package.macros.get(macro) or self.project.overrides(macro, self.names.dialect)
            if not found:
                return str(default or "").strip()
            function = rendering.macro(found.name, found.package)
            return str(self.project.templates.invoke(function, node.place, config.get(part), rendering.model)).strip()

        schema, dataset = config.get("schema"), self.names.dataset
        usual = dataset if schema is None else f"{dataset}_{schema}" if root.is_dbt else schema
        fixed = config if config.get("materialized") == "snapshot" else {}
        database = fixed.get("target_database") or generated("database", config.get("database"))
        if self.names.is_elsewhere(database) and config.get("materialized") != "ephemeral":
            with self.problems.gathered(node):
                raise config.at("database").node_error(
                    f"the database {database!r} is not supported: every table is built in the pipeline's destination."
                )
        quoting = {**root.settings.child("quoting"), **config.get("quoting", {})} if root.is_dbt else None
        table = TableName(
            fixed.get("target_schema") or generated("schema", usual), generated("alias", config.get("alias", name))
        )
        if quoting is None and self.names.dialect != "snowflake":
            return table
        return self.as_quoted(table, quoting or {}, node.package, node.place)

    def as_quoted(self, table: TableName, quoting: Mapping[str, Any], package: Package, place: Place) -> TableName:
        """We always quote a name, so one that dbt would not is spelled as the engine would take it."""
        quoted = [self.yaml_rendering(package, place).value(quoting.get(k), place) for k in ("schema", "identifier")]
        parts = zip(table, quoted, strict=True)
        dialect = self.names.dialect
        kept = library_name if dialect == "snowflake" else str
        return TableName(*(name.lower() if folds_case(dialect, each) else kept(name) for name, each in parts))

    def description(self, package: Package, entry: Entry, model: Model | None = None) -> str | None:
        """The rendered description of a table or a column. The templates of its `model` can read it."""
        written, rendering = str(entry.get("description") or ""), self.yaml_rendering(package, entry.place)
        text = str(rendering.value(written, entry.at("description"))).strip()
        if text and rendering.node.env_vars:
            self.project.as_written[text] = written.strip()
            if model:
                model.env_vars |= rendering.node.env_vars
        return text or None

    def columns(self, package: Package, entry: Entry, model: Model | None = None) -> dict[str, Entry]:
        """The columns that an entry describes, by name."""
        columns, rendering = {}, self.yaml_rendering(package, entry.place)
        for given in entry.entries("columns"):
            column = given.only(_COLUMN_KEYS, "a column", package.warn).updated(
                rendering.value(given.subset(("name", "data_type", "quote")), given.place)
            )
            column["description"] = self.description(package, given, model)
            if key := next(filter(column.get, REFUSED_IN_COLUMNS.get(self.names.dialect, ())), None):
                raise given.at(key).node_error(f"a column's {key!r} is not supported.")
            columns[column["name"]] = column
        return columns
