"""A thread's growth, turn by turn."""

from typing import Any

from plotly.graph_objects import Figure

from tokencurve.attributes import OVERFLOW
from tokencurve_collector.analysis import curves
from tokencurve_collector.calls import Call
from tokencurve_dashboard.charts import look

# Past this, bars are thinner than their gaps, and an area reads better.
_MAX_BARS = 150


def _stacked(thread: list[Call], *kinds: str) -> list[dict[str, Any]]:
    traces = []
    for kind in kinds:
        counts = [getattr(call, f"{kind}_tokens") for call in thread]
        style = look.kind_style(kind)
        shape: dict[str, Any] = {"type": "bar"}
        if len(thread) > _MAX_BARS:
            colour = style["marker"]["color"]
            shape = {"stackgroup": "tokens", "mode": "none", "fillcolor": colour}
        if any(counts):
            traces.append({"x": [call.turn for call in thread], "y": counts} | style | shape)
    return traces


def _limit_line(height: float, text: str) -> dict[str, Any]:
    line = {"color": look.DANGER, "width": 1.5, "dash": "dash"}
    place = {"xref": "paper", "yref": "y"}
    label = {"x": 0, "y": height, "xanchor": "left", "yanchor": "bottom", "showarrow": False}
    return {
        "shapes": [
            {"type": "line", "x0": 0, "x1": 1, "y0": height, "y1": height, "line": line} | place
        ],
        "annotations": [{"text": text, "font": {"color": look.DANGER}} | label | place],
    }


def context(thread: list[Call], growth_tokens: float | None, *, show_limit: bool) -> Figure:
    traces = _stacked(thread, "cache_read", "cache_write", "fresh_input")
    sized = [call for call in thread if call.context_tokens is not None]
    line = {"color": look.NEUTRAL, "width": 2}
    traces.append(
        {
            "name": "Context",
            "mode": "lines",
            "x": [call.turn for call in sized],
            "y": [call.context_tokens for call in sized],
            "line": line,
        }
    )
    if ahead := curves.forecast(thread, growth_tokens):
        turns, sizes = zip(*ahead, strict=True)
        dotted = {"mode": "lines", "line": line | {"dash": "dot"}, "hoverinfo": "skip"}
        traces.append({"name": "Forecast", "x": turns, "y": sizes} | dotted)
    if overflows := [call for call in thread if call.error == OVERFLOW]:
        traces.append(
            {
                "name": "Overflow",
                "mode": "markers",
                "x": [call.turn for call in overflows],
                "y": [call.context_tokens or call.context_limit or 0 for call in overflows],
                "marker": {"symbol": "x", "size": 13, "color": look.DANGER},
            }
        )
    limit = curves.latest_limit(thread)
    return look.figure(
        traces,
        380,
        xaxis=look.turn_axis(ahead[-1][0] if ahead else len(thread)),
        yaxis={"title": {"text": "Input tokens"}, "rangemode": "tozero", **look.TOKENS},
        **(_limit_line(limit, f"Limit {limit:,}") if limit and show_limit else {}),
    )


def output(thread: list[Call]) -> Figure:
    return look.figure(
        _stacked(thread, "visible_output", "reasoning"),
        240,
        showlegend=True,
        xaxis=look.turn_axis(len(thread)),
        yaxis={"title": {"text": "Output tokens"}, **look.TOKENS},
    )


def cumulative_cost(thread: list[Call]) -> Figure:
    line = {
        "name": "Cost so far",
        "x": [call.turn for call in thread],
        "y": curves.cumulative_cost_usd(thread),
        "line": {"color": look.NEUTRAL},
    }
    return look.figure(
        [line],
        240,
        showlegend=True,
        xaxis=look.turn_axis(len(thread)),
        yaxis={"title": {"text": "USD"}, "rangemode": "tozero", **look.DOLLARS},
    )


def fills(threads: list[tuple[str, list[Call]]]) -> Figure:
    """Several sessions on one scale, as shares of their own limits."""
    colours = [look.DANGER, "#0072b2", "#009e73", "#cc79a7", "#56b4e9"]
    lines = [
        {
            "name": look.plain(name),
            "x": [call.turn for call in thread],
            "y": [call.fill for call in thread],
            "connectgaps": True,
            "line": {"color": colour},
        }
        for (name, thread), colour in zip(threads, colours, strict=False)
    ]
    return look.figure(
        lines,
        300,
        showlegend=True,
        xaxis=look.turn_axis(max(len(thread) for _, thread in threads)),
        yaxis={"title": {"text": "Fill"}, "rangemode": "tozero", **look.SHARE},
        **_limit_line(1, "Limit"),
    )
