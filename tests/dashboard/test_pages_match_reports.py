"""Every table on every page holds what its report holds, cell for cell."""

import ast
from pathlib import Path

import pytest
from playwright.sync_api import expect

import tokencurve_collector.reports
import tokencurve_dashboard
from tests.support.commands import run, run_json
from tests.support.pages import drawn, lead
from tests.support.showcase import store_showcase
from tokencurve_collector.reports.common.columns import column, format_cell
from tokencurve_dashboard.navigation import PAGES


def rows(command, key=None):
    document = run_json(*command.split())
    return document[key] if key else document


def outcome_rows(command):
    return [
        row | {"outcome": name} | values
        for row in rows(command)
        for name, values in row["outcomes"].items()
    ]


def strategy_tables(command):
    return {"Per session": rows(command), "Outcomes": outcome_rows(command)}


# Each address, the command with the same headline, and a function that gives the rows of each of
# the page's tables from that command's JSON.
VIEWS = {
    "": (
        "report summary",
        lambda command: {
            "Sessions at risk": rows(command, "most_at_risk"),
            "By service and model": rows(command, "by_service_and_model"),
        },
    ),
    "spend?by=tag:plan&then=model&since=2d": (
        "report spend --by=tag:plan,model --since=2d",
        lambda command: {
            "Spend by group": rows(command),
            "Who drove it": rows("report change --since=2d", "drivers"),
            "Budgets": rows("report forecast", "budgets"),
        },
    ),
    "sessions": ("report sessions", lambda command: {"Sessions": rows(command)}),
    "sessions?sort=Most+wasteful&service=agent": (
        "report sessions --sort=waste --service=agent",
        lambda command: {"Sessions": rows(command)},
    ),
    "cache": (
        "report cache",
        lambda command: {
            "Misses by cause": rows(command, "misses"),
            "By service and strategy": rows(command, "by_service_and_strategy"),
        },
    ),
    "headroom": (
        "report headroom --limit=25",
        lambda command: {
            "Live sessions, fewest turns left first": rows(command),
            "Past overflows": rows("report overflows"),
            "Latest alerts": rows("report alerts"),
        },
    ),
    "strategies?by=tag:plan&baseline=pro": (
        "report strategies --by=plan --baseline=pro",
        strategy_tables,
    ),
    "what-if?from=A+session&id=chat-0": (
        "whatif --session=chat-0",
        lambda command: {"Per session": rows(command)},
    ),
    "session?in=shop&id=chat-0": (
        "report session chat-0",
        lambda command: {
            "Threads": rows(command, "by_thread"),
            "Calls": rows(command, "by_call")[::-1],
        },
    ),
}

# A cell's second class is the name of its column. A time is compared as the instant that it shows.
READ_TABLES = """tables => Object.fromEntries(tables.map(table => [
    table.ariaLabel,
    [...table.tBodies[0].rows].map(row => Object.fromEntries([...row.cells].map(cell => [
        cell.classList[1], cell.querySelector("time")?.dateTime ?? cell.textContent
    ]))),
]))"""


def expected_cells(row, names):
    return {
        name: row[name] if column(name).kind == "time" else format_cell(name, row) for name in names
    }


def declared_titles():
    """The title of every `Table(...)` in the reports and the dashboard."""
    for package in (tokencurve_collector.reports, tokencurve_dashboard):
        for path in Path(package.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "Table":
                    [title] = [each.value for each in node.keywords if each.arg == "title"]
                    yield ast.literal_eval(title)


def test_every_page_and_every_table_is_compared(home):
    store_showcase(home)
    paths = {address.partition("?")[0] or "overview" for address in VIEWS}
    assert paths == {page.title.lower() for page in PAGES}
    compared = {title for command, tables in VIEWS.values() for title in tables(command)}
    drawn_as_charts = {"What changed", "The month so far, and its forecast"}
    assert compared | drawn_as_charts == set(declared_titles())


@pytest.mark.slow
def test_each_page_agrees_with_its_report(product, page):
    store_showcase(product.home)
    product.configure('[[alerts.budgets]]\nusd = 50\nperiod = "month"')
    product.start("dashboard")
    for address, (command, tables) in VIEWS.items():
        page.goto(f"{product.dashboard_url}/{address}")
        expect(lead(page)).to_have_text(run(*command.split()).splitlines()[0])
        wanted = tables(command)
        expect(page.locator("table")).to_have_count(len(wanted))
        shown = page.locator("table").evaluate_all(READ_TABLES)
        assert shown.keys() == wanted.keys()
        for title, shown_rows in shown.items():
            names = list(shown_rows[0])
            assert shown_rows == [expected_cells(row, names) for row in wanted[title]], title

    calls = rows("report session chat-0", "by_call")
    sizes = [call["context_tokens"] for call in calls if call["model"] == "gpt-5"]
    assert sizes in [trace["y"] for trace in drawn(page)["traces"]]
    assert "Traceback" not in product.log
