"""Sessions, read from their own rollups. A filter selects whole sessions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Double, RowMapping, and_, case, cast, func, select

from tokencurve.core import headroom
from tokencurve.core.attributes import label
from tokencurve_collector.model.call import Outcome, decode_tags
from tokencurve_collector.model.filters import Filters, Order
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.session import Session
from tokencurve_collector.model.totals import TOTAL_NAMES, Totals
from tokencurve_collector.store.bulk import among
from tokencurve_collector.store.queries.filters import on_sessions
from tokencurve_collector.store.queries.sums import cost_nano
from tokencurve_collector.store.schema import outcomes, sessions

_SEVERITY = case(
    {level: rank for level, rank in headroom.SEVERITY.items() if rank},
    value=sessions.c.headroom_level,
    else_=0,
)

# Conditions for `listing` and `count`.
AT_RISK = _SEVERITY > 0
STILL_FITS = sessions.c.headroom_level.is_distinct_from(headroom.OVERFLOWED)
EVER_OVERFLOWED = sessions.c.overflowed_calls > 0
HAS_TAGS = sessions.c.tags.is_not(None)
LIMIT_UNKNOWN = and_(sessions.c.context_limit.is_(None), sessions.c.turns > 0)
COST_INCOMPLETE = sessions.c.unpriced_calls + sessions.c.unmeasured_calls > 0

_FILL = cast(sessions.c.context_tokens, Double) / sessions.c.context_limit
# A session that is nearly full on its first turn has no growth to forecast from. Sorting it last
# would hide it, so it follows the sessions whose forecast is short enough for a warning.
_TURNS_LEFT = func.coalesce(
    sessions.c.turns_left * 1.0,
    case((and_(AT_RISK, sessions.c.growth_tokens.is_(None)), headroom.WARNING_TURNS + 0.5)),
)
_ORDERS: dict[Order, list[ColumnElement[Any]]] = {
    Order.COST: [cost_nano(sessions).desc()],
    Order.RECENT: [sessions.c.last_us.desc()],
    Order.FILL: [_FILL.desc().nulls_last()],
    Order.HEADROOM: [_TURNS_LEFT.asc().nulls_last(), _SEVERITY.desc(), _FILL.desc().nulls_last()],
    Order.WASTE: [(sessions.c.avoidable_nano + sessions.c.unexplained_nano).desc()],
    Order.GROWTH: [sessions.c.growth_tokens.desc().nulls_last()],
}
_OWN_NAMES = tuple(name for name in Session.__struct_fields__ if name != "totals")
_SELECT_SESSIONS = select(*sessions.c[_OWN_NAMES], *sessions.c[TOTAL_NAMES])


class SessionCounts(NamedTuple):
    sessions: int
    at_risk: int
    unknown_limit: int


def id_contains(text: str) -> ColumnElement[bool]:
    return sessions.c.session_id.icontains(label(text), autoescape=True)


def listing(
    connection: Connection,
    filters: Filters,
    order: Order,
    limit: int | None,
    *conditions: ColumnElement[bool],
) -> list[Session]:
    query = _SELECT_SESSIONS.where(*on_sessions(connection, filters), *conditions)
    query = query.order_by(*_ORDERS[order], sessions.c.key).limit(limit)
    return [_session(row) for row in connection.execute(query).mappings()]


def get(connection: Connection, service: str, session_id: str) -> Session | None:
    key = stable_key(label(service), label(session_id))
    row = connection.execute(_SELECT_SESSIONS.where(sessions.c.key == key)).mappings().first()
    return _session(row) if row else None


def _session(row: RowMapping) -> Session:
    totals = Totals(**{name: row[name] for name in TOTAL_NAMES})
    return Session(**{name: row[name] for name in _OWN_NAMES}, totals=totals)


def count(connection: Connection, filters: Filters, *conditions: ColumnElement[bool]) -> int:
    query = (
        select(func.count())
        .select_from(sessions)
        .where(*on_sessions(connection, filters), *conditions)
    )
    return connection.scalar(query) or 0


def counts(
    connection: Connection, filters: Filters, *conditions: ColumnElement[bool]
) -> SessionCounts:
    query = select(
        func.count().label("sessions"),
        func.count().filter(AT_RISK).label("at_risk"),
        func.count().filter(LIMIT_UNKNOWN).label("unknown_limit"),
    ).where(*on_sessions(connection, filters), *conditions)
    return SessionCounts(**connection.execute(query.select_from(sessions)).mappings().one())


def models_without_limit(connection: Connection, filters: Filters, limit: int) -> list[str]:
    query = (
        select(sessions.c.model).where(*on_sessions(connection, filters), LIMIT_UNKNOWN).distinct()
    )
    return sorted(filter(None, connection.scalars(query.limit(limit))))


def outcomes_of(connection: Connection, session_keys: Iterable[int]) -> list[Outcome]:
    query = select(outcomes).where(among(connection, outcomes.c.session_key, session_keys))
    found = [Outcome(**row) for row in connection.execute(query).mappings()]
    return sorted(found, key=lambda outcome: outcome.name)


def tag_names(
    connection: Connection, filters: Filters, latest_sessions: int, *conditions: ColumnElement[bool]
) -> list[str]:
    query = select(sessions.c.tags).where(*on_sessions(connection, filters), *conditions)
    query = query.order_by(sessions.c.last_us.desc()).limit(latest_sessions)
    return sorted({name for tags in connection.scalars(query) for name in decode_tags(tags)})
