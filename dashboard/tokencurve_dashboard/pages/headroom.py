"""Which session overflows next, and who was told."""

from tokencurve_collector import headlines
from tokencurve_collector.analysis import curves
from tokencurve_collector.store.queries import Order, alerts, calls, sessions
from tokencurve_dashboard import elements
from tokencurve_dashboard.charts import growth
from tokencurve_dashboard.view import View

_ROWS = 25
_CURVES = 5


def draw(view: View) -> None:
    connection, filters = view
    live = sessions.live(filters)
    census = sessions.census(connection, live)
    elements.lead(headlines.headroom(census))
    if census.unknown_limit:
        elements.note(headlines.HOW_TO_SET_LIMIT)
    found = sessions.listing(connection, live, Order.HEADROOM, _ROWS)
    threads = [
        (each.session_id, curves.by_thread(calls.session_calls(connection, each.key))[each.thread])
        for each in found[:_CURVES]
        if each.thread and each.fill is not None
    ]
    if threads:
        elements.chart("The fullest live sessions", growth.fills(threads))
    if found:
        elements.heading("Live sessions, least room first")
        elements.table(
            [session.figures() for session in found],
            "session_id service model headroom_level fill headroom_tokens growth_tokens turns_left "
            "last_call",
        )
    else:
        elements.note("For past sessions, sort the Sessions page by Fullest.")
    elements.heading("Latest alerts")
    if raised := alerts.recent(connection, filters, _ROWS):
        elements.table([each.figures() for each in raised], "timestamp level message delivery")
    else:
        elements.note("None in this time range.")
