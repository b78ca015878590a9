"""The floors that pyproject.toml declares are the releases that `make test-floors` runs on."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
EXTRAS_WITHOUT_A_FLOOR_RUN = {
    *("dev", "spark", "testing", "snowflake", "bigquery", "clickhouse", "dataform", "dlt"),
    *("kafka", "lancedb", "huggingface", "mcp", "notebook"),
}


def releases(lines):
    return {
        each.name: Version(Version(bound.version).base_version)
        for each in map(Requirement, lines)
        for bound in each.specifier
        if bound.operator != "<"
    }


def test_each_floor_is_the_release_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        lines for name, lines in project["optional-dependencies"].items() if name not in EXTRAS_WITHOUT_A_FLOOR_RUN
    ]
    pins = (ROOT / ".ci" / "floors.txt").read_text().splitlines()
    tested = releases(line for line in pins if line and not line.startswith("#"))
    for lines in (project["dependencies"], *extras):
        declared = releases(lines)
        assert declared == {name: tested.get(name) for name in declared}
