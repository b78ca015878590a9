"""Sling's binary, from its makers' wheel. Its start-up is part of its time."""

import subprocess
import sysconfig
from pathlib import Path

IMPORTS: dict[str, list[str]] = {}


def warm_up() -> None:
    """A binary has nothing to import."""


def file(path: str, to: str, merge: bool) -> None:
    (binary,) = Path(sysconfig.get_path("purelib")).glob("sling_linux_*/bin/sling-linux-*")
    binary.chmod(0o755)
    target = ["--tgt-conn", f"{to}?sslmode=disable", "--tgt-object", "bench.items"]
    subprocess.run(
        [binary, "run", "--src-stream", f"file://{path}", *target, "--mode", "incremental", "--primary-key", "id"],
        check=True,
    )
