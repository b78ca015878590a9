"""The materializations that replace everything, and keeping alive the views that read a replaced table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from asset_lib.models.build.contracts import contracted
from asset_lib.models.build.live_compiler import LiveCompiler
from asset_lib.models.build.model_build import ModelBuild, definition_of
from asset_lib.schema.description import TableName


def table(build: ModelBuild) -> None:
    """The `table` materialization, which seeds use too."""
    replace_table(build, contracted(build))


def view(build: ModelBuild) -> None:
    """The `view` materialization. It stores a table where a view is not possible."""
    select = contracted(build)
    if not build.can_be_view:
        build.state.kind = "table"
        return replace_table(build, select)
    with keeping_views(build, build.session.columns_of(select) if build.exists else {}):
        build.session.replace_view(build.name, select)
    build.report.action, build.report.changed = "built", True
    return None


def replace_table(build: ModelBuild, select: str) -> None:
    """Replaces the model's table with the select's rows."""
    with keeping_views(build, build.session.columns_of(select) if build.exists else {}):
        build.report.rows_loaded = build.report.rows_read = build.session.replace_table(build.name, select)
    build.report.action, build.report.changed = "built", True


@contextmanager
def keeping_views(build: ModelBuild, columns: Mapping[str, str]) -> Iterator[None]:
    """Around a change that leaves the model with `columns`. It fails rather than break a view."""
    session = build.session
    # DuckDB cannot list the columns of a view that someone has broken.
    before = session.columns(build.name) if build.exists and session.revive_view(build.name) else {}
    views = [] if before.items() <= columns.items() else session.views_on(build.name)
    yield
    while revived := [each for each in views if _revive(build, each)]:
        views = [each for each in views if each not in revived]
    # A view whose model has changed too may need other tables rebuilt first. Its own step will make it again.
    outdated = {
        model.name
        for each in views
        if (model := build.graph.names.model(each)) and (state := build.warehouse.state(each))
        if state.definition != definition_of(model)
    }
    for each in views:
        model = build.graph.names.model(each)
        is_step = model and model.target == each and model.name in build.graph.steps
        if not (model and is_step and outdated & {model.name, *build.graph.ancestors(model.name)}):
            lost = ", ".join(name for name in before if columns.get(name) != before[name])
            raise build.model.place.error(
                f"this would drop or retype {lost}, and break the view {each}. Nothing was changed. "
                "Change that view too, or drop it."
            )
    for each in views:
        session.at(each.dataset).drop_view(each.name)


def _revive(build: ModelBuild, name: TableName) -> bool:
    """As it was, or else as its model now has it."""
    session, model = build.session.at(name.dataset), build.graph.names.model(name)
    if session.revive_view(name.name):
        return True
    if not model or model.kind != "view" or model.target != name or model.dynamic:
        return False
    compiler = LiveCompiler(build.run, session)
    return session.revive_view(name.name, compiler.evaluated(model, compiler.text(model)))
