"""Cost over time, and by strategy."""

from typing import Any

from plotly.graph_objects import Figure

from tokencurve_collector import wording
from tokencurve_collector.store.queries.spend import Timeline
from tokencurve_collector.store.queries.strategies import Strategy
from tokencurve_dashboard.charts import look


def _by_kind(costs: list[dict[str, float]], axis: str) -> list[dict[str, Any]]:
    return [
        {axis: [cost[kind] for cost in costs], **look.kind_style(kind)}
        for kind in look.KINDS
        if any(cost[kind] for cost in costs)
    ]


def over_time(timeline: Timeline) -> Figure:
    shape = {
        "type": "bar",
        "x": [start.replace(tzinfo=None) for start, _ in timeline.points],
        "width": timeline.step_length.total_seconds() * 800,  # ms, with a gap
    }
    costs = [totals.cost_usd_by_kind for _, totals in timeline.points]
    return look.figure(
        [trace | shape for trace in _by_kind(costs, "y")],
        330,
        showlegend=True,
        xaxis=look.time_axis(timeline),
        yaxis={"title": {"text": f"USD per {timeline.step}"}, **look.DOLLARS},
    )


def per_session(strategies: list[Strategy]) -> Figure:
    totals = [
        {
            "x": each.cost_usd_per_session or 0,
            "y": position,
            "text": wording.usd(each.cost_usd_per_session),
            "xanchor": "left",
            "showarrow": False,
        }
        for position, each in enumerate(strategies)
    ]
    return look.rows_figure(
        _by_kind([each.cost_usd_per_session_by_kind for each in strategies], "x"),
        [f"{each.service} · {each.strategy or 'no strategy'}" for each in strategies],
        showlegend=True,
        annotations=totals,
        xaxis={"title": {"text": "USD per session"}, "showgrid": True, **look.DOLLARS},
    )
