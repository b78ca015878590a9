"""The page of `asset-lib docs`, in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from asset_lib.cli import main
from tests.models.folder import configured
from tests.servers import require

MARKUP = "</pre></td><script>document.title='ran'</script><img src=x onerror=alert(1)> & \"é\""
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SHOP = f"""
import asset_lib as al
from pathlib import Path

row = {{"id": 1, "Buyer": {{"Country": "DE"}}, "items": [{{"Price": 3}}, {{"Price": 4}}], {MARKUP!r}: 1}}
orders = al.resource([row], name="orders", write_disposition="replace", description={MARKUP!r})
pipeline = al.Pipeline("shop", [orders, al.models(Path(__file__).parent / "models")])
"""
SCHEMA = f"""
models:
  - name: revenue
    description: Revenue by country.
    columns:
      - name: country
        description: |-
          {MARKUP}
        data_tests:
          - not_null
          - accepted_values: {{values: [FR], config: {{severity: warn}}}}
"""
REVENUE = f"""select buyer__country as country, sum(price) as total
from staged o join orders__items i on i._al_root_id = o._al_id
group by 1 -- {MARKUP}"""


@pytest.fixture(scope="module")
def browser():
    chromium = require(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=FLAGS) as browser:
        yield browser


def shop(folder):
    files = {"models/staged.sql": "select * from orders", "models/schema.yml": SCHEMA, "shop.py": SHOP}
    folder.write(files | {"models/revenue.sql": configured(REVENUE, materialized="table")})
    return [str(folder.path / "shop.py"), "--destination", folder.db.url, "--dataset", folder.db.dataset]


def test_from_a_failed_test_to_the_source_field(each, browser, tmp_path):
    output, pipeline = tmp_path / "site" / "shop.html", shop(each)
    assert main(["run", *pipeline, "--run-id", MARKUP]) == 0
    assert main(["docs", *pipeline, "--output", str(output)]) == 0
    assert not [private for private in (each.db.url, str(each.path)) if private in output.read_text()]
    page, requests = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(output.as_uri())
    shown = page.locator("section:visible")
    assert "1 of 2 tests passed" in shown.inner_text()
    assert "1 failing row" in shown.locator(".tests").inner_text()
    assert shown.locator(".loads").inner_text().count(MARKUP) == 3
    assert shown.locator("svg > path").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    shown.locator("svg a", has_text="revenue").click()
    assert "table · revenue.sql" in shown.inner_text()
    assert "Revenue by country." in shown.inner_text()
    assert MARKUP in shown.locator("pre").inner_text()
    country, total = shown.locator(".columns tr[id]").all_inner_texts()
    assert MARKUP in country
    assert "orders.buyer__country\nsource field Buyer.Country" in country
    assert "orders__items.price\nsource field items[].Price" in total

    shown.get_by_role("link", name="staged.buyer__country").click()
    page.locator("tr:target").get_by_role("link", name="orders.buyer__country").first.click()
    assert shown.locator("h1").inner_text() == "orders"
    assert "Buyer.Country" in page.locator("tr:target").inner_text()
    assert shown.inner_text().count(MARKUP) == 3  # the description, a field's name and the run's id
    assert (page.title(), page.locator("script, img").count(), requests) == ("shop", 0, [output.as_uri()])


def test_before_any_run_and_without_a_destination(one, tmp_path, capsys):
    output, pipeline = tmp_path / "shop.html", shop(one)
    assert main(["docs", *pipeline, "--output", str(output)]) == 0
    assert "0 of 2 tests passed" in output.read_text()
    assert "not built yet" in output.read_text()
    assert main(["docs", pipeline[0], "revenue", "--offline", "--output", str(output)]) == 0
    assert "Revenue by country." in output.read_text()
    assert main(["docs", *pipeline, "--output", str(tmp_path)]) == 1
    assert "Choose another --output" in capsys.readouterr().err
