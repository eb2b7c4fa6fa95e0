"""Whether the prompt cache is working, and for whom it is not."""

from tokencurve_collector import headlines, wording
from tokencurve_collector.store.queries import spend
from tokencurve_dashboard import elements
from tokencurve_dashboard.charts import cache as charts
from tokencurve_dashboard.elements import defined
from tokencurve_dashboard.view import View, viewer_zone

_CHART_ROWS = 15


def draw(view: View) -> None:
    connection, filters = view
    groups = spend.grouped_by(connection, filters, "service", "strategy")
    totals = spend.total_of(groups)
    elements.lead(headlines.cache(totals, groups))
    if totals.cache_hit_ratio is None:
        return
    elements.metrics(
        defined("cache_hit_ratio", wording.percent(totals.cache_hit_ratio), "Cache hit ratio"),
        defined("input_tokens", wording.tokens(totals.input_tokens), "Input tokens"),
        defined("cache_read_tokens", wording.tokens(totals.cache_read_tokens)),
        defined("cache_write_tokens", wording.tokens(totals.cache_write_tokens)),
    )
    reporting = [group for group in groups if group.totals.cache_hit_ratio is not None]
    costliest = sorted(reporting[:_CHART_ROWS], key=lambda group: group.title)
    elements.chart("Hit ratio by service and strategy", charts.by_group(costliest))
    timeline = spend.timeline(connection, filters, viewer_zone())
    elements.chart(f"Hit ratio by {timeline.step}", charts.over_time(timeline))
    elements.table(
        [group.figures() for group in groups],
        "service strategy calls input_tokens cache_read_tokens cache_write_tokens "
        "cache_hit_ratio cost_usd",
    )
