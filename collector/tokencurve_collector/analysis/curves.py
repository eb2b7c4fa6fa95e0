"""A thread's calls, as the series that its charts draw."""

from itertools import accumulate

from tokencurve_collector.calls import NANO_PER_USD, Call


def by_thread(calls: list[Call]) -> dict[int, list[Call]]:
    threads: dict[int, list[Call]] = {}
    for call in calls:
        if call.thread is not None:
            threads.setdefault(call.thread, []).append(call)
    return threads


def cumulative_cost_usd(thread: list[Call]) -> list[float]:
    return [nano / NANO_PER_USD for nano in accumulate(sum(call.costs_nano) for call in thread)]


def latest_limit(thread: list[Call]) -> int | None:
    return next((call.context_limit for call in reversed(thread) if call.context_limit), None)


def peak_context(thread: list[Call]) -> int:
    return max(call.context_tokens or 0 for call in thread)


def forecast(thread: list[Call], growth_tokens: float | None) -> list[tuple[int, float]]:
    """From the last turn to the first that will not fit, or as far again as the thread is long."""
    last = thread[-1]
    if last.error or last.turns_left is None:
        return []
    if not (growth_tokens and last.turn and last.context_tokens):
        return []
    ahead = min(last.turns_left + 1, max(len(thread), 8))
    return [
        (last.turn, last.context_tokens),
        (last.turn + ahead, last.context_tokens + ahead * growth_tokens),
    ]
