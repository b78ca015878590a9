"""The program whose data the fixtures hold. The tests run it again with today's code, as a user who upgrades does."""

from pathlib import Path

import asset_lib as al
from asset_lib.sources import dependent, files

MODELS = Path(__file__).parent / "models"
RUN_OPTIONS = ("window", "partition", "run_id", "limit")
MERGE = {"write_disposition": "merge", "primary_key": "id"}
FEED = {"primary_key": "id", "version": "rev", "delete_flag": "gone"}
CURSOR_TYPES = ("date", "integer", "decimal", "double", "digits", "text", "naive", "nanos")

RESOURCES = {
    "events": {"cursor": "at", "file_partitions": ["kind", "day(at)"]},
    "logs": {},
    "prices": {"write_disposition": "replace"},
    "trial": {"write_disposition": "replace"},
    "north": {"write_disposition": "replace", "table_name": "stores"},
    "south": {"write_disposition": "replace", "table_name": "stores"},
    "orders": {"write_disposition": "merge", **FEED},
    "accounts": {"write_disposition": "merge", "keep_omitted": True, **FEED},
    "plans": {"write_disposition": "scd2", **FEED},
    "stock": {"write_disposition": "scd2", "primary_key": "id"},
    "members": {"write_disposition": "merge", "primary_key": "email", "pii": {"email": "hash", "card": "drop"}},
    "visitors": {"cursor": "n", "pii": {"email": "hash"}, "pii_secret": "pepper"},
    "shapes": {},
    "samples": {"columns": {"raw": "json", "note": {"type": "text", "description": "Never sent"}}},
    "daily": {"write_disposition": "replace", "partition_by": "day"},
    "clicks": {},
    "regions": {"partitioned": True, "cursor": "n"},
    **{f"by_{kind}": {"cursor": "value"} for kind in CURSOR_TYPES},
    "pages": {},
    "hooks": {"table_name": "hook_{type}", "cursor": "n"},
    "payments": {
        "primary_key": "id",
        "columns": {"id": {"type": "bigint", "nullable": False}, "total": "bigint"},
        "contract": al.Contract(columns="discard_row"),
        "expectations": [al.Expectation("paid", "total >= 0", action="reject")],
    },
    "refunds": {
        **MERGE,
        "columns": {"id": "bigint", "total": "bigint"},
        "contract": al.Contract(columns="discard_value"),
    },
    "sales": {**MERGE, "partition_by": "day"},
    "visits": {"cursor": "id"},
}


def day(number):
    return al.Window(f"2024-03-{number:02}", f"2024-03-{number + 1:02}")


class Shop:
    """Its files are in `inbox`, in the working folder."""

    def __init__(self, url):
        self.url = url
        self.has_keys = not url.startswith("parquet")

    def takes(self, name):
        """Parquet folders have neither merge nor scd2."""
        keyed = name != "sales" and RESOURCES.get(name, {}).get("write_disposition") in ("merge", "scd2")
        return self.has_keys or not keyed

    def resource(self, name, data=(), **changes):
        if name == "sales" and not self.has_keys:
            changes["write_disposition"] = "replace"
        return al.resource(data, name=name, **RESOURCES[name] | changes)

    def pipeline(self, *assets, **options):
        return al.Pipeline("shop", assets, destination=self.url, **options)

    def load(self, name, data, **options):
        run = {key: options.pop(key) for key in RUN_OPTIONS if key in options}
        pipeline = self.pipeline(self.resource(name, data, **options))
        return pipeline.run(secrets={"pepper": "not-a-real-secret"}.get, **run)[name]

    def stores(self, **cities):
        """Two resources that replace their own rows of one table."""
        return self.pipeline(*(self.resource(name, [{"city": city}]) for name, city in cities.items()))

    def comments(self, fetch):
        posts = al.resource([{"id": 1}, {"id": 2}, {"id": 3}], name="posts", primary_key="id")
        return dependent(posts, fetch, name="comments", cursor="at", concurrency=1)

    def inbox(self, folder="inbox"):
        return files(f"{folder}/*.csv", name="inbox")

    def models(self):
        models = al.models(MODELS, vars={"has_keys": self.has_keys})
        return self.pipeline(self.resource("sales"), self.resource("visits"), models)

    def build(self, **run):
        """Runs the models, and none of their resources."""
        pipeline = self.models()
        return pipeline.run([step.name for step in pipeline.describe() if step.name not in RESOURCES], **run)

    def whole(self):
        """Every asset, to look at."""
        resources = [self.resource(name) for name in RESOURCES if self.takes(name)]
        models = al.models(MODELS, vars={"has_keys": self.has_keys})
        return self.pipeline(*resources, self.comments(lambda post, ctx: []), self.inbox(), models)


def sender(send, rows, *, keep_rows):
    """A pipeline into a function, with its state in the working folder."""
    destination = al.destination(state="duckdb:///state.duckdb", batch_size=2, keep_rows=keep_rows)(send)
    letters = al.resource(rows, name="letters", cursor="id")
    return al.Pipeline("mail", [letters], destination=destination, dataset="kept" if keep_rows else "not_kept")
