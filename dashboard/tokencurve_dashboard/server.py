"""Serves the pages with uvicorn, behind our own checks.

Streamlit's own server listens on every interface, and looks up this machine's public address
when a foreign page opens a WebSocket.
"""

from pathlib import Path
from typing import NamedTuple

import plotly
import streamlit as st
from plotly.offline import get_plotlyjs
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tokencurve_collector.errors import UserError
from tokencurve_collector.reports.common.data_source import DataSource
from tokencurve_collector.server import settings
from tokencurve_collector.server.access import AuthMiddleware, Password
from tokencurve_collector.server.network import listen, local_url, serve
from tokencurve_collector.server.processes import DashboardOptions
from tokencurve_dashboard.refresh_guard import DropStaleTicks

APP_FOLDER = Path(__file__).with_name("app")
PLOTLY_PATH = f"/plotly-{plotly.__version__}.js"
# Streamlit's own route. It needs no password, so that a container's health check can ask it.
_HEALTH_PATH = "/_stcore/health"


class Site(NamedTuple):
    source: DataSource
    collector_url: str
    simulated: bool


site: Site


def current_settings() -> settings.Settings | None:
    """Read afresh, since the collector picks up changed budgets. None while they are faulty."""
    try:
        return settings.load(home=site.source.config.home)
    except UserError:
        return None


def _plotly_script(_: Request) -> Response:
    """The copy in Plotly's own wheel, so that the browser asks no other host for it."""
    headers = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(get_plotlyjs(), media_type="text/javascript", headers=headers)


def create_app() -> st.App:
    """Must come before any other use of Streamlit.

    Streamlit reads its options once. Only after this call does it know of app/.streamlit, whose
    config.toml sets the theme and turns off usage statistics.
    """
    app = st.App(APP_FOLDER / "streamlit_app.py", routes=[Route(PLOTLY_PATH, _plotly_script)])
    # Reading the options also sets uvicorn's log level, so it has to happen before we set ours.
    st.get_option("logger.level")
    return app


def run(options: DashboardOptions) -> None:
    global site
    source = DataSource.with_config_json(options.database_url, options.catalog_json)
    site = Site(source, options.collector_url, options.simulated)
    app = create_app()
    password = Password(options.password) if options.password else None
    listener = listen(options.host, options.port, "--dashboard-port")
    print(f"Dashboard  {local_url(options.host, options.port)}", flush=True)
    serve(AuthMiddleware(DropStaleTicks(app), password, open_path=_HEALTH_PATH), listener)
