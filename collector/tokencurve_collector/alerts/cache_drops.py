"""Alerts when a service's cache hit ratio falls."""

from dataclasses import replace

from sqlalchemy import Connection, select

from tokencurve.core.headroom import WARNING
from tokencurve_collector.alerts.thresholds import Thresholds
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import encode_tags
from tokencurve_collector.model.filters import TAG, Filters
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.periods import DAY_US, QUARTER_HOUR_US, quarter_hour_of
from tokencurve_collector.store.queries import cache, spend
from tokencurve_collector.store.queries.names import tag_names
from tokencurve_collector.store.schema import alerts

_MIN_CALLS = 30  # follow-up calls in each period; with fewer, a ratio is mostly chance
_MIN_USUAL_RATIO = 0.3  # below this the cache barely works, so a fall is no news
_MIN_MISS_RISE = 0.1  # in the share of follow-up calls that miss


def check(
    connection: Connection, thresholds: Thresholds, now_us: int
) -> tuple[list[Alert], list[int]]:
    """Compare the last 15 to 30 minutes with the day before them.

    Returns the new alerts, and the keys of earlier ones whose service has now recovered.
    """
    is_open = (alerts.c.kind == "cache", alerts.c.recovered_us.is_(None))
    open_alerts = dict(
        connection.execute(select(alerts.c.service, alerts.c.key).where(*is_open)).all()
    )
    recent_us = quarter_hour_of(now_us) - QUARTER_HOUR_US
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
                    tags=_shared_tags(connection, replace(recently, service=service)),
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


def _shared_tags(connection: Connection, filters: Filters) -> str | None:
    """Those that every matching call has, such as the team's."""
    calls, shared = spend.total(connection, filters, ["calls"]).calls, {}
    for name in tag_names(connection):
        for value in spend.largest(connection, filters, TAG + name, 1):
            if (
                spend.total(connection, filters.narrowed(TAG + name, value), ["calls"]).calls
                == calls
            ):
                shared[name] = value
    return encode_tags(shared)
