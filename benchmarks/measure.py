"""Runs a contender in a fresh process and an empty destination, and measures it."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PEER_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
_QUIET = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "RUNTIME__LOG_LEVEL": "ERROR",
    "SLING_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
}


@dataclass(frozen=True)
class Contender:
    label: str
    tool: str
    """A module of `benchmarks.contenders`."""
    options: dict[str, Any] = field(default_factory=dict)
    rival: bool = False
    """The target is set against the fastest of the rivals."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    megabytes: int


def measure(contender: Contender, kind: str, job: dict[str, Any], folder: Path, *, whole_process: bool) -> Sample:
    """The peak memory is that of the largest process, so a tool's worker processes do not add up."""
    python = sys.executable if contender.tool in ("ours", "bare") else PEER_PYTHON
    job = {**job, **contender.options, "cold": whole_process}
    command = [python, "-m", "benchmarks.contenders", contender.tool, kind, json.dumps(job)]
    environment = {**os.environ, **_QUIET, "PYTHONPATH": str(ROOT), "SLING_HOME_DIR": str(folder)}
    with (folder / "output.txt").open("w+") as output:
        started = time.perf_counter()
        status = subprocess.call(command, cwd=folder, env=environment, stdout=output, stderr=output)
        elapsed = time.perf_counter() - started
        output.seek(0)
        lines = output.read().splitlines()
    if status:
        raise SystemExit("\n".join([f"{contender.label} failed:", *lines[-25:]]))
    measured = json.loads(next(line for line in reversed(lines) if line.startswith('{"seconds"')))
    return Sample(elapsed if whole_process else measured["seconds"], measured["megabytes"])


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder
