"""Which live session overflows next?

The Overview and /metrics take "live" and "at risk" from here too. Each session's own headroom,
level and turns left come from `tokencurve.core.headroom`, and are stored as its calls arrive.
"""

import time
from dataclasses import dataclass, replace

from tokencurve.core.headroom import OVERFLOWED
from tokencurve_collector.model.filters import Filters, Order
from tokencurve_collector.model.session import Session
from tokencurve_collector.reports.common import config_hints
from tokencurve_collector.reports.common.report import Report, Table
from tokencurve_collector.reports.session import Thread, threads_of
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import calls, sessions
from tokencurve_collector.store.queries.sessions import SessionCounts
from tokencurve_collector.text.formatting import counted, percent, turns_left_clause

# A session that has made no call for this long is taken to be over.
_LIVE_US = 3600 * 10**6


@dataclass(frozen=True, kw_only=True)
class HeadroomReport(Report):
    counts: SessionCounts  # of all live sessions, whether listed or not
    fitting: list[Session]  # the first of those that have not overflowed


def build(connection: Connection, filters: Filters, limit: int | None = None) -> HeadroomReport:
    """The fewest turns left first, starting with the sessions that have already overflowed."""
    live = _live(filters)
    counts = sessions.counts(connection, live)
    models = []
    if counts.unknown_limit:
        models = sessions.models_without_limit(connection, live, config_hints.MAX_MODELS)

    found = sessions.listing(connection, live, Order.HEADROOM, limit)
    fitting = [session for session in found if session.headroom_level != OVERFLOWED]
    overflowed = len(found) - len(fitting)
    if not fitting and len(found) < counts.sessions:  # overflowed sessions fill the whole list
        fitting = sessions.listing(connection, live, Order.HEADROOM, limit, sessions.STILL_FITS)
        overflowed = counts.sessions - sessions.count(connection, live, sessions.STILL_FITS)
    return HeadroomReport(
        # No session is said to overflow next while all that still fit are far from their limits.
        headline=_headline(counts, fitting[0] if counts.at_risk > overflowed else None),
        table=Table(
            title="Live sessions, fewest turns left first",
            rows=[session.to_dict() for session in found],
            columns=(
                "session_id",
                "service",
                "model",
                "headroom_level",
                "fill",
                "context_limit",
                "growth_tokens",
                "turns_left",
                "last_call",
            ),
            terminal_columns=(
                "session_id",
                "service",
                "headroom_level",
                "fill",
                "context_limit",
                "limit_source",
                "headroom_tokens",
                "turns_left",
            ),
            read_all=lambda connection: map(
                Session.to_dict, sessions.listing(connection, live, Order.HEADROOM, None)
            ),
        ),
        config_hint=config_hints.for_limits(models),
        footnote=_footnote(limit, counts.sessions),
        counts=counts,
        fitting=fitting,
    )


def count_live(connection: Connection, filters: Filters) -> SessionCounts:
    return sessions.counts(connection, _live(filters))


def at_risk(connection: Connection, filters: Filters, limit: int | None) -> list[Session]:
    """The live sessions that are near or past their limit, the fewest turns left first."""
    return sessions.listing(connection, _live(filters), Order.HEADROOM, limit, sessions.AT_RISK)


def fullest_threads(connection: Connection, found: list[Session]) -> list[tuple[str, Thread]]:
    """For a chart: the id and the fullest thread of each session whose fill is known."""
    return [
        (each.session_id, threads_of(each, calls.session_calls(connection, each.key))[each.thread])
        for each in found
        if each.thread and each.fill is not None
    ]


def _live(filters: Filters) -> Filters:
    return replace(filters, active_since_us=time.time_ns() // 1000 - _LIVE_US)


def _footnote(limit: int | None, live_sessions: int) -> str | None:
    if limit is None or live_sessions <= limit:
        return None
    return f"These are the first {limit:,} of {live_sessions:,} live sessions."


def _headline(counts: SessionCounts, next_to_overflow: Session | None) -> str:
    if not counts.sessions:
        return "No session has made a call in the last hour."
    live = counted(counts.sessions, "live session")
    if not counts.at_risk:
        if counts.unknown_limit:
            return f"The context limit is unknown for {counts.unknown_limit:,} of {live}."
        return f"{live}, none near the context limit."
    verb = "is" if counts.at_risk == 1 else "are"
    how_many = f"{counts.at_risk:,} of {live} {verb} near or past the context limit."
    if (session := next_to_overflow) is None:
        return how_many
    full = f"{percent(session.fill)} full{turns_left_clause(session.turns_left)}"
    return f"{session.session_id} in {session.service} overflows next: {full}. {how_many}"
