"""Turns the YAML of sources, and of loaded tables, into `Source`s."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from asset_lib.errors import did_you_mean
from asset_lib.models.compile.definitions import Definitions
from asset_lib.models.compile.properties import DESCRIBED, Description
from asset_lib.models.project.config import Config
from asset_lib.models.project.files import Code, Entry
from asset_lib.models.project.nodes import Model, Node, Source
from asset_lib.models.project.packages import Package
from asset_lib.schema.description import TableName

_FRESHNESS = ("freshness", "loaded_at_field", "loaded_at_query")
_SOURCE_KEYS = {*DESCRIBED, *_FRESHNESS, "schema", "database", "loader", "tables", "quoting", "overrides"}
_TABLE_KEYS = {*DESCRIBED, *_FRESHNESS, "identifier", "columns", "quoting", "external"}


def add_sources(definitions: Definitions, unused: Sequence[Description]) -> None:
    """Registers each enabled source. `unused` describe no file, and so may describe a loaded table."""
    for each in unused:
        with definitions.problems.gathered():
            _add_loaded(definitions, each.package, each.entry)
    found = []
    for package in definitions.project.packages.values():
        for folders, properties in package.properties:
            with definitions.problems.gathered():
                sources = [each.only(_SOURCE_KEYS, "a source", package.warn) for each in properties.entries("sources")]
                found += [(package, folders, each) for each in sources]
    patches = {(each["overrides"], each["name"]): each for *_, each in found if "overrides" in each}
    for package, folders, source in (each for each in found if "overrides" not in each[2]):
        with definitions.problems.gathered():
            patch = patches.get((package.name, source["name"]), Entry(source.place))
            for table in _tables(package, source, patch):
                _add_source(definitions, package, folders, source.updated(patch), table)


def _tables(package: Package, source: Entry, patch: Entry) -> Iterator[Entry]:
    patches = {each["name"]: each for each in patch.entries("tables")}
    for table in source.entries("tables"):
        yield table.only(_TABLE_KEYS, "a source's table", package.warn).updated(patches.get(table["name"], {}))


def _add_loaded(definitions: Definitions, package: Package, entry: Entry) -> None:
    """Under `models`, a loaded table may be described and tested like any other."""
    names = definitions.names
    table = TableName(names.dataset, entry["name"])
    if not names.loaders(table):
        if package.warn:
            return package.warn(entry.place, f"there is no model {table.name!r}, so this is ignored.")
        known = [*names.plain_names, *names.disabled]
        raise entry.place.error(f"there is no model {table.name!r}. {did_you_mean(table.name, known)}")
    config = Config(entry.place)
    config.absorb(
        entry.child("config").only({"tags", "meta", "event_time", *_FRESHNESS}, "a loaded table"), entry.place
    )
    return _register(definitions, Source(*table, table, None, entry, config, definitions.project, package))


def _add_source(
    definitions: Definitions, package: Package, folders: Sequence[str], source: Entry, entry: Entry
) -> None:
    names, project, rendering = definitions.names, definitions.project, definitions.yaml_rendering(package, entry.place)
    source = source.updated(rendering.value(source.subset(("name", "schema", "database")), source.place))
    entry = entry.updated(rendering.value(entry.subset(("name", "identifier")), entry.place))
    fqn, config = (package.name, *folders, source["name"], entry["name"]), Config(entry.place)
    layers = [layer for e in (source, entry) for layer in (e.subset((*_FRESHNESS, "tags", "meta")), e.child("config"))]
    node = Node("", project, package, Code("", entry.place), config, fqn=fqn)
    definitions.configure(node, ["sources"], layers)
    config.check({"enabled", "tags", "meta", "event_time", *_FRESHNESS}, others=package.is_dbt)
    if not config.get("enabled", True):
        return
    if "loaded_at_field" in (*entry, *entry.child("config")):
        config.pop("loaded_at_query", None)
    table = TableName(str(source.get("schema") or source["name"]), str(entry.get("identifier") or entry["name"]))
    quoting = {**source.child("quoting"), **entry.child("quoting")}
    if package.is_dbt or names.dialect == "snowflake":
        table = definitions.as_quoted(table, quoting, package, entry.place)
    entry["quote_columns"], database = quoting.get("column"), source.get("database") or None
    found = Source(source["name"], entry["name"], table, database, entry, config, project, package, fqn=fqn)
    options = {**config.get("meta", {}), **config} if names.dialect == "duckdb" else {}
    if "plugin" in options:
        found.failure = f"{entry.place}: plugins are not supported. Load the data with a resource."
    elif "external_location" in options:
        _read_from_files(definitions, found, options, node.env_vars)
    elif names.is_elsewhere(database) and (names.model(table) or names.loaders(table, guess=False)):
        found.failure = f"{entry.place}: {table} of {database} cannot be told from the table that the pipeline writes."
    _register(definitions, found)


def _read_from_files(definitions: Definitions, source: Source, options: dict[str, object], env_vars: set[str]) -> None:
    """dbt-duckdb's `external_location` is a select that is put in wherever the source is read."""
    place, table, name = source.properties.place, source.table, f"{source.source}.{source.name}"
    fields = {**options, "name": source.name, "identifier": table.name, "schema": table.dataset}
    if options.get("formatter", "newstyle") != "newstyle":
        source.failure = f"{place}: the formatter {options['formatter']!r} is not supported."
        return
    try:
        location = str(options["external_location"]).format_map(fields)
    except (KeyError, ValueError, IndexError) as error:
        raise place.error(f"external_location cannot be filled in: {error!r}.") from None
    location = location if "(" in location or location.startswith("'") else f"'{location}'"
    config, source.database = Config(place), None
    config["materialized"] = "ephemeral"
    code = Code(f"select * from {location}", place)
    model = Model(name, source.project, source.package, code, config, name, "sql", table, table, env_vars=env_vars)
    definitions.names.add(model)


def _register(definitions: Definitions, source: Source) -> None:
    entry, names = source.properties, definitions.names
    other = names.add_source((source.source, source.name), source)
    if other.package is not source.package and source.package.is_dbt:  # dbt lets each package have its own
        other = names.add_source((f"{source.package.name}.{source.source}", source.name), source)
    if other is not source:
        raise entry.place.error(f"{source.source}.{source.name} is described at {other.properties.place} too.")
    source.description = definitions.description(source.package, entry)
    source.columns = definitions.columns(source.package, entry)
