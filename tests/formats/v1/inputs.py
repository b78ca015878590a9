"""What the sources gave when the fixtures were written. The tests send it again."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa

import asset_lib as al

# The last two are equal, and tie at the cursor.
EVENTS = [
    {"kind": "view", "at": "2024-03-01T09:00:00Z", "tags": ["a", "b"]},
    {"kind": "buy", "at": "2024-03-02T10:00:00Z", "tags": ["c"]},
    {"kind": "buy", "at": "2024-03-02T10:00:00Z", "tags": ["c"]},
]
LOGS = [{"line": "up"}, {"line": "up"}]
PRICES = [{"sku": "a", "price": 1.5, "tiers": [{"least": 10}]}, {"sku": "b", "price": 2.0}]
ORDERS = [
    {"id": 1, "rev": 2, "buyer": {"city": "Oslo"}, "items": [{"sku": "a", "notes": ["gift"]}, {"sku": "b"}]},
    {"id": 2, "rev": 1, "buyer": {"city": "Rome"}, "items": [{"sku": "c"}]},
    {"id": 3, "rev": 1, "buyer": {"city": "Bern"}},
]
ORDER_DELETED = [{"id": 2, "rev": 5, "gone": True}]
ACCOUNTS = [{"id": 1, "rev": 11, "plan": "free", "city": "Oslo"}, {"id": 2, "rev": 9, "plan": "old"}]
ACCOUNT_PATCHES = [al.Truncate(version=10), {"id": 1, "rev": 14, "plan": "pro"}]
PLANS = [
    {"id": 1, "rev": 1, "plan": "free"},
    {"id": 1, "rev": 5, "plan": "pro"},
    {"id": 2, "rev": 1, "plan": "free"},
    {"id": 2, "rev": 4, "gone": True},
]
STOCK = [{"id": 1, "count": 4}]
MEMBERS = [{"email": "a@example.org", "card": "4111", "level": 1}]
VISITORS = [{"n": 1, "email": "a@example.org"}]
# The second record sends each field to a variant column, and has two more spellings.
SHAPES = [
    {"id": 1, "size": 10, "title": "Emma", "at": "2024-03-01T09:00:00Z", "userID": 1, "firstName": "Ada", "void": None},
    {"id": 2, "size": "big", "title": 1984, "at": "2024-03-01T09:00:00", "userID": 2, "user_id": 3, "first_name": "Bo"},
]
SAMPLE = {
    "text": "Zoë's",
    "integer": 2**62,
    "huge": 2**70,
    "double": 0.1,
    "decimal": Decimal("12.30"),
    "bool": True,
    "instant": datetime(2024, 3, 1, 9, 0, 0, 123456, UTC),
    "naive": datetime(2024, 3, 1, 9),
    "date": date(2024, 3, 1),
    "time": time(9, 30),
    "interval": timedelta(hours=1),
    "bytes": b"\x00\xff",
    "raw": {"a": [1]},
}
STATE = {
    "plain": ["a", 1, 0.5, True, None],
    "decimal": Decimal("0.10"),
    "datetime": datetime(2024, 3, 1, 9, tzinfo=UTC),
    "date": date(2024, 3, 1),
    "time": time(9, 30),
    "timedelta": timedelta(seconds=90),
    "bytes": b"\x00\xff",
    "uuid": UUID(int=7),
    "float": float("inf"),
    "set": {1, 2},
    "tuple": (1, "a"),
    "dict": {1: "one"},
}
DAILY = {1: [{"day": date(2024, 3, 1), "n": 1}], 2: [{"day": date(2024, 3, 2), "n": 2}]}
CLICKS = [{"button": "ok"}]
REGIONS = {"eu": [{"n": 5}], "us": [{"n": 7}]}
# For each type of cursor: a low value, the stored cursor, and a higher value.
CURSOR_VALUES = {
    "date": [date(2024, 3, 1), date(2024, 3, 2), date(2024, 3, 3)],
    "integer": [9, 10, 11],
    "decimal": [Decimal("9.50"), Decimal("10.25"), Decimal("11.00")],
    "double": [9.5, 10.25, 11.5],
    "digits": ["9", "10", "11"],
    "text": ["k1", "k2", "k3"],
    "naive": [datetime(2024, 3, 1), datetime(2024, 3, 2), datetime(2024, 3, 3)],
    "nanos": pa.array([1709251200_000000001, 1709251200_000001002, 1709251200_000002003], pa.timestamp("ns", "UTC")),
}
COMMENTS = {1: [{"at": "2024-03-01T00:00:00Z", "text": "x"}], 2: [{"at": "2024-03-05T00:00:00Z", "text": "y"}], 3: []}
HOOKS = [{"type": "push", "n": 1}, {"type": "fork", "n": 2}]
PAYMENTS = [
    {"id": 1, "total": 5},
    {"id": 2, "total": -1},
    {"id": 3, "total": 7, "fee": Decimal("0.10")},
    {"id": None, "total": 8},
    al.Unreadable("{oops", "line 5: not JSON"),
]
REFUNDS = [{"id": 1, "total": 5, "why": "late"}]
FILES = {"march.csv": "zip,amount\n00501,1.5\n10001\n", "april.csv": "zip,amount\n94105,2.5\n"}
SALES = [
    {"id": 1, "day": date(2024, 3, 1), "shop": "north", "amount": 90},
    {"id": 2, "day": date(2024, 3, 2), "shop": "north", "amount": 20},
    {"id": 3, "day": date(2024, 3, 2), "shop": "south", "amount": 30},
]
VISITS = [{"id": 1, "page": "home"}, {"id": 2, "page": "cart"}]
LETTERS = [{"id": 1}, {"id": 2}, {"id": 3, "lines": ["hi"]}]


def cursor_rows(kind, places):
    """A row for each of these places in the type's values. Its `n` is its place in the list."""
    values = CURSOR_VALUES[kind]
    if kind == "nanos":
        return pa.table({"n": range(len(places)), "value": values.take(places)})
    return [{"n": n, "value": values[place]} for n, place in enumerate(places)]
