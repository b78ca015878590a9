"""The materializations that replace everything, and the care of the views that read what they replace."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from asset_lib.models.binding import Binding
from asset_lib.models.contracts import contracted
from asset_lib.models.job import Job, definition_of
from asset_lib.models.rendering import Rendering
from asset_lib.schema.description import TableName


def table(job: Job) -> None:
    replace_table(job, contracted(job))


def view(job: Job) -> None:
    select = contracted(job)
    if not job.can_be_view:
        job.state.kind = "table"
        return replace_table(job, select)
    with keeping_views(job, job.session.columns_of(select) if job.exists else {}):
        job.session.replace_view(job.name, select)
    job.report.action, job.report.changed = "built", True
    return None


def replace_table(job: Job, select: str) -> None:
    with keeping_views(job, job.session.columns_of(select) if job.exists else {}):
        job.report.rows_loaded = job.report.rows_read = job.session.replace_table(job.name, select)
    job.report.action, job.report.changed = "built", True


@contextmanager
def keeping_views(job: Job, columns: Mapping[str, str]) -> Iterator[None]:
    """Around a change that leaves the model with `columns`. It fails rather than break a view."""
    session = job.session
    # DuckDB cannot list the columns of a view that someone has broken.
    before = session.columns(job.name) if job.exists and session.revive_view(job.name) else {}
    views = [] if before.items() <= columns.items() else session.views_on(job.name)
    yield
    while revived := [each for each in views if _revive(job, each)]:
        views = [each for each in views if each not in revived]
    # A view whose model has changed too may need other tables rebuilt first. Its own step will make it again.
    outdated = {
        model.name
        for each in views
        if (model := job.graph.names.model(each)) and (state := job.store.state(each))
        if state.definition != definition_of(model)
    }
    for each in views:
        model = job.graph.names.model(each)
        is_step = model and model.target == each and model.name in job.graph.steps
        if not (model and is_step and outdated & {model.name, *job.graph.ancestors(model.name)}):
            lost = ", ".join(name for name in before if columns.get(name) != before[name])
            raise job.model.place.error(
                f"this would drop or retype {lost}, and break the view {each}. Nothing was changed. "
                "Change that view too, or drop it."
            )
    for each in views:
        session.at(each.dataset).drop_view(each.name)


def _revive(job: Job, name: TableName) -> bool:
    """As it was, or else as its model now has it."""
    session, model = job.session.at(name.dataset), job.graph.names.model(name)
    if session.revive_view(name.name):
        return True
    if not model or model.kind != "view" or model.target != name or model.dynamic:
        return False
    binding = Binding(job.graph, job.run, session)
    text = Rendering(job.graph.names, model, live=binding).text(model.code)
    return session.revive_view(name.name, binding.evaluated(model, text))
