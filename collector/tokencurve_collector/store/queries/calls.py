"""Single calls: those of one session, the fullest, or all of them."""

from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, Double, cast, func, select

from tokencurve_collector.model.call import CALL_COLUMNS, Call
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.series import Series
from tokencurve_collector.store.queries.filters import on_calls
from tokencurve_collector.store.schema import calls, series

ROWS_PER_FETCH = 2000

# In the order of the declaration, which is also the order of Call's arguments.
_SELECT_CALLS = select(*calls.c[CALL_COLUMNS])
_SERIES_KEY_AT = CALL_COLUMNS.index("series_key")
_FILL = cast(calls.c.context_tokens, Double) / calls.c.context_limit
# What would be left of the limit if the next prompt carried the whole output, reasoning included.
_ROOM_AFTER_OUTPUT = (
    calls.c.context_limit - calls.c.context_tokens - func.coalesce(calls.c.output_tokens, 0)
)


def read(
    connection: Connection, *conditions: ColumnElement[bool], **options: Any
) -> Iterator[Call]:
    """Oldest first. `options` are SQLAlchemy's execution options."""
    query = _SELECT_CALLS.where(*conditions).order_by(calls.c.start_us, calls.c.span_id)
    known: dict[int, Series] = {}
    result = connection.execute(query, execution_options=options)
    # Fetching rows one at a time takes twice as long.
    for row in chain.from_iterable(result.partitions(ROWS_PER_FETCH)):
        if (key := row[_SERIES_KEY_AT]) not in known:
            names = select(*series.c[Series.__struct_fields__]).where(series.c.key == key)
            known[key] = Series(**connection.execute(names).mappings().one())
        yield Call(*row, series=known[key])


def session_calls(connection: Connection, session_key: int) -> list[Call]:
    """In the order in which they were made."""
    return sorted(read(connection, calls.c.session_key == session_key), key=attrgetter("order"))


def all_calls(connection: Connection, filters: Filters) -> Iterator[Call]:
    """Oldest first, in constant memory."""
    return read(connection, *on_calls(filters), yield_per=ROWS_PER_FETCH)


def fullest(connection: Connection, filters: Filters) -> Call | None:
    """Of the calls whose size is known. One whose limit is unknown comes before all others."""
    return _first_sized(connection, filters, _FILL.desc())


def with_least_room_after_output(connection: Connection, filters: Filters) -> Call | None:
    """Of the calls whose size is known. One whose limit is unknown comes before all others."""
    return _first_sized(connection, filters, _ROOM_AFTER_OUTPUT.asc())


def with_room_after_output_below(
    connection: Connection, filters: Filters, tokens: int
) -> Iterator[Call]:
    conditions = [*on_calls(filters), tokens > _ROOM_AFTER_OUTPUT]
    return read(connection, *conditions, yield_per=ROWS_PER_FETCH)


def _first_sized(
    connection: Connection, filters: Filters, order: ColumnElement[Any]
) -> Call | None:
    # Sorting only the keys is quicker than sorting whole rows.
    query = (
        select(calls.c.start_us, calls.c.span_id)
        .where(*on_calls(filters), calls.c.context_tokens.is_not(None))
        .order_by(order.nulls_first())
    )
    if (row := connection.execute(query.limit(1)).first()) is None:
        return None
    [call] = read(connection, calls.c.start_us == row.start_us, calls.c.span_id == row.span_id)
    return call


def untraced_positions(
    connection: Connection, first_us: int, last_us: int
) -> Iterator[tuple[int, int]]:
    """The `Call.position` of each call that came from a log, within a range of time."""
    return _positions(
        connection, calls.c.start_us.between(first_us, last_us), calls.c.trace_id == b""
    )


def undated_positions(connection: Connection) -> Iterator[tuple[int, int]]:
    return _positions(connection, calls.c.undated.is_(True))


def _positions(
    connection: Connection, *conditions: ColumnElement[bool]
) -> Iterator[tuple[int, int]]:
    query = select(calls.c.start_us, calls.c.span_id).where(*conditions)
    rows = connection.execute(query, execution_options={"yield_per": ROWS_PER_FETCH})
    return ((start_us, span_id) for start_us, span_id in rows)
