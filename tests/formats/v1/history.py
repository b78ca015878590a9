"""The runs that fill a fixture. `tests.formats.write` starts this in an empty folder, on the release's code."""

import sys
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from unittest import mock

import asset_lib as al
from asset_lib.cli import main as cli

from . import inputs, sources
from .shop import CURSOR_TYPES, Shop, day, sender


class Interrupted(BaseException):
    pass


@contextmanager
def interrupted():
    try:
        yield
    except Interrupted:
        return
    raise AssertionError("The run was meant to be interrupted.")


def plain_loads(shop):
    shop.load("events", inputs.EVENTS)
    shop.load("logs", inputs.LOGS, run_id="night-1")
    shop.load("prices", [{"sku": "withdrawn", "price": 9.0}])
    shop.load("prices", inputs.PRICES)
    shop.load("trial", [{"n": 1}, {"n": 2}], limit=1)
    shop.stores(north="Oslo", south="Rome").run()
    shop.load("visitors", inputs.VISITORS)
    for record in inputs.SHAPES:
        shop.load("shapes", [record], run_id="night-1")
    for number, rows in inputs.DAILY.items():
        shop.load("daily", rows, window=day(number))
    shop.load("clicks", inputs.CLICKS, window=day(1))
    for region, rows in inputs.REGIONS.items():
        shop.load("regions", rows, partition=region)
    for kind in CURSOR_TYPES:
        shop.load(f"by_{kind}", inputs.cursor_rows(kind, [0, 1, 1]))
    shop.load("payments", inputs.PAYMENTS, run_id="night-1")


def keyed_loads(shop):
    shop.load("orders", inputs.ORDERS)
    shop.load("orders", inputs.ORDER_DELETED)
    shop.load("accounts", inputs.ACCOUNTS)
    shop.load("accounts", inputs.ACCOUNT_PATCHES)
    shop.load("plans", inputs.PLANS)
    shop.load("stock", [{"id": 1, "count": 5}, {"id": 2, "count": 1}])
    shop.load("stock", inputs.STOCK)
    shop.load("members", inputs.MEMBERS)
    shop.load("refunds", inputs.REFUNDS)


def loads_with_state(shop):
    def samples(ctx):
        ctx.state.update(inputs.STATE)
        yield inputs.SAMPLE

    def pages():
        yield {"page": 0}
        yield al.Checkpoint({"next": 1})
        raise Interrupted

    shop.load("samples", samples)
    with interrupted():
        shop.load("pages", pages, run_id="night-1")
    shop.pipeline(shop.comments(lambda post, ctx: inputs.COMMENTS[post["id"]])).run()

    # The folder moves between the two files, so the first one's rows carry its earlier path.
    Path("uploads").mkdir()
    Path("uploads/march.csv").write_text(inputs.FILES["march.csv"])
    shop.pipeline(shop.inbox("uploads")).run()
    Path("uploads").rename("inbox")
    Path("inbox/april.csv").write_text(inputs.FILES["april.csv"])
    shop.pipeline(shop.inbox()).run()


def models(shop):
    shop.load("sales", [{**inputs.SALES[0], "amount": 80}])
    shop.load("visits", inputs.VISITS[:1])
    shop.build(window=day(1))
    shop.load("sales", inputs.SALES)
    shop.load("visits", inputs.VISITS)
    shop.build(window=day(1))
    shop.build(window=day(2))


def last_load(shop):
    """In a lake it ends between its commit and its publication, which is left to the next run."""

    def publish(self, record):
        if not record.published:
            raise Interrupted

    is_lake = "+file:" in shop.url
    stopped = mock.patch("asset_lib.destinations.lake.dataset.Dataset.publish", publish)
    with interrupted() if is_lake else nullcontext(), stopped:
        shop.load("hooks", inputs.HOOKS)


def export_schema(shop):
    with mock.patch("asset_lib.cli.target._find", return_value=shop.whole()), redirect_stdout(None):
        assert not cli(["schema", "export", "shop", "-o", "schema.json"])


def undelivered_letters():
    def send(batch):
        if batch.number:
            raise Interrupted

    for keep_rows in (True, False):
        with interrupted():
            sender(send, inputs.LETTERS, keep_rows=keep_rows).run()


def source_loads(server):
    sources.execute(server, f"create database {sources.DATABASE}")
    url = f"{server.rpartition('/')[0]}/{sources.DATABASE}"
    for script in (sources.SOURCE, sources.EDITS):
        sources.execute(url, script)
        sources.pipeline(sources.products(url), sources.readings(url), sources.customers(url)).run()
    with sources.tracker(sources.NOTES) as (resources, _):
        sources.pipeline(resources).run()
    sources.HIVE_FILE.parent.mkdir(parents=True)
    sources.HIVE_FILE.write_text(sources.HIVE_TEXT)
    sources.pipeline(sources.exports(), sources.tickets(sources.TICKETS)).run()
    for code in (7, "A8"):
        sources.pipeline(sources.parts([{"code": code, "count": 1}])).run()


def shop_loads(url):
    shop = Shop(url)
    plain_loads(shop)
    if shop.has_keys:
        keyed_loads(shop)
    loads_with_state(shop)
    models(shop)
    last_load(shop)
    export_schema(shop)


def main(kind, url):
    """The URL is the destination's, or for "sources", that of an empty Postgres server."""
    if kind == "function":
        undelivered_letters()
    elif kind == "sources":
        source_loads(url)
    else:
        shop_loads(url)


if __name__ == "__main__":
    main(*sys.argv[1:])
