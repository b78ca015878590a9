"""A generated dbt project: layers of ten models over one seed, each joining two of the layer before."""

from pathlib import Path

_WIDTH = 10
_PROJECT = """
name: bench
profile: bench
models:
  bench:
    +materialized: table
"""
_PROFILES = """
bench:
  target: dev
  outputs:
    dev: {type: duckdb, path: out.duckdb, schema: bench, threads: 2}
"""
_MACRO = "{% macro capped(column) %}least({{ column }}, {{ var('cap', 1000) }}){% endmacro %}"
_FIRST = "select id, account, amount + {n} as amount, status from {{{{ ref('orders') }}}}"
_LATER = """
with totals as (
    select account, sum(amount) as total, count(*) as orders from {{{{ ref('{right}') }}}} group by account
)
select o.id, o.account, cast({{{{ capped('o.amount + t.total % {n}') }}}} as integer) as amount,
    case when t.orders > {n} % 20 then o.status else 'rare' end as status
from {{{{ ref('{left}') }}}} o
left join totals t on t.account = o.account
where o.amount >= 0
"""
_TESTS = "  - name: model_{n}\n    columns:\n      - name: id\n        data_tests: [unique, not_null]\n"


def write_project(folder: Path, models: int) -> None:
    files = {
        "dbt_project.yml": _PROJECT,
        "profiles.yml": _PROFILES,
        "macros/capped.sql": _MACRO,
        "seeds/orders.csv": "id,account,amount,status\n"
        + "".join(f"{n},{n % 97},{n % 89},s{n % 4}\n" for n in range(1000)),
        "models/schema.yml": "version: 2\nmodels:\n" + "".join(_TESTS.format(n=n) for n in range(0, models, _WIDTH)),
    }
    for n in range(models):
        right = n - n % _WIDTH - _WIDTH + (n + 1) % _WIDTH
        later = _LATER.format(n=n, left=f"model_{n - _WIDTH}", right=f"model_{right}")
        files[f"models/model_{n}.sql"] = _FIRST.format(n=n) if n < _WIDTH else later
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
