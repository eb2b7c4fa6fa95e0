"""Puts the collector together: receivers, the writer, the spool, alerts and retention."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from starlette.applications import Starlette

from tokencurve.locations import CONFIG_NAME
from tokencurve.spool import ABANDONED_SECONDS, Spool
from tokencurve_collector import settings as configuration
from tokencurve_collector.alerts import message, targets, trends
from tokencurve_collector.alerts.delivery import Courier
from tokencurve_collector.alerts.rules import DAY_US, FRESH_US, Alert
from tokencurve_collector.calls import Call, Outcome
from tokencurve_collector.chores import STOP_WAIT_SECONDS, Chore
from tokencurve_collector.errors import UserError
from tokencurve_collector.receive import http, spool
from tokencurve_collector.receive.ingest import Ingest
from tokencurve_collector.settings import Settings
from tokencurve_collector.store import upkeep
from tokencurve_collector.store.database import Database
from tokencurve_collector.store.writer import Writer

_TREND_SECONDS = 2.0
_RETENTION_SECONDS = 600.0
_LOGGED_ALERTS = 20

logger = logging.getLogger(__name__)


class _Store:
    """The writer, and all that follows from what it stores."""

    def __init__(self, settings: Settings, database: Database, stack: ExitStack) -> None:
        self._settings, self._database = settings, database
        self._writer = Writer(database, settings, settings.alerts)
        self._config_stamp = self._stamp()
        self._has_live_calls = False

        def start(chore: Chore) -> Chore:
            return stack.enter_context(closing(chore))

        found = targets.from_urls(settings.alert_urls)
        self._target_keys = [target.key for target in found]
        self._couriers = [
            start(Chore(Courier(target, database, settings.link_base).deliver_next))
            for target in found
        ]
        start(Chore(self._check_trends, _TREND_SECONDS))
        if settings.retention_days:
            start(Chore(self._prune, _RETENTION_SECONDS))

    def __call__(self, calls: list[Call], outcomes: Sequence[Outcome]) -> int:
        self._follow_config()
        written = self._writer.write(calls, outcomes, alert_targets=self._target_keys)
        fresh_us = time.time_ns() // 1000 - FRESH_US
        if any(call.end_us > fresh_us for call in reversed(calls)):
            self._has_live_calls = True
        self._announce(written.alerts)
        return written.refused_before_us

    def _announce(self, raised: list[Alert]) -> None:
        for alert in raised[:_LOGGED_ALERTS]:
            logger.warning("Alert: %s", message.sentence(alert))
        if len(raised) > _LOGGED_ALERTS:
            logger.warning("%d more alerts: see the dashboard.", len(raised) - _LOGGED_ALERTS)
        for courier in self._couriers if raised else ():
            courier.wake()

    def _check_trends(self) -> None:
        if self._has_live_calls:
            self._has_live_calls = False
            self._announce(trends.check(self._database, self._writer.thresholds, self._target_keys))

    def _prune(self) -> None:
        today_us = time.time_ns() // 1000 // DAY_US * DAY_US
        before_us = today_us - (self._settings.retention_days or 0) * DAY_US
        upkeep.prune(self._database, self._writer.policy, before_us)

    def _follow_config(self) -> None:
        """Or after `reprice`, new calls would still get the old prices."""
        if (stamp := self._stamp()) == self._config_stamp:
            return
        self._config_stamp = stamp
        try:
            changed = configuration.load(home=self._settings.home)
            self._writer.configure(changed, changed.alerts)
        except UserError as error:
            logger.error("%s The earlier settings stay in force.", error)

    def _stamp(self) -> tuple[int, int] | None:
        with suppress(OSError):
            found = (self._settings.home / CONFIG_NAME).stat()
            return found.st_mtime_ns, found.st_size
        return None


@contextmanager
def running(settings: Settings, port: int) -> Iterator[Starlette]:
    """Start everything but the HTTP server, and give the app for it to serve on `port`."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(settings.database)))
        database.migrate()
        ingest = stack.enter_context(closing(Ingest(_Store(settings, database, stack))))
        token = settings.token.get_secret_value() if settings.token else None
        if settings.grpc_port:
            from tokencurve_collector.receive import grpc  # most setups never need it

            server = grpc.start_server(ingest, token, settings.host, settings.grpc_port)
            stack.callback(lambda: server.stop(STOP_WAIT_SECONDS).wait())

        ours = Spool.for_endpoint(settings.home, f"http://127.0.0.1:{port}")
        ages = iter([0.0])  # at start, all of it; later, only what no running app will send
        pickup = Chore(lambda: spool.collect(ours, ingest, next(ages, ABANDONED_SECONDS)))
        stack.callback(pickup.close)

        def render_metrics() -> bytes:
            from tokencurve_collector import metrics

            return metrics.render(database, ingest)

        yield http.create_app(ingest, token, render_metrics)
