"""Finds what a folder and its packages hold, by dbt's conventions. Nothing is rendered yet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asset_lib.errors import ConfigError
from asset_lib.models.project.files import Code, Entry, Place, as_list, files_under, read_code, read_yaml
from asset_lib.models.project.sql import Query
from asset_lib.models.project.templates import Macro, Templates, blocks

_PATHS = {"models": "model-paths", "seeds": "seed-paths", "snapshots": "snapshot-paths"}
_PATHS |= {"macros": "macro-paths", "tests": "test-paths", "docs": "docs-paths"}
_SETTINGS = {*_PATHS.values(), "name", "vars", "on-run-start", "on-run-end", "packages-install-path", "quoting"}
_SETTINGS |= {"models", "seeds", "snapshots", "sources", "tests", "data_tests", "unit_tests", "dispatch"}
# These change no table.
_SETTINGS |= {"version", "config-version", "profile", "require-dbt-version", "flags", "query-comment", "dbt-cloud"}
_SETTINGS |= {"analysis-paths", "asset-paths", "target-path", "log-path", "clean-targets", "restrict-access"}
_SETTINGS |= {"analyses", "exposures", "metrics", "semantic-models", "saved-queries"}
_PROPERTIES = {"models", "seeds", "snapshots", "sources", "unit_tests", "data_tests", "version", "anchors", "macros"}
_PROPERTIES |= {"analyses", "exposures", "groups", "metrics", "semantic_models", "saved_queries"}
_PACKAGE_LISTS = ("packages.yml", "dependencies.yml")
_DBT_INTERNALS = re.compile(
    r"(\w+__)?(create_(table|view)_as|get_\w*(merge|incremental|create_table|create_view|test)\w*_sql|run_hooks|"
    r"snapshot_(get_time|\w+_strategy|hash_arguments|merge_sql)|load_csv_rows|create_csv_table|get_where_subquery)"
)


@dataclass(frozen=True)
class File:
    """A model, seed, snapshot or assertion."""

    name: str
    section: str
    folders: tuple[str, ...]
    language: str
    code: Code


class Package:
    """One folder of models and macros: the project's root, or a dbt package."""

    def __init__(self, folder: Path, templates: Templates) -> None:
        if not folder.is_dir():
            raise ConfigError(
                f"There is no folder {folder.absolute()}. A host may start elsewhere than you do, "
                "so give a path such as Path(__file__).parent / 'models'."
            )
        self.folder, self._templates = folder.resolve(), templates
        settings = self.folder / "dbt_project.yml"
        self.is_dbt = settings.exists()
        self.settings = read_yaml(settings) if self.is_dbt else Entry(Place(str(folder)))
        self.settings.only(_SETTINGS, "dbt_project.yml")
        if not all(self.settings.child("quoting").values()):
            raise self.settings.at("quoting").error("quoting cannot be turned off: names are always quoted.")
        for key in self.settings.keys() & {*_PATHS.values(), "packages-install-path"}:
            given = self.settings[key]
            if not all(isinstance(each, str) for each in (as_list(given) if key.endswith("s") else [given])):
                raise self.settings.at(key).error(f"{key} names a folder with text, not {given!r}.")
        self.name = str(self.settings.get("name") or re.sub(r"\W", "_", self.folder.name))
        self.installed = self.folder / self.settings.get("packages-install-path", "dbt_packages")
        self.files: list[File] = []
        self.properties: list[tuple[tuple[str, ...], Entry]] = []
        """Each YAML file, with the folders that lead to it."""
        self.macros: dict[str, Macro] = {}
        self.docs: dict[str, str] = {}
        self.fixtures: dict[str, Code] = {}
        self.materializations: list[tuple[str, Code]] = []

    def read(self, skipped: Sequence[Path]) -> None:
        """Reads the package's files, except those in `skipped` folders."""
        for section, base, path in self._paths([*skipped, self.installed]):
            folders, suffix = path.relative_to(base).parts[:-1], path.suffix.lower()
            if suffix == ".md":
                self.docs |= {name: body.text.strip() for name, body in blocks("docs", read_code(path))}
            elif section == "tests" and folders[:1] == ("fixtures",):
                self.fixtures[path.name] = read_code(path)
            elif section == "docs" or (path.parent == self.folder and path.name in _PACKAGE_LISTS):
                continue
            elif suffix in (".yml", ".yaml"):
                self.properties.append((folders, read_yaml(path).only(_PROPERTIES, "a properties file")))
            elif suffix == ".sql" and (section == "macros" or (section, *folders[:1]) == ("tests", "generic")):
                self._read_macros(read_code(path))
            elif suffix == ".sql" and section != "seeds":
                code = read_code(path)
                found = blocks("snapshot", code) if section == "snapshots" else []
                self.files += [File(name, section, folders, "sql", body) for name, body in found or [(path.stem, code)]]
            elif suffix == ".csv" and (section == "seeds" or (section == "models" and not self.is_dbt)):
                self.files.append(File(path.stem, "seeds", folders, "csv", read_code(path)))
            elif suffix == ".py" and section == "models":
                code = read_code(path)
                if re.search(r"^def model\b", code.text, re.MULTILINE):
                    self.files.append(File(path.stem, section, folders, "python", code))

    def _paths(self, skipped: Sequence[Path]) -> Iterator[tuple[str, Path, Path]]:
        if self.is_dbt:
            bases = [(s, self.folder / p) for s, key in _PATHS.items() for p in as_list(self.settings.get(key, s))]
        else:
            bases = [*((section, self.folder / section) for section in _PATHS), ("models", self.folder)]
        for section, base in bases:
            for path in files_under(base, [*skipped, *(other for _, other in bases)]):
                yield section, base, path

    def _read_macros(self, code: Code) -> None:
        self.materializations += blocks("materialization", code)
        for macro in self._templates.macros(code, self.name):
            if (other := self.macros.setdefault(macro.name, macro)) is not macro:
                raise macro.place.error(f"the macro {macro.name!r} is defined at {other.place} too.")

    def dependencies(self, installed: Path) -> Iterator[Path]:
        """The folders of the packages that `packages.yml` lists."""
        for name in (name for name in _PACKAGE_LISTS if (self.folder / name).exists()):
            for entry in read_yaml(self.folder / name).only(["packages"], name).entries("packages", None):
                if "local" in entry:
                    yield self.folder / entry["local"]
                elif folders := sorted(path.parent for path in installed.glob("*/dbt_project.yml")):
                    yield from folders
                else:
                    raise entry.place.error(
                        f"the package {entry.get('package', '')} is not installed, and asset-lib downloads nothing. "
                        f"Put its folder in {installed}, or name a folder with `local:`."
                    )


class Project:
    """A root folder and its packages."""

    def __init__(self, folder: Path, packages: list[Path], variables: dict[str, Any], target: str, threads: int):
        self.variables, self.target, self.threads = variables, target, threads
        self.templates = Templates()
        self.root = Package(folder, self.templates)
        self.packages = {self.root.name: self.root}
        self._queries: dict[tuple[str, str], Query] = {}
        waiting = [*packages, *self.root.dependencies(self.root.installed)]
        for path in waiting:
            package = Package(path, self.templates)
            known = self.packages.setdefault(package.name, package)
            if known is package:
                waiting += package.dependencies(self.root.installed)
            elif known.folder != package.folder and package.folder.parent != self.root.installed:
                raise ConfigError(f"Two packages are named {package.name!r}: {known.folder} and {package.folder}.")
        for package in self.packages.values():
            package.read([other.folder for other in self.packages.values()])
        self._refuse_overrides()
        if not any(package.files or package.properties for package in self.packages.values()):
            raise ConfigError(f"{self.root.folder} holds no models. A model is one select in a .sql file.")

    def _refuse_overrides(self) -> None:
        if self.root.materializations:
            name, code = self.root.materializations[0]
            raise code.place.error(f"custom materializations, such as {name!r}, are not supported.")
        for macro in self.root.macros.values():
            if self.root.is_dbt and _DBT_INTERNALS.fullmatch(macro.name):
                raise macro.place.error(f"{macro.name!r} overrides a part of dbt's own, which is not supported.")

    def query(self, text: str, dialect: str) -> Query:
        """Parses SQL, once for each text."""
        if (text, dialect) not in self._queries:
            self._queries[text, dialect] = Query(text, dialect)
        return self._queries[text, dialect]
