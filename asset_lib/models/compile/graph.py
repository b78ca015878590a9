"""Joins a pipeline's resources, models and tests into one graph of steps. It touches no destination."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, product

from asset_lib.definitions.environment import Environment
from asset_lib.errors import ConfigError
from asset_lib.load.run import PipelineContext
from asset_lib.models.compile.data_tests import FRESHNESS, define_tests
from asset_lib.models.compile.dataform import add_actions
from asset_lib.models.compile.definitions import Definitions
from asset_lib.models.compile.dependencies import Dependencies
from asset_lib.models.compile.lineage import Lineage
from asset_lib.models.compile.names import Names
from asset_lib.models.compile.sources import add_sources
from asset_lib.models.compile.walk import reachable
from asset_lib.models.project.config import Config, hooks
from asset_lib.models.project.files import Code
from asset_lib.models.project.nodes import CHECKS_ONLY, DataTest, Model, Node, Source
from asset_lib.models.project.packages import Project
from asset_lib.models.project.problems import Problems
from asset_lib.models.project.settings import LATE_ROWS
from asset_lib.schema.description import CheckInfo, ColumnInfo, Step, TableInfo, TableName

_LATE_ROWS_CHECK = CheckInfo(LATE_ROWS, "No period's input has changed since it was built.", blocking=False)


class Graph:
    """A pipeline's steps, what each needs, and the tests that run with each."""

    def __init__(self, pipeline: PipelineContext, projects: Sequence[Project], environment: Environment | None) -> None:
        self.projects = projects
        self.names = names = Names(pipeline, environment)
        problems = Problems()
        assertions = [test for project in projects for test in add_actions(names, project, problems)]
        definitions = [Definitions(names, project, problems) for project in projects]
        for each in definitions:
            add_sources(each, each.add_models())
        defined = [test for each in definitions for test in define_tests(each)]
        dependencies = Dependencies(names, problems)
        for model in names.models.values():
            dependencies.of_model(model)
        tests = [test for test in (*defined, *assertions) if dependencies.of_test(test)]
        problems.refuse()
        self.ordered = self._ordered()
        """The models, ephemeral ones included, each after those it reads."""
        self.steps = {model.name: model for model in self.ordered if model.kind != "ephemeral"}
        self._inputs: dict[Node, list[TableName]] = {}
        for model in self.ordered:  # in this order, so that a long chain of ephemeral models does not recurse
            self.inputs(model)
        for node in (*self.ordered, *tests):
            self._inherit_failure(node)
        self.parents: dict[str, list[str]] = {name: [] for name in names.resources}
        """By step: those whose tables it reads."""
        self.parents |= {name: self._writers(self.inputs(model), but=name) for name, model in self.steps.items()}
        self.needs = {name: list(parents) for name, parents in self.parents.items()}
        """By step: its parents, and the steps whose tables its tests read."""
        self._wait_for_seeds()
        self.tests: dict[str, list[DataTest]] = {}
        for test in tests:
            self._attach(test)
        self._add_run_hooks(dependencies)
        problems.refuse()
        self.hand_written = dependencies.hand_written

    def __deepcopy__(self, memo: object) -> Graph:
        return self

    def _ordered(self) -> list[Model]:
        def read_by(model: Model) -> dict[Model, str]:
            reads = model.hook_reads | model.reads
            return {found: str(place) for table, place in reads.items() if (found := self.names.model(table))}

        edges = {model: read_by(model) for model in self.names.models.values()}
        try:
            return list(TopologicalSorter(edges).static_order())
        except CycleError as error:
            steps = [f"{edges[a][b]}: {a.ref} reads {b.ref}" for a, b in pairwise(reversed(error.args[1]))]
            raise ConfigError("These models form a cycle:\n" + "\n".join(steps)) from None

    def _inherit_failure(self, node: Node) -> None:
        """An ephemeral model is no step, so those that read it fail in its place."""
        for model in filter(None, map(self.names.model, node.reads)):
            if model.kind == "ephemeral" and model.failure:
                node.failure = node.failure or model.failure

    def _wait_for_seeds(self) -> None:
        """A template that asks the destination may look for any source, and so may an ephemeral model's."""
        asking: set[Model | None] = set()
        for model in self.ordered:
            inlined = [each for each in map(self.names.model, model.reads) if each and each.kind == "ephemeral"]
            if model.dynamic or asking.intersection(inlined):
                asking.add(model)
        for needs in (
            self.needs[name] for name, model in self.steps.items() if model in asking and model.kind != "seed"
        ):
            needs += [seed.name for seed in self.names.seeded_sources if seed.name not in needs]

    def inputs(self, node: Node) -> list[TableName]:
        """What it reads, looking through ephemeral models."""
        if node not in self._inputs:
            found: dict[TableName, None] = {}
            for table in [*node.reads, *(node.hook_reads if isinstance(node, Model) else ())]:
                model = self.names.model(table)
                found |= dict.fromkeys(self.inputs(model) if model and model.kind == "ephemeral" else [table])
            self._inputs[node] = list(found)
        return list(self._inputs[node])

    def _writers(self, tables: Iterable[TableName], but: str = "") -> list[str]:
        found = []
        for table in tables:
            model = self.names.model(table)
            found += [model.name] if model else self.names.loaders(table)
        return [name for name in dict.fromkeys(found) if name != but]

    def ancestors(self, step: str) -> set[str]:
        """All the steps that must finish before this one."""
        return set(reachable(self.needs[step], self.needs.__getitem__))

    def _attach(self, test: DataTest) -> None:
        """A test runs with the step that it tests, or with a later one whose table it reads too."""
        if test.step:
            self.tests[test.step] = [test]
            return
        tables = self.inputs(test)
        if test.subject and not self._writers([test.subject]):
            self._source_step(test.subject, test)
        own = [str(test.subject)] if test.subject and str(test.subject) in self.needs else []
        steps = list(dict.fromkeys([*own, *self._writers(tables)])) or [self._add_step(test.name, "test", test).name]
        if len(tables) > 1:
            owner = next(name for name in (steps if test.subject else reversed(steps)) if self._can_follow(name, steps))
            self.needs[owner] += [name for name in steps if name != owner and name not in self.needs[owner]]
            steps = [owner]
        taken = {each.name for step in steps for each in self.tests.get(step, ())}
        taken |= {LATE_ROWS for step in steps if step in self.steps and self.steps[step].by_period}
        spellings = (test.name, *(f"{test.name}_{number}" for number in range(2, len(taken) + 2)))
        test.name = next(name for name in spellings if name not in taken)
        for step in steps:
            self.tests.setdefault(step, []).append(test)

    def _can_follow(self, step: str, others: Iterable[str]) -> bool:
        return not any(step in self.ancestors(each) for each in others if each != step and each not in self.needs[step])

    @cached_property
    def _readers(self) -> dict[TableName, list[str]]:
        found: dict[TableName, list[str]] = {}
        for model in (each for each in self.ordered if each.kind != "ephemeral"):
            for table in self.inputs(model):
                found.setdefault(table, []).append(model.name)
        return found

    def _source_step(self, table: TableName, test: DataTest) -> None:
        """A table made elsewhere gets a step for its tests, which its readers wait for."""
        if str(table) in self.steps:
            return
        step = self._add_step(str(table), "source", test)
        step.reads[table] = test.place
        for name in self._readers.get(table, ()):
            self.parents[name].append(step.name)
            self.needs[name].append(step.name)

    def _add_step(self, name: str, kind: str, like: Node) -> Model:
        if name in self.needs:
            raise like.place.error(f"another asset is named {name!r}.")
        config = Config(like.place)
        config["materialized"] = kind
        home = TableName(self.names.dataset, name)
        target = TableName(self.names.in_environment(home.dataset), name)
        step = self.steps[name] = Model(
            name, like.project, like.package, Code("", like.place), config, name, "", home, target
        )
        self.parents[name], self.needs[name] = [], []
        return step

    def _add_run_hooks(self, dependencies: Dependencies) -> None:
        """A host runs each step on its own, so `on-run-start` and `on-run-end` are steps too."""
        built = [name for name, model in self.steps.items() if model.kind not in CHECKS_ONLY]
        packages = [(project, package) for project in self.projects for package in project.packages.values()]
        for (project, package), key in product(packages, ("on-run-start", "on-run-end")):
            if not package.settings.get(key):
                continue
            place = package.settings.at(key)
            name = key.replace("-", "_") + (f"_{package.name}" if package is not self.projects[0].root else "")
            step = self._add_step(name, "operation", Node(name, project, package, Code("", place), Config(place)))
            step.config["pre_hook"] = list(hooks(package.settings[key], place))
            for code in step.config["pre_hook"]:
                dependencies.of_run_hook(step, code)
            for earlier, later in ((name, each) if key == "on-run-start" else (each, name) for each in built):
                self.parents[later].append(earlier)
                self.needs[later].append(earlier)

    def tags(self, step: str) -> tuple[str, ...]:
        """A model's own tags, or for a loaded table those of its sources."""
        if step in self.steps and self.steps[step].kind != "source":
            return self.steps[step].tags
        return tuple(dict.fromkeys(tag for each in self._sources.get(step, ()) for tag in each.config.get("tags", ())))

    @cached_property
    def _sources(self) -> dict[str, list[Source]]:
        """By the steps that load or test them."""
        found: dict[str, list[Source]] = {}
        for source in self.names.sources.values():
            for step in (str(source.table), *self.names.loaders(source.table)):
                found.setdefault(step, []).append(source)
        return found

    @cached_property
    def lineage(self) -> Lineage:
        """Column lineage, worked out on first use."""
        return Lineage(self.names, self.ordered)

    def step(self, model: Model) -> Step:
        """Describes a model to a host."""
        tables = [TableInfo(*model.target, self.lineage.columns(model))] if model.has_table else []
        return Step(
            model.name,
            tuple(tables),
            model.description,
            (_LATE_ROWS_CHECK,) if model.by_period else (),
            windowed=model.by_period,
            kind=model.kind,
            upstream=tuple(t for t in self.inputs(model) if not (made := self.names.model(t)) or made.has_table),
            path=model.place.path,
        )

    def completed(self, step: Step) -> Step:
        """Adds what the project says about a step: its place in the graph, its tests and its descriptions."""
        checks = [
            CheckInfo(test.name, test.description or _summary(test), test.blocking, tuple(self.inputs(test)))
            for test in self.tests.get(step.name, ())
        ]
        tables, description = list(step.tables), step.description
        for source in self._sources.get(step.name, ()) if step.kind == "resource" else ():
            for place, table in enumerate(tables):
                if (table.dataset, table.name) == source.table:
                    texts = {name: entry["description"] for name, entry in source.columns.items()}
                    columns = [replace(c, description=c.description or texts.get(c.name)) for c in table.columns]
                    tables[place] = replace(table, columns=tuple[ColumnInfo, ...](columns))
                    description = description or (None if table.parent else source.description)
        return replace(
            step,
            tables=tuple(tables),
            description=description,
            checks=(*step.checks, *checks),
            needs=tuple(self.needs[step.name]),
            tags=self.tags(step.name),
        )


def _summary(test: DataTest) -> str:
    if test.generic is None:
        return f"The select in {test.place.path} returns no rows."
    shown = {name: value for name, value in test.arguments.items() if (test.generic, value) != (FRESHNESS, "null")}
    return f"{test.generic}({', '.join(f'{name}={value}' for name, value in shown.items())})"
