import json

from tests.models.dbt_parity import EXPECTED, outcome, with_asset_lib


def test_the_tables_and_test_results_are_those_that_dbt_gave(tmp_path):
    assert outcome(with_asset_lib, tmp_path) == json.loads(EXPECTED.read_text())
