"""Keyed models whose select passes on a loaded table's `_al_id`."""

from tests.models.folder import configured, loaded


def test_a_loaded_id_is_a_value_like_any_other(each):
    each.write(
        merged=configured("select * from t", materialized="incremental", unique_key="id", incremental_strategy="merge"),
        by_id=configured("select * from t", materialized="incremental", unique_key="_al_id"),
        history=configured("select id, n, 1 as _al_id from t", materialized="scd2", unique_key="id"),
    )
    each.run(loaded("t", {"id": 1, "n": 1}, {"id": 2, "n": 2}))
    each.run(loaded("t", {"id": 2, "n": 3}))
    assert each.rows("merged", "id, n, _al_id") == [(1, 1, 1), (2, 3, 3)]
    assert each.rows("by_id", "n, _al_id") == [(1, 1), (2, 2), (3, 3)]
    assert each.rows("history where id = 2", "n, _al_id, _al_valid_to is null") == [(2, 1, False), (3, 1, True)]
