"""Alerts when the last hour has cost far more than that hour usually does."""

from collections.abc import Iterator

from sqlalchemy import Connection

from tokencurve.core.headroom import WARNING
from tokencurve_collector.alerts.thresholds import AlertConfig
from tokencurve_collector.analysis import runaway
from tokencurve_collector.analysis.runaway import Suspect
from tokencurve_collector.model import periods
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import NANO_PER_USD, encode_tags
from tokencurve_collector.model.filters import TAG, Filters
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.periods import DAY_US, HOUR_US
from tokencurve_collector.store.queries import alerts, costs, spend
from tokencurve_collector.store.queries.names import tag_names
from tokencurve_collector.text.formatting import moment

KIND = "runaway"
QUIET_HOURS = 3  # after an alert
_SUSPECTS_PER_NAME = 3
_LIVE = Filters(without_imports=True)


def check(connection: Connection, config: AlertConfig, now_us: int) -> Iterator[Alert]:
    """The hour is the quarter hour that is running, and the three before it."""
    if not config.runaway:
        return
    end_us = periods.next_start("quarter hour", now_us)
    start_us = end_us - HOUR_US
    [cost] = costs.over_time(connection, _LIVE, [start_us, end_us])
    least_excess = config.runaway_min_usd * NANO_PER_USD
    if cost <= least_excess or alerts.raised_since(
        connection, KIND, now_us - QUIET_HOURS * HOUR_US
    ):
        return
    edges_us = range(start_us - runaway.HISTORY_DAYS * DAY_US, end_us, HOUR_US)
    weekday = moment(start_us).astimezone(config.zone).weekday()
    hourly = costs.over_time(connection, _LIVE, edges_us)
    usual = runaway.usual_if_far_above(cost, hourly, weekday, config.runaway_factor)
    if usual is None or cost <= usual + least_excess:
        return
    alert = Alert(
        key=stable_key(KIND, now_us // HOUR_US),
        raised_us=now_us,
        kind=KIND,
        level=WARNING,
        service=None,
        period="hour",
        cost_nano=cost,
        usual_nano=round(usual),
    )
    if driver := runaway.driver(list(_suspects(connection, start_us)), cost, usual):
        group = Filters().narrowed(driver.name, driver.value)
        alert.service, alert.model = group.service, group.served_model
        alert.tags, alert.driver_nano = encode_tags(dict(group.tags)), round(driver.cost)
    yield alert


def _suspects(connection: Connection, start_us: int) -> Iterator[Suspect]:
    hour = Filters(start_us, start_us + HOUR_US, without_imports=True)
    # For each of the last seven days and then today: this hour, and the rest of the day.
    starts_us = range(start_us - 7 * DAY_US, start_us + 1, DAY_US)
    edges_us = [edge for each in starts_us for edge in (each, each + HOUR_US)]
    whole = costs.over_time(connection, _LIVE, edges_us)
    for name in ("service", "model", *(TAG + tag for tag in tag_names(connection))):
        values = spend.largest(connection, hour, name, _SUSPECTS_PER_NAME)
        for value, own in costs.of_values(connection, _LIVE, edges_us, name, values).items():
            yield Suspect(name, value, own[-1], _usual_share(own[:-1], whole[:-1]))


def _usual_share(own: list[int], whole: list[int]) -> float:
    """At this hour, or over the last day if that is more, as it is for a new release's tag."""
    parts = [part for part in (slice(None, None, 2), slice(-2, None)) if any(whole[part])]
    shares = [sum(own[part]) / sum(whole[part]) for part in parts]
    return max(shares, default=sum(own) / sum(whole) if any(whole) else 1)
