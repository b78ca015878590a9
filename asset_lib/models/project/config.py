"""A model's or test's settings: merged from the project file, its YAML and `config()`, then checked."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from asset_lib.errors import did_you_mean
from asset_lib.models.project.files import Code, Entry, Place, as_list

HOOKS = ("pre_hook", "post_hook")
HISTORIES = ("snapshot", "scd2")
_INERT = {"meta", "docs", "group", "access", "persist_docs", "event_time", "description", "unlogged", "fast"}
_COMMON = {"materialized", "enabled", "tags", "schema", "alias", "contract", "indexes", "full_refresh", *HOOKS, *_INERT}
SETTINGS = {
    "view": set(),
    "table": set(),
    "ephemeral": set(),
    "operation": set(),
    "incremental": {"unique_key", "incremental_strategy", "on_schema_change", "partition_by", "version"}
    | {"ignore_deletes", "ignore_changes"},
    "streaming_table": {"stream", "unique_key", "version", "on_schema_change", "ignore_deletes", "ignore_changes"},
    "materialized_view": set(),
    "scd2": {"unique_key", "version"},
    "snapshot": {"unique_key", "strategy", "updated_at", "check_cols", "hard_deletes", "invalidate_hard_deletes"}
    | {"target_schema", "snapshot_meta_column_names"},
    "seed": {"column_types", "delimiter", "quote_columns"},
}
"""Each materialization, with the settings that only it reads."""
_TEST_SETTINGS = {"enabled", "tags", "severity", "where", "warn_if", "error_if", "fail_calc", "limit"}
TEST_SETTINGS = _TEST_SETTINGS | {"store_failures", "store_failures_as", "schema", "alias", *_INERT}
_MERGED = {"meta", "column_types", "contract", "freshness"}
_MAPPINGS = {*_MERGED, *HOOKS, "docs", "persist_docs", "grants", "quoting", "snapshot_meta_column_names"}
_CHOICES = {
    "incremental_strategy": ("append", "delete+insert", "merge"),
    "on_schema_change": ("ignore", "fail", "append_new_columns", "sync_all_columns"),
    "strategy": ("timestamp", "check"),
    "hard_deletes": ("ignore", "invalidate"),
    "severity": ("warn", "error"),
}
_NAMES = {"materialized", "schema", "alias", "partition_by", "version", "updated_at", "target_schema", "delimiter"}
_NAMES |= {"stream", "where", "warn_if", "error_if", "fail_calc"}
_FLAGS = {"ignore_deletes", "ignore_changes", "enabled", "full_refresh", "invalidate_hard_deletes", "quote_columns"}
SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to")
_INSTEAD = {
    "microbatch": "Use partition_by, which takes the host's window.",
    "grants": "Grant in a post_hook.",
    "sql_header": "Use a pre_hook.",
    "database": "Models are built in the pipeline's destination.",
    "target_database": "Models are built in the pipeline's destination.",
    "incremental_predicates": "Filter in the select.",
}


class Config(dict[str, Any]):
    """A node's settings, each with the place where it was written."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._places: dict[str, Place] = {}

    def at(self, key: str) -> Place:
        """Where a setting was written."""
        return self._places.get(key, self.place)

    def absorb(self, layer: Mapping[str, Any], place: Place, render: Callable[[Any, Place], Any] | None = None) -> None:
        """Merges in a layer of settings. A later layer wins, but tags and hooks add up."""
        for written, value in layer.items():
            key = str(written).lstrip("+").replace("-hook", "_hook")
            where = self._places[key] = layer.at(written) if isinstance(layer, Entry) else place
            if key in HOOKS:
                self[key] = [*self.get(key, ()), *hooks(value, where)]
                continue
            value = render(value, where) if render else value
            if key == "tags":
                self[key] = list(dict.fromkeys([*self.get(key, ()), *map(str, as_list(value))]))
            elif key in _MERGED and isinstance(value, Mapping):
                self[key] = {**self.get(key, {}), **_checked(key, value, where)}
            elif value is None or value == {}:
                self.pop(key, None)
            else:
                self[key] = _checked(key, value, where)

    def check_model(self) -> None:
        """Refuses settings that are unknown, or that contradict each other."""
        kind = self["materialized"]
        if kind not in SETTINGS:
            raise self.at("materialized").error(
                f"the materialization {kind!r} is not supported. {did_you_mean(kind, SETTINGS)}"
            )
        # As in dbt, a folder's settings for incremental models pass over its views.
        self.only(_COMMON.union(*SETTINGS.values()))
        for broken, key, problem in self._rules(kind):
            if broken:
                raise self.at(key).error(problem)

    def only(self, known: set[str]) -> None:
        """Refuses any setting that is not `known`."""
        if unknown := self.keys() - known:
            key = min(unknown)
            advice = _INSTEAD.get(key) or f"Keep values of your own under meta. {did_you_mean(key, known)}"
            raise self.at(key).error(f"the setting {key!r} is not supported. {advice}")

    def _rules(self, kind: str) -> Iterator[tuple[object, str, str]]:
        keyed, strategy = bool(self.get("unique_key")), self.get("incremental_strategy")
        for key in ("partition_by", "version"):
            yield key in self and key not in SETTINGS[kind], key, f"{key} has no meaning in a {kind} model."
        yield kind in HISTORIES and not keyed, "materialized", f"a {kind} needs a unique_key."
        yield "version" in self and not keyed, "version", "version picks between rows of one key: add a unique_key."
        yield (
            strategy == "append" and ("partition_by" in self or "version" in self),
            "incremental_strategy",
            "append cannot be combined with partition_by or version.",
        )
        yield (
            self.get("strategy") == "timestamp" and "updated_at" not in self,
            "strategy",
            "the timestamp strategy needs updated_at.",
        )
        yield (
            kind == "ephemeral" and self.get("contract", {}).get("enforced"),
            "contract",
            "an ephemeral model has no table to hold a contract.",
        )
        for key in ("ignore_deletes", "ignore_changes") if kind == "incremental" else ():
            yield key in self and "partition_by" not in self, key, f"{key} needs partition_by."
        yield len(self.get("delimiter", ",")) != 1, "delimiter", "delimiter is one character."


def _checked(key: str, value: Any, place: Place) -> Any:
    if key in _CHOICES and (value := str(value).lower()) not in _CHOICES[key]:
        advice = _INSTEAD.get(value) or did_you_mean(value, _CHOICES[key])
        raise place.error(f"{key} {value!r} is not supported. {advice}")
    if key in _FLAGS and not isinstance(value := {"true": True, "false": False}.get(str(value).lower(), value), bool):
        raise place.error(f"{key} is true or false, not {value!r}.")
    if key in _NAMES and not (isinstance(value, str) and value):
        raise place.error(f"{key} takes text, not {value!r}.")
    if key in (*_MERGED, "snapshot_meta_column_names") and not isinstance(value, Mapping):
        raise place.error(f"{key} takes a mapping, not {value!r}.")
    if key in ("column_types", "snapshot_meta_column_names"):
        for name, given in value.items():
            if key != "column_types" and name not in (*SNAPSHOT_COLUMNS, "dbt_is_deleted"):
                raise place.error(f"a snapshot has no column {name!r}. {did_you_mean(str(name), SNAPSHOT_COLUMNS)}")
            if not isinstance(given, str) and (given is not None or key == "column_types"):
                raise place.error(f"{key} takes text for {name}, not {given!r}.")
    if key in ("unique_key", "check_cols") and not all(isinstance(each, str) and each for each in as_list(value)):
        raise place.error(f"{key} takes a column or a list of columns, not {value!r}.")
    if key == "indexes" and not all(isinstance(each, Mapping) and each.get("columns") for each in as_list(value)):
        raise place.error("indexes takes a list, such as [{'columns': ['id'], 'unique': true}].")
    if key == "limit" and not re.fullmatch(r"\d+", str(value)):
        raise place.error(f"limit is a whole number, not {value!r}.")
    return value


def hooks(value: Any, place: Place) -> Iterator[Code]:
    """The SQL of a `pre_hook` or `post_hook` setting."""
    for hook in as_list(value):
        if isinstance(hook, Mapping) and not hook.get("transaction", True):
            raise place.error("a hook outside the transaction (transaction: false) is not supported.")
        text = hook.get("sql") if isinstance(hook, Mapping) else hook
        if not isinstance(text, str):
            raise place.error(f"a hook is SQL text, not {hook!r}.")
        yield Code(text, place)


def folder_layers(tree: Entry, path: Sequence[str]) -> Iterator[Entry]:
    """The settings that `dbt_project.yml` gives along a path of package, folders and name, outermost first."""
    folders = {k for k, v in tree.items() if isinstance(v, Entry | None) and str(k).replace("-", "_") not in _MAPPINGS}
    yield tree.subset(key for key in tree if str(key).startswith("+") or key not in folders)
    if path and isinstance(tree.get(path[0]), Entry):
        yield from folder_layers(tree[path[0]], path[1:])
