"""Gives each call its context limit, and learns limits from overflow errors."""

from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from tokencurve.core.attributes import OVERFLOW
from tokencurve.core.model_limits import FROM_SETTING, LONG_WINDOW_BETA_ENDED_US
from tokencurve.core.pricing.model_entries import Entry
from tokencurve.core.shared_settings import is_loopback
from tokencurve_collector.model.call import Call
from tokencurve_collector.model.keys import stable_key
from tokencurve_collector.model.series import Series

FROM_CONFIG = "config"

_SINCE = attrgetter("since_us")


class LearnedLimit(NamedTuple):
    """A row of the limits table: an endpoint's limit for the calls that start after a moment."""

    endpoint_key: int
    since_us: int
    tokens: int | None  # None once a longer prompt has got through


class Limits:
    def __init__(self, stored: Iterable[LearnedLimit] = ()) -> None:
        self._by_endpoint: dict[int, list[LearnedLimit]] = defaultdict(list)
        for learned in sorted(stored, key=_SINCE):
            self._by_endpoint[learned.endpoint_key].append(learned)

    def learn(self, calls: Iterable[Call]) -> list[LearnedLimit]:
        """Note the limits that these calls name or disprove, and return the rows to store."""
        new = {}
        for call in calls:
            if not (call.refusal_limit or self._by_endpoint):
                continue
            known = self._learned_before(call)
            names_another = call.refusal_limit not in (None, known)
            if names_another or (known and _accepted_tokens(call) > known):
                key = _endpoint_key(call.series)
                learned = LearnedLimit(key, since_us=call.start_us, tokens=call.refusal_limit)
                insort(self._by_endpoint[key], learned, key=_SINCE)
                new[key, call.start_us] = learned
        return list(new.values())

    def apply(self, call: Call, entry: Entry) -> None:
        """Set the call's `context_limit` and `limit_source`."""
        # An embedding request holds many inputs, each with the whole limit to itself.
        if call.limit_source == FROM_SETTING or call.series.operation == "embeddings":
            return
        if entry.configured_limit:
            call.context_limit, call.limit_source = entry.configured_limit, FROM_CONFIG
            return
        learned = call.refusal_limit or (self._learned_before(call) if self._by_endpoint else None)
        call.context_limit, call.limit_source = entry.listed_limit.limit(
            learned=learned,
            max_output_tokens=call.max_output_tokens,
            accepted_tokens=_accepted_tokens(call),
            # Version 0.2.0 set `context_window` whenever the beta was asked for, retired or not.
            used_long_window_beta=call.start_us < LONG_WINDOW_BETA_ENDED_US
            and (bool(call.context_window) or entry.model.asks_for_long_window),
        ) or (None, None)

    def _learned_before(self, call: Call) -> int | None:
        history = self._by_endpoint.get(_endpoint_key(call.series), [])
        earlier = bisect(history, call.start_us, key=_SINCE)
        return history[earlier - 1].tokens if earlier else None


def _accepted_tokens(call: Call) -> int:
    return 0 if call.error == OVERFLOW else call.context_tokens or 0


@lru_cache(maxsize=4096)
def _endpoint_key(series: Series) -> int:
    # Each service has a localhost of its own.
    is_shared = series.host and not is_loopback(series.host)
    place = (None if is_shared else series.service, series.host, series.port)
    return stable_key(*place, series.requested_model)
