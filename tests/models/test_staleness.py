"""What can change a model's rows although the inputs of its select are as they were."""

import pytest

import asset_lib as al
from tests.models.folder import configured, loaded


def ids(name, *values):
    return loaded(name, *({"id": each} for each in values))


def test_a_hook_that_changes_the_table_has_inputs_too(each):
    hook = "delete from {{ this }} m where m.id in (select e.id from {{ ref('erased') }} e)"
    each.write(m=configured("select id from t", materialized="table", post_hook=hook))
    each.run(ids("t", 1, 2, 3), ids("erased", 1))
    assert each.actions(ids("t", 1, 2, 3), ids("erased", 1))["m"] == "unchanged"
    each.run(ids("t", 1, 2, 3), ids("erased", 1, 2))
    assert each.rows("m") == [(3,)]


def test_a_hook_that_changes_the_table_by_the_clock_or_an_untracked_table(one):
    hooks = {
        "clock": "delete from {{ this }} where id > year(current_date)",
        "untracked": "delete from {{ this }} where id in (select id from {{ this.schema }}.elsewhere)",
        "audited": "insert into {{ this.schema }}.audit select now()",
    }
    one.write(**{name: configured("select 1 as id", materialized="table", post_hook=h) for name, h in hooks.items()})
    one.db.pipeline(ids("t", 1)).run()
    one.execute("create table $.elsewhere (id int)", "create table $.audit (moment timestamptz)")
    one.run()
    assert one.actions() == {"clock": "built", "untracked": "built", "audited": "unchanged"}


def test_a_model_that_catches_up_in_batches(each):
    newer = "{% if is_incremental() %} where id >= (select max(id) from {{ this }}) {% endif %}"
    select = f"select id from t {newer} order by id limit 2"
    each.write(m=configured(select, materialized="incremental", unique_key="id"))
    runs = [each.actions(ids("t", 1, 2, 3, 4), run_id=run_id)["m"] for run_id in "abbcd"]
    assert each.rows("m") == [(1,), (2,), (3,), (4,)]
    assert [action == "unchanged" for action in runs] == [False, False, True, False, True]


@pytest.mark.parametrize(("type_", "value"), [("varchar(3)", "abcd"), ("integer", "1.5")])
def test_a_seed_is_not_cut_to_its_column_types(each, type_, value):
    each.write({"s.csv": f"a\n{value}\n", "s.yml": f"seeds: [{{name: s, config: {{column_types: {{a: '{type_}'}}}}}}]"})
    if type_ == "varchar(3)" and each.db.url.startswith("duckdb"):  # which has no lengths
        each.run()
        assert each.rows("s") == [(value,)]
    else:
        with pytest.raises(al.Error, match=r"s\.csv"):
            each.run()
