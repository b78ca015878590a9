"""What a workload is: a job, the tools that do it, and a target."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.inputs import Inputs
from benchmarks.measure import Contender

Size = Callable[[int], int]
Job = Callable[[Inputs], dict[str, Any]]
OURS, BARE = Contender("asset-lib", "ours"), Contender("bare", "bare")


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    kind: str
    """A function of each contender's module."""
    job: Job
    contenders: tuple[Contender, ...]
    target: float | None
    """How many times faster than the best rival. For `growth`, how many times slower the second may be."""
    destination: str | None = "duckdb"
    whole_process: bool = False
    growth: bool = False
    """Gives the second contender's time as a multiple of the first's."""
    before: Callable[[Contender, Inputs, Path], object] | None = None
    """Fills the empty destination. It is not timed."""
    earlier: Job | None = None
    """A job that each tool runs first, into the same destination. It is not timed."""
    memory_target: float | None = None
    most_megabytes: int | None = None


def ours(label: str, **options: Any) -> Contender:
    return Contender(label, "ours", options)


def no_input(inputs: Inputs) -> dict[str, Any]:
    return {}
