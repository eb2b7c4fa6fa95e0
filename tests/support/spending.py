"""Calls of a stated cost, under a clock that the test sets."""

import time
from datetime import UTC, datetime, timedelta

from tests.support.spans import received, span, write
from tokencurve_collector.alerts import message, trends
from tokencurve_collector.alerts.thresholds import AlertConfig, Thresholds


class Spending:
    def __init__(self, database, monkeypatch, now):
        self.database, self.now = database, datetime.fromisoformat(now).replace(tzinfo=UTC)
        monkeypatch.setattr(time, "time_ns", lambda: int(self.now.timestamp()) * 10**9)

    def wait(self, **length):
        self.now += timedelta(**length)

    def span(self, usd, hours_ago=0, model="gpt-4o-mini", **tags):
        return span(
            self.now.timestamp() - 3600 * hours_ago,
            request_model=model,
            provider_cost_usd=float(usd),
            raw={f"tokencurve.tag.{name}": value for name, value in tags.items()},
        )

    def store(self, spans, service="app", scope="tokencurve"):
        write(self.database, received(spans, service, scope))

    def spend(self, usd, service="app", **given):
        self.store([self.span(usd, **given)], service)

    def each_day(self, usd, days, service="app", hours_ago=0, **given):
        """One call on each of the days before today."""
        ages = (24 * day + hours_ago for day in range(1, days + 1))
        self.store([self.span(usd, age, **given) for age in ages], service)

    def events(self, targets=(), **config):
        found = trends.check(self.database, Thresholds(AlertConfig(**config)), targets)
        return [message.event([alert], "") for alert in found]

    def messages(self, **config):
        return [event["message"] for event in self.events(**config)]
