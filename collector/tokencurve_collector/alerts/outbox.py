"""Alerts wait in the database, beside the calls that raised them, until each target has them."""

import time
from collections.abc import Collection

from msgspec.structs import asdict
from sqlalchemy import Connection, select, update

from tokencurve_collector.alerts.rules import Alert
from tokencurve_collector.analysis.totals import Totals
from tokencurve_collector.calls import stable_key
from tokencurve_collector.store.bulk import insert_into, write_rows
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.schema import alerts, deliveries, sessions

_SECOND_US = 10**6
# Longer than a delivery may take, so that a second collector steps in only for a dead one.
_CLAIM_US = 30 * _SECOND_US
_MAX_BACKOFF_US = 300 * _SECOND_US
_GIVE_UP_US = 24 * 3600 * _SECOND_US


def enqueue(connection: Connection, raised: list[Alert], targets: Collection[int]) -> list[Alert]:
    """Store the alerts that have not been raised before, and return those."""
    queued = []
    for alert in sorted(raised, key=lambda alert: alert.key):
        if connection.scalar(select(alerts.c.key).where(alerts.c.key == alert.key)) is not None:
            continue
        alert.cost_nano = _session_cost_nano(connection, alert)
        # Another collector may be raising the same one for another session.
        insert = insert_into(connection, alerts).values(asdict(alert)).on_conflict_do_nothing()
        if connection.scalar(insert.returning(alerts.c.key)) is not None:
            queued.append(alert)
    rows = [(a.key, target, 0, a.raised_us, None, None) for a in queued for target in targets]
    write_rows(connection, deliveries, rows)
    return queued


def _session_cost_nano(connection: Connection, alert: Alert) -> int | None:
    query = select(*sessions.c[Totals._fields]).where(
        sessions.c.key == stable_key(alert.service, alert.session_id)
    )
    return Totals(*connection.execute(query).first() or ()).cost_nano


def claim(database: Database, target: int) -> tuple[Alert, int] | None:
    """Take the target's longest-due alert, with the number of this attempt."""
    now_us = time.time_ns() // 1000
    due = (deliveries.c.target_key == target, deliveries.c.due_us <= now_us)
    with database.reading() as connection:  # most looks find nothing, and need no write lock
        query = select(alerts).join(deliveries, deliveries.c.alert_key == alerts.c.key).where(*due)
        row = connection.execute(query.order_by(deliveries.c.due_us).limit(1)).first()
    if row is None:
        return None
    with database.writing() as connection:
        attempt = connection.scalar(
            update(deliveries)
            .where(deliveries.c.alert_key == row.key, *due)
            .values(due_us=now_us + _CLAIM_US, attempts=deliveries.c.attempts + 1)
            .returning(deliveries.c.attempts)
        )
    return (Alert(*row), attempt) if attempt else None


def settle(
    database: Database, alert: Alert, target: int, attempt: int, failure: str | None
) -> None:
    now_us = time.time_ns() // 1000
    retry = failure is not None and now_us < alert.raised_us + _GIVE_UP_US
    backoff_us = min(_SECOND_US << (attempt - 1), _MAX_BACKOFF_US)
    with database.writing() as connection:
        connection.execute(
            update(deliveries)
            .where(deliveries.c.alert_key == alert.key, deliveries.c.target_key == target)
            .values(
                due_us=now_us + backoff_us if retry else None,
                delivered_us=None if failure else now_us,
                failure=failure,
            )
        )
