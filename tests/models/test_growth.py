"""The work of a project grows in step with its models. It is counted in lines run, so small projects show it."""

import pytest

from dagster_integration import build_definitions
from tests.models.folder import Folder
from tests.models.growing_project import SIZES, faster_than_linear, lines_run, write_groups


def projects(folder):
    """The first one only fills what is cached for the process."""
    for number, groups in enumerate((SIZES[0], *SIZES)):
        yield groups, write_groups(Folder(folder.path / str(number), folder.db.fresh()), groups)


def test_compiling_and_dagsters_definitions(one):
    def define(folder):
        build_definitions(folder.pipeline())

    _, *counts = (lines_run(lambda folder=folder: define(folder)) for _, folder in projects(one))
    assert not faster_than_linear(*counts)


@pytest.mark.slow
def test_building_and_building_again(each):
    runs = []
    for groups, folder in projects(each):
        for n in range(groups):
            folder.execute(f"create table $.t_{n} as select 1 as id, 1 as n")
        pipeline = folder.pipeline(threads=1)  # since a race adds retries
        runs.append([lines_run(pipeline.run), lines_run(pipeline.run)])
    for counts in zip(*runs[1:], strict=True):
        assert not faster_than_linear(*counts)
