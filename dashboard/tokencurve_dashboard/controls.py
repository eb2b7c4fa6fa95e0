"""Widgets whose values live in the URL, so that a link brings back the same view."""

from collections.abc import Sequence
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import streamlit as st

from tokencurve_dashboard import url_parameters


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


def known_choice(parameter: str, label: str, choices: Sequence[str], width: int = 200) -> str:
    """One of `choices`, or what the URL gives, which the page has checked."""
    choices = with_url_value(parameter, choices)
    return st.selectbox(label, choices, key=parameter, bind="query-params", width=width)


def choice_or_text(
    parameter: str, label: str, choices: Sequence[str], width: int = 200
) -> str | None:
    """One of `choices`, or whatever the viewer types."""
    return st.selectbox(
        label,
        with_url_value(parameter, choices),
        key=parameter,
        bind="query-params",
        accept_new_options=True,
        width=width,
    )


def with_url_value(parameter: str, choices: Sequence[str]) -> list[str]:
    """Streamlit would drop a value that is not among the choices, and show something else."""
    return list(dict.fromkeys([*choices, *filter(None, st.query_params.get_all(parameter))]))


def viewer_zone() -> tzinfo:
    try:
        return ZoneInfo(st.context.timezone or "UTC")
    except (ZoneInfoNotFoundError, ValueError):
        return UTC
