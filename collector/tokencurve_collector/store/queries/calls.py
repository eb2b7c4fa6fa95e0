"""Single calls: those of one session, or all of them for export."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from tokencurve_collector import wording
from tokencurve_collector.calls import NANO_PER_USD, Call, Series, decode_tags, series_of
from tokencurve_collector.store.bulk import among
from tokencurve_collector.store.queries.filters import Filters
from tokencurve_collector.store.schema import calls, series, sessions

_ROWS_PER_FETCH = 2000


def read(
    connection: Connection, *conditions: ColumnElement[bool], **options: Any
) -> Iterator[Call]:
    known: dict[int, Series] = {}
    query = select(calls).where(*conditions).order_by(calls.c.start_us, calls.c.span_id)
    for row in connection.execute(query, execution_options=options):
        if (key := row[2]) not in known:
            names = select(*series.c[Series.__struct_fields__]).where(series.c.key == key)
            known[key] = Series(*connection.execute(names).one())
        yield Call(known[key], *row)


def session_calls(connection: Connection, session_key: int) -> list[Call]:
    return list(read(connection, calls.c.session_key == session_key))


def all_calls(connection: Connection, filters: Filters) -> Iterator[Call]:
    """Oldest first, in constant memory."""
    conditions = filters.during(calls.c.start_us)
    if filters.tags:
        conditions = [calls.c.session_key.in_(select(sessions.c.key).where(*filters.of_sessions()))]
    elif named := filters.named(series):
        keys = connection.scalars(select(series.c.key).where(*named))
        conditions.append(among(connection, calls.c.series_key, keys))
    return read(connection, *conditions, yield_per=_ROWS_PER_FETCH)


def figures(call: Call) -> dict[str, Any]:
    return {
        "timestamp": wording.timestamp(call.start_us),
        "service": call.series.service,
        "session_id": call.session_id,
        "session_inferred": bool(call.inferred),
        "thread": call.thread,
        "turn": call.turn,
        "strategy": call.series.strategy,
        "provider": call.series.provider,
        "model": call.series.model,
        "input_tokens": call.input_tokens,
        "cache_read_tokens": call.cache_read_tokens,
        "cache_write_tokens": call.cache_write_tokens,
        "output_tokens": call.output_tokens,
        "reasoning_tokens": call.reasoning_tokens,
        "context_tokens": call.context_tokens,
        "context_limit": call.context_limit,
        "limit_source": call.limit_source,
        "headroom_level": call.headroom_level,
        "turns_left": call.turns_left,
        "cache_verdict": call.cache_verdict,
        "missed_tokens": call.missed_tokens,
        "avoidable_usd": call.avoidable_nano and call.avoidable_nano / NANO_PER_USD,
        "cost_usd": call.cost_usd,
        "cost_source": call.cost_source,
        "error": call.error,
        "inconsistent": call.inconsistent,
        "operation": call.series.operation,
        "host": call.series.host,
        "request_model": call.series.request_model,
        "service_tier": call.service_tier,
        "duration_seconds": call.duration_us / 1e6,
        "first_chunk_seconds": None if call.first_chunk_us is None else call.first_chunk_us / 1e6,
        "response_id": call.response_id,
        "trace_id": call.trace_id.hex(),
        "span_id": f"{call.span_id % 2**64:016x}",
        "tags": decode_tags(call.tags),
    }


FIELDS = tuple(figures(Call(series_of("", None, "", None, None, None, None), 0, 0, 0)))
