"""Runs each page's Python blocks, in order, as one script in an empty folder.

A block is left out if the line before it is `<!-- not run: why -->`. A ```text block that follows a Python
block directly is what that block prints. A line `<!-- setup: tests.module.function -->` names a context
manager that takes pytest's `request` and the folder, and yields environment variables for the script.
"""

import os
import pkgutil
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]* -->\n)?^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


def examples(page):
    return [(code, printed) for skipped, code, printed in BLOCK.findall(page.read_text()) if not skipped]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request):
    script = tmp_path / "example.py"
    script.write_text("\n".join(code for code, _ in examples(page)))
    with ExitStack() as stack:
        environment = {**os.environ, "DAGSTER_DISABLE_TELEMETRY": "1", "AIRFLOW_HOME": str(tmp_path / "airflow")}
        for name in re.findall(r"<!-- setup: ([\w.]+) -->", page.read_text()):
            environment |= stack.enter_context(pkgutil.resolve_name(name)(request, tmp_path))
        result = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for _, printed in examples(page):
        assert printed in result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []
