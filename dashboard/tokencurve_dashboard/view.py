"""What a page is drawn from: a connection, and the filters that the viewer chose."""

from datetime import UTC, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import streamlit as st

from tokencurve_collector.alerts.message import session_path
from tokencurve_collector.store.database import Connection
from tokencurve_collector.store.queries import spend
from tokencurve_collector.store.queries.filters import Filters, parse_time

_ALL_TIME = "All time"
_RANGES = ("1h", "24h", "7d", "30d", _ALL_TIME)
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
    chosen: dict[str, str | None] = {}
    with st.container(horizontal=True):
        since = st.segmented_control(
            "Time range",
            _RANGES,
            default=_ALL_TIME,
            required=True,
            key="since",
            bind="query-params",
            label_visibility="collapsed",
        )
        for name, placeholder in _NAMES.items():
            options = spend.known_names(connection, name)
            # Streamlit would drop a name that it does not know, and show everything instead.
            if (linked := st.query_params.get(name)) and linked not in options:
                options.append(linked)
            chosen[name] = st.selectbox(
                name.capitalize(),
                options,
                index=None,
                placeholder=placeholder,
                key=name,
                bind="query-params",
                label_visibility="collapsed",
                width=175,
            )
    return Filters(parse_time(None if since == _ALL_TIME else since), None, *chosen.values())  # type: ignore[arg-type]


def viewer_zone() -> tzinfo:
    try:
        return ZoneInfo(st.context.timezone or "UTC")
    except (ZoneInfoNotFoundError, ValueError):
        return UTC


def session_link(service: str, session_id: str) -> str:
    return f".{session_path(service, session_id)}"
