"""Unit tests: a model's select over given rows, in a DuckDB database in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

import duckdb
import pyarrow as pa
import sqlglot

from asset_lib.definitions.report import CheckResult
from asset_lib.destinations.duckdb.session import DuckDBSession
from asset_lib.errors import ConfigError, DataError, did_you_mean
from asset_lib.models.build.model_run import ModelRun
from asset_lib.models.build.python_models import call_model
from asset_lib.models.checks.dataform_tests import compare_selects, dataform_tests
from asset_lib.models.checks.fixtures import AsWritten, Fixtures
from asset_lib.models.compile.definitions import Definitions
from asset_lib.models.compile.graph import Graph
from asset_lib.models.compile.yaml_items import YamlItem, unit_test_name, yaml_items
from asset_lib.models.project.config import Config
from asset_lib.models.project.files import Code, Entry
from asset_lib.models.project.nodes import Model, Node
from asset_lib.models.project.problems import Problems
from asset_lib.models.project.sql import relation
from asset_lib.schema.description import TableName

_KEYS = {"name", "model", "given", "expect", "overrides", "description", "config", "versions"}
_SHOWN_ROWS = 10


def run_unit_tests(graph: Graph, steps: Collection[str] | None, only: Collection[str] | None) -> dict[str, CheckResult]:
    """Runs the unit tests of these models and names, or all. One that cannot run fails, and the others go on."""
    results = {}
    for model, entry in unit_tests(graph):
        name = unit_test_name(model, entry)
        if (steps is None or model.name in steps) and (only is None or name in only):
            try:
                differences = _differences_of(graph, model, entry)
            except ConfigError as error:
                differences = [str(error)]
            results[name] = CheckResult(name, len(differences), tuple(differences[:_SHOWN_ROWS]), "error")
    return results


def require_unit_tests(model: Model, run: ModelRun) -> None:
    """As `dbt build` does, this keeps a dbt project's model from being built while a unit test of it fails."""
    if not model.project.root.is_dbt:
        return
    if run.unit_tests_by_model is None:
        found: dict[Model, list[Entry]] = {}
        for tested, entry in unit_tests(run.graph):
            found.setdefault(tested, []).append(entry)
        run.unit_tests_by_model = found
    for entry in run.unit_tests_by_model.get(model, ()):
        if run.unit_tests is not None and unit_test_name(model, entry) not in run.unit_tests:
            continue
        try:
            differences = _differences_of(run.graph, model, entry)
        except ConfigError as error:  # DuckDB may lack what the destination has
            run.logger.warning("%s", error)
            continue
        if differences:
            listed = "".join(f"\n  {line}" for line in differences[:_SHOWN_ROWS])
            raise DataError(f"{entry.place}: {model.name} was not built, since {entry['name']} failed:{listed}")


def _differences_of(graph: Graph, model: Model, entry: Entry) -> list[str]:
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        try:
            return _run(graph, model, entry, DuckDBSession(connection, graph.names.dataset))
        except (duckdb.Error, sqlglot.errors.SqlglotError) as error:
            raise entry.place.error(f"the unit test {entry['name']} cannot run: {error}") from error


def unit_tests(graph: Graph) -> Iterator[tuple[Model, Entry]]:
    """Each enabled unit test, with its model."""
    yield from dataform_tests(graph)
    names, seen, by_name = graph.names, set(), dict[str, list[Model]]()
    for model in dict.fromkeys(names.models.values()):
        for spelling in {model.ref, model.dbt_name}:
            by_name.setdefault(spelling, []).append(model)
    for item in yaml_items(graph, "unit_tests"):
        entry = item.entry.only(_KEYS, "a unit test", item.package.warn)
        name = entry.get("model")
        models = by_name.get(str(name), [])
        if (name in names.disabled and not models) or not _is_enabled(graph, item):
            continue
        if not models:
            raise entry.at("model").error(f"there is no model {name!r}. {did_you_mean(name, names.models)}")
        if "expect" not in entry or (name, entry["name"]) in seen:
            raise entry.place.error("a unit test needs a name of its own, and the rows to expect.")
        seen.add((name, entry["name"]))
        yield from ((model, entry) for model in models if _tests_version(entry.child("versions"), model))


def _is_enabled(graph: Graph, item: YamlItem) -> bool:
    entry, package, folders = item
    project = next(each for each in graph.projects if package in each.packages.values())
    node = Node(entry["name"], project, package, Code("", entry.place), Config(entry.place))
    node.fqn = (package.name, *folders, str(entry.get("model")), entry["name"])
    if any("unit_tests" in each.settings for each in (package, project.root)) or "config" in entry:
        Definitions(graph.names, project, Problems()).configure(node, ["unit_tests"], [entry.child("config")])
    return bool(node.config.get("enabled", True))


def _tests_version(versions: Entry, model: Model) -> bool:
    included, excluded = (list(map(str, versions.get(key) or ())) for key in ("include", "exclude"))
    return str(model.version) not in excluded and (not included or str(model.version) in included)


def _run(graph: Graph, model: Model, entry: Entry, session: DuckDBSession) -> list[str]:
    if model.project.workflow:
        return compare_selects(model, entry, session)
    overrides = entry.child("overrides").only({"macros", "vars", "env_vars"}, "overrides")
    overridden = {key: overrides.child(key) for key in overrides}
    incremental = bool(overrides.child("macros").get("is_incremental"))
    rendering = AsWritten(graph.names, model, incremental=incremental, overrides=overridden)
    fixtures, given = Fixtures(graph, model, session), {}
    for each in entry.entries("given", "input"):
        named = rendering.value(f"{{{{ {each['input']} }}}}", each.at("input")) if _is_call(each["input"]) else None
        table = TableName(named.schema, named.name) if named else _plain(graph, each)
        given[table] = (
            f"select * from {fixtures.table(table, each.only({'input', 'rows', 'format', 'fixture'}, 'given'))}"
        )

    def rows_of(text: str) -> str:
        compiler = fixtures.compiler(given)
        sql = compiler.select(model, text)
        if unmet := list(compiler.reads):
            raise entry.place.error(f"{model.ref} reads {unmet[0].name}, and the test gives no rows for it.")
        return fixtures.translated(sql)

    if model.language == "python":
        result = call_model(
            model,
            rendering,
            lambda table: session.arrow(rows_of(f"select * from {relation(table, rendering.dialect)}")),
        )
        session.connection.register("result", result)
        actual = session.scratch("select * from result")
    else:
        text = rendering.text(model.code)
        if rendering.dynamic:
            raise entry.place.error(f"{model.ref} asks the destination for its SQL. Override the macro that does so.")
        actual = session.scratch(rows_of(text))
    expect = entry.child("expect").only({"rows", "format", "fixture"}, "expect")
    return _differences(session, actual, fixtures, expect)


def _is_call(text: str) -> bool:
    return text.strip() == "this" or "(" in text


def _plain(graph: Graph, given: Entry) -> TableName:
    dataset, _, name = given["input"].rpartition(".")
    if dataset:
        model = graph.names.model(TableName(dataset, name))
        return model.target if model else TableName(dataset, name)
    return graph.projects[0].templates.invoke(graph.names.ref, given.at("input"), name)  # type: ignore[no-any-return]


def _differences(session: DuckDBSession, actual: str, fixtures: Fixtures, expect: Entry) -> list[str]:
    """Only the columns that the expected rows name are compared. The order of rows is not."""
    types = {name.lower(): type_ for name, type_ in session.columns_of(f"select * from {actual}").items()}
    expected = session.scratch(fixtures.select(expect) or f"select * from {actual} where false")
    names = [name.lower() for name in session.columns_of(f"select * from {expected}")]
    if name := next((name for name in names if name not in types), None):
        raise expect.place.error(f"the model has no column {name!r}. {did_you_mean(name, types)}")
    found = session.arrow(f"select {session.column_list(names)} from {actual}")
    # A cast would round an expected 2.5 to the integer that the model gave, or cut a time to its date.
    exact = {name for name, kind in zip(names, found.schema.types, strict=True) if _is_number(kind)}
    types |= {name: "timestamp" for name, type_ in types.items() if type_ == "DATE"} | dict.fromkeys(exact, "text")
    values = ", ".join(f"cast({session.quote(name)} as {types[name]}) as {session.quote(name)}" for name in names)

    def counted(rows: str) -> Counter[str]:
        cells = session.fetch(f"select cast(columns(*) as text) from (select {values} from {rows})")
        return Counter(
            ", ".join(f"{n}={_shown(v, n in exact)}" for n, v in zip(names, row, strict=True)) for row in cells
        )

    got, wanted = counted(actual), counted(expected)
    missing = [f"missing: {row}" for row in (wanted - got).elements()]
    return missing + [f"unexpected: {row}" for row in (got - wanted).elements()]


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _shown(text: Any, is_number: bool) -> str:
    if text is None:
        return "null"
    try:
        digits = f"{Decimal(text):f}" if is_number else None
    except InvalidOperation:
        digits = None
    return repr(text) if digits is None else digits.rstrip("0").rstrip(".") if "." in digits else digits
