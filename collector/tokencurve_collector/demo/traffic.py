"""Schedules the demo's conversations: two weeks of them at full speed, then in real time."""

import heapq
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

import tokencurve
from tokencurve.core import clock
from tokencurve_collector.demo.apps import Apps, Conversation

HISTORY_DAYS = 14
_DAY_SECONDS = 24 * 3600
# Past sessions start at least this long ago, so that they are idle when the demo opens.
_NEWEST_PAST_SESSION_SECONDS = 2 * 3600
_PAST_PAUSE_SECONDS = 40
_LIVE_PAUSE_SECONDS = 15
_LIVE_HEAD_START_SECONDS = 15

# The live agent is fast and starts 24 turns back, so it nears its limit while someone watches.
_AGENT_PAUSE_SECONDS = 5
_AGENT_HEAD_START_SECONDS = 24 * _AGENT_PAUSE_SECONDS
_AGENT_TURNS = 1000  # an overflow ends it long before

# By their share of the sessions.
_CUSTOMERS = {"acme": 38, "globex": 24, "initech": 16, "contoso": 12, "northwind": 7, "fabrikam": 3}


@dataclass(frozen=True)
class _Service:
    name: str
    id_prefix: str
    converse: Callable[[Apps, str, int], Conversation]
    sessions_a_day: float
    turn_range: tuple[int, int]


_AGENT = _Service("coding-agent", "run", Apps.agent, sessions_a_day=1, turn_range=(14, 40))
_SERVICES = (
    _Service("support-bot", "ticket", Apps.support, sessions_a_day=7, turn_range=(6, 22)),
    _Service("shop-assistant", "visit", Apps.shop, sessions_a_day=6, turn_range=(4, 7)),
    _Service("tutor", "lesson", Apps.tutor, sessions_a_day=3, turn_range=(16, 26)),
    _Service("analyst", "report", Apps.analyst, sessions_a_day=2.5, turn_range=(3, 9)),
    _Service("doc-search", "search", Apps.search, sessions_a_day=3, turn_range=(2, 7)),
    _AGENT,
)


@dataclass(frozen=True, order=True)
class _NextTurn:
    due_seconds: float
    service: _Service = field(compare=False)
    conversation: Conversation = field(compare=False)
    customer: str = field(compare=False)
    pause_seconds: float = field(compare=False)
    # When a live conversation ends, another takes its place.
    is_live: bool = field(compare=False)


class Traffic:
    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint
        self._rng = random.Random(4418)
        self._apps = Apps(self._rng)
        self._session_numbers = count(1001)
        self._queue: list[_NextTurn] = []  # a heap, soonest first

    def write_history(self) -> None:
        now = time.time()
        for service in _SERVICES:
            sessions = round(service.sessions_a_day * HISTORY_DAYS)
            for slot in range(sessions):
                age_days = (slot + self._rng.random()) * HISTORY_DAYS / sessions
                age_seconds = _NEWEST_PAST_SESSION_SECONDS + age_days * _DAY_SECONDS
                self._start(service, now - age_seconds, is_live=False)
        for service in _SERVICES:
            head_start = (
                _AGENT_HEAD_START_SECONDS if service is _AGENT else _LIVE_HEAD_START_SECONDS
            )
            self._start(service, now - head_start, is_live=True)
        try:
            while self._queue[0].due_seconds < now:
                clock.now_ns = _clock_from(self._queue[0].due_seconds)
                self._take_turn()
        finally:
            clock.now_ns = time.time_ns
        tokencurve.flush()

    def run_live(self) -> None:
        while True:
            time.sleep(max(self._queue[0].due_seconds - time.time(), 0))
            self._take_turn()

    def _start(self, service: _Service, due_seconds: float, *, is_live: bool) -> None:
        if is_live and service is _AGENT:
            turns, pause_seconds = _AGENT_TURNS, _AGENT_PAUSE_SECONDS
        else:
            turns = self._rng.randint(*service.turn_range)
            pause_seconds = _LIVE_PAUSE_SECONDS if is_live else _PAST_PAUSE_SECONDS
        session_id = f"{service.id_prefix}-{next(self._session_numbers)}"
        conversation = service.converse(self._apps, session_id, turns)
        [customer] = self._rng.choices(list(_CUSTOMERS), list(_CUSTOMERS.values()))
        turn = _NextTurn(due_seconds, service, conversation, customer, pause_seconds, is_live)
        heapq.heappush(self._queue, turn)

    def _take_turn(self) -> None:
        turn = heapq.heappop(self._queue)
        tokencurve.instrument(service=turn.service.name, endpoint=self._endpoint)
        now = clock.now_ns() / 1e9
        try:
            with tokencurve.tags(customer=turn.customer):
                next(turn.conversation)
        except StopIteration:
            if turn.is_live:
                self._start(turn.service, now + self._rng.uniform(60, 240), is_live=True)
        else:
            pause_seconds = turn.pause_seconds * self._rng.uniform(0.6, 1.4)
            heapq.heappush(self._queue, replace(turn, due_seconds=now + pause_seconds))


def _clock_from(start_seconds: float) -> Callable[[], int]:
    """A clock that moves a fifth of a second each time it is read, so that calls take time."""
    readings_ns = count(int(start_seconds * 1e9), 2 * 10**8)
    return lambda: next(readings_ns)
