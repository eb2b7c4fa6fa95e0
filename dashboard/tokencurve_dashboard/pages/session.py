"""One session: its growth against its limit, and every call."""

import streamlit as st

from tokencurve_collector import headlines, wording
from tokencurve_collector.analysis import curves
from tokencurve_collector.calls import Call
from tokencurve_collector.store.queries import calls, sessions
from tokencurve_collector.store.queries.sessions import Session
from tokencurve_dashboard import elements
from tokencurve_dashboard.charts import growth
from tokencurve_dashboard.elements import defined
from tokencurve_dashboard.view import View

_ROWS = 200
# A limit more than this many times the context would flatten the curve into the axis.
_MAX_LIMIT_RATIO = 8


def draw(view: View) -> None:
    query = st.query_params
    session = sessions.get(view.connection, query.get("in", ""), query.get("id", ""))
    if session is None:
        elements.lead("There is no such session.")
        elements.note("Find one on the Sessions page.")
        return
    tags = [f"{name}: {tag}" for name, tag in session.figures()["tags"].items()]
    names = [session.session_id, session.service, session.model, session.strategy, *tags]
    elements.note(" · ".join(filter(None, names)))
    elements.lead(headlines.session(session))
    if session.context_limit is None and session.turns:
        elements.note(headlines.HOW_TO_SET_LIMIT)
    elements.note(wording.gaps(session.totals))
    elements.metrics(
        defined("fill", wording.percent(session.fill)),
        defined("growth_tokens", wording.tokens(session.growth_tokens), "Growth per turn"),
        defined(
            "cache_hit_ratio", wording.hit_ratio(session.totals.cache_hit_ratio), "Cache hit ratio"
        ),
        defined("cost_usd", wording.cost(session.totals)),
    )
    every_call = calls.session_calls(view.connection, session.key)
    if session.thread:
        _draw_thread(session, curves.by_thread(every_call))
    shown = every_call[-_ROWS:]
    elements.heading("Calls" if len(shown) == len(every_call) else f"The latest {_ROWS} calls")
    elements.table(
        [calls.figures(call) for call in reversed(shown)],
        "timestamp thread turn context_tokens cache_read_tokens output_tokens reasoning_tokens "
        "cache_verdict headroom_level cost_usd error",
    )


def _draw_thread(session: Session, threads: dict[int, list[Call]]) -> None:
    number = session.thread or 1
    with st.container(horizontal=True, vertical_alignment="center"):
        if len(threads) > 1:
            chosen = st.selectbox(
                "Thread",
                list(threads),
                index=None,
                format_func=lambda each: f"Thread {each}",
                placeholder=f"Thread {number} of {len(threads)}",
                key="thread",
                label_visibility="collapsed",
                width=200,
            )
            number = chosen or number
        thread = threads[number]
        limit, show_limit = curves.latest_limit(thread), True
        if limit and limit > _MAX_LIMIT_RATIO * curves.peak_context(thread):
            show_limit = st.toggle(f"Zoom out to the limit of {limit:,} tokens", key="zoom_out")
    growth_tokens = session.growth_tokens if number == session.thread else None
    elements.chart("Context by turn", growth.context(thread, growth_tokens, show_limit=show_limit))
    if session.totals.cost_usd is None:
        elements.chart("Output by turn", growth.output(thread))
        return
    left, right = st.columns(2)
    with left:
        elements.chart("Output by turn", growth.output(thread))
    with right:
        elements.chart("Cumulative cost", growth.cumulative_cost(thread))
