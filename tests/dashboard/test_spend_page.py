"""The Spend page and the filters, used as the owner of a bill would."""

import time
from contextlib import closing
from datetime import datetime, timedelta
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support.pages import drawn, lead, visit
from tests.support.servers import Product, eventually
from tests.support.spans import received, span, write
from tokencurve_collector.store.database import Database

pytestmark = pytest.mark.slow

ZONE = "Asia/Kolkata"
ODD = ' <b>"R&D"=1 '
MONTH = datetime.now(ZoneInfo(ZONE)).replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def call(at, dollars, model="gpt-4o-mini", **tags):
    tokens = round(dollars / {"gpt-4o-mini": 0.15, "gpt-4.1": 2}[model] * 10**6)
    raw = {f"tokencurve.tag.{name}": value for name, value in tags.items()}
    return span(at, raw=raw, request_model=model, input_tokens=tokens)


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    """This month costs $12. Last month cost $3 in its last second, and $6 ten days before."""
    turn, now = MONTH.timestamp(), time.time()
    spans = [call(turn - 10 * 86_400, 6, customer="acme"), call(turn - 1, 3, customer=ODD)]
    spans += [call(turn, 6, customer="acme", feature="search")]
    spans += [call(now, 3, "gpt-4.1", customer="acme", feature="title"), call(now, 3, customer=ODD)]
    with Product(tmp_path_factory.mktemp("spend") / "home") as product:
        with closing(Database(f"sqlite:///{product.home / 'tokencurve.db'}")) as database:
            database.migrate()
            write(database, received(spans))
        product.start("dashboard")
        yield product
        assert "Traceback" not in product.log


@pytest.fixture
def page(browser):
    with browser.new_context(timezone_id=ZONE) as context:
        yield context.new_page()


def has_query(page, **wanted):
    def query():
        page.wait_for_timeout(20)  # which lets Playwright hear of a new address
        return parse_qs(urlsplit(page.url).query)

    eventually(lambda: query() == wanted, 30)


def visit_overview(page):
    """Streamlit carries a filter to another page only once the browser has drawn its widget."""
    expect(page.get_by_test_id("stTextInput")).to_have_count(1)
    expect(page.get_by_test_id("stSelectbox").first).to_be_visible()
    expect(page.get_by_test_id("stMultiSelect")).to_be_visible()
    drawn(page)
    visit(page, "Overview")


def test_a_click_on_a_group_filters_by_it(dashboard, page):
    page.goto(f"{dashboard.dashboard_url}/spend?by=tag:customer&since=this-month")
    expect(lead(page)).to_have_text("The costliest is customer=acme, at $9.00 of $12.00 (75%).")
    has_query(page, by=["tag:customer"], since=["this-month"])
    assert [sum(trace["y"]) for trace in drawn(page)["traces"]] == [9, 3]

    page.locator(".tc-chart .point path").first.click(force=True)
    expect(lead(page)).to_contain_text("model=gpt-4o-mini, at $6.00 of $9.00")
    has_query(page, since=["this-month"], tag=["customer=acme"], by=["model"])
    page.get_by_role("link", name="gpt-4.1", exact=True).click()
    expect(lead(page)).to_contain_text("All of the $3.00")
    visit_overview(page)
    expect(lead(page)).to_contain_text("cost $3.00")

    page.goto(f"{dashboard.dashboard_url}/spend?by=tag:customer")
    page.get_by_role("link", name="R&D").first.click()
    expect(lead(page)).to_contain_text("All of the $6.00")


def test_tags_are_offered_and_several_can_be_chosen(dashboard, page):
    page.goto(f"{dashboard.dashboard_url}/")
    for tag, cost in {"customer=acme": "$15.00", "feature=title": "$3.00"}.items():
        page.get_by_test_id("stMultiSelect").locator("input").click()
        page.get_by_role("option", name=tag).click()
        page.keyboard.press("Escape")
        expect(lead(page)).to_contain_text(f"cost {cost}")
    has_query(page, tag=["customer=acme", "feature=title"])
    page.reload()
    expect(lead(page)).to_contain_text("cost $3.00")


def test_months_and_dates_are_the_viewers_and_stay_in_the_address(dashboard, page):
    page.goto(f"{dashboard.dashboard_url}/spend?by=day")
    page.get_by_role("radio", name="Last month").click()
    expect(lead(page)).to_contain_text("at $6.00 of $9.00")

    last_day = MONTH.date() - timedelta(days=1)
    page.get_by_role("link", name=str(last_day)).click()
    expect(lead(page)).to_contain_text("All of the $3.00")
    visit_overview(page)
    expect(lead(page)).to_contain_text("cost $3.00")
    has_query(page, since=[str(last_day)], until=[str(MONTH.date())])

    page.get_by_role("radio", name="This month").click()
    expect(lead(page)).to_contain_text("cost $12.00")
    has_query(page, since=["This month"])


def test_any_days_can_be_picked_from_a_calendar(dashboard, page):
    def pick(first, last):
        page.get_by_role("button", name="Dates").click()
        page.get_by_test_id("stDateInput").get_by_role("spinbutton").first.click()
        for day in (first, last):
            name = f"{MONTH:%B} {day}, {MONTH.year}"
            page.get_by_role("grid").get_by_role("button", name=name).click()
        since, until = (str(MONTH.date().replace(day=day)) for day in (first, last + 1))
        has_query(page, since=[since], until=[until])
        page.locator(".tc-lead").first.click()

    page.goto(f"{dashboard.dashboard_url}/")
    expect(lead(page)).to_be_visible()
    expect(page.get_by_text("and before")).to_be_hidden()
    pick(1, 27)
    for _ in range(2):  # the range outlasts a live refresh
        said = lead(page).inner_text()
        with closing(Database(f"sqlite:///{dashboard.home / 'tokencurve.db'}")) as database:
            write(database, received([call(MONTH.timestamp(), 0)]))
        expect(lead(page)).not_to_have_text(said)
    has_query(page, since=[str(MONTH.date())], until=[str(MONTH.date().replace(day=28))])
    pick(2, 3)
    page.get_by_role("radio", name="All time").click()
    has_query(page)
    pick(1, 20)
