"""Seeds, Python models, schemas, packages and environments."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import asset_lib as al
from asset_lib.cli import main
from tests.models.folder import configured, loaded


def test_a_seed_keeps_every_value(each):
    each.write(
        {
            "s.csv": "Zip,country,acct,exact,day,at,ok\n"
            "00501,NA,9007199254740993,0.12345678901234567891,2024-03-01,2024-03-01T12:00:00+02:00,true\n"
            "10001,FR,,1,,,\n"
        }
    )
    assert each.actions() == {"s": "built"}
    assert each.rows("s", '"Zip", country, acct, exact, "day", "at", ok')[0] == (
        "00501",
        "NA",
        9007199254740993,
        Decimal("0.12345678901234567891"),
        date(2024, 3, 1),
        datetime(2024, 3, 1, 10, tzinfo=UTC),
        True,
    )
    assert each.actions() == {"s": "unchanged"}
    with pytest.raises(al.ConfigError, match=r"s\.csv:3: this row has 1 values"):
        each.write({"s.csv": "a,b\n1,2\n3\n"}).run()


def test_python_models_take_and_return_arrow_or_pandas(each):
    each.write(
        {
            "as_arrow.py": """
                config = {"materialized": "incremental", "unique_key": "id"}
                def model(exact):
                    return exact.append_column("tags", [[["x"], None]])
                """,
            "as_pandas.py": """
                import pandas as pd
                def model(as_arrow: pd.DataFrame):
                    return as_arrow.groupby("id")[["big"]].max()
                """,
            "helper.py": "raise SystemExit",
        },
        exact="select id, big, cast(price as numeric(30,20)) as price, seen from t order by id",
        last="select * from as_pandas",
    )
    first = {
        "id": 1,
        "big": 2**53 + 1,
        "price": Decimal("0.12345678901234567891"),
        "seen": datetime(2024, 3, 1, tzinfo=UTC),
    }
    for _ in range(2):
        each.run(loaded("t", first, {"id": 2}))
    assert each.rows("as_arrow") == [(*first.values(), '["x"]'), (2, None, None, None, None)]
    assert each.rows("last") == [(1, 2**53 + 1), (2, None)]


def test_a_python_model_must_return_a_table(one):
    with pytest.raises(al.DataError, match="must return Arrow or pandas data, not list"):
        one.write({"m.py": "def model(): return [1]"}).run()


def test_a_model_may_share_its_name_with_a_resource_in_another_schema(each):
    marts = f"{each.db.dataset}_marts"
    each.write(t=configured("select n + 1 as n from t", schema=marts), m=configured("select t.n from t", alias="Final"))
    assert list(each.run(loaded("t", {"n": 1}))) == ["t", f"{marts}.t", "m"]
    assert each.rows('"Final"') == each.rows(f"{marts}.t") == [(2,)]


def test_a_folder_is_reused_as_a_package(one):
    one.write({"../shared/macros/m.sql": "{% macro twice(n) %}{{ n }} * 2{% endmacro %}"})
    one.write(
        {"../shared/base.sql": "select {{ twice(var('n')) }} as n"}, m="select {{ shared.twice('n') }} as n from base"
    )
    one.pipeline(packages=[one.path.parent / "shared"], vars={"n": 3}).run()
    assert one.rows("m") == [(12,)]


def test_a_dependency_that_shows_only_at_run_time_is_refused(one):
    one.write(a="select 1 as n", m="select 1 as n {% if execute %} from {{ ref('a') }} {% endif %}")
    with pytest.raises(al.ConfigError, match="depends_on"):
        one.run()


def test_an_environment_builds_beside_the_real_models(each):
    source = loaded("t", *({"n": n} for n in range(10)))
    each.write(staged="select n from t", total=configured("select count(*) as n from staged", materialized="table"))
    each.write(top="select n from total").run(source)
    each.write(top="select n + 100 as n from total")
    pipeline = each.pipeline(loaded("t"))  # it would empty the table, if it ran
    own = f"{each.db.dataset}__pr_12"
    assert list(pipeline.in_environment("pr_12").run("top")) == ["top"]
    assert each.rows(f"{own}.top") == [(110,)]
    sampled = pipeline.in_environment("pr_12", sample=3)
    assert list(sampled.run("+top")) == ["staged", "total", "top"]
    assert sampled.query("select n from top").to_pylist() == [{"n": 103}]
    assert each.rows("top") == [(10,)]
    with pytest.raises(al.ConfigError, match="only builds models"):
        sampled.run("t")


def test_an_environment_changes_nothing_outside_itself(one):
    one.write(purge=configured("delete from t", materialized="operation"))
    one.run(loaded("t", {"n": 1}), select="t")
    with pytest.raises(al.ConfigError, match=r"would change raw\.t, which is outside"):
        one.pipeline(loaded("t")).in_environment("dev").run()
    assert one.rows("t", "n") == [(1,)]


def test_the_run_and_test_commands(one, capsys):
    one.write({"tests/is_small.sql": "select * from m where n > 1"}, m="select 1 as n")
    where = [str(one.path), "--destination", one.db.url, "--dataset", "raw"]
    assert main(["run", *where, "--env", "dev"]) == 0
    assert "1 of 1 tests passed" in capsys.readouterr().out
    one.execute("create or replace view raw__dev.m as select 2 as n")
    assert main(["test", *where, "--env", "dev"]) == 1
    assert "kept in raw__dev._al_failed__m__is_small" in capsys.readouterr().out
    assert main(["run", *where, "--sample", "5"]) == 1
