"""Posts alerts to one webhook. Each has a thread, so a slow one delays nothing else."""

import logging
from hashlib import blake2s

from tokencurve.locations import is_loopback_url
from tokencurve_collector.alerts import message, outbox
from tokencurve_collector.alerts.rules import Alert
from tokencurve_collector.store.database import Database

_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)


class Webhook:
    def __init__(self, url: str, number: int, database: Database, dashboard_url: str) -> None:
        self.key = int.from_bytes(blake2s(url.encode(), digest_size=8).digest(), signed=True)
        self._url, self._number = url, number
        self._database, self._dashboard_url = database, dashboard_url

    def deliver_next(self) -> bool:
        """Try the longest-due alert. False if none is due."""
        if not (claimed := outbox.claim(self._database, self.key)):
            return False
        alert, attempt = claimed
        failure = self._post(alert)
        if failure and attempt == 1:
            logger.warning("Alert target %d failed (%s); retrying.", self._number, failure)
        outbox.settle(self._database, alert, self.key, attempt, failure)
        return True

    def _post(self, alert: Alert) -> str | None:
        """Returns what went wrong, in words that cannot hold the URL."""
        import httpx2  # most collectors never send an alert

        link = self._dashboard_url + message.page_path(alert.service, alert.session_id)
        try:
            with httpx2.stream(
                "POST",
                self._url,
                json=message.figures(alert) | {"link": link},
                timeout=_TIMEOUT_SECONDS,
                trust_env=not is_loopback_url(self._url),
            ) as response:
                return None if response.is_success else f"HTTP {response.status_code}"
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            return type(error).__name__
