"""Who spent it, why it changed, and what the month will cost."""

from collections.abc import Mapping, Sequence
from functools import partial

import streamlit as st

from tokencurve_collector.errors import UserError
from tokencurve_collector.model import periods
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.group import OTHERS
from tokencurve_collector.reports import change, forecast, spend
from tokencurve_collector.reports.common.data_source import Connection
from tokencurve_collector.reports.common.filters import parse_time
from tokencurve_collector.reports.common.report import Row
from tokencurve_collector.text.formatting import moment
from tokencurve_dashboard import controls, elements, filter_bar, server, tables, url_parameters
from tokencurve_dashboard.charts import change as change_chart
from tokencurve_dashboard.charts import forecast as forecast_chart
from tokencurve_dashboard.charts import spend as charts
from tokencurve_dashboard.controls import viewer_zone

_ROWS = 20
_NOTHING = "nothing"


def _check_name(parameter: str, value: str) -> None:
    try:
        spend.checked([] if (parameter, value) == ("then", _NOTHING) else [value])
    except UserError as error:
        raise url_parameters.BadParameterError(parameter, str(error)) from None


PARAMETERS = {"by": _check_name, "then": _check_name}


def draw(connection: Connection, filters: Filters) -> None:
    answer, names = st.container(), spend.choices(connection)
    with st.container(horizontal=True):
        first = controls.known_choice("by", "Group by", names)
        excluded = spend.PERIODS if first in spend.PERIODS else [first]
        if st.query_params.get("then") in excluded:
            url_parameters.refuse(
                ["then"], "this grouping: it needs another name, or only one time"
            )
        others = [name for name in names if name not in excluded]
        second = controls.known_choice("then", "Then by", [_NOTHING, *others])
    by = [first] if second == _NOTHING or second in excluded else [first, second]
    report = spend.build(connection, filters, by, viewer_zone(), _ROWS)
    with answer:
        elements.headline(report.headline)
        elements.note(*report.notes)
    with st.container():  # always there, so that the charts below keep their places
        if report.totals.cost_usd:
            timeline = spend.cost_over_time(connection, filters, report, viewer_zone())
            figure = charts.groups_over_time(
                timeline, report.largest, lambda group: _link(filters, by, group.names)
            )
            elements.chart("Cost over time", figure, "Click a group to look inside it")
        tables.draw(report.table, link=partial(_cell_link, filters, by))
    _draw_change(connection, filters, by)
    _draw_forecast(connection, filters)


def _draw_change(connection: Connection, filters: Filters, by: Sequence[str]) -> None:
    report = change.build(connection, filters, viewer_zone(), by)
    with st.container():
        elements.heading("Why it changed")
        elements.statement(report.headline)
        elements.note(*report.notes, report.footnote)
        if report.previous_usd:
            elements.chart("From the period before to this one", change_chart.waterfall(report))
        tables.draw(report.table, link=_driver_link)


def _draw_forecast(connection: Connection, filters: Filters) -> None:
    settings = server.current_settings()
    report = forecast.build(
        connection, filters, viewer_zone(), settings.alerts if settings else None
    )
    elements.heading("What this month will cost")
    elements.statement(report.headline)
    elements.note(*report.notes)
    with st.container():
        if report.spent_usd or report.forecast_usd:
            elements.chart("The month so far, and its forecast", forecast_chart.month(report))
    tables.draw(report.budget_table)
    elements.note(report.footnote)


def _driver_link(column: str, row: Row) -> str | None:
    return filter_bar.link("spend", (row["by"], row["value"])) if column == "group" else None


def _cell_link(filters: Filters, by: Sequence[str], column: str, row: Row) -> str | None:
    if column not in by or (row["others"] and column not in spend.PERIODS):
        return None
    return _link(filters, by, {column: row[column]})


def _link(filters: Filters, by: Sequence[str], names: Mapping[str, str | None]) -> str | None:
    """Narrows the page to a group, and splits that by something else."""
    groups = {name: value for name, value in names.items() if value not in (None, OTHERS)}
    if len(groups) < len(names) or not names:
        return None
    changes = {"by": next(n for n in (*by, "model", "service", "day") if n not in names)}
    for period in groups.keys() & spend.PERIODS.keys():
        changes |= _range_of(filters, spend.PERIODS[period], groups.pop(period) or "")
    return filter_bar.link("spend", *((n, v or "") for n, v in groups.items()), **changes)


def _range_of(filters: Filters, unit: periods.Unit, first_day: str) -> dict[str, str]:
    """The ends of a period, where they are inside the filters' range."""
    zone = viewer_zone()
    since_us = parse_time(first_day, "a day", zone)
    until_us = periods.next_start(unit, since_us, zone)
    ends = {}
    if filters.since_us is None or filters.since_us <= since_us:
        ends["since"] = first_day
    if filters.until_us is None or until_us <= filters.until_us:
        ends["until"] = str(moment(until_us).astimezone(zone).date())
    return ends
