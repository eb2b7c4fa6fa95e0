"""Widgets whose values live in the URL, so that a link brings back the same view."""

from collections.abc import Sequence
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import streamlit as st

from tokencurve_collector.errors import UserError
from tokencurve_collector.model.filters import Filters, Name
from tokencurve_collector.reports.common import filters
from tokencurve_collector.reports.common.data_source import Connection
from tokencurve_dashboard import url_parameters

_ALL_TIME = "All time"
_RANGES = ("1h", "24h", "7d", "30d", _ALL_TIME)
_FILTER_WIDTH = 136


def _since_us(since: str) -> int | None:
    return None if since == _ALL_TIME else filters.parse_time(since, "the URL parameter 'since'")


def _check_since(name: str, value: str) -> None:
    try:
        _since_us(value)
    except UserError as error:
        raise url_parameters.BadParameterError(name, str(error)) from None


FILTER_PARAMETERS: dict[str, url_parameters.Check] = {
    "since": _check_since,
    "service": url_parameters.any_text,
    "model": url_parameters.any_text,
    "strategy": url_parameters.any_text,
    "tag": url_parameters.any_text,  # it can also be typed, so `filter_bar` checks it
}


def filter_bar(connection: Connection) -> Filters:
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        since = st.segmented_control(
            "Time range",
            _with_url_value("since", _RANGES),
            default=_ALL_TIME,
            required=True,
            key="since",
            bind="query-params",
            label_visibility="collapsed",
        )
        service = _name_filter(connection, "service", "All services")
        model = _name_filter(connection, "model", "All models")
        strategy = _name_filter(connection, "strategy", "All strategies")
        tag = st.text_input(
            "Tag",
            placeholder="Tag, as user=u7",
            key="tag",
            bind="query-params",
            label_visibility="collapsed",
            width=_FILTER_WIDTH,
        )
    return Filters(
        since_us=_since_us(since),
        service=service,
        model=model,
        strategy=strategy,
        tags=filters.parse_tags([tag] if tag.strip() else []),
    )


def _name_filter(connection: Connection, name: Name, placeholder: str) -> str | None:
    return st.selectbox(
        name.capitalize(),
        _with_url_value(name, filters.choices(connection, name)),
        index=None,
        placeholder=placeholder,
        key=name,
        bind="query-params",
        label_visibility="collapsed",
        width=_FILTER_WIDTH,
    )


def choice(parameter: str, label: str, choices: Sequence[str], width: int = 200) -> str | None:
    """One of `choices`, the first by default. With none, nothing is drawn."""
    url_parameters.check_choice(parameter, choices)
    if not choices:
        return None
    if st.query_params.get(parameter, choices[0]) not in choices:
        # Another control has changed the choices. Streamlit would go back to the first, but leave
        # the old one in the URL, where a reload would find it.
        st.session_state[parameter] = choices[0]
    return st.selectbox(label, choices, key=parameter, bind="query-params", width=width)


def choice_or_text(
    parameter: str, label: str, choices: Sequence[str], width: int = 200
) -> str | None:
    """One of `choices`, or whatever the viewer types."""
    return st.selectbox(
        label,
        _with_url_value(parameter, choices),
        key=parameter,
        bind="query-params",
        accept_new_options=True,
        width=width,
    )


def _with_url_value(parameter: str, choices: Sequence[str]) -> list[str]:
    """Streamlit would drop a value that is not among the choices, and show something else."""
    value = st.query_params.get(parameter)
    return [*choices, value] if value and value not in choices else list(choices)


def viewer_zone() -> tzinfo:
    try:
        return ZoneInfo(st.context.timezone or "UTC")
    except (ZoneInfoNotFoundError, ValueError):
        return UTC
