"""Cache misses by cause, and the sessions that have them."""

from dataclasses import replace

from sqlalchemy import Connection, func, select

from tokencurve_collector.analysis.findings import Misses
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.model.totals import MissTotals
from tokencurve_collector.store.queries import buckets
from tokencurve_collector.store.queries.buckets import Selection
from tokencurve_collector.store.queries.filters import on_sessions
from tokencurve_collector.store.queries.sums import read_sums, select_sums
from tokencurve_collector.store.schema import MISS_SUMS, bucket_misses, session_misses, sessions


def misses(connection: Connection, filters: Filters) -> list[Misses]:
    """By service, strategy and cause."""
    selection = replace(Selection.of(connection, filters), names=["service", "strategy"])
    columns = bucket_misses.c["start_us", "verdict", *MISS_SUMS]
    rows = buckets.matching(connection, selection, *columns, table=bucket_misses)
    service, strategy = buckets.names_in(rows)
    paid_again = rows.c.missed_tokens > 0
    first_us = func.min(rows.c.start_us).filter(paid_again).label("first_us")
    last_us = func.max(rows.c.start_us).filter(paid_again).label("last_us")
    keys = (service, strategy, rows.c.verdict)
    query = select(*keys, first_us, last_us, *select_sums(rows, MISS_SUMS)).group_by(*keys)
    return [
        Misses(
            service=row[service.name],
            strategy=row[strategy.name],
            verdict=row["verdict"],
            totals=MissTotals(**read_sums(row, MISS_SUMS)),
            first_us=row["first_us"],
            last_us=row["last_us"],
        )
        for row in connection.execute(query).mappings()
    ]


def latest_sessions_with(
    connection: Connection, filters: Filters, like: Misses, limit: int
) -> dict[str, int]:
    """The ids of sessions with such misses, the latest first, and what all their misses cost."""
    if like.first_us is None or like.last_us is None:
        return {}
    since_first = replace(filters, service=like.service, active_since_us=like.first_us)
    missed = select(session_misses.c.missed_tokens).where(
        session_misses.c.session_key == sessions.c.key,
        session_misses.c.verdict == like.verdict,
        session_misses.c.missed_tokens > 0,
    )
    query = (
        select(sessions.c.session_id, sessions.c.avoidable_nano, sessions.c.unexplained_nano)
        .where(
            sessions.c.strategy == like.strategy,
            *on_sessions(connection, since_first),
            missed.exists(),
        )
        .order_by(sessions.c.last_us.desc())
        .limit(limit)
    )
    # Skipping the sessions long after the last such miss keeps this quick under any filter.
    ended_soon = query.where(sessions.c.last_us < like.last_us + 2 * DAY_US)
    rows = connection.execute(ended_soon).all() or connection.execute(query).all()
    return {row.session_id: row.avoidable_nano + row.unexplained_nano for row in rows}
