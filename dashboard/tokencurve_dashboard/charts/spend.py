"""Cost over time, and by who spent it."""

from collections.abc import Callable
from typing import Any

from plotly.graph_objects import Figure

from tokencurve_collector.model.group import OTHERS, Group, group_label
from tokencurve_collector.reports.common.timeline import Timeline
from tokencurve_collector.text import formatting
from tokencurve_dashboard.charts import style

_MAX_ROWS = 8
_BAR_SHARE = 0.8  # of a step; the rest is the gap between bars


def _by_kind(costs: list[dict[str, float]], axis: str) -> list[dict[str, Any]]:
    return [
        {axis: [cost[kind] for cost in costs], **style.kind_style(kind)}
        for kind in style.KINDS
        if any(cost[kind] for cost in costs)
    ]


def over_time(timeline: Timeline) -> Figure:
    costs = [totals.cost_usd_by_kind for totals in timeline.totals]
    return _stacked(timeline, _by_kind(costs, "y"))


def groups_over_time(
    timeline: Timeline, order: list[Group], link: Callable[[Group], str | None]
) -> Figure:
    """The groups are stacked in `order`, under the others. A click on one follows its link."""
    places = {tuple(group.names.values()): place for place, group in enumerate(order)}
    traces: dict[int, dict[str, Any]] = {}
    for step, (_, groups) in enumerate(timeline.points):
        for group in groups:
            place = places.get(tuple(group.names.values()), len(order))
            if place not in traces:
                traces[place] = _group_style(group, place) | {
                    "y": [0.0] * len(timeline.points),
                    "meta": {"link": link(group)},
                }
            traces[place]["y"][step] += group.totals.cost_usd or 0
    return _stacked(timeline, [traces[place] for place in sorted(traces)], hovermode="closest")


def _group_style(group: Group, place: int) -> dict[str, Any]:
    if OTHERS in group.names.values():
        title, colour = "others", style.NEUTRAL
    else:
        values = [value or group_label(name, value) for name, value in group.names.items()]
        title, colour = " · ".join(values) or "All calls", style.GROUP_COLOURS[place]
    return {
        "name": style.short_label(title),
        "marker": {"color": colour},
        "hoverlabel": {"namelength": -1},
    }


def _stacked(timeline: Timeline, traces: list[dict[str, Any]], **layout: Any) -> Figure:
    shape = {
        "type": "bar",
        "x": [start.replace(tzinfo=None) for start in timeline.starts],
        "width": timeline.step.length.total_seconds() * 1000 * _BAR_SHARE,  # in milliseconds
    }
    return style.figure(
        [trace | shape for trace in traces],
        330,
        showlegend=True,
        xaxis=style.time_axis(timeline),
        yaxis={"title": {"text": f"USD per {timeline.step.name}"}, **style.DOLLARS},
        **layout,
    )


def by_group(groups: list[Group]) -> Figure:
    shown = [group for group in groups if group.totals.cost_usd][:_MAX_ROWS]
    costs = [group.totals.cost_usd_by_kind for group in shown]
    return cost_rows([group.title for group in shown], costs, "USD", showlegend=False)


def cost_rows(
    titles: list[str], costs: list[dict[str, float]], unit: str, *, showlegend: bool
) -> Figure:
    totals = [sum(cost.values()) for cost in costs]
    labels = [
        {"x": usd, "y": row, "text": formatting.usd(usd), "xanchor": "left", "showarrow": False}
        for row, usd in enumerate(totals)
    ]
    axis = {"title": {"text": unit}, "range": [0, 1.2 * max(totals, default=1)], "showgrid": True}
    return style.rows_figure(
        _by_kind(costs, "x"),
        titles,
        showlegend=showlegend,
        annotations=labels,
        xaxis=axis | style.DOLLARS,
    )
