"""Which sessions stand out: the costliest, the fullest, the fastest growing?"""

from dataclasses import dataclass

from tokencurve_collector.model.filters import Filters, Order
from tokencurve_collector.model.session import Session
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.reports.common import sentences
from tokencurve_collector.reports.common.columns import format_cell, miss_cost_columns
from tokencurve_collector.reports.common.report import Report, Table, present
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import sessions
from tokencurve_collector.text import formatting

# A download is built in memory.
MAX_DOWNLOADED = 100_000


@dataclass(frozen=True, kw_only=True)
class SessionsReport(Report):
    sessions: list[Session]
    count: int  # of all that match, whether listed or not


def build(
    connection: Connection,
    filters: Filters,
    order: Order = Order.COST,
    search: str | None = None,
    limit: int | None = None,
) -> SessionsReport:
    """`search` is a part of the session's id."""
    conditions = [sessions.id_contains(search)] if search else []
    found = sessions.listing(connection, filters, order, limit, *conditions)
    count = sessions.count(connection, filters, *conditions)
    miss_costs = miss_cost_columns(session.totals for session in found)
    first_columns = ("session_id", "service", "strategy", "turns", "context_tokens")
    last_columns = ("fill", "cache_hit_ratio", *miss_costs, "cost_usd")
    return SessionsReport(
        headline=_headline(found, count, order),
        notes=present(_whole_note(filters) if found else sentences.HOW_SESSIONS_FORM),
        table=Table(
            title="Sessions",
            rows=[session.to_dict() for session in found],
            columns=(*first_columns, "growth_tokens", *last_columns, "last_call"),
            terminal_columns=(*first_columns, *last_columns),
            read_all=lambda connection: map(
                Session.to_dict,
                sessions.listing(connection, filters, order, MAX_DOWNLOADED, *conditions),
            ),
        ),
        sessions=found,
        count=count,
    )


def _whole_note(filters: Filters) -> str | None:
    if filters == Filters(service=filters.service):
        return None
    return "Each session has a call that matches. Its figures are those of all its calls."


def _headline(found: list[Session], count: int, order: Order) -> str:
    if not found:
        return sentences.NO_SESSIONS
    how_many = f"{formatting.counted(count, 'session')}."
    if len(found) < count:
        how_many = f"The first {len(found):,} of {how_many}"
    first = _about_first(found[0], order)
    return f"{how_many} {first}" if first else how_many


def _about_first(session: Session, order: Order) -> str | None:
    name, totals = session.session_id, session.totals
    if order is Order.COST and totals.cost_usd:
        return f"The costliest is {name}, at {sentences.cost(totals)}."
    if order is Order.FILL and session.fill:
        return f"The fullest is {name}, at {formatting.percent(session.fill)}."
    if order is Order.GROWTH and session.growth_tokens:
        growth = formatting.tokens(session.growth_tokens)
        return f"The fastest growing is {name}, at {growth} tokens a turn."
    if order is Order.WASTE and (waste := _waste(totals)):
        return f"The most wasteful is {name}, at {waste}."
    return None


def _waste(totals: Totals) -> str | None:
    row = totals.to_dict()
    avoidable, unexplained = format_cell("avoidable_usd", row), format_cell("unexplained_usd", row)
    if totals.avoidable_usd and totals.unexplained_calls:
        unexplained = unexplained if totals.unexplained_usd else "an unknown amount"
        return f"{avoidable} avoidable and {unexplained} unexplained"
    if totals.unexplained_usd:
        return f"{unexplained} unexplained"
    return avoidable if totals.avoidable_usd else None
