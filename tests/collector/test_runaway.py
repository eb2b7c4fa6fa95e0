import pytest

from benchmarks import runaway as benchmark
from tests.support.spending import Spending


@pytest.fixture
def spending(database, monkeypatch):
    return Spending(database, monkeypatch, "2026-12-10T12:05")  # a Thursday


def steady(spending, days=14):
    """$4 an hour: three customers of one service, and another service with no customer."""
    ages = range(24 * days + 1)
    spending.store(
        [spending.span(1, age, customer=name, env="prod") for age in ages for name in "abc"]
    )
    spending.store([spending.span(1, age, env="prod") for age in ages], "batch")


def test_it_is_told_once_while_the_hour_runs_and_names_the_customer(spending):
    steady(spending)
    spending.spend(7, customer="b", env="prod")
    assert spending.events() == []  # under three times the usual
    spending.spend(33, customer="b", env="prod")
    assert spending.events(runaway=False) == spending.events(runaway_min_usd=40) == []
    assert spending.events(runaway_factor=11) == []
    [event] = spending.events()
    assert event["message"] == (
        "The last hour has cost $44.00, where that hour usually costs $4.00. $41.00 of it is from "
        "customer=b."
    )
    assert (event["kind"], event["tags"], event["service"]) == ("runaway", {"customer": "b"}, None)
    assert (event["cost_usd"], event["usual_usd"], event["driver_usd"]) == (44, 4, 41)
    assert event["link"] == "/spend?since=24h&tag=customer=b"
    for hours, alerts in ((1, 0), (2.5, 1)):
        spending.wait(hours=hours)
        spending.spend(50, customer="b", env="prod")
        assert len(spending.events()) == alerts


@pytest.mark.parametrize(
    ("given", "driver"),
    [({"service": "batch"}, ("batch", None)), ({"model": "gpt-5"}, (None, "gpt-5"))],
)
def test_the_driver_can_be_a_service_or_a_model(spending, given, driver):
    steady(spending)
    spending.spend(40, env="prod", **given)
    [event] = spending.events()
    assert (event["service"], event["model"], event["tags"]) == (*driver, {})


def test_no_driver_is_named_when_everything_grew_alike(spending):
    steady(spending)
    spending.store([spending.span(10, customer=name, env="prod") for name in "abc"])
    spending.spend(10, "batch", env="prod")
    assert spending.messages() == [
        "The last hour has cost $44.00, where that hour usually costs $4.00."
    ]


def test_yesterdays_new_release_is_all_of_the_traffic_and_explains_nothing(spending):
    release = {age: "new" if age <= 24 else "old" for age in range(24 * 14)}
    spending.store([spending.span(1, age, release=name) for age, name in release.items()])
    spending.spend(40, release="new")
    assert [event["tags"] for event in spending.events()] == [{}]


@pytest.mark.parametrize(
    "ages",
    [range(24, 24 * 14, 24), range(23, 24 * 14, 24), [24 * 7, 24 * 14]],
    ids=["daily", "an hour early", "weekly"],
)
def test_a_regular_job_is_that_hours_usual(spending, ages):
    steady(spending)
    spending.store([spending.span(100, age) for age in (0, *ages)])
    assert spending.events() == []
    spending.spend(400)
    assert len(spending.events()) == 1


@pytest.mark.parametrize(("days", "alerts"), [(1, 1), (2, 0)])
def test_a_new_level_is_usual_after_two_days(spending, days, alerts):
    steady(spending)
    spending.store([spending.span(40, age) for age in range(24 * days + 2)])
    assert len(spending.events()) == alerts


def test_an_earlier_runaway_does_not_hide_the_next(spending):
    steady(spending)
    spending.store([spending.span(1000, age) for age in range(48, 52)])
    spending.spend(40)
    assert len(spending.events()) == 1


def test_imports_and_a_first_week_raise_nothing(spending):
    steady(spending, days=6)
    spending.spend(400)
    assert spending.events() == []
    spending.wait(days=1)
    spending.store([spending.span(400)], scope="import")
    assert spending.events() == []


@pytest.mark.parametrize("traffic", [(20, 1), (500, 2), (3000, 1)], ids=str)
@pytest.mark.slow
def test_steady_traffic_raises_about_one_false_alarm_a_month_at_most(traffic):
    apps = [benchmark.App(benchmark.Traffic(*traffic), f"quick {n}") for n in range(3)]
    assert sum(app.false_alarms() for app in apps) <= 4
    assert sum(app.finds(200) for app in apps for _ in range(5)) >= 13
