"""What all charts share: one colour a token kind, and one layout."""

from html import escape
from typing import Any

from plotly.graph_objects import Figure

from tokencurve_collector.reports.common.timeline import Timeline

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
# For sessions and strategies. The dashes tell them apart without colour.
_LINES = (
    ("#7b68ee", "solid"),
    ("#d55e00", "solid"),
    ("#2a9d8f", "dash"),
    ("#b8960c", "dash"),
    ("#d1548c", "dot"),
    ("#888888", "dot"),
    ("#4a90d9", "dashdot"),
    ("#a0522d", "dashdot"),
)
# For stacked groups. Neighbours differ in lightness as well as in hue.
GROUP_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b68ee")
GOOD = "#009e73"
_AXIS = {
    "automargin": True,
    "gridcolor": "rgba(136,136,136,0.2)",
    "zeroline": False,
    "title": {"standoff": 10, "font": {"size": 14}},
}
# The page's style sheet gives the text its colour, so that it follows the theme.
_TEMPLATE = {
    "layout": {
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"family": '"Source Sans", sans-serif', "size": 14, "color": NEUTRAL},
        "xaxis": _AXIS | {"showgrid": False},
        "yaxis": _AXIS | {"ticklabelstandoff": 6},
    },
    "data": {"bar": [{"marker": {"line": {"width": 0}}}]},
}
DOLLARS = {"tickformat": "$,~r", "hoverformat": "$,.3r"}
TOKENS = {"tickformat": "~s", "hoverformat": ",.0f"}
SHARE = {"tickformat": ".0%", "hoverformat": ".0%"}


def as_text(text: str) -> str:
    """Plotly renders HTML in its labels."""
    return escape(text, quote=False)


def short_label(title: str) -> str:
    return as_text(title if len(title) <= 28 else f"{title[:27]}…")


def kind_style(kind: str) -> dict[str, Any]:
    name, colour = KINDS[kind]
    return {"name": name, "marker": {"color": colour}}


def line_style(number: int) -> dict[str, Any]:
    colour, dash = _LINES[number % len(_LINES)]
    return {"color": colour, "dash": dash, "width": 2.5}


def limit_line(height: float, text: str) -> dict[str, Any]:
    line = {"color": DANGER, "width": 1.5, "dash": "dash"}
    place = {"xref": "paper", "yref": "y"}
    label = {"x": 0, "y": height, "xanchor": "left", "yanchor": "bottom", "showarrow": False}
    return {
        "shapes": [
            {"type": "line", "x0": 0, "x1": 1, "y0": height, "y1": height, "line": line} | place
        ],
        "annotations": [{"text": text, "font": {"color": DANGER}} | label | place],
    }


def turn_axis(turns: int) -> dict[str, Any]:
    return {"title": {"text": "Turn"}, "dtick": 1 if turns <= 12 else None}


def time_axis(timeline: Timeline) -> dict[str, Any]:
    """Half a step wider than the data at each end. An empty step would read as no spend."""
    starts = [start.replace(tzinfo=None) for start in timeline.starts]
    margin = timeline.step.length / 2
    axis = {"type": "date", "range": [min(starts) - margin, max(starts) + margin]}
    # With only a few bars, Plotly would put times of day under them.
    return axis | ({"tickvals": starts} if len(starts) < 5 else {})


def figure(traces: list[dict[str, Any]], height: int, **layout: Any) -> Figure:
    shared = {
        "template": _TEMPLATE,
        "uirevision": "kept",  # keeps the viewer's zoom when new data arrives
        "height": height,
        "barmode": "stack",
        "hovermode": "x unified",
        "margin": {"l": 0, "r": 10, "t": 10, "b": 0},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return Figure(traces, shared | layout)


def rows_figure(traces: list[dict[str, Any]], titles: list[str], **layout: Any) -> Figure:
    """One row a title. A trace with no type of its own is drawn as horizontal bars.

    Rows are numbered rather than named, since Plotly would merge two with the same label.
    """
    positions = list(range(len(titles)))
    labels = [*map(short_label, titles)]
    rows = {"tickvals": positions, "ticktext": labels, "autorange": "reversed", "showgrid": False}
    bars = [
        trace if "type" in trace else trace | {"type": "bar", "orientation": "h", "y": positions}
        for trace in traces
    ]
    legend_height = 50 if layout.get("showlegend") else 0
    height = 70 + 34 * len(titles) + legend_height
    return figure(bars, height, **{"yaxis": rows, "hovermode": "y unified"} | layout)
