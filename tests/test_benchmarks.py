"""The benchmarks' own checks. Nothing here is timed."""

import json

import duckdb
import pytest

from benchmarks.agreement import summary
from benchmarks.results import PAGE, PUBLISHED, Result, table

OURS = (
    "(1, 'a', 10), (2, 'b', 11)) t(id, name, _al_id)",
    "(10, 0, 5), (10, 1, 6), (11, 0, 7)) t(_al_parent_id, _al_index, x)",
)
ROOTS, CHILDREN = "(2, 'b', 'q'), (1, 'a', 'p')", "('p', 0, 5), ('p', 1, 6), ('q', 0, 7)"


def stored(folder, name, roots, children):
    with duckdb.connect(folder / name) as database:
        database.execute(f"create schema bench; create table bench.items as from (values {roots}")
        database.execute(f"create table bench.items__xs as from (values {children}")
    return summary(f"duckdb:///{name}", folder)


@pytest.mark.parametrize(
    ("roots", "children", "agrees"),
    [
        (ROOTS, CHILDREN, True),
        ("(2, 'a', 'q'), (1, 'b', 'p')", CHILDREN, False),
        ("('2', 'b', 'q'), ('1', 'a', 'p')", CHILDREN, False),
        (ROOTS, "('p', 1, 5), ('p', 0, 6), ('q', 0, 7)", False),
        (ROOTS, "('q', 0, 5), ('p', 1, 6), ('p', 0, 7)", False),
        (ROOTS, "('p', 0, 5), ('p', 1, 6)", False),
    ],
    ids=["same", "values swapped", "numbers as text", "list reordered", "other parents", "item lost"],
)
def test_agreement_of_two_tools(tmp_path, roots, children, agrees):
    theirs = f"{roots}) t(id, label, _dlt_id)", f"{children}) t(_dlt_parent_id, _dlt_list_idx, value)"
    assert (stored(tmp_path, "ours.duckdb", *OURS) == stored(tmp_path, "theirs.duckdb", *theirs)) == agrees


def test_the_page_shows_the_published_results():
    assert table([Result(**each) for each in json.loads(PUBLISHED.read_text())]) in PAGE.read_text()
