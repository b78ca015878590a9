"""Turns a Dataform project's actions into models, sources and data tests."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from asset_lib.models.compile.dataform_scripts import Script
from asset_lib.models.compile.names import Names
from asset_lib.models.compile.walk import reachable
from asset_lib.models.project.config import Config
from asset_lib.models.project.files import Entry, Place, as_list
from asset_lib.models.project.nodes import DataTest, Model, Source
from asset_lib.models.project.packages import Project
from asset_lib.models.project.problems import Problems
from asset_lib.schema.description import TableName
from asset_lib.schema.naming import MAX_NAME_BYTES, OUR_PREFIX

Action = dict[str, Any]
_KINDS = {"table": "table", "view": "view", "incremental": "incremental", "assertion": "test"}
_ON_SCHEMA_CHANGE = {"IGNORE": "ignore", "FAIL": "fail", "EXTEND": "extend", "SYNCHRONIZE": "sync_all_columns"}
_PARTITION = re.compile(r"(?i)(?:(\w+)\s*\(\s*)?`?(\w+)`?\s*(?:,\s*(hour|day|month|year)\s*)?\)?")
_RANGES = re.compile(
    r"(?i)range_bucket\(\s*`?(\w+)`?\s*,\s*generate_array\(\s*(-?\d+)\s*,\s*(-?\d+)\s*,\s*(\d+)\s*\)\s*\)"
)


def table_of(action: Action) -> TableName:
    """Its name outside any environment."""
    return TableName(action["target"]["schema"], action["target"]["name"])


def add_actions(names: Names, project: Project, problems: Problems) -> list[DataTest]:
    """Registers a Dataform project's actions, and returns its assertions."""
    return list(_Actions(names, project, problems).add()) if project.workflow else []


def _is_step(action: Action) -> bool:
    return action["type"] != "declaration" and not action["disabled"]


class _Actions:
    def __init__(self, names: Names, project: Project, problems: Problems) -> None:
        assert project.workflow
        self._names, self._project, self._problems, self._workflow = names, project, problems, project.workflow
        self._actions = self._workflow.actions
        self._on_bigquery = names.dialect == "bigquery"
        self._namesakes = Counter(each["name"].lower() for each in self._actions if _is_step(each))
        self._databases: dict[TableName, set[str]] = {}
        for each in self._actions:
            self._databases.setdefault(table_of(each), set()).add(each["target"].get("database") or "")

    def add(self) -> Iterator[DataTest]:
        for action in self._actions:
            place = self._workflow.place(action["file"])
            if not _is_step(action):
                self._add_source(action, place)
                continue
            model = self._model(action, place)
            with self._problems.gathered(model):
                self._configure(model, action)
            with self._problems.gathered():
                self._names.add(model)
            if action["type"] == "assertion":
                yield self._assertion(model)

    def _target(self, action: Action) -> TableName:
        home = table_of(action)
        return home._replace(dataset=self._names.in_environment(home.dataset)) if _is_step(action) else home

    def _needs(self, action: Action) -> Iterator[Action]:
        """A disabled action does not run, but still orders those around it."""

        def behind(number: int) -> list[int]:
            return self._actions[number]["dependencies"] if self._actions[number]["disabled"] else []

        for each in (self._actions[number] for number in reachable(action["dependencies"], behind)):
            if _is_step(each) or each["type"] not in ("assertion", "operations") or each.get("hasOutput"):
                yield each

    def _add_source(self, action: Action, place: Place) -> None:
        """A disabled action's table is made elsewhere too."""
        table, config = table_of(action), Config(place)
        config.absorb({"tags": action["tags"]}, place)
        source = Source(*table, table, None, Entry(place), config, self._project, self._project.root)
        source.description, source.columns = action.get("description"), _columns(action, place)
        source.fqn = (self._project.root.name, *table)
        if action["type"] != "assertion":
            self._names.add_source(table, source)

    def _model(self, action: Action, place: Place) -> Model:
        home, kind, config = table_of(action), _KINDS.get(action["type"], "operation"), Config(place)
        if kind == "test" and action["isRead"]:
            kind = "view"  # of the failing rows, which Dataform makes for every assertion
        config.absorb({"materialized": kind, "tags": action["tags"]}, place)
        name = action["name"]
        if self._namesakes[name.lower()] > 1 or name in self._names.resources:
            name = str(home)
        before = _script(action, "preOps", place)
        for key, hook in (("pre_hook", before), ("post_hook", _script(action, "postOps", place, before))):
            if hook:
                config[key] = [hook]
        code = _script(action, "query", place, before) or Script("", place, "statements")
        language, root = "" if kind == "test" else "sql", self._project.root
        model = Model(name, self._project, root, code, config, name, language, home, self._target(action))
        model.fqn = (root.name, *PurePosixPath(action["file"]).parts[1:-1], action["name"])
        model.description, model.columns = action.get("description"), _columns(action, place)
        model.reads = dict.fromkeys(map(self._target, self._needs(action)), place)
        return model

    def _configure(self, model: Model, action: Action) -> None:
        refuse, database = model.place.node_error, action["target"].get("database")
        if "unsupported" in action:
            raise refuse(action["unsupported"])
        if self._on_bigquery and self._names.is_elsewhere(database) and model.kind != "test":
            raise refuse(f"it belongs in the project {database!r}, and the destination is {self._names.database!r}.")
        for table in () if self._on_bigquery else map(table_of, (action, *self._needs(action))):
            if len(found := self._databases[table]) > 1:
                raise refuse(f"{table} is in the projects {' and '.join(sorted(found))}, which are one database here.")
        for name in model.target if model.has_table else ():
            if len(name.encode()) > MAX_NAME_BYTES or name.startswith(OUR_PREFIX):
                raise refuse(f"{name!r} is longer than {MAX_NAME_BYTES} bytes, or starts with {OUR_PREFIX}. Rename it.")
        if model.kind == "incremental":
            self._configure_writes(model, action)
        if self._on_bigquery and model.has_table:
            self._configure_layout(model, action)

    def _configure_writes(self, model: Model, action: Action) -> None:
        config, place, options = model.config, model.place, action["bigquery"]
        change = action.get("onSchemaChange", "IGNORE").upper()
        strategy = action.get("incrementalStrategy", "").upper().removeprefix("INCREMENTAL_STRATEGY_")
        if change not in _ON_SCHEMA_CHANGE:
            raise place.error(f"onSchemaChange is one of {', '.join(_ON_SCHEMA_CHANGE)}.")
        config["on_schema_change"] = _ON_SCHEMA_CHANGE[change]
        if action.get("protected"):
            config["full_refresh"] = False
        conditions = [*as_list(options.get("incrementalPredicates"))]
        conditions += [f"DATAFORM_DEST.{each}" for each in as_list(options.get("updatePartitionFilter") or None)]
        if strategy == "INSERT_OVERWRITE" and options.get("partitionBy"):
            if conditions:
                raise place.node_error("INSERT_OVERWRITE with updatePartitionFilter or predicates is not supported.")
            config |= {"incremental_strategy": "insert_overwrite", "partitioned_by": _partitions(action, place)}
        elif strategy in ("", "UNSPECIFIED", "MERGE") and action.get("uniqueKey"):
            config |= {"incremental_strategy": "merge", "unique_key": as_list(action["uniqueKey"])}
            texts = (re.sub(r"(?i)\bDATAFORM_(?=(DEST|SOURCE)\.)", "DBT_INTERNAL_", each) for each in conditions)
            config["incremental_predicates"] = [Script(text, place, "condition") for text in texts if text.strip()]
        elif strategy not in ("", "UNSPECIFIED"):
            raise place.error("incrementalStrategy is MERGE with a uniqueKey, or INSERT_OVERWRITE with partitionBy.")

    def _configure_layout(self, model: Model, action: Action) -> None:
        config, place, options = model.config, model.place, action["bigquery"]
        extra = dict(options.get("additionalOptions", {}))
        # Without these, rows would be kept or shown that should not be.
        refused = [key for key in ("partitionExpirationDays", "iceberg") if options.get(key)]
        refused += [key for key in extra if re.search("expiration|kms|partition_filter", key)]
        refused += ["bigqueryPolicyTags" for column in action["columns"] if column.get("policyTags")]
        if refused:
            raise place.node_error(f"{refused[0]} is not supported.")
        if options.get("requirePartitionFilter") or action.get("materialized"):
            self._project.warn(place, "requirePartitionFilter and materialized change no rows, and are ignored.")
        if options.get("partitionBy") and model.kind != "view":
            config["partitioned_by"] = _partitions(action, place)
        if options.get("clusterBy") and model.kind != "view":
            config["cluster_by"] = as_list(options["clusterBy"])
        if labels := options.get("labels"):
            extra["labels"] = f"[{', '.join(f'({json.dumps(k)}, {json.dumps(v)})' for k, v in labels.items())}]"
        if extra:
            listed = ", ".join(f"{name} = {value}" for name, value in extra.items())
            text = f"alter {'view' if model.kind == 'view' else 'table'} `{model.home}` set options ({listed})"
            config["post_hook"] = [Script(text, place, "statements"), *config.get("post_hook", ())]

    def _assertion(self, step: Model) -> DataTest:
        """It has a step of its own, since in Dataform its failure stops only the actions that wait for it."""
        test = DataTest(re.sub(r"\W+", "_", step.name), step.project, step.package, step.code, Config(step.place))
        test.step, test.description, test.failure, test.fqn = step.name, step.description, step.failure, step.fqn
        test.config.absorb({"tags": step.tags}, step.place)
        return test


def _script(action: Action, key: str, place: Place, before: Script | None = None) -> Script | None:
    def text(build: str) -> str:
        sql = "\n;\n".join(each for each in action.get(build, {}).get(key, ()) if each.strip())
        where = key == "query" and action.get(build, {}).get("where")
        return f"select * from ({sql}\n) as subquery where {where}" if where else sql

    first, later = text("first"), text("later") if "later" in action else None
    is_select = key == "query" and action["type"] != "operations"
    return Script(first, place, "select" if is_select else "statements", later, before) if first or later else None


def _columns(action: Action, place: Place) -> dict[str, Entry]:
    described = {each["path"][0]: each.get("description") for each in action["columns"] if len(each["path"]) == 1}
    return {name: Entry(place).updated({"name": name, "description": text}) for name, text in described.items()}


def _partitions(action: Action, place: Place) -> dict[str, Any]:
    """`partitionBy`, in the form of dbt's setting for BigQuery."""
    given = action["bigquery"]["partitionBy"].strip()
    if found := _RANGES.fullmatch(given):
        ranges = dict(zip(("start", "end", "interval"), map(int, found.groups()[1:]), strict=True))
        return {"field": found[1], "data_type": "int64", "range": ranges}
    found = _PARTITION.fullmatch(given)
    types = {"": "date", "date": "timestamp", **{f"{name}_trunc": name for name in ("date", "datetime", "timestamp")}}
    if not found or (function := (found[1] or "").lower()) not in types or found[2].upper().startswith("_PARTITION"):
        raise place.node_error(f"partitionBy {given!r} is not supported.")
    return {"field": found[2], "data_type": types[function], "granularity": (found[3] or "day").lower()}
