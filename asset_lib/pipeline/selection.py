"""Turns what a caller selects into steps and tests, and puts steps in an order in which they can run."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from asset_lib.errors import ConfigError, refuse_unknown
from asset_lib.load.run import PipelineContext
from asset_lib.pipeline import selectors
from asset_lib.pipeline.selector_methods import Methods
from asset_lib.pipeline.selectors import INDIRECT_SELECTIONS, OWN_TESTS, TESTS, Combination, Item, Selector

if TYPE_CHECKING:
    from asset_lib.models.compile.graph import Graph
    from asset_lib.models.project.nodes import DataTest
    from asset_lib.models.running import Asset

Edges = Mapping[str, Sequence[str]]
_log = logging.getLogger("asset_lib")


@dataclass(frozen=True)
class Selection:
    """What to run, as the command line's options say it. In a dbt project it selects exactly as dbt does."""

    select: str | Iterable[str] | None = None
    _: KW_ONLY
    exclude: str | Iterable[str] | None = None
    selector: str | None = None
    """The name of one in selectors.yml."""
    indirect_selection: str | None = None
    _warned: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("select", "exclude"):
            given = getattr(self, name)
            texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            object.__setattr__(self, name, None if given is None else tuple(texts))
        if self.selector and (self.select or self.exclude):
            raise ConfigError("A selector from selectors.yml stands alone. Leave out select and exclude.")
        if self.indirect_selection:
            refuse_unknown("indirect_selection", [self.indirect_selection], INDIRECT_SELECTIONS, "choice")

    def _warn(self, problem: str) -> None:
        """Only once, though a command may resolve a selection for several methods."""
        if problem not in self._warned:
            self._warned.add(problem)
            _log.warning("%s", problem)


Select = str | Iterable[str] | Selection | None


class Selected(NamedTuple):
    assets: list[Asset]
    """Those to load or build, in an order in which they can run."""
    tests: dict[str, list[DataTest]] | None = None
    """The data tests to run, by step. A step that is not in `assets` is only tested. `None` means each asset's own."""
    unit_tests: set[str] | None = None
    """By the names of their results. `None` means those of `assets`."""


class SelectablePipeline(NamedTuple):
    """A pipeline, as far as selectors look at it."""

    pipeline: PipelineContext
    assets: Mapping[str, Asset]
    graph: Graph | None

    def selected(self, select: Select) -> Selected:
        """A step's whole name selects it and its own tests, whatever else may have that name: hosts rely on that."""
        selection = select if isinstance(select, Selection) else Selection(select)
        named = [name for name in selection.select or () if isinstance(name, str) and name in self.assets]
        barred = self.graph.names.resources if self.graph and self.graph.names.environment else {}
        if name := next((name for name in named if name in barred), None):
            raise ConfigError(
                f"{name!r} is a resource, and an environment only builds models. It reads the real table."
            )

        def assets(steps: Collection[str]) -> list[Asset]:
            order = self.assets if len(steps) > 1 else steps  # a host asks for each step by itself
            return [self.assets[name] for name in order if name in steps and name in self.assets and name not in barred]

        if selection is not select and named == list(selection.select or ()):
            return Selected(assets(self.assets if selection.select is None else set(named)))
        found = self._items(selection, exactly=selection is select)
        steps, tests = {step for item in found for step in item.steps}, dict[str, list["DataTest"]]()
        for item in (item for item in found if item.kind in TESTS):
            owners = [step for step in item.runs_with if step not in barred]
            for step in [step for step in owners if step in steps] or owners[:1]:
                tests.setdefault(step, []).extend([] if item.kind == "unit_test" else [item.definition])
        return Selected(assets(steps), tests, {item.result_name for item in found if item.kind == "unit_test"})

    def items(self, select: Select) -> list[Item]:
        """All that is selected, steps or not."""
        exactly = isinstance(select, Selection)
        return self._items(select if isinstance(select, Selection) else Selection(select), exactly=exactly)

    def _items(self, selection: Selection, *, exactly: bool) -> list[Item]:
        """Unless `exactly`, a dbt project is read as a plain folder is."""
        roots = [project.root for project in self.graph.projects] if self.graph else []
        as_dbt = exactly and any(root.is_dbt for root in roots)
        items = self._all_items(as_dbt)
        folders = [Path.cwd(), *(root.folder for root in roots)]
        own = roots[0].name if roots else ""
        methods = Methods(items, folders, own, lambda *asked: self._stored(items, *asked), as_dbt=as_dbt)
        usual = roots[0].settings.child("flags").get("indirect_selection", "eager") if as_dbt else OWN_TESTS
        evaluation = selectors.Evaluation(items, methods.matching, selection.indirect_selection or usual)
        if selection.select is None:
            named = self._from_file(selection.selector) if exactly and not selection.exclude else None
            found = evaluation.selected(named) if named else set(items)
        else:
            found = evaluation.selected(self._typed(selection.select))
        if methods.unmatched and not found:
            raise ConfigError(f"Pipeline {self.pipeline.name!r} {methods.unmatched[0]}")
        excluded = evaluation.selected(self._typed(selection.exclude or ()))
        for complaint in methods.unmatched:
            if not as_dbt:  # which only warns
                raise ConfigError(f"Pipeline {self.pipeline.name!r} {complaint}")
            selection._warn(f"Pipeline {self.pipeline.name!r} {complaint}")
        if not found - excluded:
            selection._warn("Nothing is selected.")
        if as_dbt and any(item.kind in ("model", "seed", "snapshot") for item in found - excluded):
            found |= {item for item in items if item.kind == "hook"}
        return [item for item in items if item in found and item not in excluded]

    def _all_items(self, as_dbt: bool) -> list[Item]:
        if self.graph is None:
            return [Item("resource", name, steps=[name]) for name in self.assets]
        from asset_lib.pipeline.selectable import items_of

        return items_of(self.graph, as_dbt=as_dbt)

    def _typed(self, texts: Iterable[str]) -> Combination:
        for text in texts:
            if not isinstance(text, str) or not text.strip():
                name = self.pipeline.name
                raise ConfigError(f"Pipeline {name!r} has no asset {text!r}. Select by name, as in 'orders'.")
        return selectors.typed(texts, self.assets)

    def _stored(self, items: Sequence[Item], method: str, value: str) -> set[Item]:
        from asset_lib.pipeline.stored_selectors import by_result, by_state

        if method == "state":
            return by_state(self.pipeline, self.graph, items, value)
        return by_result(self.pipeline, self.graph, self.assets, items, value)

    def _from_file(self, name: str | None) -> Selector | None:
        """The selector of this name in selectors.yml, or with no name the default one, if any."""
        known: dict[str, Selector] = {}
        default = None
        for project in self.graph.projects if self.graph else ():
            if project.root.is_dbt and (path := project.root.folder / "selectors.yml").exists():
                from asset_lib.models.project.environment_values import EnvironmentValues
                from asset_lib.models.project.files import read_yaml

                values = EnvironmentValues(project.variables, {"target": {"name": project.target}})
                for written in read_yaml(path).entries("selectors"):
                    entry = values.rendered(written.subset(["name", "default", "definition"]), written.place)
                    try:
                        known[entry["name"]] = selectors.defined(entry.get("definition"), known)
                    except ConfigError as error:
                        raise entry.place.error(str(error)) from None
                    if str(entry.get("default")).lower() == "true":
                        if default:
                            raise entry.place.error(f"{default} is the default selector already.")
                        default = entry["name"]
        refuse_unknown("selectors.yml", [name] if name else [], known, "selector")
        return known.get(name or default or "")


def in_order(needs: Edges) -> list[str]:
    """Each after all that it needs, and otherwise as given. `graphlib` would put all that need nothing first."""
    done: dict[str, None] = {}
    stack = list(reversed(list(needs)))
    while stack:
        if waiting := [name for name in needs[stack[-1]] if name not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
