"""Runs a Dataform project's JavaScript in an engine that has no files, and hands it those that it asks for."""

from __future__ import annotations

import io
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from asset_lib.errors import ConfigError, needs_extra
from asset_lib.models.project.dataform.settings import inside, read_settings
from asset_lib.models.project.dataform.sqlx import javascript
from asset_lib.models.project.files import Place, files_under, read_code, read_yaml

CPU_SECONDS = 30
MEMORY_BYTES = 512 * 2**20
_FILE_BYTES = 16 * 2**20
_DIALECTS = ("bigquery", "duckdb", "postgres")
_SCRIPTS = ("modules.js", "actions.js", "project.js")
_REQUIRABLE = {".js", ".cjs", ".json", ".sqlx", ".sql", ".md", ".yaml", ".yml"}


class Workflow:
    """A project's actions and unit tests, as `project.js` describes them."""

    def __init__(self, folder: Path, variables: Mapping[str, Any], dialect: str | None) -> None:
        self.folder, self.settings = folder, read_settings(folder, variables)
        self.dialect: str = dialect or self.settings["warehouse"]
        if self.dialect not in _DIALECTS:
            raise ConfigError(
                f"{folder}: a Dataform project's SQL is that of {', '.join(_DIALECTS)}, not {self.dialect}."
            )
        with needs_extra("dataform"):
            import quickjs  # noqa: F401  (only the child process uses it)
        found = self._run(locating=False)
        if found["errors"]:
            errors = self._run(locating=True)["errors"] or found["errors"]
            lines = (
                f"{self.place(e['file'], e['line'])}: {e['message']}" if "file" in e else e["message"] for e in errors
            )
            raise ConfigError("\n".join(dict.fromkeys(lines)))
        self.actions: list[dict[str, Any]] = found["actions"]
        self.tests: list[dict[str, Any]] = found["tests"]

    def place(self, file: str, line: int = 1) -> Place:
        """A line of one of the project's files."""
        return Place(_shown(self.folder / file), line)

    def _listed(self) -> list[str]:
        """The files that may define something."""
        tops = [inside(self.folder, self.folder / name) for name in ("definitions", "includes")]
        if links := [each for top in tops for each in top.rglob("*") if each.is_symlink() and each.is_dir()]:
            raise ConfigError(f"{_shown(links[0])} is a link to a folder. Copy the folder in.")
        return sorted(f"/{each.relative_to(self.folder).as_posix()}" for top in tops for each in files_under(top))

    def _file(self, name: str) -> dict[str, Any] | None:
        """`None` if there is none. Hidden files, such as Dataform's credentials, count as none."""
        parts = name.strip("/").split("/")
        path = self.folder.joinpath(*parts)
        if path.suffix not in _REQUIRABLE or any(each.startswith(".") for each in parts) or not os.path.isfile(path):
            return None
        try:
            return _module(inside(self.folder, path))
        except ConfigError as error:
            return {"problem": str(error)}

    def _run(self, *, locating: bool) -> Any:
        here = Path(__file__).parent
        ours = "\n".join((here / name).read_text(encoding="utf-8") for name in _SCRIPTS)
        given = {"settings": self.settings, "dialect": self.dialect, "listed": self._listed(), "locating": locating}
        answer: Any = {
            "code": f"(() => {{{ours}\nreturn compile}})()",  # so that the project's own globals can have any name
            "input": _json(given, self.folder),
            "path": list(map(str, sys.path)),
            "bytes": MEMORY_BYTES,
            "seconds": CPU_SECONDS,
        }
        command, file = [sys.executable, "-I", "-S", str(here / "engine.py")], ""
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as engine:
            try:
                while (message := _exchange(engine, answer))[0] in ("read", "running"):
                    kind, name = message
                    answer, file = (self._file(name), file) if kind == "read" else (None, name)
            finally:
                engine.kill()
        kind, problem = message
        if kind == "done":
            return json.loads(problem)
        if sys.platform != "win32" and engine.returncode == -signal.SIGPROF:
            problem = f"it ran for more than {CPU_SECONDS} seconds. Look for a loop that never ends."
        elif "memory" in problem or problem in ("null", ""):
            problem = f"it needs more than {MEMORY_BYTES >> 20} MB of memory."
        raise ConfigError(f"{_shown(self.folder / file)}: the JavaScript was stopped: {problem}")


def _exchange(engine: Any, answer: Any) -> list[str]:
    """Answers the engine's last message, and returns its next."""
    try:
        engine.stdin.write(f"{json.dumps(answer)}\n".encode())
        engine.stdin.flush()
        return list(json.loads(engine.stdout.readline()))
    except (BrokenPipeError, ValueError):
        with suppress(BrokenPipeError):
            engine.stdin.close()
        return ["stopped", f"its process ended with the status {engine.wait()}."]


def _json(value: Any, path: Path) -> str:
    """A small YAML file can stand for any amount, by its aliases."""
    text = io.StringIO()
    for piece in json.JSONEncoder(default=str).iterencode(value):
        if text.write(piece) and text.tell() > _FILE_BYTES:
            raise ConfigError(f"{_shown(path)} holds more than {_FILE_BYTES >> 20} MB, so JavaScript cannot read it.")
    return text.getvalue()


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _module(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _FILE_BYTES:
        raise ConfigError(f"{_shown(path)} is larger than {_FILE_BYTES >> 20} MB, so JavaScript cannot read it.")
    code = read_code(path)
    if path.suffix in (".sql", ".md"):
        return {"exports": {"query" if path.suffix == ".sql" else "contents": code.text}}
    if path.suffix in (".json", ".yaml", ".yml"):
        try:
            text = code.text if path.suffix == ".json" else _json({"asJson": read_yaml(path)}, path)
            return {"exports": json.loads(text, parse_constant=int)}  # NaN is no JSON
        except (ValueError, TypeError) as error:
            raise code.place.error(f"this is not valid JSON: {error}.") from None
    source, blocks = javascript(code) if path.suffix == ".sqlx" else (code.text, [])
    return {"source": source, "blocks": blocks, "lines": code.text.count("\n") + 1}
