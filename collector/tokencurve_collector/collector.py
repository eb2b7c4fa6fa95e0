"""Puts the collector together: receivers, the writer, the spool and alert delivery."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from starlette.applications import Starlette

from tokencurve.spool import ABANDONED_SECONDS, Spool
from tokencurve_collector.alerts import message
from tokencurve_collector.alerts.delivery import Webhook
from tokencurve_collector.calls import Call
from tokencurve_collector.errors import UserError
from tokencurve_collector.receive import http, spool
from tokencurve_collector.receive.ingest import Ingest
from tokencurve_collector.settings import Settings
from tokencurve_collector.store import writer
from tokencurve_collector.store.database import Database

_CHORE_SECONDS = 1.0
_STOP_WAIT_SECONDS = 2.0

logger = logging.getLogger(__name__)


class _Chore:
    """Runs `work` every second, when woken, and again at once while it returns True."""

    def __init__(self, work: Callable[[], bool | None]) -> None:
        self._work = work
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        self._stopped = True
        self.wake()
        self._thread.join(_STOP_WAIT_SECONDS)

    def _run(self) -> None:
        last_fault = None
        while not self._stopped:
            self._woken.clear()
            try:
                if self._work():
                    continue
                last_fault = None
            except Exception as fault:
                if str(fault) != last_fault:
                    logger.error("%s", fault, exc_info=not isinstance(fault, UserError | OSError))
                last_fault = str(fault)
            self._woken.wait(_CHORE_SECONDS)


@contextmanager
def running(settings: Settings, port: int) -> Iterator[Starlette]:
    """Start everything but the HTTP server, and give the app for it to serve on `port`."""
    with ExitStack() as stack:
        database = Database(settings.database)
        stack.callback(database.close)
        database.migrate()

        urls = dict.fromkeys(url.get_secret_value() for url in settings.alerts.notify)
        webhooks = [Webhook(url, n, database, settings.link_base) for n, url in enumerate(urls, 1)]
        couriers = [_Chore(webhook.deliver_next) for webhook in webhooks]
        for courier in couriers:
            stack.callback(courier.close)

        def store(calls: list[Call]) -> None:
            for alert in writer.write(database, calls, [webhook.key for webhook in webhooks]):
                logger.warning("Alert: %s", message.sentence(alert))
                for courier in couriers:
                    courier.wake()

        ingest = Ingest(store)
        stack.callback(ingest.close)
        token = settings.token.get_secret_value() if settings.token else None
        if settings.grpc_port:
            from tokencurve_collector.receive import grpc  # most setups never need it

            server = grpc.start_server(ingest, token, settings.host, settings.grpc_port)
            stack.callback(lambda: server.stop(_STOP_WAIT_SECONDS).wait())

        ours = Spool.for_endpoint(settings.home, f"http://127.0.0.1:{port}")
        ages = iter([0.0])  # at start, all of it; later, only what no running app will send
        pickup = _Chore(lambda: spool.collect(ours, ingest, next(ages, ABANDONED_SECONDS)))
        stack.callback(pickup.close)
        yield http.create_app(ingest, token)
