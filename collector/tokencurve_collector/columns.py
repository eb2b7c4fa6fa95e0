"""Each figure's heading, definition and spelling, shared by the terminal and the pages."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tokencurve_collector import wording


class Column(NamedTuple):
    heading: str
    kind: str = "text"
    definition: str | None = None


COLUMNS = {
    "timestamp": Column("Time", "time"),
    "last_call": Column("Last call", "time"),
    "service": Column("Service"),
    "session_id": Column("Session"),
    "strategy": Column("Strategy", "text", "The app's own name for how it builds its prompt."),
    "model": Column("Model"),
    "sessions": Column("Sessions", "count"),
    "calls": Column("Calls", "count", "Requests to a model, failed ones included."),
    "calls_per_session": Column("Calls per session", "count"),
    "thread": Column("Thread", "count", "A line of conversation. A side call starts its own."),
    "turn": Column("Turn", "count", "The call's position in its thread."),
    "turns": Column("Turns", "count", "Calls in the session's fullest thread."),
    "input_tokens": Column("Input", "count", "Billed prompt tokens, cached ones included."),
    "input_tokens_per_session": Column("Input per session", "count"),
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
    "cost_usd_per_session": Column("Cost per session", "usd", "The mean over whole sessions."),
    "error": Column("Error"),
    "message": Column("Alert"),
    "delivery": Column("Delivery"),
}

_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "text": str,
    "time": lambda stamp: f"{stamp[:10]} {stamp[11:19]} UTC",
    "count": lambda number: f"{number:,.0f}",
    "ratio": wording.percent,
    "usd": wording.usd,
}


def spell(name: str, row: Mapping[str, Any]) -> str:
    """Unknown is never shown as zero, and a cost that leaves calls out is marked as a floor."""
    kind, figure = COLUMNS[name].kind, row[name]
    if figure is None:
        if kind == "usd" and row.get("input_tokens") is not None:
            return "unpriced"
        return wording.hit_ratio(None) if name == "cache_hit_ratio" else "-"
    is_floor = kind == "usd" and (row.get("unmeasured_calls") or row.get("unpriced_calls"))
    return ("≥ " if is_floor else "") + _SPELLINGS[kind](figure)
