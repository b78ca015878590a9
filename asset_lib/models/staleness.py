"""Decides whether a model must be built. It is skipped only if our records and the destination's evidence agree."""

from __future__ import annotations

from dataclasses import replace

from asset_lib.models.config import HOOKS
from asset_lib.models.hidden_inputs import hook_inputs, is_behind
from asset_lib.models.job import Job
from asset_lib.models.rendering import Rendering
from asset_lib.models.state import IdUse, ModelState, digest, next_version
from asset_lib.schema.description import TableName
from asset_lib.state.catalog import LOADS

_REMEMBERED_WINDOWS = _REMEMBERED_RUNS = 1000


class Staleness:
    """Making one fills in `job.state`. It looks at the inputs before the build reads them, so no change slips by."""

    def __init__(self, job: Job) -> None:
        self._job, model, state, before = job, job.model, job.state, job.previous
        self._is_view = False
        keyed = job.config.get("unique_key") and job.config.get("incremental_strategy") != "append"
        self._appends = model.kind == "incremental" and not keyed and "partition_by" not in job.config
        # Such a build can be repeated freely, and costs less than a scan of a large table.
        self._only_small = model.kind == "incremental" and bool(keyed or job.window)
        # A pre-hook may make what a template or a view looks at, so these cannot be judged before it has run.
        looks_ahead = model.dynamic or model.kind == "view"
        self._is_known = model.language != "python" and not (looks_ahead and "pre_hook" in job.config)
        self._work = self._work_of(job.sql) if self._is_known else ""
        if self._is_known:
            self._look_at_inputs()
        state.checksum_method = job.evidence.checksums.method()
        self._comparable = bool(before and before.checksum_method == state.checksum_method)
        self._same_versions = bool(before and state.inputs and before.inputs == state.inputs and not job.refresh)
        if before and before.contents and before.kind == state.kind and self._comparable and not job.refresh:
            job.edited = self._follows_own_table() and self._contents() != before.contents
        elif before and not job.refresh:
            job.edited = None
        self._rows_before = ""

    def _look_at_inputs(self) -> None:
        job, state, binding, hooks = self._job, self._job.state, self._job.binding, self._hooks()
        reads = [each for each in binding.reads if each != job.model.target]
        unknown = {name for query in binding.queries for name in query.functions}
        steady = not any(query.volatile for query in binding.queries)
        steady = steady and (not unknown or job.session.builtin_functions(unknown) == unknown)
        functions = job.evidence.of_functions([*(query.text for query in binding.queries), *hooks]) if steady else ""
        state.reads, state.id_use = [list(each) for each in reads] if functions else None, IdUse.of(binding.queries)
        if job.model.kind == "view" and job.can_be_view:
            # Its rows follow its inputs. Its columns do not, where it has a star.
            state.inputs = digest(job.definition, state.reads, job.session.columns_of(job.select))
            state.evidence, self._is_view = functions or "none needed", True
            return
        if job.model.kind == "view":
            state.kind = "table"
        if not functions or (hooked := hook_inputs(job, hooks)) is None:
            return
        inputs: list[tuple[TableName, int]] = [(each, state.id_use) for each in reads]
        inputs += [(each, IdUse.BY_STAR) for each in hooked]
        if None in (versions := [job.store.version(*each) for each in inputs]):
            return
        state.inputs = digest(job.definition, [query.text for query in binding.queries[1:]], reads, versions)
        # A needless build of this kind would repeat rows, so that a rewrite of equal rows must not count.
        by_value = self._appends and not self._reads_itself()
        if tables := job.evidence.of_inputs(inputs, by_value=by_value, only_small=self._only_small):
            state.evidence = digest(tables, functions)

    def _reads_itself(self) -> bool:
        model, names = self._job.model, self._job.graph.names
        return any(names.resolve(each, model) == model.target for query in model.queries for each in query.mentions)

    def _follows_own_table(self) -> bool:
        job = self._job
        if job.model.kind == "streaming_table":
            return not job.config.get("ignore_changes") and job.model.target not in job.graph.hand_written
        return bool(job.state.evidence) and not self._appends  # appending again would mend nothing

    def _contents(self, *, by_value: bool = False) -> str:
        job = self._job
        if job.state.kind == "view":
            return job.evidence.of_view(job.model.target)
        by_value |= job.model.kind == "streaming_table"
        return job.evidence.of_table(job.model.target, by_value=by_value, only_small=self._only_small)

    def _same_inputs(self) -> bool:
        job, before = self._job, self._job.previous
        if not before or not self._same_versions:
            return False
        if self._appends and not self._comparable:
            return True  # the versions are all there is to go by, and a needless build would repeat rows
        same_table = job.edited is False or not self._follows_own_table()
        return bool(job.state.evidence) and job.state.evidence == before.evidence and same_table

    def unchanged_state(self) -> ModelState | None:
        """The state to keep if nothing needs building."""
        job, state, before = self._job, self._job.state, self._job.previous
        if not before:
            return None
        is_done = self._work in before.done
        if is_done and self._same_inputs() and not (is_behind(job) and not self._has_run()):
            if self._comparable or not state.evidence:
                return before
            return replace(before, evidence=state.evidence, checksum_method=state.checksum_method)
        # With no key and no window, only the run's id can tell that these rows were appended already.
        if self._appends and job.is_incremental and not (before.inputs and state.evidence) and self._has_run():
            return before
        if is_done and self._same_versions and state.evidence and not (self._is_view and self._comparable):
            self._rows_before = self._contents(by_value=True)
        return None

    def _has_run(self) -> bool:
        job, run = self._job, self._job.run
        if not run.run_id or not job.previous:
            return False
        if self._run_key() in job.previous.runs:
            return True
        catalog = job.store.catalog(job.model.target.dataset)  # which may reach further back
        same = catalog.where(pipeline=run.pipeline.name, resource=job.model.name, run_id=run.run_id)
        return bool(catalog.select(LOADS, ["load_id"], same))

    def _run_key(self) -> str:
        return digest(self._job.run.pipeline.name, self._job.run.run_id)[:16]

    def note_build(self) -> None:
        """Completes `job.state` after a build and its hooks."""
        job, model, state, before = self._job, self._job.model, self._job.state, self._job.previous
        if self._rows_before:  # only the evidence asked for this build, and may have been wrong
            job.report.changed = self._contents(by_value=True) != self._rows_before
        last_version = before.data_version if before else ""
        state.data_version = next_version(last_version) if job.report.changed else last_version
        if model.kind == "incremental" and not job.is_incremental and self._is_known and not model.dynamic:
            # The next run will render the other branch, which has nothing to add to a full build.
            state.done.append(self._work_of(job.binding.select(model, job.render(incremental=True))))
        # Other windows stay as they were built. Any other work replaces what came before it.
        if before and job.window and not model.dynamic and self._same_inputs():
            state.done += before.done[-_REMEMBERED_WINDOWS:]
        state.done.append(self._work)
        if self._follows_own_table() or state.kind == "view":
            job.store.note_table(model.target)
            state.contents = self._contents()
        if model.kind == "incremental" and (self._appends or self._reads_itself()):
            runs = [*(before.runs if before else ()), *([self._run_key()] if job.run.run_id else ())]
            state.runs = list(dict.fromkeys(runs))[-_REMEMBERED_RUNS:]

    def _work_of(self, sql: str) -> str:
        return digest(sql, self._hooks(), str(self._job.window))

    def _hooks(self) -> list[str]:
        job = self._job
        outline = Rendering(job.graph.names, job.model, window=job.window)  # which runs no query of a hook's macros
        return [outline.text(hook) for key in HOOKS for hook in job.config.get(key, ())]
