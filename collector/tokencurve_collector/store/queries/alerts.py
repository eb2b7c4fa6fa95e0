"""Past alerts, and the attempts to deliver them."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.store.queries.filters import on_names, on_tags, on_time
from tokencurve_collector.store.schema import alerts, deliveries


class Delivery(NamedTuple):
    """Of one alert to one target."""

    delivered_us: int | None
    due_us: int | None  # when it will next be tried
    failure: str | None


def recent(
    connection: Connection, filters: Filters, limit: int | None
) -> list[tuple[Alert, list[Delivery]]]:
    """The newest first. A tag selects the alerts about the sessions that have it."""
    conditions = on_names(filters, alerts) + on_time(filters, alerts.c.raised_us)
    conditions += on_tags(filters, alerts.c.tags)
    query = (
        select(alerts)
        .where(*conditions)
        .order_by(alerts.c.raised_us.desc(), alerts.c.key)
        .limit(limit)
    )
    keys = query.with_only_columns(alerts.c.key)
    by_alert = defaultdict(list)
    for row in connection.execute(select(deliveries).where(deliveries.c.alert_key.in_(keys))):
        by_alert[row.alert_key].append(Delivery(row.delivered_us, row.due_us, row.failure))
    return [(Alert(**row), by_alert[row["key"]]) for row in connection.execute(query).mappings()]


def undelivered(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(deliveries.c.due_us.is_not(None))) or 0
