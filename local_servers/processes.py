"""Starts child processes, and stops them again."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

ROOT = Path(__file__).parent.parent
STOP_SECONDS = 20


class ServiceError(Exception):
    """A program is missing, did not come up, or ended early."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Processes:
    """Named child processes, each logging to `<logs>/<name>.log`. Leaving the block stops them, last first.

    In the block, SIGTERM and SIGHUP raise `KeyboardInterrupt` as Ctrl-C does, so that nothing is left running.
    """

    def __init__(self, logs: Path, environment: Mapping[str, str] | None = None) -> None:
        self.logs = logs
        self.environment = {
            **os.environ,
            # Hosts start their own commands by name, and workers import the project from other folders.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": str(ROOT),
            **(environment or {}),
        }
        self.running: dict[str, psutil.Popen] = {}

    def __enter__(self) -> Self:
        self.logs.mkdir(parents=True, exist_ok=True)
        self._handlers = {
            number: signal.signal(number, signal.default_int_handler)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
        return self

    def __exit__(self, *error: object) -> None:
        # A second Ctrl-C must not cut the stopping short.
        for number in self._handlers:
            signal.signal(number, signal.SIG_IGN)
        try:
            for name in reversed(list(self.running)):
                self.stop(name)
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    def start(
        self, name: str, command: Sequence[Any], *, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> psutil.Popen:
        if not shutil.which(command[0], path=self.environment["PATH"]):
            raise ServiceError(f"{command[0]} is not installed.")
        if cwd:
            cwd.mkdir(parents=True, exist_ok=True)
        with self.log(name).open("w") as log:
            self.running[name] = psutil.Popen(
                list(map(str, command)),
                cwd=cwd,
                env={**self.environment, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        return self.running[name]

    def run(self, name: str, command: Sequence[Any], **options: Any) -> None:
        """Runs a command to its end, such as a migration."""
        if self.start(name, command, **options).wait():
            raise self._ended(name)
        del self.running[name]

    def wait_until(self, ready: Callable[[], Any], what: str, seconds: float = 180, pause: float = 0.25) -> Any:
        """Returns the first true result of `ready`. Fails as soon as a process ends."""
        deadline = time.monotonic() + seconds
        while not (result := ready()):
            for name, process in self.running.items():
                if process.poll() is not None:
                    raise self._ended(name)
            if time.monotonic() > deadline:
                raise ServiceError(f"Waited {seconds:g} seconds for {what}. The logs are in {self.logs}.")
            time.sleep(pause)
        return result

    def wait_for_interrupt(self) -> None:
        with suppress(KeyboardInterrupt):
            self.wait_until(lambda: False, "Ctrl-C", float("inf"))

    def stop(self, name: str) -> None:
        """Asks a process to end, then kills what is left of it and its descendants."""
        process, family = self.running[name], self._family(name)
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            process.terminate()
            process.wait(STOP_SECONDS)
        self._kill(name, family)

    def kill(self, name: str) -> None:
        """Ends a process and its descendants without warning, as the loss of their machine would."""
        self._kill(name, self._family(name))

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def _family(self, name: str) -> list[psutil.Process]:
        # Some descendants leave the process group, so they are listed while their parent lives.
        with suppress(psutil.NoSuchProcess):
            return self.running[name].children(recursive=True)
        return []

    def _kill(self, name: str, family: list[psutil.Process]) -> None:
        process = self.running.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()

    def _ended(self, name: str) -> ServiceError:
        last_lines = "\n".join(self.log(name).read_text(errors="replace").splitlines()[-20:])
        return ServiceError(
            f"{name} ended with status {self.running[name].poll()}. From {self.log(name)}:\n{last_lines}"
        )
