"""Today's code refreshes the models that release 0.1.0 built."""

from datetime import date

import pytest

from tests.formats.v1 import expected, inputs
from tests.formats.v1.shop import day

CURRENT = {"sales_history": "_al_valid_to is null", "sales_snapshot": "dbt_valid_to is null"}


@pytest.mark.lakes("delta")
def test_a_repeat_changes_no_model_and_new_rows_reach_all(shop):
    tables = expected.TABLES | expected.KEYED_TABLES
    for report in shop.build(window=day(2)).values():
        columns, _, rows = tables[report.name]
        assert (report.name, shop.lines(report.name, columns.replace(" ", ", "))) == (report.name, rows)

    # The north's largest sale moves to a new shop, which only the stored copy of the input can tell.
    moved = {**inputs.SALES[0], "shop": "east", "amount": 40}
    shop.load("sales", [moved, {"id": 4, "day": date(2024, 3, 1), "shop": "south", "amount": 35}], window=day(1))
    shop.load("visits", [*inputs.VISITS, {"id": 3, "page": "pay"}])
    report = shop.build(window=day(1))

    assert shop.lines("large", "id, amount") == ["1 40", "3 30", "4 35"]
    assert shop.lines("totals") == ["m2 65"]
    assert shop.lines("by_day") == ["2024-03-01 75", "2024-03-02 50"]
    assert shop.lines("visit_counts") == ["1", "2", "3"]
    assert shop.lines("largest") == ["east 40", "north 20", "south 35"]
    assert shop.lines("pages_seen", "id, page") == ["1 HOME", "2 CART", "3 PAY"]
    assert (report["largest"].action, report["pages_seen"].action) == ("refreshed 3 groups", "read 1 load")
    assert shop.lines("_al_failed__largest__accepted_values_largest_shop") == ["south 1"]
    if shop.has_keys:
        assert shop.lines("latest") == ["1 40", "2 20", "3 30", "4 35"]
        for name, is_current in CURRENT.items():
            history = shop.lines(name, f"id, amount, {is_current}")
            assert history == ["1 40 True", "1 80 False", "1 90 False", "2 20 True", "3 30 True", "4 35 True"]
