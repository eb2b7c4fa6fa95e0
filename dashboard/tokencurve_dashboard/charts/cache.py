"""The cache hit ratio, over time and by who sends the prompts."""

from plotly.graph_objects import Figure

from tokencurve_collector import wording
from tokencurve_collector.store.queries.spend import Group, Timeline
from tokencurve_dashboard.charts import look

_STYLE = look.kind_style("cache_read") | {"name": "Hit ratio"}
_AXIS = {"title": {"text": "Input read from the cache"}, "showgrid": True, **look.SHARE}


def over_time(timeline: Timeline) -> Figure:
    line = {
        "mode": "lines+markers",
        "x": [start.replace(tzinfo=None) for start, _ in timeline.points],
        "y": [totals.cache_hit_ratio for _, totals in timeline.points],
        "cliponaxis": False,
    }
    return look.figure(
        [_STYLE | line], 260, xaxis=look.time_axis(timeline), yaxis=_AXIS | {"range": [0, 1.02]}
    )


def by_group(groups: list[Group]) -> Figure:
    ratios = [group.totals.cache_hit_ratio for group in groups]
    bars = {"x": ratios, "text": [*map(wording.percent, ratios)], "textposition": "outside"}
    return look.rows_figure(
        [_STYLE | bars | {"hoverinfo": "x", "cliponaxis": False}],
        [group.title for group in groups],
        xaxis=_AXIS | {"range": [0, 1.06]},
    )
