"""Today's code goes on loading into what release 0.1.0 stored."""

from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import asset_lib as al
from tests.destinations.lakes import outside
from tests.formats.v1 import expected, inputs
from tests.formats.v1.shop import CURSOR_TYPES, MERGE, RESOURCES, day


def changes_nothing(report):
    return (report.changed, report.rows_loaded, report.rows_deleted, report.schema_changes) == (False, 0, 0, [])


@pytest.mark.lakes("delta", "iceberg", "parquet")
def test_routed_tables_go_on_and_a_lake_publishes_its_last_commit(shop):
    assert changes_nothing(shop.load("hooks", inputs.HOOKS))
    shop.load("hooks", [inputs.HOOKS[1], {"type": "push", "n": 3}])
    assert shop.lines("hook_push", "n") == ["1", "3"]
    assert shop.lines("hook_fork", "n") == ["2"]
    if shop.kind in ("delta", "iceberg", "parquet"):
        assert outside(shop.warehouse, "hook_fork") == [{"type": "fork", "n": 2}]


@pytest.mark.lakes("delta", "iceberg", "parquet")
def test_append_skips_stored_rows_and_counts_equal_ones(shop):
    assert changes_nothing(shop.load("events", inputs.EVENTS))
    report = shop.load("events", [inputs.EVENTS[-1]] * 3)
    assert (report.rows_loaded, report.rows_skipped, report.schema_changes) == (1, 2, [])
    joined = "events e join events__tags t on t._al_parent_id = e._al_id"
    assert shop.lines(joined, "kind, value") == ["buy c", "buy c", "buy c", "view a", "view b"]


def test_a_retry_of_an_earlier_run_appends_nothing(shop):
    assert changes_nothing(shop.load("logs", inputs.LOGS, run_id="night-1"))
    shop.load("logs", inputs.LOGS[:1], run_id="night-2")
    assert shop.lines("logs", "line") == ["up", "up", "up"]


def test_a_repeated_window_appends_nothing(shop):
    assert changes_nothing(shop.load("clicks", inputs.CLICKS, window=day(1)))
    shop.load("clicks", inputs.CLICKS, window=day(2))
    assert shop.lines("clicks", "button") == ["ok", "ok"]


@pytest.mark.lakes("parquet")
def test_replace_knows_equal_rows_and_swaps_the_children_too(shop):
    assert not shop.load("prices", inputs.PRICES).changed
    shop.load("prices", [{"sku": "c", "price": 3.5, "tiers": [{"least": 5}]}])
    joined = "prices p full join prices__tiers t on t._al_parent_id = p._al_id"
    assert shop.lines(joined, 'sku, price, t."least"') == ["c 3.5 5"]


def test_replace_leaves_other_windows(shop):
    shop.load("daily", [{"day": date(2024, 3, 2), "n": 9}], window=day(2))
    assert shop.lines("daily", "day, n") == ["2024-03-01 1", "2024-03-02 9"]


def test_replace_leaves_the_rows_of_another_resource(shop):
    shop.stores(north="Bergen", south="unread").run("north")
    assert shop.lines("stores", "city") == ["Bergen", "Rome"]


def test_a_sample_may_replace_the_stored_sample(shop):
    shop.load("trial", [{"n": 7}, {"n": 8}], limit=1)
    assert shop.lines("trial", "n") == ["7"]


def test_each_partition_starts_at_its_own_cursor(shop):
    def rows(ctx):
        return [{"n": ctx.start}, {"n": ctx.start + 1}]

    shop.load("regions", rows, partition="eu")
    assert shop.lines("regions", "_al_partition, n") == ["eu 5", "eu 6", "us 7"]


@pytest.mark.parametrize("kind", CURSOR_TYPES)
def test_a_cursor_goes_on_from_its_ties(shop, kind):
    name, starts = f"by_{kind}", []

    def rows(ctx):
        starts.append(ctx.start)
        return inputs.cursor_rows(kind, [0, 1, 1, 1, 2])

    report = shop.load(name, rows)
    assert starts == [expected.CURSORS[name, None]]
    assert (report.rows_loaded, report.rows_skipped, report.schema_changes) == (2, 3, [])
    assert shop.lines(name, "n") == ["0", "1", "2", "3", "4"]
    assert (
        report.cursor
        == {
            "date": date(2024, 3, 3),
            "integer": 11,
            "decimal": Decimal("11.00"),
            "double": 11.5,
            "digits": 11,
            "text": "k3",
            "naive": datetime(2024, 3, 3, tzinfo=UTC),
            "nanos": datetime(2024, 3, 1, 0, 0, 0, 2, UTC),
        }[kind]
    )


@pytest.mark.needs_keys
@pytest.mark.lakes("delta", "iceberg")
def test_an_older_version_loses_to_stored_rows_and_tombstones(shop):
    older = [{"id": 1, "rev": 1, "buyer": {"city": "Old"}}, {"id": 2, "rev": 4, "items": [{"sku": "old"}]}]
    assert changes_nothing(shop.load("orders", [*inputs.ORDERS, *older]))
    newer = [{"id": 2, "rev": 6, "buyer": {"city": "Pisa"}, "items": [{"sku": "d"}]}, {"id": 3, "rev": 2, "gone": True}]
    assert shop.load("orders", newer).schema_changes == []
    joined = "orders o full join orders__items i on i._al_parent_id = o._al_id"
    assert shop.lines(joined, "id, rev, buyer__city, sku") == ["1 2 Oslo a", "1 2 Oslo b", "2 6 Pisa d"]


@pytest.mark.needs_keys
@pytest.mark.lakes("delta")
def test_a_late_patch_sets_only_what_no_later_one_did(shop):
    assert changes_nothing(shop.load("accounts", inputs.ACCOUNTS))
    shop.load("accounts", [{"id": 1, "rev": 12, "plan": "team", "city": "Bergen"}])
    assert shop.lines("accounts", "id, rev, plan, city") == ["1 14 pro Bergen"]


@pytest.mark.needs_keys
def test_a_late_version_takes_its_place_in_a_history(shop):
    assert changes_nothing(shop.load("plans", inputs.PLANS))
    shop.load("plans", [{"id": 1, "rev": 3, "plan": "team"}, {"id": 2, "rev": 2, "plan": "team"}])
    assert shop.lines("plans", "id, _al_valid_from, _al_valid_to, plan") == [
        "1 1 3 free",
        "1 3 5 team",
        "1 5 - pro",
        "2 1 2 free",
        "2 2 4 team",
    ]


@pytest.mark.needs_keys
def test_a_snapshot_adds_to_its_history(shop):
    assert changes_nothing(shop.load("stock", inputs.STOCK))
    shop.load("stock", [{"id": 1, "count": 3}, {"id": 2, "count": 2}])
    assert shop.lines("stock", "id, count, _al_valid_to is null") == [
        "1 3 True",
        "1 4 False",
        "1 5 False",
        "2 1 False",
        "2 2 True",
    ]


@pytest.mark.needs_keys
def test_a_hashed_key_finds_its_row(shop):
    shop.load("members", [{**inputs.MEMBERS[0], "level": 2}])
    assert shop.warehouse.records("members") == [{"email": expected.MEMBER, "level": 2}]


def test_a_keyed_hash_stays_the_same(shop):
    shop.load("visitors", [*inputs.VISITORS, {"n": 2, "email": "a@example.org"}])
    assert shop.lines("visitors", "n, email") == [f"1 {expected.VISITOR}", f"2 {expected.VISITOR}"]


def test_rows_with_variants_and_two_spellings_are_not_doubled(shop):
    for record in inputs.SHAPES:
        assert shop.load("shapes", [record], run_id="night-1").rows_loaded == 0
    shop.load("shapes", [{"id": 3, "size": 5, "title": "Kim", "userID": 6, "user_id": 7, "firstName": "Cy", "void": 8}])
    assert shop.lines("shapes", "id, user_id, user_id_da80, void") == ["1 1 - -", "2 2 3 -", "3 6 7 8"]
    assert shop.lines("shapes where id = 3", "size, title, first_name") == ["5 Kim Cy"]
    kept = "coalesce(cast(size as text), size__v_text), coalesce(title, cast(title__v_bigint as text))"
    assert shop.lines("shapes where id < 3", kept) == ["10 Emma", "big 1984"]


@pytest.mark.lakes("iceberg")
def test_a_resource_finds_its_state_and_each_type_its_column(shop):
    def samples(ctx):
        assert ctx.state == inputs.STATE
        ctx.state["set"].add(3)
        yield {**inputs.SAMPLE, "note": "sent"}

    assert shop.load("samples", samples).schema_changes == []
    first, second = shop.warehouse.records("samples")
    assert second == {**first, "note": "sent"}
    assert shop.whole().state("samples")[0]["state"] == {**inputs.STATE, "set": {1, 2, 3}}


def test_a_retry_resumes_at_its_checkpoint(shop):
    shop.load("pages", lambda ctx: [{"page": page} for page in range(ctx.checkpoint["next"], 3)], run_id="night-1")
    assert shop.lines("pages", "page") == ["0", "1", "2"]


def test_each_parent_starts_at_its_own_cursor(shop):
    starts = {}

    def fetch(post, ctx):
        starts[post["id"]] = ctx.start
        return [*inputs.COMMENTS[post["id"]], {"at": "2024-03-06T00:00:00Z", "text": "z"}]

    shop.pipeline(shop.comments(fetch)).run()
    assert starts == {1: datetime(2024, 3, 1, tzinfo=UTC), 2: datetime(2024, 3, 5, tzinfo=UTC), 3: None}
    assert shop.lines("comments", "posts_id, text") == ["1 x", "1 z", "2 y", "2 z", "3 z"]


def test_loaded_files_are_not_read_again_and_grown_ones_not_doubled(shop):
    pipeline = shop.pipeline(shop.inbox())
    assert pipeline.pending() == {"inbox": []}
    assert pipeline.run()["inbox"].rows_read == 0
    Path("inbox/march.csv").write_text(inputs.FILES["march.csv"] + "60601,3.5\n")
    Path("inbox/may.csv").write_text("zip,amount\n73301,4.5\n")
    assert pipeline.run()["inbox"].schema_changes == []
    assert shop.lines("inbox", "zip, amount") == ["00501 1.5", "60601 3.5", "73301 4.5", "94105 2.5"]
    assert len(pipeline.rejected()) == 1


def test_rejected_rows_stay_listed_once_and_can_be_replayed(shop):
    assert shop.load("payments", inputs.PAYMENTS, run_id="night-1").rows_loaded == 0
    columns = {**RESOURCES["payments"]["columns"], "fee": "decimal(5,2)"}
    approved = shop.pipeline(shop.resource("payments", columns=columns))
    assert len(approved.rejected()) == 4
    approved.replay()
    assert shop.lines("payments", "id, total, fee") == ["1 5 -", "3 7 0.10"]
    assert sorted(approved.rejected()["action"].to_pylist()) == ["discard_row", "unplaced", "unreadable"]


@pytest.mark.needs_keys
def test_the_stored_contract_holds_and_a_replay_completes_a_row(shop):
    other = al.resource([{"id": 2, "total": 1, "why": "lost"}], name="other", table_name="refunds", **MERGE)
    assert shop.pipeline(shop.resource("refunds"), other).run("other")["other"].rows_rejected == 1
    approved = shop.pipeline(shop.resource("refunds", columns={**RESOURCES["refunds"]["columns"], "why": "text"}))
    approved.replay()
    assert shop.lines("refunds", "id, total, why") == ["1 5 late", "2 1 -"]
    assert len(approved.rejected()) == 0
