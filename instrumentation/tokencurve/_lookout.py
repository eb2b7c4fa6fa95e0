"""Tells the app itself that a conversation is running out of room, with no collector needed."""

import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from tokencurve import attributes, headroom, limits
from tokencurve._guard import logger
from tokencurve.fingerprint import TAIL_MESSAGES, Fingerprint
from tokencurve.headroom import Headroom
from tokencurve.models import find_listing

_REMEMBERED_THREADS = 10_000

# The callback may call a model to summarise, which must not call it again.
_telling: ContextVar[bool] = ContextVar("tokencurve.telling", default=False)


class Lookout:
    def __init__(self, callback: Callable[[Headroom], object]) -> None:
        self._callback = callback
        self._lock = threading.RLock()  # a collected stream can end a call inside see()
        self._threads: dict[object, tuple[int, float | None]] = {}
        self._learned: dict[object, int] = {}

    def see(self, span: Mapping[str, Any]) -> None:
        """Takes an ended call's attributes."""
        if _telling.get() or span[attributes.OPERATION] == "embeddings":
            return
        model = span.get(attributes.RESPONSE_MODEL) or span.get(attributes.REQUEST_MODEL)
        context = span.get(attributes.CONTEXT_TOKENS) or span.get(attributes.INPUT_TOKENS)
        overflowed = span.get(attributes.ERROR) == attributes.OVERFLOW
        limit = self._limit(span, model, 0 if overflowed else context or 0)
        if overflowed:
            judged = headroom.Judgement(headroom.OVERFLOWED, 0, 0)
        elif context and limit:
            thinking = span.get(attributes.REASONING_TOKENS, 0)
            reply_tokens = max(span.get(attributes.OUTPUT_TOKENS, 0) - thinking, 0)
            judged = headroom.judge(context, reply_tokens, limit, self._growth(span, context))
        else:
            return
        if judged.level != headroom.OK:
            session_id = span.get(attributes.SESSION_ID)
            self._tell(Headroom(judged.level, session_id, model, context, limit, *judged[1:]))

    def _tell(self, low: Headroom) -> None:
        token = _telling.set(True)
        try:
            self._callback(low)
        except Exception:  # raised from here, it would cost the app a reply that it has paid for
            logger.exception("tokencurve: your on_low_headroom callback failed.")
        finally:
            _telling.reset(token)

    def _limit(self, span: Mapping[str, Any], model: str | None, accepted: int) -> int | None:
        if setting := span.get(attributes.CONTEXT_LIMIT):
            return int(setting)
        provider, host = span[attributes.PROVIDER], span.get(attributes.HOST)
        requested = span.get(attributes.REQUEST_MODEL)
        endpoint = (host, span.get(attributes.PORT), requested)
        if named := span.get(attributes.REFUSAL_LIMIT):
            self._learned[endpoint] = named
        elif accepted > self._learned.get(endpoint, accepted):
            self._learned.pop(endpoint, None)
        listing = find_listing(provider, host, model) or find_listing(provider, host, requested)
        limit = limits.listed(provider, model, listing).limit(
            learned=self._learned.get(endpoint),
            window=span.get(attributes.CONTEXT_WINDOW),
            max_output_tokens=span.get(attributes.MAX_OUTPUT_TOKENS),
            accepted_tokens=accepted,
        )
        return limit.tokens if limit else None

    def _growth(self, span: Mapping[str, Any], context: int) -> float | None:
        """A thread keeps its first message for as long as it grows."""
        session_id = span.get(attributes.SESSION_ID)
        prompt = Fingerprint.unpack(span.get(attributes.FINGERPRINT, b""))
        opening = prompt.opening if prompt and not prompt.server_held else None
        # Outside a session, many conversations may share an opening, so the latest turn is sought.
        if session_id is None and prompt:
            before = [prompt.prefix(prompt.message_count - n) for n in range(1, TAIL_MESSAGES)]
            now = prompt.prefix(prompt.message_count)
        else:
            before, now = [opening], opening
        tools = prompt.tools if prompt else None
        thread = (session_id, span.get(attributes.REQUEST_MODEL), tools)
        with self._lock:
            found = (self._threads.pop((thread, mark), None) for mark in before)
            previous = next(filter(None, found), None)
            growth = headroom.update_growth(previous[1], previous[0], context) if previous else None
            if session_id or now:
                self._threads[thread, now] = (context, growth)
            if len(self._threads) > _REMEMBERED_THREADS:
                del self._threads[next(iter(self._threads))]
        return growth
