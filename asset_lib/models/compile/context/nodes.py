"""dbt's `model`, and the other models and tests, as the dicts of its manifest."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from asset_lib.models.compile.context.config import settings_of
from asset_lib.models.compile.context.functions import plain
from asset_lib.models.compile.context.protocols import Calls, NodeRendering
from asset_lib.models.compile.context.unsupported import Record
from asset_lib.models.project.files import Entry, Place, as_list
from asset_lib.models.project.nodes import DataTest, Model, Node, Source
from asset_lib.models.project.packages import Package
from asset_lib.schema.description import TableName

REFUSED = {"unrendered_config", "config_call_dict", "unrendered_config_call_dict", "created_at", "doc_blocks"}
REFUSED |= {"compiled", "compiled_code", "compiled_sql", "compiled_path", "build_path", "extra_ctes", "root_path"}
REFUSED |= {"extra_ctes_injected", "unrendered_database", "unrendered_schema"}
_NOT_OF_SEEDS: tuple[str, ...] = (
    "access",
    "constraints",
    "contract",
    "language",
    "metrics",
    "functions",
    "version",
    "latest_version",
)
_NOT_OF_SEEDS += ("deprecation_date", "time_spine")
_CONSTRAINT: dict[str, Any] = dict.fromkeys(("type", "name", "expression")) | {
    "warn_unenforced": True,
    "warn_unsupported": True,
}
_CONSTRAINT |= {"to": None, "to_columns": []}


def _resource_type(node: Node) -> str:
    if not isinstance(node, Model):
        return "test" if isinstance(node, DataTest) else "operation"
    kind = "seed" if node.language == "csv" else node.config.get("materialized")
    return kind if kind in ("seed", "snapshot") or (kind == "operation" and not node.language) else "model"


def _name(node: Node) -> str:
    return node.dbt_name or node.name


def short_name(test: DataTest) -> str:
    """dbt's name for a test's table."""
    if len(name := test.dbt_name) < 64:
        return name
    return f"{name[:30]}_{hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()}"


def _as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_text(value[key]) for key in sorted(value)}
    return [_as_text(each) for each in value] if isinstance(value, list) else str(value)


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _constraints(entry: Entry) -> list[dict[str, Any]]:
    return [plain(_CONSTRAINT | each) for each in entry.get("constraints") or ()]


def paths_of(package: Package, place: Place, section: str) -> dict[str, str]:
    """A file's package, and its paths from there and from the folder of its kind."""
    original = Path(os.path.relpath(place.path, package.folder))
    bases = as_list(package.settings.get(f"{section}-paths", f"{section}s"))
    inner = next((original.relative_to(each) for each in bases if original.is_relative_to(each)), original)
    return {"package_name": package.name, "path": inner.as_posix(), "original_file_path": original.as_posix()}


def labels_of(entry: Entry) -> dict[str, Any]:
    """`meta` and `tags`, which YAML may give in two places."""
    config = entry.child("config")
    meta, tags = {**entry.child("meta"), **config.child("meta")}, as_list(entry.get("tags"))
    return plain({"meta": meta, "tags": [*tags, *as_list(config.get("tags"))]})  # type: ignore[no-any-return]


def column_of(entry: Entry) -> dict[str, Any]:
    """A column that YAML describes."""
    given = {key: plain(entry.get(key)) for key in ("name", "data_type", "quote", "granularity")}
    given |= {"description": entry.get("description") or "", "constraints": _constraints(entry)}
    return {**given, **labels_of(entry), "config": labels_of(entry)}


class Nodes:
    """Describes nodes to the templates of one rendering."""

    def __init__(self, rendering: NodeRendering) -> None:
        self._rendering, self._names = rendering, rendering.names

    def unique_id(self, node: Node | Source) -> str:
        """dbt's id of a node."""
        if isinstance(node, Source):
            return f"source.{node.package.name}.{node.source}.{node.name}"
        name = f"{_resource_type(node)}.{node.package.name}.{_name(node)}"
        if isinstance(node, DataTest) and node.generic:
            hashed = _name(node) + repr(_as_text(self._test_metadata(node)))
            return f"{name}.{hashlib.md5(hashed.encode(), usedforsecurity=False).hexdigest()[-10:]}"
        return f"{name}.v{node.version}" if isinstance(node, Model) and node.version is not None else name

    def owner(self, table: TableName | None) -> Model | Source | None:
        """The model or source of a table."""
        return (self._names.model(table) or next(iter(self._names.sources_of(table)), None)) if table else None

    def _test_metadata(self, test: DataTest) -> dict[str, Any]:
        namespace, _, name = str(test.generic).rpartition(".")
        if isinstance(owner := self.owner(test.subject), Model):
            version = "" if owner.version is None else f", version='{owner.version}'"
            call = f"ref('{_name(owner)}'{version})"
        else:
            call = f"source('{owner.source}', '{owner.name}')" if owner else ""
        arguments = {**plain(test.arguments), "model": f"{{{{ get_where_subquery({call}) }}}}"}
        return {"name": name, "kwargs": arguments, "namespace": namespace or None}

    def own(self) -> Record:
        """dbt's `model`, which leaves out what is `none`, and has the engine's names for the columns' types."""
        rendering = self._rendering
        values, lazy = self.described(rendering.node)
        values["config"] = _without_none(values["config"])
        values["columns"] = {name: _without_none(column) for name, column in values["columns"].items()}
        for column in values["columns"].values():
            if "data_type" in column and values["contract"]["alias_types"]:
                column["data_type"] = rendering.adapter.Column.translate_type(column["data_type"])
        if batch := rendering.batch:
            size = rendering.node.config.get("batch_size")
            spelling = {"year": "%Y", "month": "%Y%m", "hour": "%Y%m%dT%H"}.get(str(size), "%Y%m%d")
            batch_id = format(batch.start, spelling) if batch.start else ""
            values["batch"] = {"id": batch_id, "event_time_start": batch.start, "event_time_end": batch.end}
        return Record("model", _without_none(values), REFUSED, lazy)

    def described(self, node: Node) -> tuple[dict[str, Any], dict[str, Callable[[], Any]]]:
        """A node's fields, and those to work out only if they are asked for."""
        kind, config, table = _resource_type(node), settings_of(node), self._rendering.table_of(node)
        code = node.code.text.strip()
        values: dict[str, Any] = {"name": _name(node), "resource_type": kind, "fqn": list(node.fqn), "config": config}
        values |= {"database": self._rendering.database, "schema": table.dataset, "alias": table.name}
        values |= {
            "description": node.description or "",
            "raw_code": code,
            "package_name": node.package.name,
        }
        values |= {key: config[key] for key in ("tags", "meta", "group", "docs", "access") if key in config}
        values["contract"] = {"enforced": False, "alias_types": True, "checksum": None, **config.get("contract", {})}
        values["columns"] = {}
        values |= {"language": "sql", "metrics": [], "functions": [], "patch_path": None, "relation_name": None}
        lazy: dict[str, Callable[[], Any]] = {
            "unique_id": lambda: self.unique_id(node),
            "path": lambda: paths_of(node.package, node.place, kind)["path"],
            "original_file_path": lambda: paths_of(node.package, node.place, kind)["original_file_path"],
            "checksum": lambda: {"name": "sha256", "checksum": hashlib.sha256(code.encode()).hexdigest()},
            "depends_on": lambda: self._depends_on(node),
            "refs": lambda: self._calls(node).refs,
            "sources": lambda: self._calls(node).sources,
        }
        if isinstance(node, Model):
            values |= self._model_fields(node)
            lazy["primary_key"] = lambda: self._primary_key(node)
            if kind == "seed":
                values = {key: value for key, value in values.items() if key not in _NOT_OF_SEEDS} | {"raw_code": ""}
        elif isinstance(node, DataTest) and node.generic:
            owner = self.owner(node.subject)
            is_model = isinstance(owner, Model)
            namespace, dot, name = node.generic.rpartition(".")
            values["raw_code"] = f"{{{{ {namespace}{dot}test_{name}(**_dbt_generic_test_kwargs) }}}}"
            values |= {"path": f"{table.name}.sql", "checksum": {"name": "none", "checksum": ""}}
            values |= {"test_metadata": self._test_metadata(node), "column_name": node.arguments.get("column_name")}
            values["attached_node"] = self.unique_id(owner) if owner and is_model else None
            if isinstance(owner, Model):
                values["file_key_name"] = f"{_resource_type(owner)}s.{_name(owner)}"
            elif owner:
                values["file_key_name"] = f"sources.{owner.source}"
        return values, lazy

    def _model_fields(self, model: Model) -> dict[str, Any]:
        entry = model.properties or Entry(model.place)
        found = {"time_spine": plain(entry.get("time_spine")), "deprecation_date": None}
        if given := entry.get("deprecation_date"):
            moment = datetime.fromisoformat(str(given))
            found["deprecation_date"] = (moment if moment.tzinfo else moment.astimezone()).isoformat()
        found |= {"version": model.version, "latest_version": model.latest_version, "defer_relation": None}
        found |= {"constraints": _constraints(entry), "batch": None}
        found["columns"] = {name: column_of(each) for name, each in model.columns.items()}
        if model.language == "python":
            found["language"] = "python"
        if model.config.get("materialized") != "ephemeral":
            found["relation_name"] = self._rendering.relation(model.target).render()
        if model.properties:
            packages = model.project.packages.values()
            package = next(p for p in packages if any(f.place.path == entry.place.path for _, f in p.properties))
            found["patch_path"] = f"{package.name}://{paths_of(package, entry.place, 'model')['original_file_path']}"
        return found

    def _primary_key(self, model: Model) -> list[str]:
        """From a constraint, or else from the tests, as dbt infers it."""
        owners: list[tuple[Any, list[str]]] = [(entry, [name]) for name, entry in model.columns.items()]
        owners.insert(0, (model.properties or {}, []))
        for entry, own in owners:
            for constraint in (each for each in entry.get("constraints") or () if each["type"] == "primary_key"):
                return own or list(constraint["columns"])
        live, tested = self._rendering.destination(), {"unique": set[str](), "not_null": set[str]()}
        for test in (each for each in (live.tests() if live else ()) if each.subject == model.target):
            name = str(test.generic).rpartition(".")[2].removesuffix("_combination_of_columns")
            columns = test.arguments.get("column_name") or test.arguments.get("combination_of_columns")
            tested.get(name, set()).update(as_list(columns))
        return sorted(tested["unique"] & tested["not_null"] or tested["unique"])

    def _calls(self, node: Node) -> Calls:
        """Until a node is run, they are still being found."""
        live = self._rendering.destination()
        return live.calls_of(node) if live else Calls()

    def _depends_on(self, node: Node) -> Record:
        tables = [*node.reads, *getattr(node, "hook_reads", ())] if self._rendering.destination() else []
        tables.sort(key=lambda table: isinstance(node, DataTest) and table == node.subject)  # dbt names that last
        parents = {"nodes": self.ids(tables)}
        return Record("depends_on", parents, lazy={"macros": lambda: list(self._calls(node).macros)})

    def ids(self, tables: Iterable[TableName]) -> list[str]:
        """Those of the nodes that have these tables, with sources first."""
        owners = sorted(filter(None, map(self.owner, tables)), key=lambda each: isinstance(each, Model))
        return list(dict.fromkeys(map(self.unique_id, owners)))
