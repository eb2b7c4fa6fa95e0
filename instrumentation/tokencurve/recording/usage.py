"""Adds up each conversation's calls inside the app, for `with session(…) as usage`.

An ended call is only queued. It is priced when the app next reads a figure, so that an app which
reads none never loads the price list, which takes up to a second and 80 MB.
"""

from __future__ import annotations

import io
import os
import pickle
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tokencurve.core import attributes
from tokencurve.core.guard import guard
from tokencurve.core.money import NANO_PER_USD

# All full, they take about 35 MB.
_MAX_CONVERSATIONS = 10_000
_MAX_QUEUED_CALLS = 1000
_MAX_DEFERRED_BYTES = 20_000_000  # about 150,000 calls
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
    def is_partial(self) -> bool:
        """The process forgot this conversation, so the figures leave out its earlier calls."""
        return self._read().is_partial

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
        global _prices_are_wanted
        with _lock:
            _prices_are_wanted = True
            _add_queued(len(_queue))
            totals = self._totals or _recent.get(self._key) or _Totals(self._key)
            if totals.deferred:
                totals.price_deferred(_pricing())
            return totals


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


class _ForgottenIds:
    """A Bloom filter, so that its size is fixed.

    It wrongly holds one id in 7,000 once it has been given 100,000, and one in 80 after a million.
    """

    _BITS = 2**24

    def __init__(self) -> None:
        self._bytes = bytearray()

    def add(self, key: Key) -> None:
        self._bytes = self._bytes or bytearray(self._BITS // 8)
        for index, bit in self._places(key):
            self._bytes[index] |= 1 << bit

    def __contains__(self, key: Key) -> bool:
        if not (self._bytes and isinstance(key, str)):
            return False
        return all(self._bytes[index] >> bit & 1 for index, bit in self._places(key))

    def _places(self, key: Key) -> Iterator[tuple[int, int]]:
        for number in divmod(hash(key), self._BITS):
            yield divmod(number % self._BITS, 8)


class _Totals:
    calls = priced_calls = unpriced_calls = unmeasured_calls = cost_nano = 0
    last: EndedCall | None = None

    def __init__(self, key: Key) -> None:
        self.is_partial = key in _forgotten
        # The calls whose cost is yet to be added. Pickled, they take a fifth of the memory.
        self.deferred = bytearray()
        self._tokens: dict[str, int] = {}

    def add_counts(self, call: EndedCall) -> None:
        self.calls += 1
        self.last = call
        for kind in _TOKEN_KINDS:
            if (count := getattr(call, kind)) is not None:
                self._tokens[kind] = self._tokens.get(kind, 0) + count
        if call.input_tokens is None or call.output_tokens is None:
            self.unmeasured_calls += not attributes.is_refusal(call.error)

    def add_cost(self, call: EndedCall, cost_nano: int | None) -> None:
        if cost_nano is not None:
            self.priced_calls += 1
            self.cost_nano += cost_nano
        elif call.input_tokens is not None or call.output_tokens is not None:
            self.unpriced_calls += 1

    def price_deferred(self, price: Callable[[EndedCall], int | None]) -> None:
        size, pickled = len(self.deferred), io.BytesIO(self.deferred)
        self.deferred.clear()
        while pickled.tell() < size:
            call = EndedCall._make(pickle.load(pickled))
            self.add_cost(call, price(call))

    def tokens(self, kind: str) -> int | None:
        return self._tokens.get(kind) if self.calls else 0


_queue: deque[tuple[tuple[Key, ...], EndedCall]] = deque()
_recent: OrderedDict[Key, _Totals] = OrderedDict()
_held: WeakValueDictionary[Key, Usage] = WeakValueDictionary()  # by the app
_forgotten = _ForgottenIds()
_prices_are_wanted = False  # the app has read a Usage, or has held one through many calls
_deferred_bytes = 0  # kept up only until then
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
    global _prices_are_wanted
    price = None
    while count and _queue:
        count -= 1
        keys, call = _queue.popleft()
        _prices_are_wanted = _prices_are_wanted or any(key in _held for key in keys)
        if _prices_are_wanted and price is None:
            price = _pricing()
        cost_nano = price(call) if price else None
        for key in keys:
            totals = _totals_of(key)
            totals.add_counts(call)
            if price:
                totals.add_cost(call, cost_nano)
            elif isinstance(key, str):  # a block's totals are gone once its Usage is
                _defer_cost(totals, call)


def _defer_cost(totals: _Totals, call: EndedCall) -> None:
    global _deferred_bytes
    if _deferred_bytes < _MAX_DEFERRED_BYTES:
        totals.deferred += (pickled := pickle.dumps(tuple(call)))
        _deferred_bytes += len(pickled)
    else:
        totals.add_cost(call, None)


def _totals_of(key: Key) -> _Totals:
    global _deferred_bytes
    usage = _held.get(key)
    totals = _recent.pop(key, None) or (usage._totals if usage else None) or _Totals(key)
    if usage:
        usage._totals = totals
    if isinstance(key, str):
        _recent[key] = totals
        if len(_recent) > _MAX_CONVERSATIONS:
            oldest_id, oldest = _recent.popitem(last=False)
            _forgotten.add(oldest_id)
            _deferred_bytes -= len(oldest.deferred)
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
