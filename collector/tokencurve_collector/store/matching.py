"""Finds the stored calls that arriving ones repeat or carry on."""

import time
from collections.abc import Iterator, Sequence
from copy import copy
from operator import itemgetter

from msgspec.structs import astuple
from sqlalchemy import Connection, delete, or_, select

from tokencurve.attributes import SCOPE
from tokencurve.fingerprint import Fingerprint
from tokencurve_collector.analysis import conversations, twins
from tokencurve_collector.analysis.conversations import OPEN_US, Chains, End
from tokencurve_collector.calls import Call
from tokencurve_collector.store import schema
from tokencurve_collector.store.bulk import among, chunks, delete_rows, insert_rows, update_rows
from tokencurve_collector.store.queries.calls import read

# How much earlier than its twin an outer span may start, as when a framework waits and retries.
_LEAD_US = 120 * 10**6
_RANGE_GAP_US = 10 * 60 * 10**6  # scanning this much costs less than another query
_CALLS_PER_QUERY = 4096  # both databases cap the parameters of a statement

_calls = schema.calls.c


class Change:
    """What a batch does to the calls table. A stored call that changes is removed and added."""

    def __init__(self, arrived: list[Call]) -> None:
        self.added = {call.position: call for call in arrived}
        self.removed: dict[tuple[int, int], Call] = {}

    def reopen(self, stored: Call) -> None:
        self.removed[stored.position] = copy(stored)
        self.added[stored.position] = stored

    def in_order(self) -> list[Call]:
        return [self.added[position] for position in sorted(self.added)]


def drop_twins(
    connection: Connection, change: Change, sources: set[str], since_us: int
) -> list[Call]:
    """`sources` are those of the stored and the arriving calls. Returns those that took figures."""
    traced = [call for call in change.in_order() if call.trace_id]
    if sources <= {SCOPE} or not traced:
        return []
    stored = {
        call.position: call for call in _related(connection, traced, len(sources) > 1, since_us)
    }
    before = {position: copy(call) for position, call in stored.items()}
    kept = twins.settle([*stored.values(), *traced])
    if len(kept) == len(stored) + len(traced):
        return []
    for call in traced:
        del change.added[call.position]
    change.removed |= before
    for call in kept:
        if call == before.get(call.position):
            del change.removed[call.position]
        else:
            change.added[call.position] = call
    return list(change.added.values())


def _related(
    connection: Connection, arrived: Sequence[Call], several_sources: bool, since_us: int
) -> Iterator[Call]:
    """By time, the table's own order, which spares every call the cost of two more indexes."""
    for run in _runs(arrived):
        for some in chunks(run, _CALLS_PER_QUERY):
            has_outer = several_sources or any(call.parent_span_id is not None for call in some)
            first_us = max(some[0].start_us - _LEAD_US * has_outer, since_us)
            during = _calls.start_us.between(first_us, max(call.end_us for call in some))
            if connection.scalar(select(_calls.start_us).where(during).limit(1)) is None:
                continue
            shared = [_calls.trace_id.in_({call.trace_id for call in some})]
            if several_sources:
                shared.append(_calls.response_id.in_({c.response_id for c in some} - {None}))
            yield from read(connection, during, or_(*shared))


def _runs(calls: Sequence[Call]) -> Iterator[list[Call]]:
    run = [calls[0]]
    for call in calls[1:]:
        if call.start_us - run[-1].start_us > _RANGE_GAP_US:
            yield run
            run = []
        run.append(call)
    yield run


def infer_sessions(connection: Connection, change: Change, since_us: int) -> None:
    """A call stays outside any session until another joins it, so one-offs fill no list."""
    untagged = [
        (call, call.links, prompt)
        for call in change.in_order()
        if call.links and call.session_id is None
        if (prompt := Fingerprint.unpack(call.fingerprint or b""))
    ]
    if not untagged:
        return
    chains = Chains()
    likely = {key for call, links, _ in untagged for key in conversations.likely_keys(call, links)}
    chains.load(_ends(connection, likely))
    others = {
        key
        for call, links, _ in untagged
        if not chains.has_predecessor(call, links)
        for key in conversations.other_keys(call, links)
    }
    chains.load(_ends(connection, others - likely))
    joins = [(call, chains.neighbours(call, links, prompt)) for call, links, prompt in untagged]
    renamed = _join(connection, change, [join for join in joins if join[1]], since_us)

    delete_rows(connection, schema.ends, [(end.key, *end.position) for end in chains.removed])
    rows = [(end.session_id, end.key, *end.position) for end in renamed if end not in chains.added]
    update_rows(connection, schema.ends, ["session_id"], rows)
    for end in chains.added:
        end.session_id = None if end.is_marker else change.added[end.position].session_id
    insert_rows(connection, schema.ends, sorted(map(astuple, chains.added), key=itemgetter(0)))


def _join(
    connection: Connection, change: Change, joins: list[tuple[Call, list[End]]], since_us: int
) -> list[End]:
    """Put each call in one session with its neighbours. Returns the ends that got a session."""
    unnamed = [end for _, ends in joins for end in ends if end.session_id is None]
    starts = {end.start_us for end in unnamed if end.position not in change.added}
    known: dict[tuple[int, int], Call] = {}
    if starts:
        chosen = (among(connection, _calls.start_us, starts), _calls.start_us >= since_us)
        known = {call.position: call for call in read(connection, *chosen)}
    known |= change.added
    for call, ends in joins:
        neighbours = [known[end.position] for end in ends if end.position in known]
        session_ids = [end.session_id for end in ends] + [each.session_id for each in neighbours]
        for neighbour in neighbours:
            if neighbour.session_id is None and neighbour.position not in change.added:
                change.reopen(neighbour)
        session_id = conversations.join([call, *neighbours], next(filter(None, session_ids), None))
        for end in ends:
            end.session_id = end.session_id or session_id
    return unnamed


def _ends(connection: Connection, keys: set[int]) -> list[End]:
    query = select(schema.ends).where(among(connection, schema.ends.c.key, keys))
    return [End(*row) for row in connection.execute(query)] if keys else []


def forget_old_ends(connection: Connection, newest_us: int) -> None:
    before_us = min(newest_us, time.time_ns() // 1000) - OPEN_US
    connection.execute(delete(schema.ends).where(schema.ends.c.start_us < before_us))
