"""Which calls deserve an alert."""

import time
from collections.abc import Iterable

from tokencurve.core import headroom
from tokencurve.core.attributes import OVERFLOW
from tokencurve_collector.alerts.thresholds import Thresholds
from tokencurve_collector.analysis.threads import Thread
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import Call
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.periods import DAY_US

# Older calls are history, from a spool or a backfill, and nobody should be woken for them.
_FRESH_US = 15 * 60 * 10**6


def is_fresh(call: Call, now_us: int) -> bool:
    return (call.corrected_end_us or call.end_us) >= now_us - _FRESH_US


class CallRules:
    """Is shown each call of one batch, in order, and then gives the alerts that they deserve."""

    def __init__(self, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._now_us = time.time_ns() // 1000
        self._nearing: dict[tuple[int | None, int], Alert] = {}
        self._overflows: list[Alert] = []

    def see(self, call: Call, thread: Thread | None) -> None:
        severity = headroom.SEVERITY[call.headroom_level]
        if thread and self._nearing:  # only a thread's latest call can raise an alert
            self._nearing.pop((call.session_key, thread.number), None)
        if not severity or not is_fresh(call, self._now_us):
            return
        if thread is None or thread.answered_calls < (1 if call.error == OVERFLOW else 2):
            # One long prompt is no trend, so it gets no warning. A batch job can overflow
            # thousands of times, so such overflows are told once a day for each model.
            if call.error == OVERFLOW:
                series = call.series
                key = stable_key(series.service, series.model, call.start_us // DAY_US)
                self._overflows.append(self._alert(key, "overflow", call, call))
            return
        # The key holds the worst level so far, so going from critical to warning raises nothing.
        episode = (call.session_key, thread.episode, thread.episode_severity)
        kind = "overflow" if call.error == OVERFLOW else "headroom"
        alert = self._alert(stable_key(*episode, thread.first_us), kind, call, thread)
        # A late call can change a thread's start or its number, so either one marks a repeat.
        alert.second_key = stable_key(*episode, thread.number)
        if call.error == OVERFLOW:
            self._overflows.append(alert)
        elif call.headroom_level != headroom.OVERFLOWED:
            self._nearing[call.session_key, thread.number] = alert

    def alerts(self, added: Iterable[Call]) -> list[Alert]:
        """Candidates: the outbox drops repeats, and budget alerts whose session is within it."""
        budgeted = {}
        for call in added if self._thresholds.has_session_budgets else ():
            budget = self._thresholds.session_budget_nano(call.series)
            if budget and call.session_key is not None and is_fresh(call, self._now_us):
                key = stable_key(call.session_key, "session_cost", budget)
                budgeted[key] = alert = self._alert(key, "session_cost", call, call)
                alert.level, alert.budget_nano = headroom.WARNING, budget
        return [*self._overflows, *self._nearing.values(), *budgeted.values()]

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
            tags=call.tags,
        )
