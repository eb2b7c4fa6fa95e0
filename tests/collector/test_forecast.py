import json
from datetime import UTC, date, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import forecast as benchmark
from tests.support.commands import attempt, run, run_json
from tests.support.spans import span
from tests.support.spending import Spending
from tokencurve_collector.alerts.thresholds import AlertConfig
from tokencurve_collector.analysis.forecast import still_to_spend
from tokencurve_collector.errors import UserError
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports import forecast
from tokencurve_collector.store.queries import names
from tokencurve_dashboard.charts import forecast as chart

MONDAY = date(2027, 3, 1)


def expected(past, days, spent_today=0, share_gone=0):
    ahead = still_to_spend(past, MONDAY, spent_today, share_gone, MONDAY + timedelta(days - 1))
    return pytest.approx([each.expected for each in ahead], rel=0.01)


def test_each_weekday_keeps_its_own_cost():
    assert expected([10, 10, 10, 10, 10, 2, 2] * 2, 8) == [10, 20, 30, 40, 50, 52, 54, 64]
    assert expected([0, 0, 70, 0, 0, 0, 0] * 4, 4) == [0, 0, 70, 70]


def test_only_the_rest_of_today_is_still_to_come():
    assert expected([10] * 14, 2, spent_today=7, share_gone=0.7) == [3, 13]


def test_days_before_the_first_call_and_its_partial_day_are_not_history():
    assert expected([0] * 40 + [0.1] + [10] * 7, 3) == [10, 20, 30]
    assert still_to_spend([0] * 40 + [10] * 7, MONDAY, 5, 0.5, MONDAY) is None


def test_days_with_no_spend_count_once_there_has_been_some():
    [*_, stopped] = still_to_spend([10] * 14 + [0] * 21, MONDAY, 0, 0, date(2027, 3, 10))
    assert stopped.expected < 5


def test_a_new_level_is_followed_and_one_burst_is_not():
    wobbly = [9, 11, 10, 9.5, 10.5] * 7
    stepped = still_to_spend(wobbly + [2 * n for n in wobbly[:6]], MONDAY, 0, 0, date(2027, 3, 10))
    burst = still_to_spend([*wobbly, 100], MONDAY, 0, 0, date(2027, 3, 10))
    assert 180 < stepped[-1].expected < 230
    assert 100 < burst[-1].expected < 140


amounts = st.one_of(st.just(0), st.integers(0, 10**15))


@given(
    st.lists(amounts, min_size=8, max_size=56),
    amounts,
    st.floats(0, 1).map(lambda n: n // 0.01 / 100),
)
def test_any_history_gives_a_range_around_a_rising_forecast(past, spent_today, share_gone):
    ahead = still_to_spend([1, *past], MONDAY, spent_today, share_gone, date(2027, 3, 31))
    assert all(0 <= each.low <= each.expected <= each.high < 1e30 for each in ahead)
    assert [each.expected for each in ahead] == sorted(each.expected for each in ahead)


@pytest.mark.parametrize("shape", ["flat", "growing", "bursty"])
def test_it_beats_scaling_up_and_its_range_holds_about_four_months_in_five(shape):
    score = benchmark.score(shape, benchmark.TEST_YEARS, per_month=10)
    assert score.error < 0.9 * score.baseline_error
    assert 0.68 < score.coverage < 0.92


@pytest.fixture
def spending(database, monkeypatch):
    return Spending(database, monkeypatch, "2026-12-10T12:05")


def build(spending, zone=UTC, budgets=(), **filters):
    with spending.database.reading() as connection:
        return forecast.build(connection, Filters(**filters), zone, AlertConfig(budgets=budgets))


def test_the_month_is_what_was_spent_and_what_the_days_left_usually_cost(spending):
    spending.each_day(4, 20, hours_ago=3, customer="acme")
    spending.each_day(6, 20, hours_ago=-6)
    spending.spend(4, hours_ago=3, customer="acme")
    report = build(spending, since_us=0, until_us=1)
    assert report.headline == (
        "December has cost $94.00 so far, and is forecast to cost $310.00 "
        "(80% range: $310.00 to $310.00)."
    )
    assert [point.day.day for point in report.points] == list(range(1, 32))
    assert [point[1:3] for point in report.points[8:11]] == [(90, None), (94, 100), (None, 110)]
    tagged = build(spending, tags=(("customer", "acme"),))
    assert (tagged.spent_usd, tagged.forecast_usd) == (40, 124)


def test_the_month_is_that_of_the_zone(spending):
    spending.spend(1, hours_ago=9 * 24 + 13)  # 23:05 on 30 November in UTC
    assert (build(spending).spent_usd, build(spending, ZoneInfo("Asia/Tokyo")).spent_usd) == (0, 1)


def test_too_little_history_gives_no_figure(spending):
    spending.each_day(10, 4)
    report = build(spending)
    assert report.headline == (
        "December has cost $40.00 so far. A forecast needs 7 whole days of history, and this has "
        "3 days."
    )
    assert (report.forecast_usd, report.low_usd, report.high_usd) == (None, None, None)
    assert [trace.name for trace in chart.month(report).data] == ["Spent"]


def test_unpriced_calls_are_not_a_month_of_zero(spending):
    spending.store([span(spending.now.timestamp(), request_model="unlisted")])
    report = build(spending, budgets=[{"usd": 5, "period": "day"}])
    assert (report.spent_usd, report.points) == (None, [])
    assert report.budget_table.rows[0]["state"] == "unknown"
    spending.spend(1)
    report = build(spending)
    assert report.headline.startswith("December has cost at least $1.00 so far.")
    assert report.notes == ["The cost leaves out 1 call on models with no known price."]


def test_each_budget_that_could_cover_the_calls_has_its_state(spending):
    spending.each_day(8, 20, hours_ago=-6, customer="acme")
    spending.each_day(2, 20, "batch", hours_ago=-6, customer="bolt")
    budgets = [
        {"usd": 400, "period": "month"},
        {"usd": 60, "period": "month", "each_tag": "customer"},
        {"usd": 3, "period": "day", "service": "batch"},
    ]

    def rows(**filters):
        table = build(spending, budgets=budgets, **filters).budget_table
        return [tuple(row[name] for name in table.columns) for row in table.rows]

    assert rows() == [
        ("All calls", "month", 400, 90, 310, "on track"),
        ("customer=acme", "month", 60, 72, 248, "passed"),
        ("customer=bolt", "month", 60, 18, 62, "forecast to be passed"),
        ("batch", "day", 3, 0, 2, "on track"),
    ]
    chosen = {"service": "app", "tags": (("customer", "acme"),)}
    assert [name for name, *_ in rows(**chosen)] == ["All calls", "customer=acme"]
    figure = chart.month(build(spending, budgets=budgets))
    assert figure.layout.shapes[0].y0 == 400
    assert [trace.y[-1] for trace in figure.data] == [90, 310, 310, 310]


def test_of_too_many_values_to_rank_those_that_alerted_are_listed(spending, monkeypatch):
    monkeypatch.setattr(forecast, "_MAX_RANKED_ROWS", 10)
    monkeypatch.setattr(names, "_ROWS_SEARCHED_FOR_VALUES", 10)
    budgets = [{"usd": 60, "period": "month", "each_tag": "user"}]
    spending.spend(70, hours_ago=72, user="big")
    spending.store([spending.span(1, user=f"u{n}") for n in range(20)])

    def first_row():
        return build(spending, budgets=budgets).budget_table.rows[0]

    assert first_row()["cost_usd"] == 1
    spending.events(budgets=budgets)
    assert (first_row()["budget"], first_row()["state"]) == ("user=big", "passed")


def test_the_command_prints_it_with_the_budgets_in_the_config(spending, database_url, monkeypatch):
    monkeypatch.setenv("TOKENCURVE_DATABASE_URL", database_url)
    monkeypatch.setenv("TOKENCURVE_ALERTS__BUDGETS", json.dumps([{"usd": 99, "period": "month"}]))
    spending.each_day(10, 20, hours_ago=-6)
    assert "forecast to be passed" in run("report", "forecast")
    in_tokyo = run_json("report", "forecast", "--timezone", "Asia/Tokyo")
    assert (in_tokyo["spent_usd"], in_tokyo["forecast_usd"]) == (100, 310)
    assert run("report", "forecast", "--format=csv").splitlines()[1] == "2026-12-01,10.0,,,"
    with pytest.raises(UserError, match="--since does not apply"):
        attempt("report", "forecast", "--since", "7d")
