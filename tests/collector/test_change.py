"""A change in cost is split into factors that add up, and put down to the right group."""

import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.spans import DECEMBER_FIRST, exported, received, span, write
from tests.support.tagged import START, store_tagged
from tokencurve_collector.analysis.drivers import step_in
from tokencurve_collector.ingest import maintenance
from tokencurve_collector.ingest.writer import Writer
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports import change, summary
from tokencurve_collector.reports.common import driver_search
from tokencurve_collector.reports.common.filters import parse_time
from tokencurve_collector.store.database import Database

DAY = 86_400
SECOND_WEEK = Filters((DECEMBER_FIRST + 7 * DAY) * 10**6, (DECEMBER_FIRST + 14 * DAY) * 10**6)
CHANGED_AT = DECEMBER_FIRST + 9 * DAY + 14 * 3600


@pytest.fixture
def sqlite(home):
    database = Database(f"sqlite:///{home / 'tokencurve.db'}")
    database.migrate()
    yield database
    database.close()


def explained(database, alter, filters=SECOND_WEEK, **options):
    """Two weeks of steady calls. `alter` gives the calls that replace each one after the change."""
    rng, by_service = random.Random(1), {"shop": [], "desk": []}
    for hour in range(14 * 24):
        for number in range(8):
            call = {
                "service": ("shop", "desk")[number % 2],
                "customer": f"c{number // 2}",
                "release": "1",
                "request_model": "gpt-5",
                "input_tokens": 10_000 + rng.randrange(200),
                "cache_read_tokens": 9000,
                "output_tokens": 100,
            }
            at = DECEMBER_FIRST + hour * 3600 + rng.randrange(3600)
            for each in map(dict, alter(call) if at >= CHANGED_AT else [call]):
                tags = {f"tokencurve.tag.{n}": each.pop(n) for n in ("customer", "release")}
                by_service[each.pop("service")].append(span(at, raw=tags, **each))
    for service, spans in by_service.items():
        write(database, received(spans, service))
    with database.reading() as connection:
        return change.build(connection, filters, **options)


def only(name, value, copies=1, **changes):
    return lambda call: [call | changes] * copies if call[name] == value else [call]


@pytest.mark.parametrize(
    ("alter", "factor", "cause"),
    [
        (only("customer", "c1", copies=3), "calls", "more calls, mostly customer=c1"),
        (only("customer", "c2", copies=0), "calls", "fewer calls, mostly customer=c2"),
        (only("service", "shop", cache_read_tokens=0), "cache", "a lower hit ratio in shop"),
        (
            only("service", "desk", request_model="gpt-5.5"),
            "model_mix",
            "dearer models, mostly model=gpt-5.5 in desk",
        ),
        (
            only("customer", "c3", input_tokens=30_300, cache_read_tokens=27_000),
            "prompt_size",
            "longer prompts, mostly customer=c3",
        ),
        (
            only("release", "1", release="2", output_tokens=400),
            "output_size",
            "longer output, mostly release=2",
        ),
        (only("release", "1", output_tokens=20), "output_size", "shorter output"),
        (
            only("service", "desk", service_tier="priority"),
            "price",
            "higher prices or fees in desk",
        ),
    ],
)
def test_one_change_is_put_down_to_its_factor_its_group_and_its_hour(sqlite, alter, factor, cause):
    report = explained(sqlite, alter)
    rise = report.current_usd - report.previous_usd
    assert report.factors_usd[factor] == pytest.approx(rise, rel=0.02)
    assert f" from {cause} since Dec 10 " in report.headline
    assert report.headline.endswith(" 14:00 UTC.")
    assert report.headline.count(" from ") == 1


def test_writes_that_are_never_read_are_not_called_a_lower_hit_ratio(sqlite):
    claude = {"provider": "anthropic", "request_model": "claude-haiku-4-5", "cache_read_tokens": 0}
    written = {0: 0, 7: 1000}
    spans = [
        span(DECEMBER_FIRST + d * DAY, cache_write_tokens=n, **claude) for d, n in written.items()
    ]
    write(sqlite, received(spans))
    with sqlite.reading() as connection:
        headline = change.build(connection, SECOND_WEEK).headline
    assert headline.endswith("(25%) on the period before: $0.000250 from more cache writes.")


def calls(count, day, model="gpt-4o", tokens=10_000, hours=0, **tags):
    """Each costs $0.025 by default. They are spread over `hours`."""
    raw = {f"tokencurve.tag.{name}": value for name, value in ({"env": "prod"} | tags).items()}
    times = (DECEMBER_FIRST + day * DAY + hours * 3600 * n / count for n in range(count))
    return [span(at, raw=raw, request_model=model, input_tokens=tokens) for at in times]


@pytest.mark.parametrize(
    ("before", "after", "elsewhere", "cause"),
    [
        pytest.param(
            calls(20, 3),
            calls(20, 10),
            calls(20, 10) + calls(100, 10, "gpt-4o-mini", 200),
            "$0.503 from more calls in bot",
            id="a new service's many cheap calls",
        ),
        pytest.param(
            calls(20, 3, "gpt-4o-2024-08-06"),
            calls(20, 10, "gpt-4o-2024-11-20", 30_000),
            [],
            "$1.00 from longer prompts",
            id="another snapshot at the same price",
        ),
        pytest.param(
            calls(20, 3, customer="a") + calls(20, 3, customer="b"),
            calls(80, 10, customer="a") + calls(5, 10, customer="c"),
            [],
            "from more calls, mostly customer=a",
            id="one customer grows and another leaves",
        ),
        pytest.param(
            calls(20, 3, customer="a") + calls(20, 3, customer="b"),
            calls(20, 10, hours=9, customer="a") + calls(50, 10, hours=9, customer="c"),
            [],
            "from more calls, mostly customer=c",
            id="a new customer, while another leaves",
        ),
        pytest.param(
            calls(20, 3),
            calls(20, 10) + calls(40, 10, "gpt-4o-mini", 200),
            [],
            ": $0.00120 from more calls.",
            id="cheap calls cost what they cost",
        ),
        pytest.param(
            calls(20, 3),
            calls(20, 10) + calls(40, 10, tokens=0),
            [],
            "Unchanged on the period before.",
            id="calls that used nothing",
        ),
        pytest.param(
            calls(20, 3),
            calls(20, 10, "unlisted"),
            [],
            "$0.500 from more calls having no known price",
            id="an unpriced model is no saving",
        ),
        pytest.param(
            calls(20, 3),
            calls(25, 10, customer="a") + calls(15, 10, customer="b"),
            [],
            ": $0.500 from more calls.",
            id="a tag that is new",
        ),
    ],
)
def test_the_sentence_is_true(sqlite, before, after, elsewhere, cause):
    write(sqlite, received(before + after))
    write(sqlite, received(elsewhere, "bot"))
    with sqlite.reading() as connection:
        report = change.build(connection, SECOND_WEEK)
    assert cause in report.headline
    assert ";" not in report.headline
    assert "tag:env" not in [row["by"] for row in report.table.rows]


def test_one_value_among_many_is_found(sqlite):
    steady = [each for n in range(40) for day in (3, 10) for each in calls(1, day, user=f"u{n}")]
    write(sqlite, received(steady + calls(30, 10, user="u7")))
    with sqlite.reading() as connection:
        [row] = change.build(connection, SECOND_WEEK).table.rows
    assert (row["group"], row["explained_usd"]) == ("user=u7", 0.75)


def test_pruned_values_are_no_driver(sqlite):
    write(sqlite, received(calls(20, 3, user="a") + calls(40, 10, user="a")))
    maintenance.prune(sqlite, Writer(sqlite).policy, SECOND_WEEK.since_us, tags=["user"])
    with sqlite.reading() as connection:
        assert change.build(connection, SECOND_WEEK).table.rows == []


@pytest.mark.parametrize(
    ("since", "earlier"),
    [
        ("1h", ("01-04T14:15", "01-04T15:15")),
        ("today", ("01-03T00:00", "01-03T16:15")),
        ("this-month", ("12-01T00:00", "12-04T16:30")),
    ],
)
def test_a_running_period_is_compared_with_as_much_of_the_one_before(
    sqlite, monkeypatch, since, earlier
):
    now = datetime(2027, 1, 4, 16, 16, tzinfo=UTC)
    monkeypatch.setattr("time.time_ns", lambda: int(now.timestamp()) * 10**9)
    with sqlite.reading() as connection:
        found = change.build(connection, Filters(parse_time(since, "since"))).to_json()
    assert (found["previous_since"][5:16], found["previous_until"][5:16]) == earlier


def test_a_harmless_release_is_not_blamed_for_growth(sqlite):
    report = explained(sqlite, only("release", "1", copies=2, release="2"))
    assert report.headline.endswith(" from more calls.")
    assert report.table.rows == []


def test_a_group_that_is_all_of_the_traffic_explains_nothing(sqlite):
    report = explained(sqlite, only("customer", "c1", copies=3))
    assert [(row["by"], row["value"]) for row in report.table.rows] == [("tag:customer", "c1")]


def test_causes_that_pull_against_each_other_are_both_told(sqlite):
    def alter(call):
        if call["service"] == "shop":
            return [call | {"cache_read_tokens": 0}]
        return [] if call["customer"] != "c0" else [call]

    first, second = explained(sqlite, alter).headline.split("; ")
    assert "from a lower hit ratio in shop" in first
    assert " less from fewer calls in desk" in second


def test_a_tag_too_large_to_search_is_named_and_can_be_asked_for(sqlite, monkeypatch):
    monkeypatch.setattr(driver_search, "_MAX_TAG_ROWS", 50)
    report = explained(sqlite, only("customer", "c1", copies=3))
    assert (report.table.rows, report.footnote.endswith(": customer.")) == ([], True)
    with sqlite.reading() as connection:
        asked = change.build(connection, SECOND_WEEK, by=["tag:customer"])
    assert (asked.table.rows[0]["value"], asked.footnote) == ("c1", None)


def test_worked_by_hand(sqlite):
    """gpt-4o-mini's input is $0.15 a million. One call of 1M tokens becomes three of 2M."""
    sizes = {0: 10**6, 7: 2 * 10**6, 8: 2 * 10**6, 9: 2 * 10**6}
    write(
        sqlite, received(span(DECEMBER_FIRST + d * DAY, input_tokens=n) for d, n in sizes.items())
    )
    with sqlite.reading() as connection:
        report = change.build(connection, SECOND_WEEK)
        assert summary.build(connection, SECOND_WEEK).trend == report.headline
    # Two more calls at $0.2625, which is the mean of all four. The rest is from their size.
    assert {k: v for k, v in report.factors_usd.items() if v} == {
        "calls": 0.525,
        "prompt_size": 0.225,
    }
    assert report.headline.startswith(
        "Up $0.750 (500%) on the period before: $0.525 from more calls;"
    )


def test_the_factors_add_up_to_the_billionth(database):
    store_tagged(database, 5)
    rows = exported(database)
    with database.reading() as connection:
        for days in range(1, 6):
            middle, tags = START + days * DAY + 900, (("plan", "pro"),) * (days % 2)
            filters = Filters(middle * 10**6, (middle + days * DAY - 900) * 10**6, tags=tags)
            report, rise = change.build(connection, filters), 0
            for row in rows:
                offset = datetime.fromisoformat(row["timestamp"]).timestamp() - middle
                if abs(offset + 0.5e-6) < days * DAY - 900 and set(tags) <= row["tags"].items():
                    rise += round((row["cost_usd"] or 0) * 10**9) * (1 if offset >= 0 else -1)
            assert sum(round(usd * 10**9) for usd in report.factors_usd.values()) == rise != 0


def test_a_month_is_compared_with_the_month_before_and_a_late_start_is_told(sqlite):
    zone = ZoneInfo("Europe/Berlin")
    march, april = (int(datetime(2026, month, 1, tzinfo=zone).timestamp()) for month in (3, 4))
    write(sqlite, received([span(march - 3 * DAY), span(march)]))
    with sqlite.reading() as connection:
        report = change.build(connection, Filters(march * 10**6, april * 10**6), zone)
        earlier = change.build(connection, Filters((march - 5 * DAY) * 10**6, march * 10**6), UTC)
    assert report.to_json()["previous_since"] == "2026-01-31T23:00:00.000000Z"
    assert "so the earlier period is incomplete" in report.late_start
    assert (earlier.ratio, earlier.headline) == (
        None,
        "The period before has no cost to compare with.",
    )


def test_only_a_step_has_a_beginning():
    def found(values):
        return step_in([(value, 1) for value in values], 0.8, rising=True)

    assert found([1, 2, 1, 2, 9, 8, 9]) == 4
    assert [found(range(14)), found([1, 1, 9, 1, 1]), found([9, 9, 1, 1]), found([3] * 5)] == [
        None
    ] * 4
