"""Adds up each conversation's calls inside the app, for `with session(…) as usage`.

An ended call is only queued. It is priced when the app next reads a figure, so that an app which
reads none never loads the price list.
"""

from __future__ import annotations

import os
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tokencurve.core import attributes
from tokencurve.core.guard import guard
from tokencurve.core.money import NANO_PER_USD

# Both full, they take about 15 MB.
_MAX_CONVERSATIONS = 10_000
_MAX_QUEUED_CALLS = 10_000
_CALLS_PER_TRIM = 100  # a millisecond or two of one call's time

# A session id, or any other object for a block that has none.
Key = object


class CallUsage(NamedTuple):
    """The figures of one call. None is unknown."""

    model: str | None
    input_tokens: int | None  # includes cache reads and writes
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None  # includes reasoning
    reasoning_tokens: int | None
    cost_usd: float | None
    error: str | None


class Usage:
    """The running totals of a conversation's ended calls in this process.

    A figure is None when there are calls and none of them gave it. `unpriced_calls` and
    `unmeasured_calls` say how many calls the others leave out.
    """

    __slots__ = ("__weakref__", "_key", "_totals")

    def __init__(self, key: Key) -> None:
        self._key = key
        self._totals = _recent.get(key)  # held here too, so that they last as long as this does

    @property
    def calls(self) -> int:
        """Includes those that failed."""
        return self._read().calls

    @property
    def cost_usd(self) -> float | None:
        totals = self._read()
        if not totals.priced_calls and (totals.unpriced_calls or totals.unmeasured_calls):
            return None
        return totals.cost_nano / NANO_PER_USD

    @property
    def unpriced_calls(self) -> int:
        """Calls whose tokens are known, and whose price is not."""
        return self._read().unpriced_calls

    @property
    def unmeasured_calls(self) -> int:
        """Calls that may have been billed, and whose tokens were not all reported."""
        return self._read().unmeasured_calls

    @property
    def input_tokens(self) -> int | None:
        """Includes cache reads and writes."""
        return self._read().tokens("input_tokens")

    @property
    def cache_read_tokens(self) -> int | None:
        return self._read().tokens("cache_read_tokens")

    @property
    def cache_write_tokens(self) -> int | None:
        return self._read().tokens("cache_write_tokens")

    @property
    def output_tokens(self) -> int | None:
        """Includes reasoning."""
        return self._read().tokens("output_tokens")

    @property
    def reasoning_tokens(self) -> int | None:
        return self._read().tokens("reasoning_tokens")

    @property
    def last(self) -> CallUsage | None:
        """The call that ended last. None before the first."""
        if (call := self._read().last) is None:
            return None
        nano = _pricing()(call)
        return CallUsage(
            model=call.model or call.request_model,
            cost_usd=None if nano is None else nano / NANO_PER_USD,
            error=call.error,
            **{kind: getattr(call, kind) for kind in _TOKEN_KINDS},
        )

    def __repr__(self) -> str:
        names = ("calls", "input_tokens", "output_tokens", "cost_usd")
        return f"Usage({', '.join(f'{name}={getattr(self, name)}' for name in names)})"

    def _read(self) -> _Totals:
        global _is_read
        with _lock:
            _is_read = True
            _add_queued(len(_queue))
            return self._totals or _recent.get(self._key) or _Totals()


class EndedCall(NamedTuple):
    """What is kept of a call's span: its counts, and what its price depends on."""

    start_us: int
    provider: str | None
    host: str | None
    model: str | None
    request_model: str | None
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    billed_parts: str | None
    cache_lifetime_seconds: int | None
    service_tier: str | None
    inference_geo: str | None
    provider_cost_usd: float | None
    error: str | None

    @property
    def series(self) -> _ModelNames:
        served = self.model or self.request_model
        return _ModelNames(self.provider, self.host, served, self.request_model)

    @property
    def provider_cost_nano(self) -> int | None:
        usd = self.provider_cost_usd
        return None if usd is None else round(usd * NANO_PER_USD)


class _ModelNames(NamedTuple):
    provider: str | None
    host: str | None
    model: str | None
    request_model: str | None


_TOKEN_KINDS = tuple(name for name in CallUsage._fields if name.endswith("_tokens"))
_ATTRIBUTE_OF_FIELD = {
    "provider": attributes.PROVIDER,
    "host": attributes.HOST,
    "model": attributes.RESPONSE_MODEL,
    "request_model": attributes.REQUEST_MODEL,
    "input_tokens": attributes.INPUT_TOKENS,
    "cache_read_tokens": attributes.CACHE_READ_TOKENS,
    "cache_write_tokens": attributes.CACHE_WRITE_TOKENS,
    "output_tokens": attributes.OUTPUT_TOKENS,
    "reasoning_tokens": attributes.REASONING_TOKENS,
    "billed_parts": attributes.BILLED_PARTS,
    "cache_lifetime_seconds": attributes.CACHE_LIFETIME_SECONDS,
    "service_tier": attributes.SERVICE_TIER,
    "inference_geo": attributes.INFERENCE_GEO,
    "provider_cost_usd": attributes.PROVIDER_COST_USD,
    "error": attributes.ERROR,
}
_ATTRIBUTES = [_ATTRIBUTE_OF_FIELD[name] for name in EndedCall._fields if name != "start_us"]


class _Totals:
    calls = priced_calls = unpriced_calls = unmeasured_calls = cost_nano = 0
    last: EndedCall | None = None

    def __init__(self) -> None:
        self._tokens: dict[str, int] = {}

    def add(self, call: EndedCall, cost_nano: int | None) -> None:
        self.calls += 1
        self.last = call
        for kind in _TOKEN_KINDS:
            if (count := getattr(call, kind)) is not None:
                self._tokens[kind] = self._tokens.get(kind, 0) + count
        if cost_nano is not None:
            self.priced_calls += 1
            self.cost_nano += cost_nano
        elif call.input_tokens is not None or call.output_tokens is not None:
            self.unpriced_calls += 1
        if call.input_tokens is None or call.output_tokens is None:
            self.unmeasured_calls += not attributes.is_refusal(call.error)

    def tokens(self, kind: str) -> int | None:
        return self._tokens.get(kind) if self.calls else 0


_queue: deque[tuple[tuple[Key, ...], EndedCall]] = deque()
_recent: OrderedDict[Key, _Totals] = OrderedDict()
_held: WeakValueDictionary[Key, Usage] = WeakValueDictionary()  # by the app
_is_read = False
_lock = threading.RLock()


def of(key: Key) -> Usage:
    return _held.setdefault(key, Usage(key))


def add_call(span: Mapping[str, Any], started_ns: int, block_keys: tuple[Key, ...]) -> None:
    """Takes an ended call's attributes. It never waits, as the garbage collector can call it."""
    session_id = span.get(attributes.SESSION_ID)
    keys = (session_id, *block_keys) if session_id else block_keys
    if not keys or span[attributes.OPERATION] == attributes.OUTCOME:
        return
    call = EndedCall._make((started_ns // 1000, *map(span.get, _ATTRIBUTES)))
    if span[attributes.OPERATION] == "embeddings" and call.input_tokens is not None:
        call = call._replace(output_tokens=call.output_tokens or 0)
    _queue.append((keys, call))
    if len(_queue) > _MAX_QUEUED_CALLS and _lock.acquire(blocking=False):
        try:
            _add_queued(_CALLS_PER_TRIM)
        finally:
            _lock.release()


def _add_queued(count: int) -> None:
    """Calls stay unpriced only if the app has never read a Usage, and holds none of theirs."""
    price = None
    while count and _queue:
        count -= 1
        keys, call = _queue.popleft()
        is_wanted = _is_read or any(map(_held.__contains__, keys))
        if is_wanted and price is None:
            price = _pricing()
        cost_nano = price(call) if price and is_wanted else None
        for key in keys:
            _totals_of(key).add(call, cost_nano)


def _totals_of(key: Key) -> _Totals:
    usage = _held.get(key)
    totals = _recent.pop(key, None) or (usage._totals if usage else None) or _Totals()
    if usage:
        usage._totals = totals
    if isinstance(key, str):
        _recent[key] = totals
        if len(_recent) > _MAX_CONVERSATIONS:
            _recent.popitem(last=False)
    return totals


def _pricing() -> Callable[[EndedCall], int | None]:
    """A function that gives a call's cost at the prices now in force, and never raises."""
    pricer = None
    with guard:
        from tokencurve.recording.app_prices import current_pricer

        pricer = current_pricer()

    def cost_nano(call: EndedCall) -> int | None:
        with guard:
            if pricer:
                costs, source = pricer.costs(call)
                return costs.total if source else None
        return None

    return cost_nano


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()  # another of the parent's threads may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_lock)
