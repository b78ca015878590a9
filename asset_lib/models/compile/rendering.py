"""One rendering of a node's templates: the names that they see, and what they asked for."""

from __future__ import annotations

import datetime
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn

from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.models.compile.adapter import Adapter, LiveDestination, Relation, Target
from asset_lib.models.compile.cross_database import cross_database_macros
from asset_lib.models.compile.names import Names
from asset_lib.models.project.files import Code, Entry, Place
from asset_lib.models.project.nodes import Model, Node
from asset_lib.models.project.templates import Macro, is_template, return_
from asset_lib.schema.description import TableName
from asset_lib.window import Window

_REQUIRED: Any = object()
_log = logging.getLogger("asset_lib")


def _fail(message: object) -> NoReturn:
    raise ConfigError(str(message))


_CONSTANTS = {
    "return": return_,
    "tojson": json.dumps,
    "fromjson": json.loads,
    "zip": zip,
    "set": set,
    "log": lambda msg, info=False: _log.log(logging.INFO if info else logging.DEBUG, "%s", msg) or "",  # type: ignore[func-returns-value]
    "print": lambda msg: _log.info("%s", msg) or "",  # type: ignore[func-returns-value]
    "exceptions": SimpleNamespace(raise_compiler_error=_fail, warn=lambda msg: _log.warning("%s", msg) or ""),  # type: ignore[func-returns-value]
    "modules": {
        "datetime": {name: getattr(datetime, name) for name in ("date", "datetime", "time", "timedelta")},
        "re": {name: getattr(re, name) for name in re.__all__},
    },
}
# The members of `Rendering` that templates see. Except for `in_window` and `window`, they mean what they do in dbt.
_METHODS = {"ref", "source", "var", "env_var", "doc", "is_incremental", "should_full_refresh", "in_window"}
_PROPERTIES = {"this", "config", "target", "adapter", "execute", "window", "run_started_at", "invocation_id", "model"}
_PROPERTIES |= {"builtins", "dbt", "run_query", "load_relation", "project_name"}
_GIVEN = _METHODS | _PROPERTIES


class Rendering:
    """The context of a node's templates. Without a `live` destination it finds settings and dependencies."""

    def __init__(
        self,
        names: Names,
        node: Node,
        *,
        live: LiveDestination | None = None,
        incremental: bool = False,
        window: Window | None = None,
        lenient: bool = False,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.names, self.node, self.live, self._project = names, node, live, node.project
        self._incremental, self._window, self._overrides = incremental, window, overrides or {}
        self.lenient = lenient
        """True while settings are being gathered: `ref` then accepts any name, as no model has a table yet."""
        self.settings: list[dict[str, Any]] = []
        self.reads: dict[TableName, str] = {}
        """Each table from `ref` and `source`, with the name that it was given by."""
        self.asked_incremental = self.asked_window = False
        self.adapter = Adapter(names.dialect, node, live, self.macro)
        self._bound: dict[Macro, Any] = {}

    def text(self, code: Code) -> str:
        """Renders a template."""
        return self._project.templates.text(code, _Scope(self, self.node.package.name))

    def value(self, given: Any, place: Place) -> Any:
        """Renders the text in a value from YAML."""
        if isinstance(given, Mapping):
            return {k: self.value(v, given.at(k) if isinstance(given, Entry) else place) for k, v in given.items()}
        if isinstance(given, list):
            return [self.value(each, place) for each in given]
        if not isinstance(given, str) or not is_template(given):
            return given
        return self._project.templates.value(Code(given, place), _Scope(self, self.node.package.name))

    def macro(self, name: str, *packages: str) -> Any:
        """The first of this name in `packages`, or else in the node's own and the root."""
        if name in (overridden := self._overrides.get("macros", {})):
            return lambda *args, **kwargs: overridden[name]
        for package in packages or (self.node.package.name, self._project.root.name):
            if package in self._project.packages and (macro := self._project.packages[package].macros.get(name)):
                if macro not in self._bound:
                    self._bound[macro] = self._project.templates.bind(macro, _Scope(self, macro.package))
                return self._bound[macro]
        return None

    def lookup(self, name: str, package: str) -> Any:
        """What a name means in a template of `package`. Raises `KeyError` if nothing."""
        if found := self.macro(name, self.node.package.name, self._project.root.name, package):
            return found
        if name in _GIVEN:
            return getattr(self, name)
        if name in self._project.packages:
            return _PackageMacros(self, name)
        for known in (_CONSTANTS, self._project.templates.globals, cross_database_macros(self.names.dialect)):
            if name in known:
                return known[name]
        raise KeyError(name)

    def ref(self, *names: str, **options: Any) -> Relation:
        if options:
            raise ConfigError("model versions, as in ref(..., version=), are not supported.")
        if not 1 <= len(names) <= 2:
            raise ConfigError("ref takes a model's name, or a package's and a model's.")
        if self.lenient:
            return Relation(TableName(self.names.dataset, names[-1]), self.names.dialect)
        table = self.names.ref(names[-1])
        if len(names) == 2 and (not (model := self.names.model(table)) or model.package.name != names[0]):
            raise ConfigError(f"the package {names[0]!r} has no model {names[1]!r}.")
        self.reads[table] = names[-1]
        return Relation(table, self.names.dialect)

    def source(self, source: str, name: str) -> Relation:
        if self.lenient:
            return Relation(TableName(source, name), self.names.dialect)
        table, database = self.names.source(source, name)
        self.reads[table] = name
        return Relation(table, self.names.dialect, database)

    def var(self, name: str, default: Any = _REQUIRED) -> Any:
        package, root = self.node.package, self._project.root.settings.child("vars")
        own = package.settings.child("vars")
        given = (self._overrides.get("vars", {}), self._project.variables)
        if found := next((layer for layer in given if name in layer), None):
            return found[name]
        for layer in (root.child(package.name), root, own.child(package.name), own):
            if name in layer:
                return self.value(layer[name], layer.at(name))
        if default is _REQUIRED:
            known = map(str, (*self._project.variables, *root, *own))
            raise ConfigError(f"the variable {name!r} is not set. {did_you_mean(name, known)}")
        return default

    def env_var(self, name: str, default: Any = _REQUIRED) -> Any:
        if name.startswith(("DBT_ENV_SECRET", "ASSET_LIB_SECRET")):
            raise ConfigError(f"{name} is a secret, and would show in the compiled SQL.")
        value = self._overrides.get("env_vars", {}).get(name, os.environ.get(name, default))
        return _fail(f"the environment variable {name} is not set.") if value is _REQUIRED else value

    def doc(self, *names: str) -> str:
        packages = [self.node.package, *self._project.packages.values()]
        for package in (each for each in packages if names[:-1] in ((), (each.name,))):
            if names[-1] in package.docs:
                return package.docs[names[-1]]
        known = {name for package in packages for name in package.docs}
        raise ConfigError(f"there is no docs block {names[-1]!r}. {did_you_mean(names[-1], known)}")

    def is_incremental(self) -> bool:
        self.asked_incremental = True
        return self._incremental

    def should_full_refresh(self) -> bool:
        return bool(self.node.config.get("full_refresh", self.live and self.live.run.full_refresh))

    def in_window(self, column: str) -> str:
        """SQL that limits a time or number column to the run's window, so that other rows can be skipped."""
        window, tests = self.window, []
        for test, name in ((">=", "start"), ("<", "end")):
            bound = getattr(self._window, name, None)
            if isinstance(bound, datetime.datetime) and bound.utcoffset():
                # A date counts in the window's time zone. The first comparison is the one that can skip rows.
                local = bound.replace(tzinfo=datetime.UTC)
                moments = ((min if name == "start" else max)(bound, local), local, bound)
                wide, day, moment = (f"timestamptz '{each.isoformat()}'" for each in moments)
                exact = f"case when length(cast({column} as text)) = 10 then {day} else {moment} end"
                tests += [f"{column} {test} {wide}", f"{column} {test} {exact}"]
            elif bound is not None:
                tests.append(f"{column} {test} {getattr(window, name)}")
        return f"({' and '.join(tests) or 'true'})"

    @property
    def window(self) -> SimpleNamespace:
        """The window's `start` and `end` as SQL. An open end is infinite."""
        if not self.lenient and "partition_by" not in self.node.config:
            raise ConfigError("only a model with partition_by has a window.")
        self.asked_window = True
        ends = {"start": "timestamptz '-infinity'", "end": "timestamptz 'infinity'"}
        given = {name: bound for name in ends if self._window and (bound := getattr(self._window, name)) is not None}
        for name, bound in given.items():
            ends[name] = f"timestamptz '{bound.isoformat()}'" if isinstance(bound, datetime.date) else f"({bound})"
        return SimpleNamespace(**ends, has_start="start" in given, has_end="end" in given)

    @property
    def this(self) -> Relation:
        node = self.node
        table = node.target if isinstance(node, Model) else TableName(self.names.dataset, node.name)
        return Relation(table, self.names.dialect)

    @property
    def config(self) -> _Settings:
        return _Settings(self)

    @property
    def model(self) -> dict[str, Any]:
        node, table = self.node, self.this
        kind = node.kind if isinstance(node, Model) else "test"
        return {
            "name": node.ref if isinstance(node, Model) else node.name,
            "alias": table.name,
            "schema": table.schema,
            "config": node.config,
            "package_name": node.package.name,
            "resource_type": kind if kind in ("seed", "snapshot", "test") else "model",
        }

    @cached_property
    def target(self) -> Target:
        return Target(self.names, self._project, at_home=self.lenient)

    @property
    def dynamic(self) -> bool:
        """Whether the text depends on what the destination holds."""
        return self.adapter.was_asked

    @property
    def run_query(self) -> Any:
        return self.adapter.run_query

    @property
    def load_relation(self) -> Any:
        return lambda relation: self.adapter.get_relation(schema=relation.schema, identifier=relation.name)

    @property
    def execute(self) -> bool:
        self.adapter.was_asked = True
        return self.live is not None

    @cached_property
    def run_started_at(self) -> datetime.datetime:
        return self.live.run.started_at if self.live else datetime.datetime.now(datetime.UTC)

    @property
    def invocation_id(self) -> str:
        return (self.live and self.live.run.run_id) or self.run_started_at.isoformat()

    @property
    def project_name(self) -> str:
        return self._project.root.name

    @property
    def builtins(self) -> dict[str, Any]:
        return {"ref": self.ref, "source": self.source, "config": self.config}

    @property
    def dbt(self) -> dict[str, Any]:
        root = self._project.root.name
        return {
            name: self.macro(f"{self.target.type}__{name}", root) or self.macro(f"default__{name}", root) or given
            for name, given in cross_database_macros(self.names.dialect).items()
        }


class _Scope(Mapping[str, Any]):
    """Looks names up as templates ask for them, so that a rendering pays only for those it uses."""

    def __init__(self, rendering: Rendering, package: str) -> None:
        self._rendering, self._package = rendering, package

    def __getitem__(self, name: str) -> Any:
        return self._rendering.lookup(name, self._package)

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return True


class _PackageMacros:
    def __init__(self, rendering: Rendering, package: str) -> None:
        self._rendering, self._package = rendering, package

    def __getitem__(self, name: str) -> Any:
        rendering, full_name = self._rendering, f"{self._package}.{name}"
        if found := rendering.macro(full_name) or rendering.macro(name, self._package):
            return found
        known = rendering.node.project.packages[self._package].macros
        raise ConfigError(f"there is no macro {full_name}. {did_you_mean(name, known)}")


class _Settings:
    """`config(...)` and `config.get(...)`."""

    def __init__(self, rendering: Rendering) -> None:
        self._rendering = rendering

    def __call__(self, given: Mapping[str, Any] | None = None, /, **settings: Any) -> str:
        self._rendering.settings.append({**(given or {}), **settings})
        return ""

    def get(self, name: str, default: Any = None) -> Any:
        return self._rendering.node.config.get(name, default)

    def meta_get(self, name: str, default: Any = None) -> Any:
        return self.get("meta", {}).get(name, default)

    def require(self, name: str) -> Any:
        if name not in self._rendering.node.config and not self._rendering.lenient:
            raise ConfigError(f"the setting {name!r} is required here.")
        return self.get(name)
