"""Finds a session."""

import streamlit as st

from tokencurve_collector import headlines
from tokencurve_collector.store.queries import Order, sessions
from tokencurve_dashboard import elements
from tokencurve_dashboard.view import View

_ROWS = 100
_ORDERS = {
    "Costliest": Order.COST,
    "Latest": Order.RECENT,
    "Fullest": Order.HEADROOM,
    "Fastest growing": Order.GROWTH,
}


def draw(view: View) -> None:
    connection, filters = view
    answer = st.container()
    with st.container(horizontal=True):
        order = st.segmented_control(
            "Sort",
            list(_ORDERS),
            default="Costliest",
            required=True,
            key="sort",
            bind="query-params",
            label_visibility="collapsed",
        )
        search = st.text_input(
            "Search",
            placeholder="Search session ids",
            key="search",
            bind="query-params",
            label_visibility="collapsed",
            width=260,
        ).strip()
    found = sessions.listing(connection, filters, _ORDERS[order], _ROWS, search)
    with answer:
        count = sessions.census(connection, filters, search).sessions
        elements.lead(headlines.listed_sessions(len(found), count))
        elements.note("Open one to see its growth curve." if found else headlines.HOW_TO_TAG)
    if found:
        elements.table(
            [session.figures() for session in found],
            "session_id service strategy turns context_tokens growth_tokens fill cache_hit_ratio "
            "cost_usd last_call",
        )
