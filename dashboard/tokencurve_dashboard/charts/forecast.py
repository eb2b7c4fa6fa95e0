"""The month's spend as it adds up, and then its forecast."""

from typing import Any

from plotly.graph_objects import Figure

from tokencurve_collector.reports.forecast import ForecastReport, Point
from tokencurve_collector.text import formatting
from tokencurve_dashboard.charts import style

_BAND = "rgba(123,104,238,0.18)"  # the first line's colour, faint


def month(report: ForecastReport) -> Figure:
    past = [point for point in report.points if point.spent_usd is not None]
    ahead = [point for point in report.points if point.forecast_usd is not None]
    line, edge = style.line_style(0), {"line": {"width": 0, "color": _BAND}, "mode": "lines"}
    traces = [_trace("Spent", past, "spent_usd") | {"line": line, "mode": "lines+markers"}]
    if ahead:
        traces += [
            _trace("Forecast", ahead, "forecast_usd") | {"line": line | {"dash": "dot"}},
            _trace("80% range, from", ahead, "low_usd") | edge | {"showlegend": False},
            _trace("80% range", ahead, "high_usd") | edge | {"fill": "tonexty", "fillcolor": _BAND},
        ]
    budget = report.budget_usd
    limit = style.limit_line(budget, f"Budget {formatting.usd(budget)}") if budget else {}
    return style.figure(
        traces,
        330,
        showlegend=True,
        xaxis={"type": "date", "tickformat": "%b %-d", "dtick": _tick_ms(len(report.points))},
        yaxis={"title": {"text": "USD this month"}, "rangemode": "tozero", **style.DOLLARS},
        **limit,
    )


def _trace(name: str, points: list[Point], field: str) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "lines" if len(points) > 1 else "markers",
        "name": name,
        "x": [point.day for point in points],
        "y": [getattr(point, field) for point in points],
    }


def _tick_ms(days: int) -> int | None:
    """Over a few days, Plotly would put several ticks in each."""
    return 24 * 3600 * 1000 if days <= 7 else None
