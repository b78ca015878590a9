"""Defines data tests: assertions, uses of generic tests, and freshness. Each is a select of failing rows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from asset_lib.errors import did_you_mean
from asset_lib.models.compile.adapter import Relation
from asset_lib.models.compile.definitions import Definitions
from asset_lib.models.compile.names import Names
from asset_lib.models.compile.rendering import Rendering
from asset_lib.models.project.config import TEST_SETTINGS, Config
from asset_lib.models.project.files import Code, Entry, Place, as_list
from asset_lib.models.project.nodes import DataTest, Model, Source
from asset_lib.models.project.packages import Project
from asset_lib.models.project.sql import quote
from asset_lib.schema.description import TableName

FRESHNESS = "freshness"
BUILT_IN = {
    "unique": {"column_name"},
    "not_null": {"column_name"},
    "accepted_values": {"column_name", "values"},
    "relationships": {"column_name", "to", "field"},
}
"""Each with the arguments that it needs."""
_SECTIONS = ("tests", "data_tests")
_CALL = re.compile(r"\s*(ref|source|var|env_var)\s*\(.+\)\s*", re.DOTALL)
_CONDITION = re.compile(r"\s*(<=|>=|<>|!=|=|<|>)\s*-?[\d.]+\s*|\s*(not\s+)?between\s+[\d.]+\s+and\s+[\d.]+\s*", re.I)


def define_tests(names: Names, project: Project, definitions: Definitions) -> Iterator[DataTest]:
    """The project's enabled tests, each with its settings."""

    def configured(test: DataTest, path: list[str], layers: list[Entry], tags: list[Any]) -> Iterator[DataTest]:
        test.config.absorb({"tags": tags}, test.place)
        definitions.configure(test, _SECTIONS, path, layers)
        if test.generic and test.generic != FRESHNESS and not is_built_in(test):
            # The macro's own config() gives defaults, which the YAML overrides.
            rendering, given = Rendering(names, test, lenient=True), dict(test.config)
            test_sql(test, rendering)
            for settings in (*rendering.settings, given):
                test.config.absorb(settings, test.place)
        test.config.only(TEST_SETTINGS)
        for key in ("warn_if", "error_if"):
            if not _CONDITION.fullmatch(test.config.get(key, "!=0")):
                raise test.config.at(key).error(f"{key} is a comparison with a number, such as '>10'.")
        if test.config.get("enabled", True):
            yield test

    for package in project.packages.values():
        described = {e["name"]: e for _, properties in package.properties for e in properties.entries("data_tests")}
        for file in (each for each in package.files if each.section == "tests"):
            test = DataTest(_check_name(file.name), project, package, file.code, Config(file.code.place))
            entry = described.get(file.name, Entry(test.place)).only({"name", "description", "config"}, "a test")
            test.description = entry.get("description")
            yield from configured(test, [*file.folders, file.name], [entry.child("config")], [])
    owners: list[Model | Source] = [*names.models.values(), *names.sources.values()]
    for owner in (each for each in owners if each.project is project and each.properties):
        assert owner.properties
        folders = next(
            (f for f, each in owner.package.properties if each.place.path == owner.properties.place.path), ()
        )
        for entry in (owner.properties, *owner.columns.values()):
            for section in _SECTIONS:
                for given in entry.items_of(section):
                    test, layers = _generic_test(names, owner, entry, given, entry.at(section))
                    tags = [*as_list(entry.get("tags")), *as_list(entry.child("config").get("tags"))]
                    yield from configured(test, [*folders, test.name], layers, tags)
        if isinstance(owner, Source) and (freshness := _freshness_test(names, owner)):
            yield freshness


def _check_name(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _generic_test(
    names: Names, owner: Model | Source, entry: Entry, given: Any, place: Place
) -> tuple[DataTest, list[Entry]]:
    if isinstance(given, str):
        generic, options = given, Entry(place)
    elif isinstance(given, Entry) and "test_name" in given:
        generic, options = given["test_name"], given
    elif isinstance(given, Entry) and len(given) == 1:
        generic = next(iter(given))
        options, place = given.child(generic), given.place
    else:
        raise place.error("a test is a name, or a name with its arguments indented below it.")
    inline = options.subset(TEST_SETTINGS)
    ours = {*inline, "name", "config", "arguments", "test_name"}
    arguments = {key: value for key, value in options.items() if key not in ours} | options.child("arguments")
    if entry is not owner.properties:
        arguments["column_name"] = quote(entry["name"], names.dialect) if entry.get("quote") else entry["name"]
    label = owner.ref if isinstance(owner, Model) else owner.name
    name = _check_name(options.get("name") or f"{generic} {label} {arguments.get('column_name', '')}")
    test = DataTest(
        name, owner.project, owner.package, Code("", place), Config(place), str(generic), arguments=arguments
    )
    test.subject = owner.target if isinstance(owner, Model) else names.source(owner.source, owner.name)[0]
    test.description = options.get("description")
    if is_built_in(test):
        needed = BUILT_IN[generic]
        if missing := min(needed - arguments.keys(), default=None):
            raise place.error(f"the test {generic} needs {missing}.")
        if extra := min(arguments.keys() - needed - {"quote"}, default=None):
            raise place.error(f"the test {generic} has no argument {extra!r}. {did_you_mean(extra, needed | ours)}")
    return test, [inline, options.child("config")]


def is_built_in(test: DataTest) -> bool:
    """Whether it is one of dbt's four generic tests, and no macro overrides that."""
    own = (f"test_{test.generic}", f"default__test_{test.generic}")
    packages = (test.package, test.project.root)
    return test.generic in BUILT_IN and not any(name in package.macros for name in own for package in packages)


def test_sql(test: DataTest, rendering: Rendering) -> str:
    """The select of the test's failing rows."""
    if test.subject is None:
        return rendering.text(test.code)
    assert test.generic
    arguments = {name: _argument(value, rendering, test.place) for name, value in test.arguments.items()}
    where = test.config.get("where")
    subject = Relation(test.subject, rendering.names.dialect)
    tested = f"(select * from {subject} where {where}\n)" if where else str(subject)
    if test.generic == FRESHNESS:
        return f"select max({arguments['loaded_at_field']}) as newest from {tested} s"
    if is_built_in(test):
        return _built_in_sql(test, f"{tested} as {quote(subject.name, rendering.names.dialect)}", arguments)
    package, _, name = test.generic.rpartition(".")
    packages = [package] if package else []
    macro = rendering.macro(f"test_{name}", *packages) or rendering.macro(f"default__test_{name}", *packages)
    if macro is None:
        known = {
            f"{'' if each is test.project.root else f'{each.name}.'}{macro.removeprefix('test_')}"
            for each in test.project.packages.values()
            for macro in each.macros
            if macro.startswith("test_")
        }
        raise test.place.error(f"there is no test {test.generic!r}. {did_you_mean(test.generic, {*BUILT_IN, *known})}")
    model = f"{tested} dbt_subquery" if where else subject
    return str(test.project.templates.invoke(macro, test.place, model=model, **arguments))


def _argument(value: Any, rendering: Rendering, place: Place) -> Any:
    is_call = isinstance(value, str) and _CALL.fullmatch(value)
    return rendering.value(f"{{{{ {value} }}}}" if is_call else value, place)


def _built_in_sql(test: DataTest, tested: str, arguments: Mapping[str, Any]) -> str:
    column = arguments["column_name"]
    counted = f"select {column} as value, count(*) as row_count from {tested} where ({column})"
    if test.generic == "not_null":
        return f"select * from {tested} where ({column}) is null"
    if test.generic == "unique":
        return f"{counted} is not null group by 1 having count(*) > 1"
    if test.generic == "accepted_values":
        values = [str(each) for each in as_list(arguments["values"]) if each is not None]
        if not values:
            raise test.place.error("the test accepted_values needs a list of values.")
        quoted = ("'" + each.replace("'", "''") + "'" for each in values) if arguments.get("quote", True) else values
        return f"{counted} not in ({', '.join(quoted)}) group by 1"
    return (
        f"select * from {tested} where ({column}) is not null and not exists (select 1 from "
        f"(select {arguments['field']} as _al_key from {arguments['to']}) _al_parent where _al_key = ({column}))"
    )


def _freshness_test(names: Names, source: Source) -> DataTest | None:
    place, given = source.config.at(FRESHNESS), source.config.get(FRESHNESS, {})
    limits = {}
    for key in given.keys() - {"filter"}:
        if (limit := given[key]) is None:
            continue
        if (
            key not in ("warn_after", "error_after")
            or not isinstance(limit, Mapping)
            or limit.get("period") not in ("minute", "hour", "day")
            or type(limit.get("count")) not in (int, float)
        ):
            raise place.error("freshness takes warn_after and error_after, as in {count: 12, period: hour}.")
        limits[key] = timedelta(**{f"{limit['period']}s": limit["count"]})
    if not limits:
        return None
    table: TableName = names.source(source.source, source.name)[0]
    field = source.config.get("loaded_at_field")
    if not field and not names.loaders(table):
        raise place.error(f"the pipeline does not load {table}, so its freshness needs a loaded_at_field.")
    config = Config(place)
    config.absorb({"severity": "error" if "error_after" in limits else "warn", "where": given.get("filter")}, place)
    name, arguments = _check_name(f"freshness {source.name}"), {**limits, "loaded_at_field": field or "null"}
    return DataTest(name, source.project, source.package, Code("", place), config, FRESHNESS, table, arguments)
