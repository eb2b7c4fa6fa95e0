"""Which calls deserve an alert."""

import time

import msgspec

from tokencurve import headroom
from tokencurve.attributes import OVERFLOW
from tokencurve_collector.analysis.threads import Thread
from tokencurve_collector.calls import Call, stable_key

# Older calls are history, from a spool or a backfill, and nobody should be woken for them.
FRESH_US = 15 * 60 * 10**6
_DAY_US = 24 * 60 * 60 * 10**6


class Alert(msgspec.Struct):
    """The columns of the alerts table, in order. Equal keys mean the same alert."""

    key: int
    raised_us: int
    kind: str
    level: str
    service: str
    session_id: str | None
    strategy: str | None
    model: str | None
    thread: int | None
    turn: int | None
    context_tokens: int | None
    context_limit: int | None
    turns_left: int | None
    cost_nano: int | None = None  # the session's, so far

    @property
    def fill(self) -> float | None:
        return headroom.fill(self.context_tokens, self.context_limit)


class Watch:
    """Sees one batch's calls in order, and says what is worth telling at the end of it."""

    def __init__(self) -> None:
        self._now_us = time.time_ns() // 1000
        self._nearing: dict[tuple[int | None, int], Alert] = {}
        self._overflows: list[Alert] = []

    def see(self, call: Call, thread: Thread | None) -> None:
        severity = headroom.SEVERITY[call.headroom_level]
        if thread and self._nearing:  # a later call has the last word on its thread
            self._nearing.pop((call.session_key, thread.number), None)
        if not severity or call.start_us + call.duration_us < self._now_us - FRESH_US:
            return
        if thread is None or thread.turns < 2:
            # One long prompt is no trend, and a batch job can overflow thousands of times.
            if call.error == OVERFLOW:
                series = call.series
                key = stable_key(series.service, series.model, call.start_us // _DAY_US)
                self._overflows.append(self._alert(key, "overflow", call, call))
            return
        # By the episode's worst level, so that easing from critical to warning is not news.
        key = stable_key(call.session_key, thread.first_us, thread.episode, thread.episode_severity)
        if call.error == OVERFLOW:
            self._overflows.append(self._alert(key, "overflow", call, thread))
        elif call.headroom_level != headroom.OVERFLOWED:
            alert = self._alert(key, "headroom", call, thread)
            self._nearing[call.session_key, thread.number] = alert

    def alerts(self) -> list[Alert]:
        return [*self._nearing.values(), *self._overflows]

    def _alert(self, key: int, kind: str, call: Call, size: Call | Thread) -> Alert:
        return Alert(
            key=key,
            raised_us=self._now_us,
            kind=kind,
            level=call.headroom_level or headroom.OK,
            service=call.series.service,
            session_id=call.session_id,
            strategy=call.series.strategy,
            model=call.series.model,
            thread=call.thread,
            turn=call.turn,
            context_tokens=size.context_tokens,
            context_limit=size.context_limit,
            turns_left=call.turns_left,
        )
