"""Strategies side by side, as recorded and as planned."""

from collections.abc import Mapping, Sequence
from typing import Any

from plotly.graph_objects import Figure

from tokencurve_collector.analysis import curves
from tokencurve_collector.analysis.comparison import Arm
from tokencurve_collector.analysis.turns import Band
from tokencurve_collector.analysis.whatif import Plan
from tokencurve_dashboard.charts import look, spend

_HEIGHT = 330
_MAX_MARKED = 4  # among more curves, labels would hide them
_TOKENS = {"title": {"text": "Input tokens"}, "rangemode": "tozero", **look.TOKENS}
_DOLLARS = {"title": {"text": "USD so far"}, "rangemode": "tozero", **look.DOLLARS}


def tokens_by_turn(bands: Mapping[str, Band]) -> Figure:
    return _bands(bands, _TOKENS)


def cost_by_turn(bands: Mapping[str, Band]) -> Figure:
    return _bands(bands, _DOLLARS)


def _bands(bands: Mapping[str, Band], yaxis: dict[str, Any]) -> Figure:
    """The first is the baseline, and where each other crosses it is marked."""
    traces, marks = [], []
    baseline = next(iter(bands.values())).median
    for number, (name, band) in enumerate(bands.items()):
        turns, line = list(range(1, len(band.median) + 1)), look.line_style(number)
        shade = {
            "x": turns + turns[::-1],
            "y": band.upper_quartile + band.lower_quartile[::-1],
            "fill": "toself",
            "fillcolor": line["color"],
            "opacity": 0.18,
            "mode": "none",
            "hoverinfo": "skip",
            "showlegend": False,
        }
        median = {"x": turns, "y": band.median, "customdata": band.sessions, "line": line}
        hover = {"hovertemplate": "%{y} in %{customdata:,} sessions", "mode": "lines"}
        traces += [
            each | {"name": look.plain(name), "legendgroup": str(number)}
            for each in (shade, median | hover)
        ]
        if len(bands) <= _MAX_MARKED and (turn := curves.crossing(band.median, baseline)):
            arrow = {"arrowcolor": look.NEUTRAL, "ax": 0, "ay": -45}
            marks.append(
                {"x": turn, "y": band.median[turn - 1], "text": f"Cross on turn {turn}"} | arrow
            )
    longest = max(len(band.median) for band in bands.values())
    return look.figure(
        traces,
        _HEIGHT,
        showlegend=True,
        annotations=marks,
        xaxis=look.turn_axis(longest),
        yaxis=yaxis,
    )


def by_kind(names: list[str], arms: list[Arm]) -> Figure:
    priced = {n: arm for n, arm in zip(names, arms, strict=True) if arm.mean_cost_usd is not None}
    costs = [arm.mean_cost_usd_by_kind for arm in priced.values()]
    return spend.cost_rows(list(priced), costs, "USD per session", showlegend=True)


def spread(names: list[str], arms: list[Arm]) -> Figure:
    boxes = [
        {
            "type": "box",
            "name": look.plain(name),
            "x": arm.sampled_costs_usd,
            "y0": number,
            "marker": {"color": look.line_style(number)["color"], "size": 4},
            "hoverinfo": "x",
        }
        for number, (name, arm) in enumerate(zip(names, arms, strict=True))
    ]
    axis = {"title": {"text": "USD per session"}, "rangemode": "tozero", "showgrid": True}
    return look.rows_figure(
        boxes, names, showlegend=False, hovermode="closest", xaxis=axis | look.DOLLARS
    )


def planned_contexts(plans: list[Plan], limit: int | None) -> Figure:
    in_sight = limit and limit <= 2 * max(max(plan.contexts) for plan in plans)
    line = look.limit_line(limit, f"Limit {limit:,}") if limit and in_sight else {}
    return _planned(plans, [plan.contexts for plan in plans], yaxis=_TOKENS, **line)


def planned_costs(plans: list[Plan]) -> Figure:
    return _planned(plans, [plan.cumulative_costs_usd for plan in plans], yaxis=_DOLLARS)


def _planned(plans: list[Plan], figures: Sequence[Sequence[float]], **layout: Any) -> Figure:
    lines = [
        {"name": plan.strategy, "x0": 1, "y": y, "mode": "lines", "line": look.line_style(number)}
        for number, (plan, y) in enumerate(zip(plans, figures, strict=True))
    ]
    return look.figure(lines, 360, xaxis=look.turn_axis(len(figures[0])), **layout)
