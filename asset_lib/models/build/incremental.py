"""Incremental models: the loader's replace and merge, over the rows of a select."""

from __future__ import annotations

from asset_lib.errors import DataError
from asset_lib.models.build.contracts import contracted
from asset_lib.models.build.model_build import ModelBuild
from asset_lib.models.build.staging import column_sql, report_write, require_keys, staged_write
from asset_lib.models.build.tables import replace_table
from asset_lib.models.build.windows import window_column, window_condition
from asset_lib.write.merge import merge
from asset_lib.write.model_write import ModelWrite
from asset_lib.write.replace import replace


def incremental(build: ModelBuild) -> None:
    """Appends the select's rows, merges them by key, or replaces a window with them."""
    config, session = build.config, build.session
    select = contracted(build)
    versioned_by = next((key for key in ("version", "partition_by") if key in config), None)
    one_per_key = config.get("unique_key") and (versioned_by or config.get("incremental_strategy") == "merge")
    starts_empty = not build.keeps_rows or (build.model.by_period and not build.window)
    if starts_empty and not one_per_key and not build.window:
        return replace_table(build, select)
    rows, scope = _window_rows(build, select) if build.window else session.scratch(select), ""
    if starts_empty:
        replace_table(build, f"select * from {rows} where false")
    default = "ignore" if build.model.project.root.is_dbt else "append_new_columns"
    write = staged_write(build, rows, config.get("on_schema_change", default))
    if build.window:
        scope = window_condition(session, build.model, write.root.columns, build.window)
        session.index(build.name, [window_column(build.model, write.root.columns)])
    if one_per_key:
        if versioned_by:
            write.version = column_sql(build, config[versioned_by], write.root.columns, versioned_by)
        require_keys(build, write, write.version)
    if scope:
        replace(write, scope)
    elif one_per_key:
        merge(write)
    elif write.key and config.get("incremental_strategy") != "append":
        scope, write.key = _arriving_keys(write), []
        replace(write, scope)
    else:
        write.insert()
    return report_write(build, write)


def _arriving_keys(write: ModelWrite) -> str:
    """The stored rows whose key arrives. Null is a key like any other, or each run would add its rows again."""
    keys = [part.sql for part in write.key]
    has_null = " or ".join(f"{part.sql} is null" for part in write.key)
    if write.session.value(f"select 1 from {write.staged()} where {has_null} limit 1"):
        keys = [write.session.digest.format(", ".join(keys))]
    return write.session.among(keys, keys, f"from {write.staged()}")


def _window_rows(build: ModelBuild, select: str) -> str:
    assert build.window
    session, along = build.session, build.config["partition_by"]
    columns = session.columns_of(select)
    inside = window_condition(session, build.model, columns, build.window)
    column = session.quote(window_column(build.model, columns))
    # A select that picks its own input by the window must agree with it, or a period would be stored in part.
    wanted = "true" if build.asked_window else f"{inside} or {column} is null"
    rows = session.scratch(f"select * from ({select}) s where {wanted}")
    least = session.cast(f"min({column})", "text")
    ((strays, example),) = session.fetch(f"select count(*), {least} from {rows} where not coalesce({inside}, false)")
    if strays:
        problem = f"outside the window {build.window}, such as {example}" if example else "null, so in no window"
        raise DataError(
            f"{build.model.place.path}: in {strays} of its rows, {along} is {problem}. Nothing was written. "
            "Filter those rows out, or run windows that match the model's periods."
        )
    return rows
