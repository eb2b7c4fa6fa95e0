"""Derives each call's thread, turn, cache verdict and headroom level, and stores the changes.

A session's saved state is all that its next call needs. A call that arrives late, or a stored one
that changes, reruns the session from the last checkpoint before it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from operator import attrgetter
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, select

from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.analysis.catalog.call_limits import LearnedLimit, Limits
from tokencurve_collector.analysis.sessions import SessionState, WarnAt, advance, judge_headroom
from tokencurve_collector.analysis.threads import Thread
from tokencurve_collector.ingest.rollups import Rollups
from tokencurve_collector.model.call import Call, encode_tags, fields_set_by
from tokencurve_collector.model.fields import SetBy
from tokencurve_collector.model.series import Series
from tokencurve_collector.model.session import SessionSummary
from tokencurve_collector.store import schema
from tokencurve_collector.store.bulk import among, update_rows, write_rows
from tokencurve_collector.store.queries.calls import read

# A late call reruns at most this many calls before it, which takes a few milliseconds.
_CALLS_PER_CHECKPOINT = 128
_DERIVED = (*fields_set_by(SetBy.SESSION), "context_limit", "limit_source")
_derived = attrgetter(*_DERIVED)
_order = attrgetter("order")
_encode_state = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(SessionState).decode
_calls, _checkpoints = schema.calls.c, schema.checkpoints.c


class Policy(NamedTuple):
    """What the settings say about how calls are priced and judged."""

    catalog: Catalog
    warn_at: Callable[[Series], WarnAt]


def stored_states(connection: Connection, keys: Iterable[int]) -> dict[int, SessionState]:
    sessions = schema.sessions.c
    query = select(sessions.key, sessions.state).where(among(connection, sessions.key, keys))
    return {key: _decode_state(state) for key, state in connection.execute(query).all()}


class Derivation:
    """One transaction's work. The caller holds the locks of the sessions that it names."""

    def __init__(
        self,
        connection: Connection,
        policy: Policy,
        on_call: Callable[[Call, Thread | None], None] = lambda *_: None,
    ) -> None:
        self._connection, self._on_call = connection, on_call
        self._catalog, self._warn_at = policy
        self.rollups = Rollups()
        learned = connection.execute(select(*schema.limits.c[LearnedLimit._fields]))
        self.limits = Limits(map(LearnedLimit._make, learned))
        self._summaries: dict[int, SessionSummary] = {}
        self._checkpoints: dict[tuple[int, int], bytes] = {}
        # The stored calls whose derived fields a rerun changed, by position.
        self.corrected: dict[tuple[int, int], Call] = {}

    def derive(self, added: Sequence[Call], outdated: Iterable[Call] = ()) -> None:
        """`added` are sorted by `Call.order`, and are not stored yet.

        `outdated` are stored calls that changed or were removed. Their sessions rerun from them.
        """
        by_session: dict[int, list[Call]] = defaultdict(list)
        for call in added:
            if call.session_key is None:
                self.judge_alone(call)
                self._on_call(call, None)
                self.rollups.add(call)
            else:
                by_session[call.session_key].append(call)
        earliest = {key: calls[0] for key, calls in by_session.items()}
        for call in outdated:
            if (key := call.session_key) is not None:
                earliest[key] = min(earliest.get(key, call), call, key=_order)

        states = stored_states(self._connection, earliest)
        late = {
            key: earliest[key].order[0]
            for key, state in states.items()
            if earliest[key].order <= state.last_position
        }
        resumed = self._resume(late, states)
        for key, from_us in late.items():
            if states[key].calls >= _CALLS_PER_CHECKPOINT:
                after = (_checkpoints.session_key == key, _checkpoints.start_us >= from_us)
                self._connection.execute(delete(schema.checkpoints).where(*after))
        for key, first in earliest.items():
            if key in resumed:
                state, stored = resumed[key]
                self._rerun(state, stored, by_session[key])
            else:
                state = states.get(key) or SessionState()
                for call in by_session[key]:
                    self._advance(state, call)
                    self.rollups.add(call)
            self._summaries[key] = summary = _summary(key, first, state)
            if (arrived := by_session[key]) and (end_us := arrived[-1].corrected_end_us):
                summary.last_us = max(summary.last_us, end_us)  # so that it is listed as live

    def judge_alone(self, call: Call) -> None:
        """For a call outside any session."""
        self.limits.apply(call, self._catalog.entry(call.series))
        judge_headroom(Thread(1), call, self._warn_at(call.series))

    def save_checkpoints(self, keys: Iterable[int], before_us: int) -> None:
        """Save the state of sessions at a moment, so that the calls before it can be deleted."""
        states = stored_states(self._connection, keys)
        saved = {}
        for key, (state, calls) in self._resume(
            dict.fromkeys(states, before_us), states, before_us
        ).items():
            for call in sorted(calls, key=_order):
                self._advance(state, call)
            saved[key, state.last_us] = _encode_state(state)
        older = (
            among(self._connection, _checkpoints.session_key, states),
            _checkpoints.start_us < before_us,
        )
        self._connection.execute(delete(schema.checkpoints).where(*older))
        self._checkpoints = saved

    def finish(self) -> None:
        """Writes the corrections, the checkpoints and the rollups."""
        connection = self._connection
        rows = [(*_derived(call), *position) for position, call in self.corrected.items()]
        update_rows(connection, schema.calls, _DERIVED, rows)
        checkpoints = [(*key, state) for key, state in self._checkpoints.items()]
        names = ("session_key", "start_us", "state")
        write_rows(connection, schema.checkpoints, names, checkpoints, replace=["state"])
        entry = self._catalog.entry
        self.rollups.write(connection, self._summaries, lambda series: entry(series).price_entry)

    def _advance(self, state: SessionState, call: Call) -> None:
        entry = self._catalog.entry(call.series)
        self.limits.apply(call, entry)
        self._on_call(call, advance(state, call, entry.caching, self._warn_at(call.series)))
        if call.corrected_start_us:
            state.max_lag_us = max(state.max_lag_us, call.corrected_start_us - call.start_us)
        self._catalog.price_miss(call)
        if state.calls % _CALLS_PER_CHECKPOINT == 0 and call.session_key is not None:
            self._checkpoints[call.session_key, state.last_us] = _encode_state(state)

    def _rerun(self, state: SessionState, stored: list[Call], arrived: list[Call]) -> None:
        new = {call.position for call in arrived}
        for call in sorted([*stored, *arrived], key=_order):
            before = None if call.position in new else copy(call)
            self._advance(state, call)
            if before is None:
                self.rollups.add(call)
            elif call != before:
                self.rollups.correct(before, call)
                self.corrected[call.position] = call

    def _resume(
        self, before_us: dict[int, int], current: dict[int, SessionState], until_us: int = 2**62
    ) -> dict[int, tuple[SessionState, list[Call]]]:
        """By session: the latest saved state before a moment, and the stored calls that follow."""
        if not before_us:
            return {}
        connection = self._connection
        resumed: dict[int, tuple[SessionState, list[Call]]] = {}
        saved = select(_checkpoints.session_key).distinct()
        for key in connection.scalars(
            saved.where(among(connection, _checkpoints.session_key, before_us))
        ).all():
            earlier = (_checkpoints.session_key == key, _checkpoints.start_us < before_us[key])
            latest = (
                select(_checkpoints.state).where(*earlier).order_by(_checkpoints.start_us.desc())
            )
            if packed := connection.scalar(latest.limit(1)):
                state = _decode_state(packed)
                from_us = state.last_us - current[key].max_lag_us
                during = _calls.start_us.between(from_us, until_us - 1)
                calls = read(connection, _calls.session_key == key, during)
                resumed[key] = (
                    state,
                    [call for call in calls if call.order > state.last_position],
                )

        # Most sessions are too short to have a checkpoint, and one query serves them all.
        afresh = before_us.keys() - resumed.keys()
        resumed |= {key: (SessionState(), []) for key in afresh}
        for call in read(connection, among(connection, _calls.session_key, afresh)):
            key = call.session_key or 0
            # An id that is used again after its session was pruned starts afresh.
            if current[key].first_us <= call.order[0] and call.start_us < until_us:
                resumed[key][1].append(call)
        return resumed


def _summary(key: int, call: Call, state: SessionState) -> SessionSummary:
    fullest, longest = state.fullest_thread() or Thread(0), state.longest_thread() or Thread(0)
    return SessionSummary(
        key=key,
        service=call.series.service,
        session_id=call.session_id,
        first_us=state.first_us,
        last_us=state.last_us,
        strategy=state.strategy,
        model=state.model,
        tags=encode_tags(state.tags),
        inferred=state.inferred,
        switched_strategy=state.switched_strategy,
        longest_thread=longest.number or None,
        longest_turns=longest.turns,
        thread=fullest.number or None,
        turns=fullest.turns,
        context_tokens=fullest.context_tokens,
        context_limit=fullest.context_limit,
        limit_source=fullest.limit_source,
        growth_tokens=fullest.growth_tokens,
        headroom_tokens=fullest.headroom_tokens,
        turns_left=fullest.turns_left,
        headroom_level=fullest.level,
        labels=state.labels,
        variety=state.variety,
        state=_encode_state(state),
    )
