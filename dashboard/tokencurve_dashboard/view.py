"""What a page is drawn from: a connection, and the filters that the viewer chose."""

from datetime import UTC, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import streamlit as st

from tokencurve_collector.alerts.message import session_path
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend
from tokencurve_collector.store.queries.filters import Filters, parse_tags, parse_time

_ALL_TIME = "All time"
_RANGES = ("1h", "24h", "7d", "30d", _ALL_TIME)
_WIDTH = 136
_NAMES: dict[spend.Name, str] = {
    "service": "All services",
    "model": "All models",
    "strategy": "All strategies",
}


class View(NamedTuple):
    connection: Connection
    filters: Filters


def choose_filters(connection: Connection) -> Filters:
    """The filters live in the URL, so they follow the viewer between pages and into links."""
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        since = st.segmented_control(
            "Time range",
            _RANGES,
            default=_ALL_TIME,
            required=True,
            key="since",
            bind="query-params",
            label_visibility="collapsed",
        )
        service, model, strategy = (_name_filter(connection, name) for name in _NAMES)
        tag = st.text_input(
            "Tag",
            placeholder="Tag, as user=u7",
            key="tag",
            bind="query-params",
            label_visibility="collapsed",
            width=_WIDTH,
        )
    since_us = parse_time(None if since == _ALL_TIME else since)
    return Filters(since_us, None, service, model, strategy, parse_tags([tag] * bool(tag.strip())))


def _name_filter(connection: Connection, name: spend.Name) -> str | None:
    return st.selectbox(
        name.capitalize(),
        _with_linked(name, spend.known_names(connection, name)),
        index=None,
        placeholder=_NAMES[name],
        key=name,
        bind="query-params",
        label_visibility="collapsed",
        width=_WIDTH,
    )


def linked_choice(
    key: str, label: str, options: list[str], *, width: int = 200, is_open: bool = False
) -> str | None:
    """A choice that lives in the URL. An open one also takes what the viewer types."""
    return st.selectbox(
        label,
        _with_linked(key, options) if is_open else options,
        key=key,
        bind="query-params",
        accept_new_options=is_open,
        width=width,
    )


def _with_linked(key: str, options: list[str]) -> list[str]:
    """Streamlit would drop a name that it does not know, and silently show something else."""
    linked = st.query_params.get(key)
    return [*options, linked] if linked and linked not in options else options


def viewer_zone() -> tzinfo:
    try:
        return ZoneInfo(st.context.timezone or "UTC")
    except (ZoneInfoNotFoundError, ValueError):
        return UTC


def session_link(service: str, session_id: str) -> str:
    return f".{session_path(service, session_id)}"
