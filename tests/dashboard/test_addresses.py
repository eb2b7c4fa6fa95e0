"""A URL parameter either has its effect, or is refused by name."""

import re
from html import unescape
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from tests.support.pages import lead, visit
from tests.support.servers import Product
from tests.support.showcase import store_showcase
from tokencurve_collector.model.filters import FILTERED_NAMES
from tokencurve_dashboard.filter_bar import PARAMETERS as FILTER_PARAMETERS
from tokencurve_dashboard.navigation import PAGES

# For each parameter, a value that changes what its page says about the showcase, and any other
# parameters that it needs.
FILTERS = {name: ("other", {}) for name in FILTERED_NAMES} | {
    "until": ("2020-01-01", {}),
    "since": ("2999-01-01", {}),
    "tag": ("plan=other", {}),
}
SIZES = ("turns", "static", "user", "reply", "reasoning", "memory", "window", "tail")
TAKEN = {
    "overview": FILTERS,
    "spend": FILTERS | {"by": ("tag:plan", {}), "then": ("model", {})},
    "sessions": FILTERS | {"sort": ("Fullest", {}), "search": ("chat-1", {})},
    "cache": FILTERS,
    "headroom": FILTERS,
    "strategies": FILTERS
    | {"by": ("model", {}), "within": ("agent", {}), "baseline": ("hybrid", {})},
    "what-if": FILTERS
    | {name: ("7", {}) for name in SIZES}
    | {
        "from": ("A session", {}),
        "id": ("chat-1", {"from": "A session"}),
        "of": ("replay", {"from": "A strategy"}),
        "on": ("gpt-4o", {}),
    },
    "session": {"id": ("chat-1", {}), "in": ("other", {"id": "chat-1"})},
}


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    with Product(tmp_path_factory.mktemp("addresses") / "home") as product:
        store_showcase(product.home)
        product.start("dashboard")
        yield product
        assert "Traceback" not in product.log


def opened(dashboard, path, query):
    """The page's text. It is asked for as a browser asks, but is not rendered, which is slow."""
    request, texts = BackMsg(), []
    request.rerun_script.page_name = "" if path == "overview" else path
    request.rerun_script.query_string = query if isinstance(query, str) else urlencode(query)
    stream = f"ws://127.0.0.1:{dashboard.dashboard_port}/_stcore/stream"
    with connect(stream, origin=dashboard.dashboard_url, proxy=None, max_size=None) as socket:
        socket.send(request.SerializeToString())
        while not (message := ForwardMsg.FromString(socket.recv(60))).HasField("script_finished"):
            if not (html := message.delta.new_element.html.body).startswith("<style>"):
                texts.append(unescape(re.sub("<[^>]*>", " ", html)))
    return " ".join(" ".join(texts).split())


def test_the_list_above_covers_every_page_and_parameter():
    declared = {
        page.title.lower(): {*page.parameters, *(FILTER_PARAMETERS if page.has_filters else ())}
        for page in PAGES
    }
    assert declared == {path: set(parameters) for path, parameters in TAKEN.items()}


@pytest.mark.slow
@pytest.mark.parametrize("path", TAKEN)
def test_a_parameter_changes_its_page_or_is_refused(dashboard, path):
    plain = opened(dashboard, path, {})
    for name, (value, needed) in TAKEN[path].items():
        changed = opened(dashboard, path, needed | {name: value})
        assert "URL parameter" not in changed
        assert changed != (opened(dashboard, path, needed) if needed else plain), name
    every_name = {name for parameters in TAKEN.values() for name in parameters}
    for name in (every_name | {"customer"}) - TAKEN[path].keys():
        assert opened(dashboard, path, {name: "1"}).startswith(
            f"The URL parameter '{name}' does not apply to the {path.capitalize()} page"
        )


@pytest.mark.parametrize(
    ("address", "error"),
    [
        ("overview?since=lately", "'lately' is not a time: give the URL parameter 'since'"),
        ("overview?until=soon", "'soon' is not a time: give the URL parameter 'until'"),
        ("overview?since=1d&until=2d", "'since' is later than the URL parameter 'until'"),
        ("spend?by=plan", "or a tag as tag:plan"),
        ("spend?by=day&then=week", "only one time"),
        ("overview?since=", "'' is not a time"),
        ("overview?service=a&service=b", "'service' can be given only once"),
        ("sessions?sort=fill", "'sort' cannot be 'fill': it takes Costliest, Latest, Fullest"),
        ("strategies?by=", "'by' is empty"),
        ("strategies?within=other", "'within' cannot be 'other': it takes shop or agent"),
        ("strategies?baseline=other", "'baseline' cannot be 'other': it takes replay or hybrid"),
        ("strategies?within=agent&baseline=replay", "'baseline' cannot be 'replay'"),
        ("what-if?from=nowhere", "'from' cannot be 'nowhere'"),
        ("what-if?turns=0", "'turns' cannot be '0': it takes a whole number from 1 to 10,000"),
        ("what-if?turns=10001", "'turns' cannot be '10001'"),
        ("what-if?memory=1.5", "'memory' cannot be '1.5'"),
        ("what-if?tail=-1", "'tail' cannot be '-1'"),
        ("what-if?user=many", "'user' cannot be 'many'"),
        ("what-if?id=chat-1", "'id' does not apply to a plan from sizes"),
        ("what-if?from=A+session&turns=5", "'turns' does not apply to a plan from a session"),
        ("what-if?from=A+strategy&of=other", "'of' cannot be 'other'"),
        ("what-if?from=A+strategy&of=replay&strategy=hybrid", "'of' does not apply"),
        ("session?id=", "'id' is empty"),
    ],
)
def test_a_bad_value_is_named(dashboard, address, error):
    assert error in opened(dashboard, *address.split("?"))


@pytest.mark.slow
def test_no_click_leads_to_an_error_even_after_a_reload(dashboard, page):
    def click(title, headline):
        visit(page, title)
        expect(lead(page)).to_contain_text(headline)

    def reload_shows_the_same(address):
        expect(page).to_have_url(f"{dashboard.dashboard_url}/{address}")
        headline = lead(page).inner_text()
        page.reload()
        expect(lead(page)).to_have_text(headline)
        expect(page.locator("table").last).to_be_visible()

    page.goto(f"{dashboard.dashboard_url}/cache?service=shop&by=customer")
    expect(lead(page)).to_contain_text("'by' does not apply to the Cache page")
    page.get_by_role("link", name="Open this page without it").click()
    expect(lead(page)).to_contain_text("read from the cache")
    assert page.url.endswith("/cache?service=shop")

    page.goto(f"{dashboard.dashboard_url}/strategies?since=7d&within=shop&baseline=hybrid")
    expect(lead(page)).to_contain_text("per session than hybrid")
    page.get_by_role("combobox", name="Compare by").click()
    page.get_by_role("option", name="tag:plan").click()
    expect(lead(page)).to_contain_text("free")
    reload_shows_the_same("strategies?by=tag%3Aplan&since=7d")
    click("Sessions", "The costliest")
    page.get_by_text("Fullest", exact=True).click()
    expect(lead(page)).to_contain_text("The fullest")
    click("What-if", "Over 30 turns")
    expect(page).to_have_url(f"{dashboard.dashboard_url}/what-if?since=7d")
    page.get_by_role("spinbutton", name="Turns").fill("9")
    page.keyboard.press("Enter")
    expect(lead(page)).to_contain_text("Over 9 turns")
    page.get_by_role("combobox", name="Plan from").click()
    page.get_by_role("option", name="A strategy").click()
    expect(lead(page)).to_contain_text("Over 4 turns")
    reload_shows_the_same("what-if?from=A+strategy&since=7d")

    click("Headroom", "steep in agent overflows next")
    page.get_by_role("link", name="steep", exact=True).click()
    expect(lead(page)).to_contain_text("On turn 3")
    click("Overview", "calls used")
    reload_shows_the_same("")

    page.goto(f"{dashboard.dashboard_url}/sessions?sort=nothing")
    expect(lead(page)).to_contain_text("'sort' cannot be 'nothing'")
    click("Cache", "read from the cache")
    click("Sessions", "The costliest")


@pytest.mark.slow
def test_the_planner_uses_the_default_model_of_each_source_until_one_is_chosen(dashboard, page):
    def choose(label, option, headline):
        page.get_by_role("combobox", name=label).last.click()
        page.get_by_role("option", name=option, exact=True).click()
        expect(lead(page)).to_contain_text(headline)

    page.goto(f"{dashboard.dashboard_url}/what-if?service=agent")
    expect(lead(page)).to_contain_text("Over 30 turns on gpt-5,")
    choose("Plan from", "A session", "on gpt-4o-mini")
    choose("Plan from", "Sizes", "Over 30 turns on gpt-5,")
    choose("Plan from", "A session", "on gpt-4o-mini")
    choose("Model", "gpt-5", "on gpt-5,")
    expect(page).to_have_url(re.compile("on=gpt-5"))
    choose("Model", "As recorded", "on gpt-4o-mini")
