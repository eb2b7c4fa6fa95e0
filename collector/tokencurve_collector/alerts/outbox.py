"""Alerts wait in the database, beside the calls that raised them, until each target has them."""

import time
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Connection, select, update

from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import decode_tags, encode_tags
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.totals import TOTAL_NAMES, Totals
from tokencurve_collector.store.bulk import among, insert_into, update_rows, write_rows
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.schema import alerts, deliveries, sessions

_SECOND_US = 10**6
# Longer than a delivery may take, so that a second collector steps in only for a dead one.
CLAIM_SECONDS = 30
_MAX_BACKOFF_US = 300 * _SECOND_US
_GIVE_UP_US = 24 * 3600 * _SECOND_US


class Claim(NamedTuple):
    alert: Alert
    attempt: int


def unraised(connection: Connection, found: list[Alert]) -> list[Alert]:
    """Drops the repeats: those whose key an earlier alert has, in `found` or in the table."""
    if not found:
        return []
    by_key = {alert.key: alert for alert in reversed(found)}
    keys = {*by_key, *(alert.second_key for alert in found if alert.second_key is not None)}
    known: set[int] = set()
    for column in (alerts.c.key, alerts.c.second_key):
        known.update(connection.scalars(select(column).where(among(connection, column, keys))))
    return [a for key, a in sorted(by_key.items()) if known.isdisjoint((key, a.second_key))]


def enqueue(connection: Connection, found: list[Alert], targets: Collection[int]) -> list[Alert]:
    """Store the alerts that have not been raised before, and return those."""
    new = unraised(connection, found)
    _add_from_sessions(connection, [alert for alert in new if alert.session_id])
    new = [a for a in new if a.kind != "session_cost" or (a.cost_nano or 0) > (a.budget_nano or 0)]
    if not new:
        return []
    # Another collector may be raising the same one for another session.
    insert = insert_into(connection, alerts).on_conflict_do_nothing().returning(alerts.c.key)
    inserted = set(connection.scalars(insert, [*map(asdict, new)]))
    queued = [alert for alert in new if alert.key in inserted]
    rows = [(a.key, target, 0, a.raised_us) for a in queued for target in targets]
    write_rows(connection, deliveries, ("alert_key", "target_key", "attempts", "due_us"), rows)
    return queued


def _add_from_sessions(connection: Connection, found: list[Alert]) -> None:
    """Gives each its session's cost and tags. Where its own call has a tag too, that one stands."""
    if not found:
        return
    keys = [stable_key(alert.service, alert.session_id) for alert in found]
    query = select(sessions.c.key, sessions.c.tags, *sessions.c[TOTAL_NAMES])
    rows = connection.execute(query.where(among(connection, sessions.c.key, keys)))
    stored = {key: (Totals(*totals).cost_nano, tags) for key, tags, *totals in rows}
    for alert, key in zip(found, keys, strict=True):
        alert.cost_nano, tags = stored.get(key, (None, None))
        alert.tags = encode_tags(decode_tags(tags) | decode_tags(alert.tags))


def due(database: Database, target: int, limit: int) -> list[Alert]:
    """The oldest first. Usually there are none, so this takes no write lock."""
    is_due = (deliveries.c.target_key == target, deliveries.c.due_us <= time.time_ns() // 1000)
    query = select(alerts).join(deliveries, deliveries.c.alert_key == alerts.c.key).where(*is_due)
    with database.reading() as connection:
        rows = connection.execute(query.order_by(alerts.c.raised_us, alerts.c.turn).limit(limit))
        return [Alert(**row._mapping) for row in rows]


def claim(database: Database, target: int, wanted: list[Alert]) -> list[Claim]:
    """Those of `wanted` that no other collector is sending."""
    now_us = time.time_ns() // 1000
    with database.writing() as connection:
        free = (
            select(deliveries.c.alert_key)
            .where(among(connection, deliveries.c.alert_key, [alert.key for alert in wanted]))
            .where(deliveries.c.target_key == target, deliveries.c.due_us <= now_us)
            .with_for_update(skip_locked=True)
        )
        taken = connection.execute(
            update(deliveries)
            .where(deliveries.c.target_key == target, deliveries.c.alert_key.in_(free))
            .values(due_us=now_us + CLAIM_SECONDS * _SECOND_US, attempts=deliveries.c.attempts + 1)
            .returning(deliveries.c.alert_key, deliveries.c.attempts)
        )
        attempts: dict[int, int] = dict(taken.all())
    return [Claim(alert, attempts[alert.key]) for alert in wanted if alert.key in attempts]


def record_delivery(
    database: Database, target: int, claims: list[Claim], failure: str | None
) -> None:
    now_us = time.time_ns() // 1000
    # One time for all, so that a digest is retried whole.
    attempt = min(claim.attempt for claim in claims)
    retry_us = now_us + min(_SECOND_US << min(attempt - 1, 10), _MAX_BACKOFF_US)
    rows = [
        (
            retry_us if failure and now_us < alert.raised_us + _GIVE_UP_US else None,
            None if failure else now_us,
            failure,
            alert.key,
            target,
        )
        for alert, _ in claims
    ]
    with database.writing() as connection:
        update_rows(connection, deliveries, ["due_us", "delivered_us", "failure"], rows)
