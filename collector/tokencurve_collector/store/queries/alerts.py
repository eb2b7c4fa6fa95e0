"""Past alerts, and the attempts to deliver them."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection, func, select, tuple_

from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import decode_tags
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.store.queries.filters import on_names, on_sessions, on_tags, on_time
from tokencurve_collector.store.schema import alerts, deliveries, sessions


class Delivery(NamedTuple):
    """Of one alert to one target."""

    delivered_us: int | None
    due_us: int | None  # when it will next be tried
    failure: str | None


def recent(
    connection: Connection, filters: Filters, limit: int | None
) -> list[tuple[Alert, list[Delivery]]]:
    """The newest first. A tag selects the alerts that carry it."""
    conditions = on_names(replace(filters, provider=None, agent=None), alerts)
    conditions += on_time(filters, alerts.c.raised_us) + on_tags(filters, alerts.c.tags)
    if filters.provider or filters.agent:  # an alert has neither, so its session must match
        matching = on_sessions(connection, Filters(provider=filters.provider, agent=filters.agent))
        named = select(sessions.c.service, sessions.c.session_id).where(*matching)
        conditions.append(tuple_(alerts.c.service, alerts.c.session_id).in_(named))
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


def raised_since(connection: Connection, kind: str, since_us: int) -> bool:
    recent_keys = select(alerts.c.key).where(alerts.c.raised_us >= since_us, alerts.c.kind == kind)
    return connection.scalar(recent_keys.limit(1)) is not None


def count_for_budget(connection: Connection, budget_key: int, since_us: int) -> int:
    of_budget = (alerts.c.raised_us >= since_us, alerts.c.budget_key == budget_key)
    return connection.scalar(select(func.count()).where(*of_budget)) or 0


def budget_values(connection: Connection, tag: str, since_us: int) -> set[str]:
    """The values that budgets for each value of `tag` have raised alerts about."""
    query = select(alerts.c.tags).where(alerts.c.raised_us >= since_us, alerts.c.each_tag == tag)
    return {tags[tag] for tags in map(decode_tags, connection.scalars(query)) if tag in tags}


def undelivered(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(deliveries.c.due_us.is_not(None))) or 0
