"""What a session costs under each way of building its prompt."""

from tokencurve_collector import headlines
from tokencurve_collector.store.queries import strategies
from tokencurve_dashboard import elements
from tokencurve_dashboard.charts import spend as charts
from tokencurve_dashboard.view import View

_SENTENCES = 3
_CHART_ROWS = 24


def draw(view: View) -> None:
    found = strategies.by_service(view.connection, view.filters)
    elements.lead(*headlines.strategies(found)[:_SENTENCES])
    if not found:
        elements.note(headlines.HOW_TO_TAG)
        return
    elements.note("These are plain averages: with few sessions, a gap may be chance.")
    if priced := [each for each in found if each.cost_usd_per_session is not None]:
        elements.chart("Cost per session, by token kind", charts.per_session(priced[:_CHART_ROWS]))
    elements.table(
        [each.figures() for each in found],
        "service strategy sessions calls_per_session input_tokens_per_session cache_hit_ratio "
        "cost_usd_per_session cost_usd",
    )
