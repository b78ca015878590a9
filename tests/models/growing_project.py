"""A dbt project of any size, with a bit of all that large ones have, and a count of the work that it takes."""

import sys
import threading
from collections import Counter
from pathlib import Path

from tests.models.folder import configured

SIZES = (2, 4, 6)
# Not the destinations, which reopen and poll as time passes.
_COUNTED = ("asset_lib/models", "asset_lib/pipeline", "asset_lib/state", "dagster_integration", "airflow_provider")
_OURS = tuple(f"{Path(__file__).parents[2]}/{each}/" for each in _COUNTED)


def write_groups(folder, groups):
    """Each has a source, a view, an ephemeral model and two tables, and joins the group before."""
    files = {"dbt_project.yml": "name: shop\n"}
    for n in range(groups):
        earlier = f"mart_{n - 1}" if n else "staged_0"
        models = {
            "staged": configured(f"select id, n from {{{{ source('made_{n}', 't_{n}') }}}}", materialized="view"),
            "kept": configured(f"select * from {{{{ ref('staged_{n}') }}}} where n > 0", materialized="ephemeral"),
            "mart": configured(
                f"select a.id, b.n from {{{{ ref('kept_{n}') }}}} a join {{{{ ref('{earlier}') }}}} b using (id)",
                materialized="table",
            ),
            "log": configured(f"select * from {{{{ ref('mart_{n}') }}}}", materialized="incremental", unique_key="id"),
        }
        files |= {f"models/{name}_{n}.sql": text for name, text in models.items()}
        files[f"models/group_{n}.yml"] = f"""
            sources:
              - name: made_{n}
                schema: {folder.db.dataset}
                tables: [{{name: t_{n}, columns: [{{name: id, data_tests: [not_null]}}]}}]
            models:
              - name: mart_{n}
                columns: [{{name: id, data_tests: [{{relationships: {{to: "ref('{earlier}')", field: id}}}}]}}]
            unit_tests:
              - name: keeps_{n}
                model: staged_{n}
                given: [{{input: "source('made_{n}', 't_{n}')", rows: [{{id: 1, n: 2}}]}}]
                expect: {{rows: [{{n: 2}}]}}
        """
    return folder.write(files)


def lines_run(work):
    """How often each line of ours runs, which includes each turn of a comprehension."""
    counts = Counter()

    def line(frame, event, _):
        counts[f"{frame.f_code.co_filename}:{frame.f_lineno}"] += event == "line"
        return line

    def call(frame, *_):
        return line if frame.f_code.co_filename.startswith(_OURS) else None

    earlier = sys.gettrace(), threading.gettrace()
    sys.settrace(call), threading.settrace(call)
    try:
        work()
    finally:
        sys.settrace(earlier[0]), threading.settrace(earlier[1])
    return counts


def faster_than_linear(small, middle, large):
    """The lines whose counts grow more in the second of two equal steps than in the first."""
    assert large.total() > middle.total() > small.total()
    return {
        each: (small[each], middle[each], n)
        for each, n in large.items()
        if n - middle[each] > middle[each] - small[each]
    }
