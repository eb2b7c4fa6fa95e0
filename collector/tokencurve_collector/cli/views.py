"""What each report holds: its sentences, its rows, and the columns that fit a terminal."""

from typing import Any, NamedTuple

from sqlalchemy import Connection

from tokencurve_collector import headlines, wording
from tokencurve_collector.errors import UserError
from tokencurve_collector.store.queries import Order, alerts, calls, sessions, spend, strategies
from tokencurve_collector.store.queries.filters import Filters


class Report(NamedTuple):
    sentences: list[str | None]
    rows: list[dict[str, Any]]
    columns: str
    # For JSON, where the rows are not the whole answer.
    document: dict[str, Any] | None = None


def summary(connection: Connection, filters: Filters) -> Report:
    groups = spend.grouped_by(connection, filters, "service", "model")
    totals, rows = spend.total_of(groups), [group.figures() for group in groups]
    overall = totals.figures() | {
        "sessions": sessions.census(connection, filters).sessions,
        "cost_usd_by_kind": totals.cost_usd_by_kind if totals.priced_calls else None,
    }
    return Report(
        [headlines.spend(totals), wording.gaps(totals)],
        rows,
        "service model calls input_tokens output_tokens reasoning_tokens cache_hit_ratio cost_usd",
        overall | {"by_service_and_model": rows},
    )


def session_list(
    connection: Connection, filters: Filters, order: Order, limit: int | None
) -> Report:
    found = sessions.listing(connection, filters, order, limit)
    count = sessions.census(connection, filters).sessions
    return Report(
        [headlines.listed_sessions(len(found), count), None if count else headlines.HOW_TO_TAG],
        [session.figures() for session in found],
        "session_id service strategy turns context_tokens fill cache_hit_ratio cost_usd",
    )


def one_session(connection: Connection, session_id: str, service: str | None) -> Report:
    found = sessions.find(connection, session_id, service)
    if not found:
        raise UserError(f"There is no session {session_id!r}: see `tokencurve report sessions`.")
    if len(found) > 1:
        services = ", ".join(session.service for session in found)
        raise UserError(f"Several services have that session ({services}): add --service.")
    session = found[0]
    rows = [calls.figures(call) for call in calls.session_calls(connection, session.key)]
    return Report(
        [headlines.session(session), headlines.spend(session.totals), wording.gaps(session.totals)],
        rows,
        "thread turn context_tokens cache_read_tokens output_tokens reasoning_tokens "
        "cache_verdict headroom_level cost_usd",
        session.figures() | {"by_call": rows},
    )


def cache(connection: Connection, filters: Filters) -> Report:
    groups = spend.grouped_by(connection, filters, "service", "strategy")
    return Report(
        [headlines.cache(spend.total_of(groups), groups)],
        [group.figures() for group in groups],
        "service strategy calls input_tokens cache_read_tokens cache_write_tokens cache_hit_ratio",
    )


def headroom(connection: Connection, filters: Filters, limit: int | None) -> Report:
    live = sessions.live(filters)
    census = sessions.census(connection, live)
    return Report(
        [headlines.headroom(census), headlines.HOW_TO_SET_LIMIT if census.unknown_limit else None],
        [s.figures() for s in sessions.listing(connection, live, Order.HEADROOM, limit)],
        "session_id service headroom_level fill context_limit headroom_tokens turns_left",
    )


def strategy_costs(connection: Connection, filters: Filters) -> Report:
    found = strategies.by_service(connection, filters)
    return Report(
        [*headlines.strategies(found)],
        [each.figures() for each in found],
        "service strategy sessions input_tokens_per_session cache_hit_ratio cost_usd_per_session "
        "cost_usd",
    )


def alert_list(connection: Connection, filters: Filters, limit: int | None) -> Report:
    found = alerts.recent(connection, filters, limit)
    return Report(
        [] if found else ["No alerts match."],
        [raised.figures() for raised in found],
        "timestamp level message delivery",
    )
