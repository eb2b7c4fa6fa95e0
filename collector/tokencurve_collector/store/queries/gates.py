"""Bounds that `tokencurve check` holds the data to."""

from typing import NamedTuple

from sqlalchemy import Connection

from tokencurve_collector import wording
from tokencurve_collector.store.queries import Order, sessions, spend
from tokencurve_collector.store.queries.filters import Filters
from tokencurve_collector.store.schema import sessions as table


class Result(NamedTuple):
    passed: bool
    sentence: str


_NO_SESSIONS = Result(False, "No sessions match.")


def cache_ratio(connection: Connection, filters: Filters, least: float) -> Result:
    if (ratio := spend.total(connection, filters).cache_hit_ratio) is None:
        return Result(False, "No matching call reports its cache use.")
    return Result(ratio >= least, f"The cache hit ratio is {ratio:.1%}; the least is {least:.1%}.")


def session_cost(connection: Connection, filters: Filters, most_usd: float) -> Result:
    if not (found := sessions.listing(connection, filters, Order.COST, 1)):
        return _NO_SESSIONS
    cost = found[0].totals.cost_usd or 0
    has_gaps = table.c.unpriced_calls + table.c.unmeasured_calls > 0
    if cost <= most_usd and (gaps := sessions.first(connection, filters, Order.COST, 1, has_gaps)):
        return Result(False, f"Session {gaps[0].session_id}: {wording.gaps(gaps[0].totals)}")
    return Result(
        cost <= most_usd,
        f"The costliest session, {found[0].session_id}, cost {wording.usd(cost)}; the most is "
        f"{wording.usd(most_usd)}.",
    )


def fill(connection: Connection, filters: Filters, most: float) -> Result:
    if failure := _overflow_or_unknown(connection, filters):
        return failure
    [worst] = sessions.listing(connection, filters, Order.FILL, 1)
    share = worst.fill or 0
    return Result(
        share <= most,
        f"The fullest session, {worst.session_id}, is at {share:.1%}; the most is {most:.1%}.",
    )


def headroom(connection: Connection, filters: Filters, least_tokens: float) -> Result:
    if failure := _overflow_or_unknown(connection, filters):
        return failure
    is_short = table.c.headroom_tokens < least_tokens
    if found := sessions.first(connection, filters, Order.FILL, 1, is_short):
        left = f"{found[0].headroom_tokens:,} tokens of headroom"
        return Result(
            False, f"Session {found[0].session_id} has {left}; the least is {least_tokens:,}."
        )
    return Result(True, f"Every session has at least {least_tokens:,} tokens of headroom.")


def _overflow_or_unknown(connection: Connection, filters: Filters) -> Result | None:
    if found := sessions.overflowed(connection, filters, 1):
        return Result(False, f"Session {found[0].session_id} overflowed its context limit.")
    census = sessions.census(connection, filters)
    if census.unknown_limit:
        unknown = wording.counted(census.unknown_limit, "session")
        return Result(False, f"The context limit of {unknown} is unknown.")
    return None if census.sessions else _NO_SESSIONS
