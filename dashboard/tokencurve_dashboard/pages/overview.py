"""What was spent, and on what."""

from tokencurve_collector import headlines, wording
from tokencurve_collector.store.queries import Order, sessions, spend
from tokencurve_dashboard import elements
from tokencurve_dashboard.charts import spend as charts
from tokencurve_dashboard.elements import defined
from tokencurve_dashboard.view import View, viewer_zone

_AT_RISK_ROWS = 3


def draw(view: View) -> None:
    connection, filters = view
    groups = spend.grouped_by(connection, filters, "service", "model")
    totals = spend.total_of(groups)
    elements.lead(headlines.spend(totals))
    if not totals.calls:
        return
    elements.note(wording.gaps(totals))
    live = sessions.live(filters)
    at_risk = sessions.census(connection, live).at_risk
    reasoning_tokens = totals.reasoning_tokens if totals.measured else None
    elements.metrics(
        defined("cost_usd", wording.cost(totals)),
        defined("cache_hit_ratio", wording.hit_ratio(totals.cache_hit_ratio), "Cache hit ratio"),
        defined("reasoning_tokens", wording.tokens(reasoning_tokens), "Reasoning tokens"),
        (
            "Sessions at risk",
            f"{at_risk:,}",
            "Active in the last hour, and near or past the limit.",
        ),
    )
    if at_risk:
        worst = sessions.listing(connection, live, Order.HEADROOM, min(at_risk, _AT_RISK_ROWS))
        elements.table(
            [session.figures() for session in worst],
            "session_id service model headroom_level fill turns_left cost_usd",
        )
    if totals.cost_usd:
        timeline = spend.timeline(connection, filters, viewer_zone())
        elements.chart("Cost by token kind", charts.over_time(timeline))
    elements.heading("By service and model")
    elements.table(
        [group.figures() for group in groups],
        "service model calls input_tokens output_tokens reasoning_tokens cache_hit_ratio cost_usd",
    )
    if totals.sessionless_calls:
        untagged = wording.counted(totals.sessionless_calls, "call")
        elements.note(f"{untagged} had no session. {headlines.HOW_TO_TAG}")
