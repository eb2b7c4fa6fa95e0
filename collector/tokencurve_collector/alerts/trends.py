"""Alerts that depend on many calls: a fall in a service's cache hit ratio, and a day's spend."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from sqlalchemy import Connection, select, update

from tokencurve.core.headroom import WARNING
from tokencurve_collector.alerts import outbox
from tokencurve_collector.alerts.rules import DAY_US
from tokencurve_collector.alerts.thresholds import Thresholds
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import NANO_PER_USD
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.periods import QUARTER_HOUR_US
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.queries import cache, spend
from tokencurve_collector.store.schema import alerts

_MIN_CALLS = 30  # follow-up calls in each period; with fewer, a ratio is mostly chance
_MIN_USUAL_RATIO = 0.3  # below this the cache barely works, so a fall is no news
_MIN_MISS_RISE = 0.1  # in the share of follow-up calls that miss


def check(database: Database, thresholds: Thresholds, targets: Collection[int]) -> list[Alert]:
    """Queue and return the alerts that are new. The collector calls this periodically."""
    now_us = time.time_ns() // 1000
    with database.reading() as connection:
        is_open = (alerts.c.kind == "cache", alerts.c.recovered_us.is_(None))
        open_alerts = dict(
            connection.execute(select(alerts.c.service, alerts.c.key).where(*is_open)).all()
        )
        found, recovered = _cache_drops(connection, thresholds, open_alerts, now_us)
        found = outbox.unraised(
            connection, [*found, *_budget_alerts(connection, thresholds, now_us)]
        )
    if not (found or recovered):  # the usual case, which then takes no write lock
        return []
    with database.writing() as connection:
        connection.execute(
            update(alerts).where(alerts.c.key.in_(recovered)).values(recovered_us=now_us)
        )
        return outbox.enqueue(connection, found, targets)


def _cache_drops(
    connection: Connection, thresholds: Thresholds, open_alerts: dict[str, int], now_us: int
) -> tuple[list[Alert], list[int]]:
    """Compare the last 15 to 30 minutes with the day before them.

    `open_alerts` has the key of each service's unrecovered cache alert. Returns the new alerts,
    and the keys of the open ones whose service has now recovered.
    """
    recent_us = now_us - now_us % QUARTER_HOUR_US - QUARTER_HOUR_US
    day_before = _without_imports(recent_us - DAY_US, recent_us)
    recently = _without_imports(recent_us)
    before = spend.grouped_by(connection, day_before, "service")
    usual_totals = {group.names["service"]: group.totals for group in before}
    dropped, recovered = [], []
    for group in spend.grouped_by(connection, recently, "service"):
        service, recent = group.names["service"] or "", group.totals
        earlier = usual_totals.get(service)
        if not earlier or min(earlier.followup_calls, recent.followup_calls) < _MIN_CALLS:
            continue
        usual, ratio = earlier.cache_hit_ratio, recent.cache_hit_ratio
        if usual is None or ratio is None:
            continue
        drop = thresholds.cache_drop(service)
        if service in open_alerts:
            if ratio >= usual * (1 - drop / 2):  # it has made up half of the drop
                recovered.append(open_alerts[service])
        elif usual >= _MIN_USUAL_RATIO and ratio < usual * (1 - drop):
            # A rush of one-off calls lowers the ratio too, so more turns must be missing as well.
            missed_before = _miss_share(connection, replace(day_before, service=service))
            missed_now = _miss_share(connection, replace(recently, service=service))
            if missed_now < missed_before + _MIN_MISS_RISE:
                continue
            dropped.append(
                Alert(
                    key=stable_key("cache", service, recent_us),
                    raised_us=now_us,
                    kind="cache",
                    level=WARNING,
                    service=service,
                    cache_hit_ratio=ratio,
                    usual_hit_ratio=usual,
                )
            )
    return dropped, recovered


def _without_imports(since_us: int, until_us: int | None = None) -> Filters:
    return Filters(since_us, until_us, without_imports=True)


def _miss_share(connection: Connection, filters: Filters) -> float:
    missed = sum(misses.totals.calls for misses in cache.misses(connection, filters))
    return missed / spend.total(connection, filters).followup_calls


def _budget_alerts(connection: Connection, thresholds: Thresholds, now_us: int) -> Iterator[Alert]:
    midnight_us = now_us - now_us % DAY_US
    for override in thresholds.daily_budgets:
        today = replace(
            _without_imports(midnight_us, midnight_us + DAY_US),
            service=override.service,
            model=override.model,
            strategy=override.strategy,
        )
        budget = round((override.daily_spend_usd or 0) * NANO_PER_USD)
        if (cost := spend.total(connection, today).cost_nano or 0) > budget:
            names = {"service": today.service, "model": today.model, "strategy": today.strategy}
            yield Alert(
                key=stable_key("daily_spend", midnight_us, names, budget),
                raised_us=now_us,
                kind="daily_spend",
                level=WARNING,
                service=override.service,
                model=override.model,
                strategy=override.strategy,
                cost_nano=cost,
                budget_nano=budget,
            )
