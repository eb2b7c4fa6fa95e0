"""Stores calls with their totals and alerts, all in one transaction."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import astuple
from sqlalchemy import Column, Connection, Row, Select, select, text

from tokencurve_collector.alerts import outbox, rules
from tokencurve_collector.analysis.sessions import SessionState, advance, judge_headroom
from tokencurve_collector.analysis.threads import Thread
from tokencurve_collector.analysis.totals import Totals, add_up, contribution
from tokencurve_collector.calls import Call, encode_tags
from tokencurve_collector.catalog.limits import set_limit
from tokencurve_collector.catalog.prices import price
from tokencurve_collector.store import schema
from tokencurve_collector.store.bulk import write_rows
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.queries.calls import session_calls

_DERIVED = ("thread", "turn", "cache_verdict", "headroom_level", "turns_left")
_SESSION_SUMMARY = [
    column.name for column in schema.sessions.c[3:] if column.name not in Totals._fields
]
# Sessions share this many locks, which keeps a large batch within Postgres's lock table.
_LOCK_STRIPES = 1024
_KEYS_PER_QUERY = 2000  # both databases cap the parameters of a statement

_encode_state = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(SessionState).decode


def write(
    database: Database, received: Iterable[Call], targets: Collection[int] = ()
) -> list[rules.Alert]:
    """Store the calls that are new, and queue for `targets` the alerts that they raise."""
    unique = {call.position: call for call in received}
    if not unique:
        return []
    for call in unique.values():
        price(call)
        set_limit(call)
    with database.writing() as connection:
        if not database.is_sqlite:  # SQLite has one writer at a time
            _lock(connection, unique.values())
        # Exporters resend after a timeout, so repeats are normal.
        stored = select(schema.calls.c.start_us, schema.calls.c.span_id)
        starts = {start_us for start_us, _ in unique}
        for position in _where_in(connection, stored, schema.calls.c.start_us, starts):
            unique.pop(tuple(position), None)
        calls = [unique[position] for position in sorted(unique)]
        alerts = _store(connection, calls)
        return outbox.enqueue(connection, alerts, targets)


def _lock(connection: Connection, calls: Iterable[Call]) -> None:
    """In one order for all collectors, so that they cannot deadlock."""
    stripes = {(call.session_key or call.span_id) % _LOCK_STRIPES for call in calls}
    connection.execute(
        text("SELECT pg_advisory_xact_lock(s) FROM unnest(CAST(:stripes AS bigint[])) AS s"),
        {"stripes": sorted(stripes)},
    )


def _where_in(
    connection: Connection, query: Select[Any, Any], column: Column[Any], keys: Iterable[int]
) -> list[Row[Any, Any]]:
    remaining = iter(keys)
    rows: list[Row[Any, Any]] = []
    while some := list(islice(remaining, _KEYS_PER_QUERY)):
        rows += connection.execute(query.where(column.in_(some)))
    return rows


def _store(connection: Connection, calls: list[Call]) -> list[rules.Alert]:
    by_session: dict[int, list[Call]] = defaultdict(list)
    session_sums: dict[int, list[tuple[int, ...]]] = defaultdict(list)
    bucket_sums: dict[tuple[int, int], list[tuple[int, ...]]] = defaultdict(list)
    watch = rules.Watch()
    for call in calls:
        adds = contribution(call)
        bucket_sums[call.start_us - call.start_us % schema.BUCKET_US, call.series_key].append(adds)
        if call.session_key is not None:
            by_session[call.session_key].append(call)
            session_sums[call.session_key].append(adds)
        else:
            judge_headroom(Thread(1), call)
            watch.see(call, None)

    saved = select(schema.sessions.c.key, schema.sessions.c.state)
    states = {
        key: _decode_state(state)
        for key, state in _where_in(connection, saved, schema.sessions.c.key, by_session)
    }
    session_rows = []
    for key, arrived in by_session.items():
        state = states.get(key) or SessionState()
        if arrived[0].position < state.last_position:
            state = _rederive(connection, key, arrived, watch)
        else:
            for call in arrived:
                watch.see(call, advance(state, call))
        session_rows.append((*_session_row(arrived[0], state), *add_up(session_sums[key])))

    write_rows(connection, schema.calls, [astuple(call)[1:] for call in calls])
    write_rows(
        connection, schema.sessions, session_rows, add=Totals._fields, replace=_SESSION_SUMMARY
    )
    # Collectors share these rows, so they come last, and in key order to rule out deadlock.
    bucket_rows = [(*key, *add_up(sums)) for key, sums in sorted(bucket_sums.items())]
    write_rows(connection, schema.buckets, bucket_rows, add=Totals._fields)
    counts = Counter(call.series_key for call in calls)
    series = {call.series_key: call.series for call in calls}
    series_rows = [(*astuple(series[key]), counts[key]) for key in sorted(series)]
    write_rows(connection, schema.series, series_rows, add=["calls"])
    return watch.alerts()


def _rederive(
    connection: Connection, key: int, arrived: Sequence[Call], watch: rules.Watch
) -> SessionState:
    """A call came after later ones, so run the session again and correct what that changes."""
    stored = session_calls(connection, key)
    before = {call.position: astuple(call) for call in stored}
    state = SessionState()
    for call in sorted([*stored, *arrived], key=lambda call: call.position):
        watch.see(call, advance(state, call))
    changed = [row[1:] for call in stored if (row := astuple(call)) != before[call.position]]
    write_rows(connection, schema.calls, changed, replace=_DERIVED)
    return state


def _session_row(call: Call, state: SessionState) -> tuple[Any, ...]:
    thread = state.fullest_thread() or Thread(0)
    return (
        call.session_key,
        call.series.service,
        call.session_id,
        state.first_us,
        state.last_position[0],
        state.strategy,
        state.model,
        encode_tags(state.tags),
        thread.number or None,
        thread.turns,
        thread.context_tokens,
        thread.context_limit,
        thread.growth_tokens,
        thread.headroom_tokens,
        thread.turns_left,
        thread.level,
        _encode_state(state),
    )
