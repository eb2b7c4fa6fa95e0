"""The cache hit ratio, over time and over a conversation."""

from typing import Any

from plotly.graph_objects import Figure

from tokencurve_collector.store.queries.spend import Timeline
from tokencurve_dashboard.charts import look

_AXIS = {"title": {"text": "Input read from the cache"}, "range": [0, 1.02], **look.SHARE}


def _ratios(x: list[Any], y: list[float | None], xaxis: dict[str, Any]) -> Figure:
    mode = "lines+markers" if len(x) <= 60 else "lines"
    line = {"name": "Hit ratio", "mode": mode, "x": x, "y": y, "cliponaxis": False}
    return look.figure([look.kind_style("cache_read") | line], 260, xaxis=xaxis, yaxis=_AXIS)


def over_time(timeline: Timeline) -> Figure:
    starts = [start.replace(tzinfo=None) for start, _ in timeline.points]
    ratios = [totals.cache_hit_ratio for _, totals in timeline.points]
    return _ratios(starts, ratios, look.time_axis(timeline))


def by_turn(ratios: dict[int, float]) -> Figure:
    return _ratios([*ratios], [*ratios.values()], look.turn_axis(max(ratios)))
