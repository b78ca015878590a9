"""A destination from another package, the suite that its author runs, and the table of what each one can do."""

import re
import subprocess
import sys

import pytest

import asset_lib as al
from tests.destinations.capabilities_table import PAGE, TABLE, table
from tests.test_docs import examples

(EXAMPLE,) = (code for code, _ in examples(PAGE.with_name("custom-destinations.md")) if "class Memory(" in code)


def install(folder, entry, package="theirs"):
    info = folder / f"{package}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[asset_lib.destinations]\n{entry}\n")


def run_suite(folder, code, url, selection):
    (folder / "memory_destination.py").write_text(code)
    install(folder, "memory = memory_destination:Memory")
    suite = ["-p", "asset_lib.testing.plugin", "--pyargs", "asset_lib.testing.behaviour", "--destination", url]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *suite, "-k", selection]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_manuals_example_passes_the_suite_through_its_entry_point(tmp_path):
    output = run_suite(tmp_path, EXAMPLE, "memory://test", "test_history or test_windows or second_table")
    assert re.search(r"^\d\d+ passed, \d+ deselected", output, re.MULTILINE), output


def test_the_suite_fails_a_destination_that_does_not_roll_back(tmp_path):
    broken = EXAMPLE.replace("; begin transaction {mode}", "").replace('connection.execute("commit")', "")
    assert "3 failed" in run_suite(tmp_path, broken, "memory://test", "second_table")


def test_the_suite_skips_what_a_destination_does_not_offer(tmp_path):
    assert "2 passed, 1 skipped" in run_suite(tmp_path, "", "parquet+file://{tmp}", "second_table")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["theirs = absent:Theirs"], "cannot be imported"),
        (["theirs = json:JSONDecoder"], "not a subclass"),
        (["theirs = one:A", "theirs = two:B"], "Two packages"),
        (["their = json:JSONDecoder"], "Did you mean 'their'"),
    ],
)
def test_a_bad_entry_point_is_explained(tmp_path, monkeypatch, entries, message):
    for number, entry in enumerate(entries):
        install(tmp_path, entry, f"package{number}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(al.ConfigError, match=message):
        al.Pipeline("p", [], destination="theirs://x")


def test_the_manuals_table_is_up_to_date():
    assert TABLE.search(PAGE.read_text())[0] == table(), "run make docs"
