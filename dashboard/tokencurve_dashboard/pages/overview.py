"""What was spent, on what, and what to do about it."""

import streamlit as st

from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports import summary, uncounted
from tokencurve_collector.reports.common import sentences
from tokencurve_collector.reports.common.data_source import Connection
from tokencurve_collector.text import formatting
from tokencurve_dashboard import elements, filter_bar, tables
from tokencurve_dashboard.charts import spend as charts
from tokencurve_dashboard.controls import viewer_zone
from tokencurve_dashboard.elements import Metric, column_metric


def draw(connection: Connection, filters: Filters) -> None:
    report = summary.build(connection, filters, viewer_zone())
    totals = report.totals
    elements.headline(report.headline)
    findings = uncounted.build(connection, filters)
    if not totals.calls:
        elements.uncounted_cards(findings)
        return
    with st.container(gap="xsmall"):
        elements.statement(report.trend, "See why", filter_bar.link("spend"))
        elements.note(*(each for each in report.notes if each != report.trend))
    reasoning_tokens = totals.reasoning_tokens if totals.measured else None
    at_risk = f"{report.sessions_at_risk:,}"
    elements.metrics(
        column_metric("cost_usd", sentences.cost(totals)),
        column_metric(
            "cache_hit_ratio", formatting.hit_ratio(totals.cache_hit_ratio), "Cache hit ratio"
        ),
        column_metric("reasoning_tokens", formatting.tokens(reasoning_tokens), "Reasoning tokens"),
        Metric("Sessions at risk", at_risk, "Active in the last hour, and near the limit."),
    )
    with st.container():  # always there, so that the charts below keep their places and their zoom
        if report.advice:
            elements.heading("To fix first")
            elements.advice_cards(report.advice)
        elements.uncounted_cards(findings)
        tables.draw(report.at_risk_table)
    if totals.cost_usd:
        timeline = summary.cost_over_time(connection, filters, viewer_zone())
        elements.chart("Cost by token kind", charts.over_time(timeline))
        left, right = st.columns(2)
        with left:
            elements.chart("Cost by service", charts.by_group(report.by_service))
        with right:
            elements.chart("Cost by model", charts.by_group(report.by_model))
    tables.draw(report.table)
    if report.config_hint:
        elements.heading("Models with no price")
        elements.config_hint(report.config_hint)
    elements.note(report.footnote)
