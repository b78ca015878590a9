"""A development environment: models are built in schemas of their own, beside the real ones."""

from __future__ import annotations

import re
from dataclasses import dataclass

from asset_lib.definitions.options import check_counts
from asset_lib.errors import ConfigError


@dataclass(frozen=True)
class Environment:
    name: str
    sample: int | None = None
    """The most rows to read from each table outside the environment."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)*", self.name):
            raise ConfigError(f"{self.name!r} cannot name an environment. Use a to z, digits and _, as in 'pr_12'.")
        check_counts(self, "sample")

    def dataset(self, usual: str) -> str:
        return f"{usual}__{self.name}"

    def holds(self, dataset: str) -> bool:
        return dataset.endswith(f"__{self.name}")
