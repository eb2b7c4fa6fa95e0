"""The list of pages, and what they all have: navigation, filters, errors and live refresh."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import streamlit as st

from tokencurve.core.shared_settings import DEFAULT_PORT
from tokencurve_collector.errors import NoDataYetError, UserError
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports import status, uncounted
from tokencurve_collector.reports.common.data_source import Connection
from tokencurve_dashboard import elements, filter_bar, server, url_parameters
from tokencurve_dashboard.pages import (
    cache,
    headroom,
    overview,
    session,
    sessions,
    spend,
    strategies,
    whatif,
)

_POLL_SECONDS = 0.5
# Sessions stop being live as time passes, so a page is also redrawn this often with no new calls.
_IDLE_REDRAW_SECONDS = 30
_ICON = str(server.APP_FOLDER / "icon.svg")
_STYLE = (server.APP_FOLDER / "style.css").read_text(encoding="utf-8")


class Page(NamedTuple):
    title: str  # in lower case, also its path
    draw: Callable[[Connection, Filters], None]
    # The URL parameters that it takes besides the filters. Any other is an error.
    parameters: Mapping[str, url_parameters.Check] = {}
    has_filters: bool = True
    in_menu: bool = True
    draw_without_data: Callable[[], None] | None = None  # by default, how to send the first call


PAGES = (
    Page("Overview", overview.draw),
    Page("Spend", spend.draw, spend.PARAMETERS),
    Page("Sessions", sessions.draw, sessions.PARAMETERS),
    Page("Cache", cache.draw),
    Page("Headroom", headroom.draw),
    Page("Strategies", strategies.draw, strategies.PARAMETERS),
    Page("What-if", whatif.draw, whatif.PARAMETERS, draw_without_data=whatif.draw_without_data),
    Page("Session", session.draw, session.PARAMETERS, has_filters=False, in_menu=False),
)


def draw() -> None:
    st.set_page_config(page_icon=_ICON, layout="wide")
    st.logo(_ICON)
    began = time.monotonic()
    # Streamlit must be given every page's function before it says which page was chosen.
    draw_body: Callable[[], None]
    menu = [
        st.Page(
            lambda: draw_body(),
            title=page.title,
            url_path=page.title.lower(),
            default=page is PAGES[0],
            visibility="visible" if page.in_menu else "hidden",
        )
        for page in PAGES
    ]
    chosen = st.navigation(menu, position="top")
    page = next(page for page in PAGES if page.title == chosen.title)

    drawn_version = _data_version()  # before the queries, so that no call can arrive unnoticed
    st.html(f"<style>{_STYLE}</style>")
    if server.site.simulated:
        elements.banner("Simulated data. These apps and their provider exist only in this demo.")
    try:
        with _prepared(page) as draw_body:
            chosen.run()
    except url_parameters.BadParameterError as error:
        elements.headline(str(error))
        elements.link("Open this page without it", url_parameters.without(error.name))
    except UserError as error:
        elements.headline(str(error))
    else:
        url_parameters.accept()
    # Under steady traffic, a page waits for as long as it took to draw before it draws again.
    now = time.monotonic()
    st.session_state["next_redraw"] = now + max(now - began, _POLL_SECONDS / 2)
    _redraw_on_change(drawn_version)


@contextmanager
def _prepared(page: Page) -> Iterator[Callable[[], None]]:
    """Checks the URL, opens the database and draws the filters. Gives what draws the rest."""
    filter_parameters = filter_bar.PARAMETERS if page.has_filters else {}
    url_parameters.check(page.title, {**filter_parameters, **page.parameters})
    with suppress(NoDataYetError), server.site.source.connect() as connection:
        if status.activity(connection).stored_calls:
            # Streamlit clears a page's own widgets on leaving it, so the filters are drawn here.
            filters = filter_bar.draw(connection) if page.has_filters else Filters()
            yield partial(page.draw, connection, filters)
            return
    yield page.draw_without_data or _welcome


@st.fragment(run_every=_POLL_SECONDS)
def _redraw_on_change(drawn_version: object) -> None:
    # st.rerun() would overwrite a click that is waiting. Reading the session state gives way to
    # such a click, so it comes last, after the query.
    if _data_version() != drawn_version and time.monotonic() > st.session_state["next_redraw"]:
        st.rerun()


def _data_version() -> object:
    """A value that changes whenever a page could."""
    try:
        with server.site.source.connect() as connection:
            return status.activity(connection), time.time() // _IDLE_REDRAW_SECONDS
    except UserError as error:
        return str(error)


def _welcome() -> None:
    if server.site.simulated:
        elements.headline("Simulating two weeks of traffic…")
        return
    url = server.site.collector_url
    endpoint = "" if url == f"http://127.0.0.1:{DEFAULT_PORT}" else f", endpoint={url!r}"
    elements.headline("Waiting for your app's first call.")
    elements.note(
        "Add these lines to a Python app that calls a model. "
        "This page fills in as soon as a call ends."
    )
    st.code(f"import tokencurve\n\ntokencurve.instrument(service='my-app'{endpoint})")
    elements.note("To look around first, run: tokencurve up --demo")
    with suppress(NoDataYetError), server.site.source.connect() as connection:
        elements.uncounted_cards(uncounted.build(connection, Filters()))
