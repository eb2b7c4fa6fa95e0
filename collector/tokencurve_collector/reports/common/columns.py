"""Each column's heading, definition and format, shared by the terminal and the pages."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from tokencurve_collector.model.filters import TAG
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.text import formatting

Kind = Literal["text", "time", "count", "ratio", "usd", "change", "decimal", "seconds"]


class Column(NamedTuple):
    heading: str
    kind: Kind = "text"
    definition: str | None = None


COLUMNS = {
    "timestamp": Column("Time", "time"),
    "last_call": Column("Last call", "time"),
    "service": Column("Service"),
    "session_id": Column("Session"),
    "strategy": Column("Strategy", "text", "The app's own name for how it builds its prompt."),
    "model": Column("Model"),
    "provider": Column("Provider"),
    "agent": Column("Agent"),
    "day": Column("Day"),
    "week": Column("Week", "text", "It starts on this Monday."),
    "month": Column("Month"),
    "group": Column("Group"),
    "factor": Column("Factor"),
    "cause": Column("Mainly through"),
    "change_usd": Column("Change", "change"),
    "explained_usd": Column(
        "Explains",
        "change",
        "The calls that it added, and what its calls cost beyond earlier ones. Groups overlap.",
    ),
    "previous_usd": Column("Before", "usd", "Its cost in the period before."),
    "current_usd": Column("Now", "usd", "Its cost in this period."),
    "share_of_cost": Column("Share", "ratio", "Of the cost of all the matching calls."),
    "failed_calls": Column("Failed", "count", "Calls that ended in an error."),
    "latency_seconds": Column("Latency", "seconds", "The mean duration of an answered call."),
    "sessions": Column("Sessions", "count"),
    "calls": Column("Calls", "count", "Requests to a model, failed ones included."),
    "tag": Column("Tag"),
    "price_entry": Column("Price entry", "text", "The entry of genai-prices that it matched."),
    "thread": Column("Thread", "count", "A line of conversation. A side call starts its own."),
    "turn": Column("Turn", "count", "The call's position in its thread."),
    "turns": Column("Turns", "count", "Calls in the session's fullest thread."),
    "input_tokens": Column("Input", "count", "Billed prompt tokens, cached ones included."),
    "input_tokens_per_session": Column("Input", "count", "Billed prompt tokens a session."),
    "turns_per_session": Column(
        "Turns", "decimal", "The mean length of a session's longest thread."
    ),
    "first_chunk_seconds": Column("First chunk", "seconds", "The mean wait for a stream to start."),
    "overflow_rate": Column("Overflowed", "ratio", "Sessions in which a prompt did not fit."),
    "cache_read_tokens": Column("Cache read", "count", "Input tokens read from the cache."),
    "cache_write_tokens": Column("Cache write", "count", "Input tokens written to the cache."),
    "output_tokens": Column("Output", "count", "Billed generated tokens, reasoning included."),
    "reasoning_tokens": Column("Reasoning", "count", "Output tokens spent on thinking."),
    "cache_hit_ratio": Column(
        "Hit ratio",
        "ratio",
        "Cache-read tokens over input tokens, on calls whose provider reports caching.",
    ),
    "cache_verdict": Column("Cache", "text", "How the prompt relates to the previous turn's."),
    "context_tokens": Column("Context", "count", "Tokens that the prompt occupied in the window."),
    "context_limit": Column("Limit", "count", "The most input tokens that the model accepts."),
    "fill": Column("Fill", "ratio", "Context tokens over the limit."),
    "growth_tokens": Column("Growth", "count", "Tokens that recent turns have each added."),
    "headroom_tokens": Column("Headroom", "count", "The limit less the context and the reply."),
    "turns_left": Column("Turns left", "count", "Further calls that fit at the recent growth."),
    "headroom_level": Column("Level"),
    "level": Column("Level"),
    "cost_usd": Column("Cost", "usd", "At list prices, unless the provider reported its own."),
    "cost_usd_per_session": Column("Mean cost", "usd", "The mean cost of a whole session."),
    "median_cost_usd": Column(
        "Median cost", "usd", "The median cost of a session. A large group is sampled."
    ),
    "cost_usd_per_1000_sessions": Column("Per 1,000 sessions", "usd"),
    "result": Column("Result", "text", "Its cost against the baseline's, at 95% confidence."),
    "outcome": Column("Outcome", "text", "A figure that the app gave to outcome()."),
    "mean": Column("Mean", "decimal"),
    "share_of_turns": Column(
        "Of turns", "ratio", "The share of calls, not counting a thread's first."
    ),
    "missed_tokens": Column("Paid again", "count", "Resent tokens that the cache did not serve."),
    "avoidable_usd": Column(
        "Avoidable", "usd", "The extra cost of cache misses whose cause is known."
    ),
    "unexplained_usd": Column(
        "Unexplained", "usd", "The extra cost of cache misses whose cause is not known."
    ),
    "cache_saving_usd": Column(
        "Saved by caching", "usd", "Against no cache at all, net of the premium on writes."
    ),
    "fix": Column("Fix"),
    "limit_source": Column("Limit from", "text", "Where the context limit came from."),
    "peak_context_tokens": Column("Peak context", "count", "The longest prompt."),
    "break_even_turn": Column(
        "Break-even turn", "count", "From this turn on it has cost less than replay."
    ),
    "overflow_turn": Column("Overflow turn", "count", "The first turn that does not fit."),
    "error": Column("Error"),
    "message": Column("Alert"),
    "delivery": Column("Delivery"),
    "spent_usd": Column("Spent", "usd", "From the start of the month."),
    "forecast_usd": Column("Forecast", "usd", "The expected cost by the end of the period."),
    "low_usd": Column("Low", "usd", "The cost should end between low and high 4 times in 5."),
    "high_usd": Column("High", "usd", "The cost should end between low and high 4 times in 5."),
    "budget": Column("Budget for"),
    "period": Column("Per"),
    "budget_usd": Column("Budget", "usd"),
    "state": Column("State"),
}
LEVEL_COLUMNS = ("headroom_level", "level")

_FORMATS: dict[Kind, Callable[[Any], str]] = {
    "text": str,
    "time": lambda timestamp: f"{datetime.fromisoformat(timestamp):%Y-%m-%d %H:%M:%S} UTC",
    "count": lambda number: f"{number:,.0f}",
    "ratio": formatting.percent,
    "usd": formatting.usd,
    "change": formatting.signed_usd,
    "decimal": formatting.decimal,
    "seconds": lambda seconds: f"{seconds:.2f} s",
}


# The keys of a row that count the calls which a figure leaves out.
_OMITTED_FROM_COSTS = ("unmeasured_calls", "unpriced_calls")
_OMITTED_FROM = {
    "missed_tokens": ("unsized_calls",),
    "avoidable_usd": ("uncosted_avoidable_calls",),
    "unexplained_usd": ("uncosted_unexplained_calls",),
}


def column(name: str) -> Column:
    """A tag's column is headed by the tag's name."""
    return Column(name.removeprefix(TAG)) if name.startswith(TAG) else COLUMNS[name]


def format_cell(name: str, row: Mapping[str, Any]) -> str:
    """Unknown is never shown as zero, and a figure that leaves calls out starts with ≥."""
    if row[name] is None:
        return _blank(name, row)
    text = _FORMATS[column(name).kind](row[name])
    return f"≥ {text}" if _leaves_calls_out(name, row) else text


def _leaves_calls_out(name: str, row: Mapping[str, Any]) -> bool:
    is_cost = "cost" in name and column(name).kind == "usd"
    counts = _OMITTED_FROM_COSTS if is_cost else _OMITTED_FROM.get(name, ())
    return any(map(row.get, counts))


def _blank(name: str, row: Mapping[str, Any]) -> str:
    if name.startswith(TAG):
        return "(none)"
    if name == "cache_hit_ratio":
        return formatting.hit_ratio(None)
    if name == "context_limit":
        return formatting.UNKNOWN
    is_cache_cost = name in ("avoidable_usd", "unexplained_usd", "cache_saving_usd")
    if is_cache_cost and row.get("cost_usd") is not None:
        return formatting.UNKNOWN
    if column(name).kind == "usd" and row.get("input_tokens") is not None:
        return "unpriced"
    return formatting.UNKNOWN if name in _OMITTED_FROM and _leaves_calls_out(name, row) else "-"


def miss_cost_columns(totals: Iterable[Totals]) -> list[str]:
    """The unexplained cost gets a column only if some miss has no known cause."""
    if any(each.unexplained_calls for each in totals):
        return ["avoidable_usd", "unexplained_usd"]
    return ["avoidable_usd"]
