"""Gives each of a session's calls its thread, turn, cache verdict and headroom level.

`advance` takes the calls one at a time, in order. All that it remembers is in a `SessionState`,
which the writer saves, so a new call needs none of the earlier ones to be read again.
"""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tokencurve.core import headroom, side_calls
from tokencurve.core.attributes import MAX_TAGS, OVERFLOW
from tokencurve.core.caching import CacheRules
from tokencurve_collector.analysis import cache
from tokencurve_collector.analysis.threads import Link, Thread, find_link
from tokencurve_collector.model import session_labels
from tokencurve_collector.model.call import Call, decode_tags

# Bounds the size of the saved state. Past this, a small thread is closed, but not a recent one.
_MAX_OPEN_THREADS = 32
_RECENT_THREADS = 8
# A side thread with no call for this long no longer counts toward its session's fill.
_IDLE_THREAD_US = 10 * 60 * 10**6


class WarnAt(NamedTuple):
    """The settings `warning_fill` and `warning_turns`, as they apply to one call."""

    fill: float = headroom.WARNING_FILL
    turns: int = headroom.WARNING_TURNS


class SessionState(msgspec.Struct, array_like=True):
    """What the next call needs to know about the earlier calls of a session.

    It is saved as an array, so add new fields at the end, with a default, and remove none.
    """

    first_us: int = 0
    last_position: tuple[int, ...] = (0, 0)  # the `Call.order` of its latest call
    strategy: str | None = None
    model: str | None = None  # the one that last answered on the longest thread
    tags: dict[str, str] = {}
    thread_count: int = 0  # closed ones included
    threads: list[Thread] = []  # the open ones, in order of last use
    calls: int = 0
    inferred: bool = False
    switched_strategy: bool = False
    max_lag_us: int = 0  # the furthest that a slow clock's call was moved forward
    labels: bytes = b""
    variety: int = session_labels.UNLISTED

    @property
    def last_us(self) -> int:
        return self.last_position[0]

    def longest_thread(self) -> Thread | None:
        return max(self.threads, key=lambda thread: thread.turns, default=None)

    def fullest_thread(self) -> Thread | None:
        """Of the threads still in use, the one nearest its limit. Lists show its figures."""
        if len(self.threads) < 2:
            return self.threads[0] if self.threads else None
        since_us = self.last_us - _IDLE_THREAD_US
        # The latest conversation always counts, so a side call after a pause cannot hide it.
        latest = next((t for t in reversed(self.threads) if t.resent_history), self.threads[-1])
        in_use = [t for t in self.threads if t is latest or (t.turns and t.ended_us >= since_us)]
        return max(in_use, key=lambda t: (headroom.urgency(t.level, t.turns_left, t.fill), t.turns))


def advance(state: SessionState, call: Call, caching: CacheRules, warn_at: WarnAt) -> Thread | None:
    """Add the session's next call to `state`, fill in its derived fields, and return its thread."""
    state.last_position = call.order
    state.first_us = state.first_us or state.last_us
    state.calls += 1
    state.inferred = bool(call.inferred)
    series = call.series
    if series.strategy and series.strategy != state.strategy:
        state.switched_strategy = state.strategy is not None
        state.strategy = series.strategy
    labels = session_labels.labels_of(series, call.tags)
    if state.calls == 1:
        state.labels, state.variety = labels, session_labels.ALIKE
    elif labels != state.labels and state.variety != session_labels.UNLISTED:
        state.labels, state.variety = session_labels.merged(state.labels, labels)
    if call.tags and (state.calls == 1 or state.variety != session_labels.ALIKE):
        for name, tag in decode_tags(call.tags).items():
            if name in state.tags or len(state.tags) < MAX_TAGS:
                state.tags[name] = tag
    if series.operation == "embeddings":
        return None

    link = find_link(state.threads, call)
    if link and link.resumes_displaced:
        link = link._replace(thread=_resume_displaced(state, link, call))
    cache.judge(call, link, caching)
    thread = (
        _continue_thread(state, link) if link else _open_thread(state, Thread(0, call.start_us))
    )

    thread.turns += 1
    thread.answered_calls += call.error is None
    thread.ended_us = call.start_us + call.duration_us
    if not call.refused or thread.turns == 1:  # a refused prompt never reached the cache
        thread.model, thread.agent = series.requested_model, series.agent
        thread.fingerprint = call.fingerprint
        may_be_named = call.previous_response_id or thread.turns == 1
        thread.response_id = call.response_id if may_be_named else None
        cache.remember(thread, call)
    call.thread, call.turn = thread.number, thread.turns
    judge_headroom(thread, call, warn_at, link is not None and link.by_size)
    is_longest = len(state.threads) == 1 or all(thread.turns >= t.turns for t in state.threads)
    if state.model is None or (is_longest and not call.error):
        state.model = series.model
    return thread


def _open_thread(state: SessionState, thread: Thread) -> Thread:
    state.thread_count += 1
    thread.number = state.thread_count
    state.threads.append(thread)
    if len(state.threads) > _MAX_OPEN_THREADS:
        older = state.threads[:-_RECENT_THREADS]
        state.threads.remove(min(older, key=lambda t: (t.resent_history, t.context_tokens or 0)))
    return thread


def _continue_thread(state: SessionState, link: Link) -> Thread:
    thread = link.thread
    if thread is not state.threads[-1]:
        state.threads = [*(other for other in state.threads if other is not thread), thread]
    if link.displaces:
        thread.displaced = replace(thread, displaced=None)
        thread.grew_since_displaced = False
    thread.resent_history = link.resent_history
    return thread


def _resume_displaced(state: SessionState, link: Link, call: Call) -> Thread:
    """Restore a thread that side calls interrupted, and open another for such calls to come."""
    thread = link.thread
    assert thread.displaced is not None
    resumed = replace(thread.displaced, turns=thread.turns, next_episode=thread.next_episode)
    resumed.growth_with_jump = None  # the call before the jump was a side call too
    if link.by_size and resumed.level == headroom.OVERFLOWED and call.error != OVERFLOW:
        # The prompt fits again, so the small calls may have been a reset.
        resumed.episode_severity, resumed.episode_fill = 0, 0.0
    if not resumed.episode_severity:  # the side calls may have alerted under its episode number
        resumed.episode = max(resumed.episode, resumed.next_episode)
    state.threads[state.threads.index(thread)] = resumed
    side = replace(thread, first_us=thread.ended_us, turns=0, answered_calls=0, displaced=None)
    _open_thread(state, side)
    return resumed


def judge_headroom(thread: Thread, call: Call, warn_at: WarnAt, by_size: bool = False) -> None:
    """Set the level of a thread and its new call. One of unknown size changes nothing."""
    context, limit = call.context_tokens, call.context_limit
    only_for_jump = False
    if call.error == OVERFLOW:
        thread.context_tokens = context or thread.context_tokens
        if limit:
            thread.context_limit, thread.limit_source = limit, call.limit_source
        thread.level, thread.headroom_tokens, thread.turns_left = headroom.OVERFLOWED, 0, 0
    elif context is not None:
        if thread.level == headroom.OVERFLOWED:
            thread.context_tokens = None  # growth is not measured from a refused prompt
        add_turn = side_calls.add_turn if by_size else headroom.add_turn
        steady_growth = add_turn(thread, context)
        thread.context_limit, thread.limit_source = limit, call.limit_source
        if limit:
            judged = headroom.judge(
                context,
                call.visible_output_tokens or 0,
                limit,
                thread.growth_tokens,
                steady_growth,
                warn_at.fill,
                warn_at.turns,
            )
            thread.level, thread.turns_left = judged.level, judged.turns_left
            thread.headroom_tokens = judged.headroom_tokens
            if by_size and thread.growth_with_jump:
                level = side_calls.jump_level(thread, limit, warn_at.turns)
                if only_for_jump := headroom.SEVERITY[level] > headroom.SEVERITY[judged.level]:
                    thread.level, thread.turns_left = level, None
        else:
            thread.level = thread.headroom_tokens = thread.turns_left = None
    call.headroom_level, call.turns_left = thread.level, thread.turns_left

    if severity := headroom.SEVERITY[thread.level]:
        thread.episode_severity = max(thread.episode_severity, severity)
        # A warning for a jump alone counts as an early one, so it does not use up a later one.
        if not (only_for_jump and thread.level == headroom.WARNING):
            thread.episode_fill = max(thread.episode_fill, min(thread.fill or 1.0, 1.0))
        thread.next_episode = max(thread.next_episode, thread.episode + 1)
    elif thread.episode_severity and _episode_is_over(thread, call, warn_at):
        thread.episode = max(thread.episode + 1, thread.next_episode)
        thread.episode_severity, thread.episode_fill = 0, 0.0


def _episode_is_over(thread: Thread, call: Call, warn_at: WarnAt) -> bool:
    """Whether a thread that is back to `ok` should alert again the next time that it is not."""
    tokens = thread.context_tokens or 0
    # One smaller call may be a side call. With no copy to restore, it takes two in a row.
    if call.fingerprint is None and thread.displaced is None:
        tokens = max(tokens, tokens - (thread.step_tokens or 0))
    fill = headroom.fill(tokens, thread.context_limit) or 0
    was_cut_back = fill < thread.episode_fill * headroom.RESET_SHARE
    # An early climb that levelled off must not use up the warning for a window that is full.
    only_warned = thread.episode_severity == headroom.SEVERITY[headroom.WARNING]
    was_early = thread.episode_fill < min(headroom.FORECAST_FILL, warn_at.fill)
    return was_cut_back or (only_warned and was_early)
