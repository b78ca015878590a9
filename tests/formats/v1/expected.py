"""What the fixtures hold."""

from datetime import UTC, date, datetime
from decimal import Decimal

ROOT, CHILD = "_al_id _al_load_id", "_al_id _al_parent_id _al_root_id _al_index"
VALID = "_al_valid_from _al_valid_to"
SNAPSHOT = "dbt_scd_id dbt_updated_at dbt_valid_from dbt_valid_to"
MEMBER = "e16bfe08be114c7b3737aa01ce504ebcb5d13fc44897c38c6cac63ddc7151463"
VISITOR = "b5b42efa8ef1dc1c98148ce03baf03a17239e3a44dfc9b4d1618d1f9d89febe1"
SHAPE = (
    "id size size__v_text title title__v_bigint at at__v_timestamp_ntz user_id user_id_da80 first_name first_name_00e7"
)

# For each table: the columns that are compared, its other columns, and its rows. A null is written as -.
TABLES = {
    "events": (
        "_al_id kind at",
        ROOT,
        ["1 view 2024-03-01 09:00:00+00:00", "2 buy 2024-03-02 10:00:00+00:00", "3 buy 2024-03-02 10:00:00+00:00"],
    ),
    "events__tags": ("_al_parent_id _al_index value", CHILD, ["1 0 a", "1 1 b", "2 0 c", "3 0 c"]),
    "logs": ("line", ROOT, ["up", "up"]),
    "prices": ("_al_id sku price", ROOT, ["2 a 1.5", "3 b 2.0"]),
    "prices__tiers": ("_al_parent_id least", CHILD, ["2 10"]),
    "trial": ("n", ROOT, ["1"]),
    "stores": ("city", ROOT, ["Oslo", "Rome"]),
    "visitors": ("n email", ROOT, [f"1 {VISITOR}"]),
    "shapes": (
        SHAPE,
        ROOT,
        ["1 10 - Emma - 2024-03-01 09:00:00+00:00 - 1 - Ada -", "2 - big - 1984 - 2024-03-01 09:00:00 2 3 - Bo"],
    ),
    "samples": (
        "text integer huge double decimal bool date time bytes note",
        f"{ROOT} instant naive interval raw",
        ["Zoë's 4611686018427387904 1180591620717411303424 0.1 12.30 True 2024-03-01 09:30:00 b'\\x00\\xff' -"],
    ),
    "daily": ("day n", ROOT, ["2024-03-01 1", "2024-03-02 2"]),
    "clicks": ("button", ROOT, ["ok"]),
    "regions": ("_al_partition n", ROOT, ["eu 5", "us 7"]),
    "by_date": ("n value", ROOT, ["0 2024-03-01", "1 2024-03-02", "2 2024-03-02"]),
    "by_integer": ("n value", ROOT, ["0 9", "1 10", "2 10"]),
    "by_decimal": ("n value", ROOT, ["0 9.50", "1 10.25", "2 10.25"]),
    "by_double": ("n value", ROOT, ["0 9.5", "1 10.25", "2 10.25"]),
    "by_digits": ("n value", ROOT, ["0 9", "1 10", "2 10"]),
    "by_text": ("n value", ROOT, ["0 k1", "1 k2", "2 k2"]),
    "by_naive": ("n value", ROOT, ["0 2024-03-01 00:00:00", "1 2024-03-02 00:00:00", "2 2024-03-02 00:00:00"]),
    "by_nanos": ("n", f"{ROOT} value", ["0", "1", "2"]),
    "pages": ("page", ROOT, ["0"]),
    "hook_fork": ("type n", ROOT, ["fork 2"]),
    "hook_push": ("type n", ROOT, ["push 1"]),
    "payments": ("id total", ROOT, ["1 5"]),
    "comments": ("posts_id text at", ROOT, ["1 x 2024-03-01 00:00:00+00:00", "2 y 2024-03-05 00:00:00+00:00"]),
    "inbox": ("zip amount source_file", ROOT, ["00501 1.5 uploads/march.csv", "94105 2.5 inbox/april.csv"]),
    "sales": ("id day shop amount", ROOT, ["1 2024-03-01 north 90", "2 2024-03-02 north 20", "3 2024-03-02 south 30"]),
    "visits": ("id page", ROOT, ["1 home", "2 cart"]),
    "large": ("id day shop amount", "", ["1 2024-03-01 north 90", "3 2024-03-02 south 30"]),
    "managers": ("shop manager", "", ["north m1", "south m2"]),
    "totals": ("manager amount", "", ["m1 90", "m2 30"]),
    "by_day": ("day amount", "", ["2024-03-01 90", "2024-03-02 50"]),
    "visit_counts": ("visits", "", ["1", "2"]),
    "largest": ("shop amount", "", ["north 90", "south 30"]),
    "pages_seen": ("id page", "_al_batch_id", ["1 HOME", "2 CART"]),
    "_al_failed__largest__accepted_values_largest_shop": ("value row_count", "", ["south 1"]),
}
# Parquet folders have none of these.
KEYED_TABLES = {
    "orders": ("_al_id id rev buyer__city gone", ROOT, ["1 1 2 Oslo -", "3 3 1 Bern -"]),
    "orders__items": ("_al_id _al_parent_id _al_index sku", CHILD, ["1 1 0 a", "2 1 1 b"]),
    "orders__items__notes": ("_al_root_id _al_parent_id value", CHILD, ["1 1 gift"]),
    "accounts": ("id rev plan city", ROOT, ["1 14 pro Oslo"]),
    "plans": (f"id rev plan gone {VALID}", ROOT, ["1 1 free - 1 5", "1 5 pro - 5 -", "2 1 free - 1 4"]),
    "stock": ("id count", f"{ROOT} {VALID}", ["1 4", "1 5", "2 1"]),
    "members": ("email level", ROOT, [f"{MEMBER} 1"]),
    "refunds": ("id total", ROOT, ["1 5"]),
    "latest": ("id amount", "", ["1 90", "2 20", "3 30"]),
    "sales_history": ("id amount", VALID, ["1 80", "1 90", "2 20", "3 30"]),
    "sales_snapshot": ("id amount", SNAPSHOT, ["1 80", "1 90", "2 20", "3 30"]),
}

CURSORS = {
    ("events", None): datetime(2024, 3, 2, 10, tzinfo=UTC),
    ("visitors", None): 1,
    ("regions", "eu"): 5,
    ("regions", "us"): 7,
    ("by_date", None): date(2024, 3, 2),
    ("by_integer", None): 10,
    ("by_decimal", None): Decimal("10.25"),
    ("by_double", None): 10.25,
    ("by_digits", None): 10,
    ("by_text", None): "k2",
    ("by_naive", None): datetime(2024, 3, 2, tzinfo=UTC),
    ("by_nanos", None): datetime(2024, 3, 1, 0, 0, 0, 1, UTC),
    ("hooks", None): 2,
    ("visits", None): 2,
    ("comments", None): datetime(2024, 3, 5, tzinfo=UTC),
}

# Resource, action, reason and record.
REJECTED = [
    (
        "inbox",
        "unreadable",
        "uploads/march.csv, line 3: 1 field, but the header has 2",
        '{"source_file": "uploads/march.csv", "raw": "10001"}',
    ),
    (
        "payments",
        "discard_row",
        "payments.fee: expected no new column, found a new decimal(38,2) column",
        '{"id": 3, "total": 7, "fee": {"$decimal": "0.10"}}',
    ),
    ("payments", "discard_row", "payments: expected paid (total >= 0), found false", '{"id": 2, "total": -1}'),
    ("payments", "unplaced", "no value for the key id", '{"id": null, "total": 8}'),
    ("payments", "unreadable", "line 5: not JSON", '{"raw": "{oops"}'),
]
KEYED_REJECTED = [
    (
        "refunds",
        "discard_value",
        "refunds.why: expected no new column, found a new text column",
        '{"id": 1, "total": 5, "why": "late"}',
    ),
]

OUR_TABLES = {
    "_al_schemas",
    "_al_state",
    "_al_loads",
    "_al_rejected",
    "_al_models",
    "_al_checks",
    "_al_seen__largest",
    "_al_seen__pages_seen",
    "_al_inputs__largest",
    "_al_failed__largest__accepted_values_largest_shop",
}
OUR_KEYED_TABLES = {"_al_deleted__orders", "_al_deleted__accounts", "_al_deleted__plans", "_al_patches__accounts"}
