"""Puts the collector together: receivers, the writer, the spool, alerts and retention."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from starlette.applications import Starlette

from tokencurve.core import price_list
from tokencurve.core.shared_settings import CONFIG_NAME, file_stamp
from tokencurve.export.spool import ABANDONED_SECONDS, Spool
from tokencurve_collector.alerts import message, targets, trends
from tokencurve_collector.alerts.rules import is_fresh
from tokencurve_collector.alerts.sender import AlertSender
from tokencurve_collector.errors import UserError
from tokencurve_collector.ingest import maintenance
from tokencurve_collector.ingest.queue import IngestQueue
from tokencurve_collector.ingest.uncounted import UncountedWriter
from tokencurve_collector.ingest.writer import Writer
from tokencurve_collector.model.alert import Alert
from tokencurve_collector.model.call import Call, Outcome
from tokencurve_collector.model.periods import DAY_US
from tokencurve_collector.model.uncounted import Uncounted
from tokencurve_collector.server import http, price_updates, spool_pickup
from tokencurve_collector.server import settings as configuration
from tokencurve_collector.server.periodic import STOP_WAIT_SECONDS, PeriodicTask
from tokencurve_collector.server.settings import Settings
from tokencurve_collector.store.database import Database

_TREND_SECONDS = 2.0
_RETENTION_SECONDS = 600.0
_PRICE_CHECK_SECONDS = 60.0
_LOGGED_ALERTS = 20

logger = logging.getLogger(__name__)


class _LiveWriter:
    """Stores live calls, and runs the tasks that follow: alerts, retention and config changes."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._started_with, self._database = settings, database
        self._writer = Writer(database)
        self._uncounted = UncountedWriter(database)
        self._senders: dict[int, PeriodicTask] = {}
        self._trends = trends.Schedule(database)
        self._configuring = threading.Lock()
        self._loaded_stamps = self._file_stamps()
        self._configure(settings)
        self._price_schedule = price_updates.Schedule()
        self._tasks = [
            PeriodicTask(self._update_prices, _PRICE_CHECK_SECONDS),
            PeriodicTask(self._check_trends, _TREND_SECONDS),
            PeriodicTask(self._prune, _RETENTION_SECONDS),
        ]

    def close(self) -> None:
        for task in (*self._tasks, *self._senders.values()):
            task.close()

    def __call__(
        self, calls: list[Call], outcomes: Sequence[Outcome], uncounted: Sequence[Uncounted]
    ) -> int:
        self._reload_config()
        self._uncounted.write(uncounted)
        if not (calls or outcomes):
            return 0
        written = self._writer.write(calls, outcomes, alert_targets=self._senders)
        now_us = time.time_ns() // 1000
        if any(is_fresh(call, now_us) for call in reversed(calls)):
            self._trends.on_live_calls()
        self._announce(written.alerts)
        return written.refused_before_us

    def _announce(self, raised: list[Alert]) -> None:
        for alert in raised[:_LOGGED_ALERTS]:
            logger.warning("Alert: %s", message.sentence(alert))
        if len(raised) > _LOGGED_ALERTS:
            logger.warning("%d more alerts: see the dashboard.", len(raised) - _LOGGED_ALERTS)
        for sender in self._senders.values() if raised else ():
            sender.wake()

    def _check_trends(self) -> bool:
        raised = self._trends.check_next(self._writer.thresholds, self._senders)
        self._announce(raised or [])
        return raised is not None

    def _prune(self) -> None:
        if self._reload_config() and (days := self._settings.retention_days):
            today_us = time.time_ns() // 1000 // DAY_US * DAY_US
            before_us, tags = today_us - days * DAY_US, self._settings.prune_tags
            maintenance.prune(self._database, self._writer.policy, before_us, tags=tags)

    def _update_prices(self) -> None:
        if self._reload_config():
            self._price_schedule.update_if_due(self._settings)

    def _configure(self, settings: Settings) -> None:
        self._settings = settings
        self._writer.configure(settings, settings.alerts)
        self._is_current = True
        earlier = dict(self._senders)
        senders: dict[int, PeriodicTask] = {}
        for target in targets.from_urls(settings.alert_urls):
            sender = AlertSender(target, self._database, self._started_with.link_base)
            running = earlier.pop(target.key, None)
            senders[target.key] = running or PeriodicTask(sender.deliver_next)
        self._senders = senders
        for task in earlier.values():
            task.close()
        self._uncounted.ignore(settings.ignore_uncounted)

    def _reload_config(self) -> bool:
        """Applies changed prices, limits, alerts and retention. False while the file is faulty."""
        with self._configuring:
            if (stamps := self._file_stamps()) != self._loaded_stamps:
                self._loaded_stamps, self._is_current = stamps, False
                try:
                    self._configure(configuration.load(home=self._started_with.home))
                except UserError as error:
                    logger.error("%s The earlier settings stay in force.", error)
            return self._is_current

    def _file_stamps(self) -> object:
        """Changes whenever config.toml or the saved price list does."""
        home = self._started_with.home
        return file_stamp(home / CONFIG_NAME), file_stamp(home / price_list.FILE_NAME)


@contextmanager
def running(settings: Settings, port: int) -> Iterator[Starlette]:
    """Start everything but the HTTP server, and give the app for it to serve on `port`."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(settings.database)))
        database.migrate()
        store = stack.enter_context(closing(_LiveWriter(settings, database)))
        ingest = stack.enter_context(closing(IngestQueue(store)))
        token = settings.token.get_secret_value() if settings.token else None
        if settings.grpc_port:
            from tokencurve_collector.server import grpc

            server = grpc.start_server(ingest, token, settings.host, settings.grpc_port)
            stack.callback(lambda: server.stop(STOP_WAIT_SECONDS).wait())

        ours = Spool.for_endpoint(settings.home, f"http://127.0.0.1:{port}")
        ages = iter([0.0])  # at start, all of it; later, only what no running app will send
        pickup = PeriodicTask(
            lambda: spool_pickup.collect(ours, ingest, next(ages, ABANDONED_SECONDS))
        )
        stack.callback(pickup.close)

        def render_metrics() -> bytes:
            from tokencurve_collector.server import metrics

            return metrics.render(database, ingest)

        yield http.create_app(ingest, token, render_metrics)
