"""Checks ports and credentials, then starts the collector, the dashboard and the demo."""

import logging
import shutil
import socket
import subprocess
from contextlib import AbstractContextManager, ExitStack, closing, suppress

from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.errors import NoDataYetError, UserError
from tokencurve_collector.server import collector
from tokencurve_collector.server.network import listen, local_url, serve
from tokencurve_collector.server.processes import DashboardOptions, DemoOptions, child
from tokencurve_collector.server.settings import Settings
from tokencurve_collector.store.database import Database

# Entering it starts the process, and leaving it ends the process.
ChildProcess = AbstractContextManager[subprocess.Popen[bytes]]


def run_collector(settings: Settings) -> None:
    _serve(settings, _collector_socket(settings), [])


def run_both(settings: Settings) -> None:
    _check_dashboard(settings)
    listener = _collector_socket(settings)
    if settings.dashboard_port in (settings.port, settings.grpc_port):
        raise UserError("The dashboard needs a port of its own: pass another --dashboard-port.")
    _serve(settings, listener, [_dashboard(settings, simulated=False)])


def run_demo(settings: Settings) -> None:
    settings = settings.for_demo()
    _check_dashboard(settings)
    shutil.rmtree(settings.home, ignore_errors=True)
    # A port that no app knows, so that real calls cannot land among the simulated ones.
    listener = listen("127.0.0.1", 0, "--port")
    traffic = DemoOptions(home=str(settings.home), endpoint=local_url(*listener.getsockname()))
    print("This is a demo: every call is simulated, and none reaches your real data.")
    children = [_dashboard(settings, simulated=True), child("tokencurve_collector.demo", traffic)]
    _serve(settings, listener, children, simulated=True)


def run_dashboard(settings: Settings) -> None:
    _check_dashboard(settings)
    _check_database(settings)
    with suppress(KeyboardInterrupt), _dashboard(settings, simulated=False) as process:
        raise SystemExit(process.wait())


def _serve(
    settings: Settings,
    listener: socket.socket,
    children: list[ChildProcess],
    *,
    simulated: bool = False,
) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("tokencurve_collector").addHandler(handler)
    port = listener.getsockname()[1]
    with listener, collector.running(settings, port) as app, ExitStack() as stack:
        print(f"Data       {Database(settings.database)}", flush=True)
        if not simulated:
            print(f"Collector  {local_url(settings.host, port)}", flush=True)
        for process in children:
            stack.enter_context(process)
        serve(app, listener)


def _collector_socket(settings: Settings) -> socket.socket:
    settings.require_credential("token")
    return listen(settings.host, settings.port, "--port")


def _check_dashboard(settings: Settings) -> None:
    settings.require_credential("dashboard_password")
    listen(settings.host, settings.dashboard_port, "--dashboard-port").close()


def _check_database(settings: Settings) -> None:
    """Raises if the database cannot be read. An empty one will do."""
    database = Database(settings.database)
    with closing(database), suppress(NoDataYetError), database.reading():
        pass


def _dashboard(settings: Settings, *, simulated: bool) -> ChildProcess:
    """The dashboard runs in a process of its own, so that drawing a page never stalls ingest."""
    password = settings.dashboard_password
    options = DashboardOptions(
        host=settings.host,
        port=settings.dashboard_port,
        database_url=settings.database,
        password=password.get_secret_value() if password else None,
        collector_url=settings.endpoint or local_url(settings.host, settings.port),
        simulated=simulated,
        catalog_json=settings.model_dump_json(
            include=set(CatalogConfig.model_fields), by_alias=True
        ),
    )
    return child("tokencurve_dashboard", options)
