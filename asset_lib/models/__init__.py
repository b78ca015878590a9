"""SQL and Python models, seeds and data tests. Importing this package loads neither sqlglot nor Jinja."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asset_lib.errors import ConfigError

if TYPE_CHECKING:
    from asset_lib.models.project.packages import Project

Folder = str | os.PathLike[str]


class Models:
    """What one folder holds, for a `Pipeline`. Make one with `models`."""

    def __init__(self, project: Project) -> None:
        self.project = project

    def __deepcopy__(self, memo: object) -> Models:
        return self  # Airflow copies its operators, and compiled templates cannot be copied

    def __repr__(self) -> str:
        return f"Models({str(self.project.root.folder)!r})"


def models(
    folder: Folder,
    *,
    vars: Mapping[str, Any] | None = None,
    packages: Sequence[Folder] = (),
    target: str = "prod",
    threads: int = 4,
) -> Models:
    """The models, seeds and tests of a folder, or of a dbt project's root.

    `packages` are further such folders, `target` is `target.name` in templates, and `threads` is how many models are
    built at once where the destination allows.
    """
    from asset_lib.models.project.packages import Project

    if not isinstance(packages, list | tuple) or not all(isinstance(f, str | os.PathLike) for f in (folder, *packages)):
        raise ConfigError("al.models takes a folder's path, and for packages a list of them.")
    if not isinstance(vars, Mapping | None):
        raise ConfigError("vars is a dict, as in vars={'region': 'eu'}.")
    if type(threads) is not int or threads < 1:
        raise ConfigError("threads is a whole number, 1 or more.")
    return Models(Project(Path(folder), [Path(each) for each in packages], dict(vars or {}), target, threads))
