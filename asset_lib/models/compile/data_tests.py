"""Defines data tests: assertions, uses of generic tests, and freshness. Each is a select of failing rows."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.models.compile.definitions import Definitions
from asset_lib.models.compile.names import Names
from asset_lib.models.compile.overrides import refuse_overrides
from asset_lib.models.compile.rendering import Rendering
from asset_lib.models.project.config import TEST_SETTINGS, Config
from asset_lib.models.project.files import Code, Entry, NodeError, Place, as_list
from asset_lib.models.project.nodes import DataTest, Model, Source
from asset_lib.models.project.packages import Package
from asset_lib.models.project.settings import foreign_key_tests
from asset_lib.models.project.sql import quote
from asset_lib.models.project.templates import Macro
from asset_lib.schema.description import TableName

FRESHNESS = "freshness"
BUILT_IN = {
    "unique": {"column_name"},
    "not_null": {"column_name"},
    "accepted_values": {"column_name", "values"},
    "relationships": {"column_name", "to", "field"},
}
"""Each with the arguments that it needs."""
_COUNTED = ("value", "row_count")
_SECTIONS = ("tests", "data_tests")
_CALL = re.compile(r"\s*(ref|source|var|env_var|doc)\s*\(.+\)\s*", re.DOTALL)
_CONDITION = re.compile(r"\s*(<=|>=|<>|!=|=|<|>)\s*-?[\d.]+\s*|\s*(not\s+)?between\s+[\d.]+\s+and\s+[\d.]+\s*", re.I)


def define_tests(definitions: Definitions) -> Iterator[DataTest]:
    """The project's enabled tests, each with its settings."""
    names, project, problems = definitions.names, definitions.project, definitions.problems
    found: list[DataTest] = []
    for package in project.packages.values():
        described = {e["name"]: e for _, properties in package.properties for e in properties.entries("data_tests")}
        for file in (each for each in package.files if each.section == "tests"):
            test = DataTest(_check_name(file.name), project, package, file.code, Config(file.code.place))
            test.dbt_name, test.fqn = file.name, (package.name, *file.folders, file.name)
            with problems.gathered(test):
                entry = described.get(file.name, Entry(test.place))
                entry.only({"name", "description", "config", "meta", "docs"}, "a test", package.warn)
                test.description = entry.get("description")
                found.append(test)
                _configure(definitions, test, [entry.child("config")])
    owners: list[Model | Source] = [*names.models.values(), *names.sources.values()]
    for owner in (each for each in owners if each.project is project and each.properties):
        with problems.gathered():
            found += _tests_of(definitions, owner)
    yield from (test for test in found if test.config.get("enabled", True))


def _tests_of(definitions: Definitions, owner: Model | Source) -> Iterator[DataTest]:
    assert owner.properties
    package = definitions.described_in[owner] if isinstance(owner, Model) else owner.package
    folders = definitions.folders.get((package, owner.properties.place.path), ())
    # Not `owner.columns`: a column that is listed twice has the tests of both entries.
    for entry in (owner.properties, *owner.properties.entries("columns")):
        tags = [*as_list(entry.get("tags")), *as_list(entry.child("config").get("tags"))]
        listed = [(given, entry.at(section)) for section in _SECTIONS for given in entry.items_of(section)]
        if isinstance(owner, Model):
            listed += [(each, each.place) for each in foreign_key_tests(owner, entry, definitions.names.dialect)]
        for given, place in listed:
            with definitions.problems.gathered():
                test, layers = _generic_test(definitions, package, owner, entry, given, place)
                test.fqn = (package.name, *folders, test.dbt_name)
                with definitions.problems.gathered(test):
                    _configure(definitions, test, [{"tags": tags}, *layers])
                yield test
    if isinstance(owner, Source) and not owner.failure and (freshness := _freshness_test(definitions.names, owner)):
        yield freshness


def _configure(definitions: Definitions, test: DataTest, layers: list[Mapping[str, Any]]) -> None:
    names, config, is_dbt = definitions.names, test.config, test.project.root.is_dbt
    if test.generic and not is_built_in(test, names.dialect):
        # The macro's own config() beats the project file, and the YAML beats that. Its errors show later.
        rendering = Rendering(names, test, lenient=True)
        with suppress(ConfigError):
            test_sql(test, rendering)
        layers = [*rendering.settings, *layers]
    definitions.configure(test, _SECTIONS, layers)
    if not config.get("enabled", True):
        return
    if config.get("where") == "":
        del config["where"]
    config.check(TEST_SETTINGS, others=is_dbt)
    for key in () if is_dbt else ("warn_if", "error_if"):
        if not _CONDITION.fullmatch(config.get(key, "!=0")):
            raise config.at(key).error(f"{key} is a comparison with a number, such as '>10'.")
    if _warnings_fail(test.project.root.settings.child("flags")) and (not test.blocking or "error_if" in config):
        config |= {"severity": "error", "error_if": config.get("warn_if", "!= 0")}
    if is_dbt and config.get("store_failures_as", "table" if config.get("store_failures") else "") in ("table", "view"):
        config.setdefault("schema", "dbt_test__audit")
        home = definitions.home(test, _short_name(test))
        test.stored_in = home._replace(dataset=names.in_environment(home.dataset))
    refuse_overrides(test, "test", definitions.replaced, names.dialect)


def _warnings_fail(flags: Entry) -> bool:
    options = flags.child("warn_error_options")
    errors = as_list(options.get("error", options.get("include")))
    spared = [name for key in ("warn", "exclude", "silence") for name in as_list(options.get(key))]
    named = {"all", "*", "LogTestResult"}.intersection(errors) and "LogTestResult" not in spared
    return bool(flags.get("warn_error") or named)


def _short_name(test: DataTest) -> str:
    """dbt's name for the table of a test's failures."""
    if len(name := test.dbt_name) < 64:
        return name
    return f"{name[:30]}_{hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()}"


def _dbt_name(generic: str, owner: Model | Source, arguments: Mapping[str, Any]) -> str:
    namespace, _, name = generic.rpartition(".")
    if isinstance(owner, Source):
        tested = f"source_{name}_{owner.source}_{owner.name}"
    else:
        tested = f"{name}_{owner.dbt_name}" + (f"_v{owner.version}" if owner.version else "")
    given = (arguments[key] for key in sorted(arguments))
    values = [part for each in given for part in (each.values() if isinstance(each, dict) else as_list(each) or [each])]
    parts = (re.sub(r"\W+", "_", str(each), flags=re.ASCII) for each in values if each != [])
    return f"{namespace}{'_' if namespace else ''}{tested}_{'__'.join(parts)}"


def _check_name(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _generic_test(
    definitions: Definitions, package: Package, owner: Model | Source, entry: Entry, given: Any, place: Place
) -> tuple[DataTest, list[Entry]]:
    assert owner.properties
    names = definitions.names
    if isinstance(given, str):
        generic, options = given, Entry(place)
    elif isinstance(given, Entry) and "test_name" in given:
        generic, options = given["test_name"], given
    elif isinstance(given, Entry) and len(given) == 1:
        generic = next(iter(given))
        options, place = given.child(generic), given.place
    else:
        raise place.error("a test is a name, or a name with its arguments indented below it.")
    options = options.updated(options.child("arguments"))
    inline = options.subset(key for key in TEST_SETTINGS if options.get(key) is not None)
    ours = {*TEST_SETTINGS, "name", "description", "config", "arguments", "test_name"}
    arguments = {key: value for key, value in options.items() if key not in ours}
    if entry is not owner.properties:
        column = definitions.yaml_rendering(package, place).value(entry["name"], place)
        quoted = entry.get("quote", owner.properties.get("quote_columns"))
        arguments["column_name"] = quote(column, owner.project.dialect or names.dialect) if quoted else column
    label = owner.ref if isinstance(owner, Model) else owner.name
    name = _check_name(options.get("name") or f"{generic} {label} {arguments.get('column_name', '')}")
    test = DataTest(name, owner.project, package, Code("", place), Config(place), str(generic), arguments=arguments)
    test.dbt_name = options.get("name") or _dbt_name(str(generic), owner, arguments)
    test.subject, test.description = _table_of(names, owner), options.get("description")
    if isinstance(owner, Source):
        test.failure, test.database = owner.failure, owner.database
    with definitions.problems.gathered(test):
        if is_built_in(test, names.dialect):
            needed = BUILT_IN[generic]
            if missing := min(needed - arguments.keys(), default=None):
                raise place.node_error(f"the test {generic} needs {missing}.")
            if extra := min(arguments.keys() - needed - {"quote"}, default=None):
                advice = did_you_mean(extra, needed | ours)
                raise place.node_error(f"the test {generic} has no argument {extra!r}. {advice}")
    return test, [inline, options.child("config")]


def _table_of(names: Names, owner: Model | Source) -> TableName:
    if isinstance(owner, Model):
        return owner.target
    return model.target if (model := names.model(owner.table)) else owner.table


def _macro_of(test: DataTest, dialect: str) -> Macro | None:
    """The macro of a generic test, found as dbt finds it. `None` for a built-in test that nothing overrides."""
    namespace, _, name = str(test.generic).rpartition(".")
    packages, name = test.project.packages, f"test_{name}"
    if namespace and namespace != "dbt":
        return packages[namespace].macros.get(name) if namespace in packages else None
    found = test.package.macros.get(name) or test.project.overrides(name, dialect)
    return found or test.package.macros.get(f"default__{name}")


def is_built_in(test: DataTest, dialect: str) -> bool:
    """Whether it is one of dbt's four generic tests, and no macro overrides that."""
    return test.generic in BUILT_IN and not _macro_of(test, dialect)


def test_sql(test: DataTest, rendering: Rendering) -> str:
    """The select of the test's failing rows."""
    if test.failure:
        raise NodeError(test.failure)
    if test.subject is None:
        return rendering.text(test.code)
    return rendering.translated(_generic_sql(test, rendering))


def _generic_sql(test: DataTest, rendering: Rendering) -> str:
    assert test.generic and test.subject
    arguments = {name: _argument(value, rendering, test.place) for name, value in test.arguments.items()}
    where, dialect, invoke = test.config.get("where"), rendering.dialect, test.project.templates.invoke
    subject = rendering.relation(test.subject, test.database)
    tested = f"(select * from {subject} where {where}\n)" if where else str(subject)
    if test.generic == FRESHNESS:
        return f"select max({arguments['loaded_at_field']}) as newest from {tested} s"
    model: object = f"{tested} dbt_subquery" if where else subject
    tested = f"{tested} as {quote(subject.name, dialect)}"
    if own := test.project.overrides("get_where_subquery", dialect):
        model = invoke(rendering.macro(own.name, own.package), test.place, subject)
        tested = str(model)
    if is_built_in(test, dialect):
        return _built_in_sql(test, tested, arguments)
    if not (macro := _macro_of(test, dialect)):
        known = {
            f"{'' if each is test.project.root else f'{each.name}.'}{name.removeprefix('test_')}"
            for each in test.project.packages.values()
            for name in each.macros
            if name.startswith("test_")
        }
        advice = did_you_mean(test.generic, {*BUILT_IN, *known})
        raise test.place.node_error(f"there is no test {test.generic!r}. {advice}")
    return str(invoke(rendering.macro(macro.name, macro.package), test.place, model=model, **arguments))


def _argument(value: Any, rendering: Rendering, place: Place) -> Any:
    if isinstance(value, Mapping):
        return {key: _argument(each, rendering, place) for key, each in value.items()}
    if isinstance(value, list):
        return [_argument(each, rendering, place) for each in value]
    is_call = isinstance(value, str) and _CALL.fullmatch(value)
    return rendering.value(f"{{{{ {value} }}}}" if is_call else value, place)


def _built_in_sql(test: DataTest, tested: str, arguments: Mapping[str, Any]) -> str:
    column = arguments["column_name"]
    # Where the project can see the failing rows' columns, they have dbt's names.
    as_dbt = test.project.root.is_dbt and (test.stored_in or "fail_calc" in test.config)
    value, count = ("unique_field" if test.generic == "unique" else "value_field", "n_records") if as_dbt else _COUNTED
    counted = f"select {column} as {value}, count(*) as {count} from {tested} where ({column})"
    if test.generic == "not_null":
        return f"select * from {tested} where ({column}) is null"
    if test.generic == "unique":
        return f"{counted} is not null group by 1 having count(*) > 1"
    if test.generic == "accepted_values":
        values = [str(each) for each in as_list(arguments["values"]) if each is not None]
        if test.project.root.is_dbt and arguments.get("quote", True):  # dbt leaves it to the project to double a quote
            values = [each.replace("''", "'") for each in values]
        if not values:
            raise test.place.node_error("the test accepted_values needs a list of values.")
        quoted = ("'" + each.replace("'", "''") + "'" for each in values) if arguments.get("quote", True) else values
        return f"{counted} not in ({', '.join(quoted)}) group by 1"
    return (
        f"select {f'{column} as from_field' if as_dbt else '*'} from {tested} "
        f"where ({column}) is not null and not exists (select 1 from "
        f"(select {arguments['field']} as _al_key from {arguments['to']}) _al_parent where _al_key = ({column}))"
    )


def _freshness_test(names: Names, source: Source) -> DataTest | None:
    place, given = source.config.at(FRESHNESS), source.config.get(FRESHNESS, {})
    limits = {}
    for key in given.keys() - {"filter"}:
        if (limit := given[key]) is None or (isinstance(limit, Mapping) and None in limit.values()):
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
    table, field = _table_of(names, source), source.config.get("loaded_at_field")
    if "loaded_at_query" in source.config:
        source.project.warn(place, "loaded_at_query is not supported, so the freshness is not checked.")
        return None
    if not field and not names.loaders(table):
        problem = f"the pipeline does not load {table}, so its freshness needs a loaded_at_field."
        if not source.package.warn:
            raise place.error(problem)
        source.package.warn(place, problem)
        return None
    config = Config(place)
    config.absorb({"severity": "error" if "error_after" in limits else "warn", "where": given.get("filter")}, place)
    name, arguments = _check_name(f"freshness {source.name}"), {**limits, "loaded_at_field": field or "null"}
    test = DataTest(name, source.project, source.package, Code("", place), config, FRESHNESS, table, arguments)
    test.database = source.database
    return test
