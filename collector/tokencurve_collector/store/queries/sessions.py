"""Sessions, read from their own totals. A filter selects whole sessions."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Double, case, cast, func, select

from tokencurve import headroom
from tokencurve.attributes import label
from tokencurve_collector import wording
from tokencurve_collector.analysis.totals import COST_KINDS, Totals
from tokencurve_collector.calls import decode_tags, stable_key
from tokencurve_collector.store.queries import Order
from tokencurve_collector.store.queries.filters import Filters, trailing_totals
from tokencurve_collector.store.schema import sessions

# A session that has made no call for this long is taken to be over.
LIVE_SECONDS = 3600


class Session(NamedTuple):
    key: int
    service: str
    session_id: str
    first_us: int
    last_us: int
    strategy: str | None
    model: str | None
    tags: str | None
    thread: int | None
    turns: int
    context_tokens: int | None
    context_limit: int | None
    growth_tokens: float | None
    headroom_tokens: int | None
    turns_left: int | None
    headroom_level: str | None
    totals: Totals

    @property
    def fill(self) -> float | None:
        return headroom.fill(self.context_tokens, self.context_limit)

    def figures(self) -> dict[str, Any]:
        return {
            "service": self.service,
            "session_id": self.session_id,
            "strategy": self.strategy,
            "model": self.model,
            "first_call": wording.timestamp(self.first_us),
            "last_call": wording.timestamp(self.last_us),
            "turns": self.turns,
            "context_tokens": self.context_tokens,
            "context_limit": self.context_limit,
            "fill": self.fill,
            "growth_tokens": None if self.growth_tokens is None else round(self.growth_tokens),
            "headroom_tokens": self.headroom_tokens,
            "turns_left": self.turns_left,
            "headroom_level": self.headroom_level,
            **self.totals.figures(),
            "tags": decode_tags(self.tags),
        }


class Census(NamedTuple):
    sessions: int
    at_risk: int
    unknown_limit: int


_COSTS = [sessions.c[f"{kind}_nano"] for kind in COST_KINDS]
_SEVERITY = case(
    {level: rank for level, rank in headroom.SEVERITY.items() if rank},
    value=sessions.c.headroom_level,
    else_=0,
)
_ORDERS: dict[Order, list[ColumnElement[Any]]] = {
    Order.COST: [sum(_COSTS[1:], _COSTS[0])],
    Order.RECENT: [sessions.c.last_us],
    Order.HEADROOM: [_SEVERITY, cast(sessions.c.context_tokens, Double) / sessions.c.context_limit],
    Order.GROWTH: [sessions.c.growth_tokens],
}
_SELECT = select(*sessions.c[Session._fields[:-1]], *sessions.c[Totals._fields])


def matching(filters: Filters, search: str = "") -> list[ColumnElement[bool]]:
    conditions = filters.of_sessions()
    if search:
        conditions.append(sessions.c.session_id.icontains(label(search), autoescape=True))
    return conditions


def live(filters: Filters) -> Filters:
    since_us = time.time_ns() // 1000 - LIVE_SECONDS * 10**6
    return replace(filters, since_us=max(since_us, filters.since_us or 0))


def listing(
    connection: Connection, filters: Filters, order: Order, limit: int | None, search: str = ""
) -> list[Session]:
    keys = [column.desc().nulls_last() for column in _ORDERS[order]]
    query = _SELECT.where(*matching(filters, search)).order_by(*keys, sessions.c.key).limit(limit)
    return [_session(row) for row in connection.execute(query)]


def census(connection: Connection, filters: Filters, search: str = "") -> Census:
    query = select(
        func.count(),
        func.count().filter(_SEVERITY > 0),
        func.count().filter(sessions.c.context_limit.is_(None), sessions.c.turns > 0),
    ).where(*matching(filters, search))
    return Census(*connection.execute(query.select_from(sessions)).one())


def get(connection: Connection, service: str, session_id: str) -> Session | None:
    key = stable_key(label(service), label(session_id))
    row = connection.execute(_SELECT.where(sessions.c.key == key)).first()
    return _session(row) if row else None


def find(connection: Connection, session_id: str, service: str | None) -> list[Session]:
    """More than one where several services use the id."""
    named = Filters(service=service).named(sessions)
    query = _SELECT.where(sessions.c.session_id == label(session_id), *named)
    return [_session(row) for row in connection.execute(query.order_by(sessions.c.service))]


def _session(row: Any) -> Session:
    return Session._make((*row[: len(Session._fields) - 1], trailing_totals(row)))
