"""What all charts share: one colour a token kind, and one layout."""

from html import escape
from typing import Any

from plotly.graph_objects import Figure

from tokencurve_collector.store.queries.spend import Timeline

# Okabe and Ito's palette, which stays distinct under colour blindness.
KINDS = {
    "cache_read": ("Cache read", "#56b4e9"),
    "cache_write": ("Cache write", "#0072b2"),
    "fresh_input": ("Fresh input", "#e69f00"),
    "visible_output": ("Visible output", "#009e73"),
    "reasoning": ("Reasoning", "#cc79a7"),
    "other": ("Tools and fees", "#999999"),
}
DANGER = "#d55e00"
NEUTRAL = "#888888"
DOLLARS = {"tickformat": "$,~r", "hoverformat": "$,.3r"}
TOKENS = {"tickformat": "~s", "hoverformat": ",.0f"}
SHARE = {"tickformat": ".0%", "hoverformat": ".0%"}


def plain(text: str) -> str:
    """Plotly renders HTML in its labels."""
    return escape(text, quote=False)


def kind_style(kind: str) -> dict[str, Any]:
    name, colour = KINDS[kind]
    return {"name": name, "marker": {"color": colour}}


def turn_axis(turns: int) -> dict[str, Any]:
    return {"title": {"text": "Turn"}, "dtick": 1 if turns <= 12 else None, "showgrid": False}


def time_axis(timeline: Timeline) -> dict[str, Any]:
    """At least a dozen steps wide, so that the first call is not drawn as a wall."""
    first, last = (timeline.points[end][0].replace(tzinfo=None) for end in (0, -1))
    step = timeline.step_length
    return {"type": "date", "range": [min(first, last - 11 * step) - step / 2, last + step / 2]}


def figure(traces: list[dict[str, Any]], height: int, **layout: Any) -> Figure:
    shared = {
        "height": height,
        "barmode": "stack",
        "hovermode": "x unified",
        "margin": {"l": 0, "r": 10, "t": 10, "b": 0},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return Figure(traces, shared | layout)


def rows_figure(traces: list[dict[str, Any]], titles: list[str], **layout: Any) -> Figure:
    """Horizontal bars, one a title. Rows go by position, since two titles may read alike."""
    positions = list(range(len(titles)))
    labels = [plain(title if len(title) <= 48 else f"{title[:47]}…") for title in titles]
    rows = {"tickvals": positions, "ticktext": labels, "autorange": "reversed", "showgrid": False}
    bars = [trace | {"type": "bar", "orientation": "h", "y": positions} for trace in traces]
    return figure(bars, 90 + 36 * len(titles), yaxis=rows, hovermode="y unified", **layout)
