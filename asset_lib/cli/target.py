"""The arguments that every command shares: which pipeline, and which of its assets."""

from __future__ import annotations

import argparse
import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asset_lib.errors import ConfigError, did_you_mean
from asset_lib.models import models
from asset_lib.pipeline import Pipeline

Handler = Callable[[argparse.Namespace], int | None]


def command(commands: Any, name: str, handler: Handler, *, select: bool = True) -> argparse.ArgumentParser:
    """Adds a command, with the handler's docstring for its help."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__)
    parser.set_defaults(handler=handler)
    parser.add_argument(
        "pipeline", help="FILE.py or a module, with :NAME if it has several pipelines; or a folder of models"
    )
    if select:
        parser.add_argument(
            "select", nargs="*", metavar="asset", help="names or selectors, such as +orders; default: all"
        )
    parser.add_argument("--destination", metavar="URL", help="use this destination instead")
    parser.add_argument("--dataset", help="use this dataset instead")
    parser.add_argument("--env", metavar="NAME", help="build models in schemas of their own, and load nothing")
    parser.add_argument("--sample", type=int, metavar="ROWS", help="with --env: read at most this many rows a table")
    return parser


def pipeline_of(arguments: argparse.Namespace) -> Pipeline:
    """The pipeline that the arguments name, with their destination, dataset and environment."""
    if arguments.sample is not None and not arguments.env:
        raise ConfigError("--sample needs --env, or it would replace the real models by samples.")
    if Path(arguments.pipeline).is_dir() and not Path(arguments.pipeline, "__init__.py").exists():
        found = models(arguments.pipeline)
        pipeline = Pipeline(
            found.project.root.name, found, destination=arguments.destination, dataset=arguments.dataset
        )
    else:
        pipeline = _find(arguments.pipeline)
        if arguments.destination or arguments.dataset:
            destination = arguments.destination or pipeline.destination
            pipeline = pipeline.with_destination(destination, dataset=arguments.dataset)
    return pipeline.in_environment(arguments.env, sample=arguments.sample) if arguments.env else pipeline


def _find(target: str) -> Pipeline:
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():
        source, name = target, ""
    pipelines = {key: value for key, value in _names_in(source).items() if isinstance(value, Pipeline)}
    if name:
        if found := pipelines.get(name) or next((p for p in pipelines.values() if p.name == name), None):
            return found
        raise ConfigError(f"{source} has no pipeline {name!r}. {did_you_mean(name, pipelines)}")
    if not pipelines:
        raise ConfigError(f"{source} defines no pipeline. Assign an al.Pipeline to a name at its top level.")
    if len(set(map(id, pipelines.values()))) > 1:
        raise ConfigError(f"{source} has several pipelines. Pick one: {', '.join(f'{source}:{p}' for p in pipelines)}.")
    return next(iter(pipelines.values()))


def _names_in(source: str) -> dict[str, Any]:
    path = Path(source)
    if path.suffix == ".py" or len(path.parts) > 1:
        if not path.is_file():
            raise ConfigError(f"There is no file {source}.")
        sys.path[:0] = [str(path.resolve().parent), str(Path.cwd())]
        return runpy.run_path(str(path.resolve()), run_name=path.stem)
    sys.path.insert(0, str(Path.cwd()))
    try:
        return vars(importlib.import_module(source))
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(f"There is no module {source}. Give a pipeline's file, as in pipeline.py.") from None


def confirm(arguments: argparse.Namespace, question: str) -> None:
    if arguments.yes:
        return
    if not sys.stdin.isatty():
        raise ConfigError(f"{question} There is no terminal to ask on: pass --yes to go ahead.")
    try:
        answer = input(f"{question} [y/N] ")
    except EOFError:
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise ConfigError("Nothing was changed.")
