import pytest

from tests.support.spending import Spending
from tokencurve_collector.alerts import trends
from tokencurve_collector.alerts.thresholds import AlertConfig, Thresholds
from tokencurve_collector.errors import UserError
from tokencurve_collector.ingest import maintenance
from tokencurve_collector.ingest.writer import Writer
from tokencurve_collector.server import settings


@pytest.fixture
def spending(database, monkeypatch):
    return Spending(database, monkeypatch, "2026-12-10T12:05")


def budget(usd, period, **given):
    return {"budgets": [{"usd": usd, "period": period, **given}], "runaway": False}


def test_a_month_is_told_once_when_forecast_and_once_when_passed(spending):
    config = budget(200, "month", service="app", tags={"customer": "a&b"})
    spending.each_day(10, 20, hours_ago=-6, customer="a&b")
    spending.spend(500, customer="other")
    spending.spend(500, "batch", customer="a&b")
    [event] = spending.events(**config)
    assert event["message"] == (
        "This month's spend on app · customer=a\uff06b is $90.00, and is forecast to reach "
        "$310.00, past its $200.00 budget."
    )
    assert (event["kind"], event["tags"]) == ("monthly_forecast", {"customer": "a&b"})
    assert (event["cost_usd"], event["forecast_usd"], event["budget_usd"]) == (90, 310, 200)
    assert event["link"] == "/spend?since=this-month&service=app&tag=customer=a%26b"
    spending.spend(110, customer="a&b")
    assert spending.events(**config) == []  # reached, but not passed
    spending.spend(1, customer="a&b")
    assert [event["kind"] for event in spending.events(**config)] == ["monthly_spend"]
    spending.wait(days=21)
    assert spending.events(**config) == []
    spending.wait(days=1)
    spending.spend(201, customer="a&b")
    assert [event["cost_usd"] for event in spending.events(**config)] == [201]


def test_a_days_forecast_knows_when_in_the_day_the_spend_comes(spending):
    spending.each_day(8, 14, "mornings", hours_ago=3)
    spending.each_day(8, 14, "evenings", hours_ago=-6)
    spending.spend(8, "mornings")
    spending.spend(8, "evenings")
    assert spending.events(**budget(10, "day", service="mornings")) == []
    assert spending.events(**budget(10, "day", service="evenings", forecast=False)) == []
    [event] = spending.events(**budget(10, "day", service="evenings"))
    assert (event["kind"], event["forecast_usd"]) == ("daily_forecast", 16)
    assert event["link"] == "/spend?since=today&service=evenings"


def test_days_and_months_are_those_of_the_time_zone(spending):
    spending.spend(6, hours_ago=13)  # 23:05 yesterday in UTC
    spending.spend(6)
    assert spending.messages(**budget(10, "day")) == []
    assert spending.messages(**budget(10, "day"), timezone="Europe/Berlin") == [
        "Today's spend is $12.00, past its $10.00 budget."
    ]
    spending.spend(6, hours_ago=9 * 24 + 13)
    assert spending.messages(**budget(15, "month", forecast=False)) == []
    assert (
        len(spending.messages(**budget(15, "month", forecast=False), timezone="Europe/Berlin")) == 1
    )


def test_the_short_form_is_the_same_budget(spending):
    spending.spend(12)
    [event] = spending.events(daily_spend_usd=10)
    assert (event["kind"], event["cost_usd"], event["budget_usd"]) == ("daily_spend", 12, 10)
    assert spending.events(**budget(10, "day")) == []


def test_each_value_of_a_tag_has_the_budget_to_itself(spending):
    config = budget(100, "month", each_tag="user")
    spending.store([spending.span(1, user=f"u{n}") for n in range(300)] + [spending.span(900)])
    spending.each_day(5, 20, hours_ago=-6, user="steady")
    spending.spend(101, user="big")
    found = [(event["kind"], event["tags"]) for event in spending.events(**config)]
    assert found == [("monthly_spend", {"user": "big"}), ("monthly_forecast", {"user": "steady"})]
    spending.spend(100, user="u7")
    assert spending.messages(**config) == [
        "This month's spend on user=u7 is $101.00, past its $100.00 budget."
    ]


def test_many_values_past_it_are_no_flood(spending):
    config = budget(1, "day", each_tag="user")
    spending.store([spending.span(2, user=f"early{n}") for n in range(15)])
    assert len(spending.events(**config)) == 15
    spending.store([spending.span(3 + n, user=f"u{n}") for n in range(300)])
    events = spending.events(**config)
    named = sorted(event["tags"]["user"] for event in events if event["tags"])
    assert named == ["u295", "u296", "u297", "u298", "u299"]
    assert [event["message"] for event in events if not event["tags"]] == [
        "Today's spend is past its $1.00 budget for still more values of user. No further ones "
        "will be named."
    ]
    spending.spend(1000, user="late")
    assert spending.events(**config) == []
    spending.wait(days=1)
    spending.spend(2, user="late")
    assert len(spending.events(**config)) == 1


def test_pruning_does_not_repeat_a_months_alert(spending):
    spending.spend(12)
    assert len(spending.events(**budget(10, "month"))) == 1
    spending.wait(days=5, minutes=10)
    policy = Writer(spending.database).policy
    assert maintenance.prune(spending.database, policy, int(spending.now.timestamp()) * 10**6) == 1
    assert spending.events(**budget(10, "month")) == []
    assert len(spending.events(**budget(11, "month"))) == 1


def test_calls_that_come_while_a_rule_rests_are_checked_after_it(spending, monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(trends.time, "monotonic", lambda: clock[0])
    schedule = trends.Schedule(spending.database)
    thresholds = Thresholds(AlertConfig(daily_spend_usd=10))

    def kinds():
        checks = iter(lambda: schedule.check_next(thresholds, []), None)
        return [alert.kind for raised in checks for alert in raised]

    schedule.on_live_calls()
    assert kinds() == []
    spending.spend(12)
    schedule.on_live_calls()
    assert kinds() == []
    clock[0] += 2
    assert kinds() == ["daily_spend"]


@pytest.mark.parametrize(
    ("toml", "error"),
    [
        ('[alerts]\ntimezone = "Mars/Olympus"', "alerts.timezone .* must name a time zone"),
        ("[[alerts.budgets]]\nusd = 5", "alerts.budgets.period .* missing"),
        ('[[alerts.budgets]]\nusd = 5\nperiod = "week"', "budgets.period .* 'day' or 'month'"),
        ('[[alerts.budgets]]\nusd = 0\nperiod = "day"', "budgets.usd .* greater than 0"),
        ('[[alerts.budgets]]\nusd = 5\nperiod = "day"\ntag = "a=b"', "mean alerts.budgets.tags"),
        ('[[alerts.budgets]]\nusd = 5\nperiod = "day"\ntags = "a=b"', "budgets.tags .* table"),
        (
            '[[alerts.budgets]]\nusd = 5\nperiod = "day"\ntags = {a = "b"}\neach_tag = "a"',
            "each_tag must name a tag that is not also in tags",
        ),
    ],
)
def test_a_mistake_in_a_budget_is_named(home, toml, error):
    home.mkdir()
    (home / "config.toml").write_text(toml)
    with pytest.raises(UserError, match=error):
        settings.load()
