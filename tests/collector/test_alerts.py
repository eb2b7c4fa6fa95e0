import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from sqlalchemy import update

from tests.support.spans import DECEMBER_FIRST, fingerprint, growing, received, span, write
from tokencurve_collector.alerts import message, outbox, trends
from tokencurve_collector.alerts.sender import AlertSender
from tokencurve_collector.alerts.targets import Target
from tokencurve_collector.alerts.thresholds import AlertConfig, Thresholds
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports import alerts
from tokencurve_collector.store import schema
from tokencurve_collector.store.database import alembic_config

OVERFLOW = {"error": "context_overflow", "input_tokens": None, "output_tokens": None}


def raised(database, spans, **config):
    """Each call in a batch of its own, as live traffic arrives."""
    return [
        (a.level, a.turn) for each in spans for a in write(database, received([each]), **config)
    ]


def test_each_level_is_told_once_and_before_the_overflow(database):
    spans = growing("s", range(1000, 10_001, 500))
    spans += [span(session_id="s", **OVERFLOW), span(session_id="s", **OVERFLOW)]
    assert raised(database, spans) == [("warning", 13), ("critical", 18), ("overflowed", 20)]
    assert raised(database, spans) == []


def test_hovering_at_the_threshold_is_one_alert(database):
    sizes = [8490, 8500, 8480, 8510, 8400, 8520]
    assert raised(database, growing("s", sizes)) == [("warning", 2)]


def test_a_reset_rearms_the_alert(database):
    sizes = [8600, 8601, 29, 30, 8600]
    assert [turn for _, turn in raised(database, growing("s", sizes))] == [2, 5]


def chat(turns):
    return growing("s", [8600], fingerprint=fingerprint([f"m{n}" for n in range(2 * turns - 1)]))


@pytest.mark.parametrize("system", ["rules", "write a title"])
def test_side_calls_do_not_rearm_it(database, system):
    spans = chat(1)
    for turns in range(2, 6):
        spans += chat(turns) + growing("s", [20], fingerprint=fingerprint(f"q{turns}", system))
    assert raised(database, spans) == [("warning", 2)]


def test_a_slow_side_call_that_renumbers_the_threads_does_not_repeat_it(database):
    title = growing("s", [20], fingerprint=fingerprint("q", "write a title"))
    assert raised(database, chat(1) + chat(2) + title + chat(3)) == [("warning", 2)]


def test_a_late_call_does_not_repeat_it(database):
    first, late, *rest = growing("s", [8600, 8601, 8602, 8603])
    assert raised(database, [first, *rest, late]) == [("warning", 2)]


def test_no_alert_for_one_long_prompt_old_history_or_a_danger_already_past(database):
    assert raised(database, growing("once", [9900])) == []
    assert raised(database, growing("old", [9000, 9001], at=time.time() - 3600)) == []
    assert write(database, received(growing("past", [9000, 9001, 100]))) == []


def test_one_off_overflows_alert_once_per_service_and_model(database):
    at = time.time()
    spans = [span(at, session_id=name, **OVERFLOW) for name in (None, None, "a", "b")]
    spans += [span(at, request_model="gpt-5", **OVERFLOW)]
    assert len(raised(database, spans)) == 2


def test_an_overflow_is_told_although_its_retry_comes_in_the_same_batch(database):
    write(database, received(growing("s", [7000, 7050])))
    batch = [span(session_id="s", **OVERFLOW), *growing("s", [8700])]
    assert [alert.level for alert in write(database, received(batch))] == ["overflowed"]


def test_a_late_first_call_does_not_repeat_it(database):
    first, second, third, fourth = growing("s", [8600, 8601, 8602, 8603])
    assert raised(database, [second, third, first, fourth]) == [("warning", 2)]


def test_a_retried_long_prompt_is_still_one_long_prompt(database):
    limited = span(session_id="s", **OVERFLOW | {"error": "http_429"})
    assert raised(database, [limited, *growing("s", [9000])]) == []


def test_thresholds_can_differ_by_service_model_or_strategy(database):
    overrides = [
        {"service": "app", "warning_fill": 0.5},
        {"model": "gpt-5", "strategy": "careful", "warning_fill": 0.2},
        {"service": "another", "warning_fill": 0.1},
    ]
    config = {"alerts": {"warning_turns": 0, "overrides": overrides}}
    sizes = [1000, 2000, 5000]
    assert raised(database, growing("a", sizes, strategy="careful"), **config) == [("warning", 3)]
    careful = growing("b", sizes, strategy="careful", request_model="gpt-5")
    assert raised(database, careful, **config) == [("warning", 2)]


def test_a_session_past_its_budget_is_told_once(database):
    spans = growing("s", [4000] * 4, None)  # $0.0006 each
    config = {"alerts": {"session_cost_usd": 0.0015}}
    found = [alert for each in spans for alert in write(database, received([each]), **config)]
    assert [message.sentence(alert) for alert in found] == [
        "Session s in app has cost $0.00180 on gpt-4o-mini, past its $0.00150 budget."
    ]


@pytest.fixture
def noon(monkeypatch):
    """Stops the clock, so that no test straddles midnight or a quarter hour."""
    moment = [DECEMBER_FIRST + 12 * 3600 + 600]
    monkeypatch.setattr(time, "time_ns", lambda: moment[0] * 10**9)
    return moment


def trending(database, **config):
    found = trends.check(database, Thresholds(AlertConfig(**config)), [])
    return [message.sentence(alert) for alert in found]


def test_a_days_spend_past_its_budget_is_told_once(database, noon):
    config = {"daily_spend_usd": 0.2, "overrides": [{"service": "app", "daily_spend_usd": 0.1}]}
    write(database, received([span(at, input_tokens=10**6) for at in (DECEMBER_FIRST - 1, *noon)]))
    assert trending(database, **config) == [
        "Today's spend on app is $0.150, past its $0.100 budget."
    ]
    write(database, received([span(*noon, input_tokens=10**6)], "other"))
    assert trending(database, **config) == ["Today's spend is $0.300, past its $0.200 budget."]
    assert trending(database, **config) == []


def test_a_budget_knows_a_model_by_either_name_and_ignores_imports(database, noon):
    config = {"overrides": [{"model": "gpt-5", "daily_spend_usd": 0.1}]}
    given = {"request_model": "gpt-5", "response_model": "gpt-5-2025-08-07", "input_tokens": 10**5}
    write(database, received([span(*noon, **given)], scope="import"))
    assert trending(database, **config) == []
    write(database, received([span(*noon, **given)]))
    assert trending(database, **config) == [
        "Today's spend on gpt-5 is $0.125, past its $0.100 budget."
    ]


def test_a_cache_that_stops_working_is_told_once_an_episode(database, noon):
    def hour_of(read_tokens, calls=40):
        noon[0] += 3600
        given = {"session_id": str(noon[0]), "cache_read_tokens": read_tokens}
        write(database, received([span(noon[0] - n, **given) for n in range(calls)]))
        return trending(database)

    assert hour_of(900, calls=400) == hour_of(600) == hour_of(0, calls=5) == []
    assert hour_of(100) == [
        "The cache hit ratio of app has fallen to 10%, from 86% over the day before."
    ]
    assert hour_of(100) == hour_of(900) == []
    write(database, received([span(noon[0] + 3600, input_tokens=200_000, cache_read_tokens=0)]))
    assert hour_of(900) == []  # the ratio fell, but no turn missed
    assert len(hour_of(0)) == 1


@pytest.fixture
def webhook(database, server):
    target = Target(f"{server.url}/secret-path", 1)
    write(database, received(growing("a b&c", [8000, 8600], strategy="replay")), [target.key])
    return AlertSender(target, database, "https://dash.example.com")


def delivery(database):
    with database.reading() as connection:
        [found] = alerts.build(connection, Filters()).table.rows
    return found["delivery"]


def let_time_pass(database):
    waiting = schema.deliveries.c.due_us.is_not(None)
    with database.writing() as connection:
        connection.execute(update(schema.deliveries).where(waiting).values(due_us=0))


def test_the_webhook_gets_the_figures_and_a_link(database, server, webhook):
    assert delivery(database) == "sending"
    assert webhook.deliver_next()
    let_time_pass(database)
    assert not webhook.deliver_next()
    [event] = server.events()
    assert len(event.pop("id")) == 16
    assert event.pop("timestamp").endswith("Z")
    assert event == {
        "kind": "headroom",
        "level": "warning",
        "service": "app",
        "session_id": "a b&c",
        "thread": 1,
        "turn": 2,
        "strategy": "replay",
        "model": "gpt-4o-mini",
        "context_tokens": 8600,
        "context_limit": 10_000,
        "fill": 0.86,
        "turns_left": 2,
        "cost_usd": 0.00249,
        "budget_usd": None,
        "cache_hit_ratio": None,
        "usual_hit_ratio": None,
        "tags": {},
        "period": None,
        "each_tag": None,
        "forecast_usd": None,
        "usual_usd": None,
        "driver_usd": None,
        "message": "Session a b\uff06c in app is at 86% of its 10,000-token limit on gpt-4o-mini, "
        "with about 2 turns left. It has cost $0.00249 so far.",
        "link": "https://dash.example.com/session?in=app&id=a+b%26c",
    }
    assert delivery(database) == "delivered"


def test_a_target_that_was_down_gets_the_alert_later(database, server, webhook, caplog):
    server.status = 502
    assert webhook.deliver_next()
    assert delivery(database) == "retrying (HTTP 502)"
    assert "secret-path" not in caplog.text
    server.status = 200
    let_time_pass(database)
    assert webhook.deliver_next()
    assert (len(server.events()), delivery(database)) == (1, "delivered")


def test_an_alert_claimed_by_a_collector_that_died_is_sent_by_another(database, server, webhook):
    key = Target(f"{server.url}/secret-path", 1).key
    assert outbox.claim(database, key, outbox.due(database, key, 1))
    assert not webhook.deliver_next()
    let_time_pass(database)
    assert webhook.deliver_next()
    assert len(server.events()) == 1


def test_a_storm_becomes_one_digest_and_two_collectors_send_it_once(database, server):
    target = Target(server.url, 1)
    spans = [each for n in range(500) for each in growing(f"s{n}", [8600 + n, 8600 + n])]
    write(database, received(spans), [target.key])
    senders = [AlertSender(target, database, "") for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(AlertSender.deliver_next, senders))
    assert {event["kind"] for event in server.events()} == {"digest"}
    told = [alert["session_id"] for event in server.events() for alert in event["alerts"]]
    assert sorted(told) == sorted(f"s{n}" for n in range(500))


@pytest.mark.parametrize(
    "name",
    ["<!channel>", "@everyone", "[x](http://e.invalid)", "<b>x</b>", "*a* _b_ `c` ~d~", "a://b"],
)
def test_a_session_id_cannot_ping_or_become_markup(database, name):
    [alert] = write(database, received(growing(name, [8600, 8601]), name))
    event = message.event([alert], "")
    assert not re.search(r"[<>@*_`~\[\]]|://", event["message"])
    assert (event["session_id"], message.escape_markup("chat_42:a-b")) == (name, "chat_42:a-b")


def tagged(**tags):
    return {f"tokencurve.tag.{name}": value for name, value in tags.items()}


def listed(database, **filters):
    with database.reading() as connection:
        return sorted(
            row["kind"] for row in alerts.build(connection, Filters(**filters)).table.rows
        )


def test_a_sessions_alert_carries_its_tags_to_the_webhook_as_text(database, server):
    target = Target(server.url, 1)
    spans = growing("s", [8000], raw=tagged(user="@everyone", step="plan"))
    write(database, received(spans + growing("s", [8600], raw=tagged(step="act"))), [target.key])
    assert AlertSender(target, database, "").deliver_next()
    [event] = server.events()
    assert event["tags"] == {"step": "act", "user": "@everyone"}
    assert event["message"].endswith(" so far. Tags: step=act, user=\uff20everyone.")


def test_every_kind_of_alert_is_found_by_its_tags(database, noon):
    team = tagged(team="search")
    for calls, read_tokens in ((400, 900), (40, 100)):
        noon[0] += 3600
        given = {"session_id": str(calls), "cache_read_tokens": read_tokens}
        spans = [span(noon[0] - n, raw=team | tagged(n=n % 2), **given) for n in range(calls)]
        write(database, received(spans))
    spans = [span(*noon, raw=team, **OVERFLOW)]
    spans += growing("s", [8000, 8600], at=noon[0], raw=team | tagged(n=1), agent="planner")
    write(database, received(spans, "other"), alerts={"session_cost_usd": 0.001})
    trending(database, budgets=[{"usd": 0.001, "period": "day", "each_tag": "team"}])
    in_session = ["headroom", "session_cost"]
    everything = sorted([*in_session, "cache", "daily_spend", "overflow"])
    assert listed(database, tags=(("team", "search"),)) == listed(database) == everything
    assert listed(database, tags=(("n", "1"),)) == listed(database, agent="planner") == in_session
    assert listed(database, tags=(("team", "Search"),)) == listed(database, provider="x") == []


def test_an_upgrade_gives_earlier_alerts_their_sessions_tags(database):
    spans = growing("a", [8000, 8600], raw=tagged(user="u7")) + growing("b", [8000, 8600])
    write(database, received(spans))
    with database.writing() as connection:
        command.downgrade(alembic_config(connection), "0003")
    database.migrate()
    assert (len(listed(database)), len(listed(database, tags=(("user", "u7"),)))) == (2, 1)


def test_apprise_takes_the_urls_that_it_knows():
    urls = [
        "https://hooks.slack.com/services/T0/B0/abc",
        "pagerduty://a@b",
        "https://example.com/x",
    ]
    assert [str(Target(url, 1)) for url in urls] == [
        "Target 1 (Slack)",
        "Target 1 (Pager Duty)",
        "Target 1 (webhook)",
    ]
