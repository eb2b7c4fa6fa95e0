"""How one period's cost became the next's."""

from plotly.graph_objects import Figure

from tokencurve_collector.reports.change import ChangeReport
from tokencurve_collector.text.formatting import signed_usd, usd
from tokencurve_dashboard.charts import style


def waterfall(report: ChangeReport) -> Figure:
    steps = {row["factor"]: row["change_usd"] for row in report.factor_table.rows}
    before, now = report.previous_usd or 0, report.current_usd or 0
    bars = {
        "type": "waterfall",
        "x": ["Before", *steps, "Now"],
        "y": [before, *steps.values(), now],
        "measure": ["absolute", *["relative"] * len(steps), "total"],
        "text": [usd(before), *map(signed_usd, steps.values()), usd(now)],
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "x+text",
        "increasing": {"marker": {"color": style.DANGER}},
        "decreasing": {"marker": {"color": style.GOOD}},
        "totals": {"marker": {"color": style.GROUP_COLOURS[0]}},
        "connector": {"line": {"color": style.NEUTRAL, "width": 1}},
    }
    yaxis = {"title": {"text": "USD"}, "rangemode": "tozero", **style.DOLLARS}
    return style.figure([bars], 300, yaxis=yaxis, hovermode="closest")
