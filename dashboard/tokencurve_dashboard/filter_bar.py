"""The filters at the top of the pages, and links that change them."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from tokencurve_collector.errors import UserError
from tokencurve_collector.model.filters import FILTERED_NAMES, TAG, Filters, filter_of
from tokencurve_collector.reports.common import filters
from tokencurve_collector.reports.common.data_source import Connection
from tokencurve_collector.text.tag_syntax import format_tag, parse_tags
from tokencurve_dashboard import url_parameters
from tokencurve_dashboard.controls import viewer_zone, with_url_value

_ALL_TIME = "All time"
_RANGES = ("1h", "24h", "7d", "30d", "This month", "Last month", _ALL_TIME)
_OPTIONS = ("the URL parameter 'since'", "the URL parameter 'until'")
_PLACEHOLDERS = {
    "service": "All services",
    "model": "All models",
    "strategy": "All strategies",
}
_WIDTH = 132


def _check_time(name: str, value: str) -> None:
    try:
        if (name, value) not in (("since", _ALL_TIME), ("until", "")):
            filters.parse_time(value, f"the URL parameter {name!r}")
    except UserError as error:
        raise url_parameters.BadParameterError(name, str(error)) from None


PARAMETERS: dict[str, url_parameters.Check] = {
    "since": _check_time,
    "until": _check_time,
    **dict.fromkeys(FILTERED_NAMES, url_parameters.any_text),
    "tag": url_parameters.any_text,  # it can also be typed, so `draw` checks it
}


def draw(connection: Connection) -> Filters:
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        since_us, until_us = _time_range()
        names: dict[str, Any] = {name: _name_filter(connection, name) for name in FILTERED_NAMES}
        offered = filters.tag_choices(connection, Filters(since_us, until_us))
        tags = st.multiselect(
            "Tags",
            with_url_value("tag", offered),
            placeholder="All tags",
            accept_new_options=True,
            key="tag",
            bind="query-params",
            label_visibility="collapsed",
            width="stretch" if st.query_params.get("tag") else _WIDTH,
        )
    return Filters(since_us, until_us, tags=parse_tags(filter(str.strip, tags)), **names)


def _time_range() -> tuple[int | None, int | None]:
    # Streamlit matches a URL against the labels, so last-month in a URL stands in for "Last month".
    given = st.session_state.get("since") or st.query_params.get("since") or _ALL_TIME
    ranges = [given if filters.range_name(label) == given else label for label in _RANGES]
    since = st.segmented_control(
        "Time range",
        list(dict.fromkeys([*ranges, given])),
        default=_ALL_TIME,
        required=True,
        key="since",
        bind="query-params",
        on_change=lambda: st.session_state.update(until=""),
        label_visibility="collapsed",
    )
    # It is hidden while empty, and not left out, since only a drawn widget keeps the URL in step.
    with st.container(
        horizontal=True, vertical_alignment="center", width="content", gap="xsmall", key="range-end"
    ):
        st.html('<span class="tc-note">and before</span>', width="content")
        until = st.text_input(
            "Before",
            placeholder=" ",
            key="until",
            bind="query-params",
            label_visibility="collapsed",
            width=108,
        )
    with st.popover("Dates", type="tertiary"):
        st.date_input("The first and the last day", [], key="dates", on_change=_use_dates)
    since = None if since == _ALL_TIME else since
    return filters.parse_range(since, until.strip(), viewer_zone(), _OPTIONS)


def _use_dates() -> None:
    days: Sequence[date] = st.session_state["dates"]
    if len(days) == 2:
        st.session_state.update(since=str(days[0]), until=str(days[1] + timedelta(days=1)))


def _name_filter(connection: Connection, name: str) -> str | None:
    """The rarer filters take no room until a link sets one."""
    if name not in _PLACEHOLDERS and not st.query_params.get(name):
        return None
    return st.selectbox(
        name.capitalize(),
        with_url_value(name, filters.choices(connection, name)),
        index=None,
        placeholder=_PLACEHOLDERS.get(name),
        key=name,
        bind="query-params",
        label_visibility="collapsed",
        width=_WIDTH,
    )


def link(path: str, *groups: tuple[str, str], **changes: str | None) -> str:
    """To a page with the present filters, narrowed to some groups, such as ("model", "gpt-5")."""
    given = {name: st.session_state.get(name) for name in PARAMETERS}
    if given["since"] == _ALL_TIME:
        del given["since"]
    for name, value in groups:
        if name.startswith(TAG):
            tag = format_tag(name.removeprefix(TAG), value)
            given["tag"] = list(dict.fromkeys([*(given["tag"] or ()), tag]))
        else:
            given[filter_of(name)] = value
    query = {name: value for name, value in (given | changes).items() if value}
    return f"./{path}?{urlencode(query, doseq=True)}"
