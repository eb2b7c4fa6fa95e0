"""Serves the pages with uvicorn, behind our own checks.

Streamlit's own server listens on every interface, and looks up this machine's public address
when a foreign page opens a WebSocket.
"""

from pathlib import Path
from typing import NamedTuple

import streamlit as st

from tokencurve_collector.access import Gate, Password
from tokencurve_collector.children import DashboardOptions
from tokencurve_collector.network import listen, local_url, serve
from tokencurve_collector.store.database import Database

APP_FOLDER = Path(__file__).with_name("app")


class Site(NamedTuple):
    database: Database
    collector_url: str
    simulated: bool


site: Site


def run(options: DashboardOptions) -> None:
    global site
    site = Site(Database(options.database_url), options.collector_url, options.simulated)
    app = st.App(APP_FOLDER / "streamlit_app.py")
    st.config.get_config_options(force_reparse=True)  # importing read it before it knew of ours
    password = Password(options.password) if options.password else None
    listener = listen(options.host, options.port, "--dashboard-port")
    print(f"Dashboard  {local_url(options.host, options.port)}", flush=True)
    serve(Gate(app, password, open_path="/_stcore/health"), listener)
