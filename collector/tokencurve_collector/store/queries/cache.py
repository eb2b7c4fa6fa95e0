"""Cache misses by cause, and sessions that show them."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from tokencurve_collector.analysis import findings
from tokencurve_collector.analysis.findings import CAUSES, Finding, Misses
from tokencurve_collector.store.queries.filters import Filters
from tokencurve_collector.store.queries.spend import Group
from tokencurve_collector.store.schema import (
    MISS_SUMS,
    bucket_misses,
    series,
    session_misses,
    sessions,
)

_EXAMPLES = 3
_CANDIDATES = 20


class Advice(NamedTuple):
    finding: Finding
    examples: list[str]  # session ids


def misses(connection: Connection, filters: Filters, groups: list[Group]) -> list[Finding]:
    """Every cause, the costliest first. `groups` are the totals by service and strategy."""
    if filters.tags:
        table, names, conditions = session_misses, sessions, filters.of_sessions()
        joined = table.join(sessions, sessions.c.key == table.c.session_key)
    else:
        table, names = bucket_misses, series
        conditions = filters.named(series) + filters.during(table.c.start_us)
        joined = table.join(series, series.c.key == table.c.series_key)
    keys = (names.c.service, names.c.strategy, table.c.verdict)
    query = select(*keys, *map(func.sum, table.c[MISS_SUMS])).select_from(joined)
    rows = connection.execute(query.where(*conditions).group_by(*keys))
    counted = [Misses._make((*row[:3], *map(int, row[3:]))) for row in rows]
    return findings.ranked(counted, {tuple(g.names.values()): g.totals for g in groups})


def advice(
    connection: Connection, filters: Filters, found: list[Finding], limit: int
) -> list[Advice]:
    worst = [finding for finding in found if finding.matters][:limit]
    return [Advice(each, _examples(connection, filters, each.misses)) for each in worst]


def _examples(connection: Connection, filters: Filters, of: Misses) -> list[str]:
    """The worst among the latest, which an index finds without reading every session."""
    missed = (
        select(session_misses.c.missed_tokens)
        .where(
            session_misses.c.session_key == sessions.c.key, session_misses.c.verdict == of.verdict
        )
        .where(session_misses.c.missed_tokens > 0)
    )
    query = (
        select(sessions.c.session_id, sessions.c.avoidable_nano)
        .where(sessions.c.service == of.service, sessions.c.strategy == of.strategy)
        .where(*filters.of_sessions(), missed.exists())
        .order_by(sessions.c.last_us.desc())
        .limit(_CANDIDATES)
    )
    rows = sorted(connection.execute(query), key=lambda row: -row.avoidable_nano)
    return [row.session_id for row in rows[:_EXAMPLES]]


def figures(finding: Finding) -> dict[str, Any]:
    service, strategy, verdict, calls, missed_tokens, _ = finding.misses
    return {
        "service": service,
        "strategy": strategy,
        "cache_verdict": verdict,
        "calls": calls,
        "share_of_turns": finding.share_of_turns,
        "missed_tokens": None if verdict == "unknown" else missed_tokens,
        "avoidable_usd": None if verdict == "unknown" else finding.avoidable_usd,
        "fix": CAUSES[verdict].fix,
    }
