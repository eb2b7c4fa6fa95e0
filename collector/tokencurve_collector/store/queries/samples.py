"""The threads of a random sample of sessions, for what totals cannot show."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from sqlalchemy import Connection, RowMapping, select

from tokencurve_collector.analysis.comparison import SampledSession
from tokencurve_collector.analysis.turns import Turn
from tokencurve_collector.model.call import Call
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.store.bulk import among
from tokencurve_collector.store.queries.calls import read
from tokencurve_collector.store.queries.filters import on_sessions
from tokencurve_collector.store.queries.sums import cost_nano
from tokencurve_collector.store.schema import calls, sessions

# Enough for a steady median, and few enough to read in a few hundredths of a second.
_MAX_SESSIONS = 200
_MAX_CALLS = 4000
_MAX_TURNS = 500

SAMPLE_COLUMNS = (
    sessions.c.key,
    sessions.c.longest_thread,
    sessions.c.calls,
    cost_nano(sessions).label("cost_nano"),
)


def sampled_session(row: RowMapping) -> SampledSession:
    """From a row that has `SAMPLE_COLUMNS`."""
    return SampledSession(
        key=row["key"],
        longest_thread=row["longest_thread"],
        calls=row["calls"],
        cost_nano=row["cost_nano"],
    )


def of_sessions(connection: Connection, filters: Filters) -> list[SampledSession]:
    """A session's key is a hash, so the lowest keys are a random sample."""
    query = select(*SAMPLE_COLUMNS).where(*on_sessions(connection, filters), sessions.c.turns > 0)
    rows = connection.execute(query.order_by(sessions.c.key).limit(_MAX_SESSIONS))
    return [sampled_session(row) for row in rows.mappings()]


def turns(connection: Connection, sample: Iterable[SampledSession]) -> list[list[Turn]]:
    """The turns of each session's longest thread, unless its first turn has been pruned."""
    longest = _longest_threads(sample)
    query = select(
        calls.c.session_key,
        calls.c.thread,
        calls.c.turn,
        calls.c.input_tokens,
        calls.c.cache_read_tokens,
        cost_nano(calls),
    ).where(among(connection, calls.c.session_key, longest), calls.c.turn <= _MAX_TURNS)
    found: dict[int, dict[int, Turn]] = defaultdict(dict)
    for key, thread, turn, input_tokens, cache_read_tokens, cost in connection.execute(query).all():
        if thread == longest[key]:
            found[key][turn] = Turn(input_tokens, cache_read_tokens, cost)
    return [[each[turn] for turn in sorted(each)] for each in found.values() if 1 in each]


def threads(connection: Connection, sample: Iterable[SampledSession]) -> list[list[Call]]:
    """The calls of each session's longest thread."""
    longest = _longest_threads(sample)
    found: dict[int | None, list[Call]] = defaultdict(list)
    for call in read(connection, among(connection, calls.c.session_key, longest)):
        if call.thread == longest[call.session_key or 0]:
            found[call.session_key].append(call)
    return [sorted(thread, key=lambda call: call.order) for thread in found.values()]


def _longest_threads(sample: Iterable[SampledSession]) -> dict[int, int | None]:
    """The thread's number by the session's key, for as many sessions as can be read quickly."""
    longest, call_count = {}, 0
    for session in islice(sample, _MAX_SESSIONS):
        longest[session.key] = session.longest_thread
        call_count += session.calls
        if call_count > _MAX_CALLS:
            break
    return longest
