"""Traffic that was seen, and that the totals leave out."""

from enum import StrEnum
from typing import NamedTuple

from tokencurve.core import attributes
from tokencurve_collector.model.keys import stable_key

# Long enough that a weekly job's finding lasts from one run to the next.
STALE_US = 8 * 24 * 3600 * 10**6


class Reason(StrEnum):
    # The app reports these two, with the name of the API or the endpoint.
    API = attributes.UNCOUNTED_API
    ENDPOINT = attributes.UNCOUNTED_ENDPOINT
    # The collector notices these, and names the sender's instrumentation scope.
    REFUSED = "refused"  # a span with a bad value
    UNREADABLE = "unreadable"  # spans that look like model calls
    LOGS = "logs"  # logs that look like model calls
    NO_CALLS = "no_calls"  # any other spans or logs


class Uncounted(NamedTuple):
    service: str
    kind: Reason
    name: str
    last_us: int

    @property
    def key(self) -> int:
        return stable_key(self.service, self.kind, self.name)
