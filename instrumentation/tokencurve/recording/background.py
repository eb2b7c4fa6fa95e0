"""Background calls, which keep running after their request and report usage to a later poll.

The collector keeps the first span that it gets for a call. So no span is sent until the usage is
known, or until this process stops waiting for it.
"""

import os
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2s

from tokencurve.core import attributes, clock
from tokencurve.core.guard import guard
from tokencurve.core.prompt import utf8
from tokencurve.formats.json_values import Json, mapping, parse_event, text
from tokencurve.formats.reply import Reply
from tokencurve.recording.calls import Call, open_calls

# Each pending call holds about 2 KB. No provider lets one run for a day.
_REMEMBERED_CALLS = 10_000
_MAX_PENDING_NS = 24 * 3600 * 10**9


class BackgroundCall(Call):
    """The request that starts a background call. It stays pending until a reply is final."""

    _unfinished_event = b""

    def on_chunk(self, chunk: bytes = b"") -> bool:
        """An app may poll while this stream is open, so the id is read from its first event."""
        super().on_chunk()
        self._unfinished_event += chunk.replace(b"\r", b"")
        *events, self._unfinished_event = self._unfinished_event.split(b"\n\n")
        with guard:
            for event in events:
                for opening in parse_event(event):
                    started = mapping(opening.get("response") or opening.get("interaction"))
                    if response_id := text(started.get("id")):
                        self._add_to_pending(response_id)
                    self._unfinished_event = b""
                    return False
        return True

    def end(self, read: Callable[[], Reply] = Reply, error: BaseException | None = None) -> None:
        if self.has_ended:
            return
        reply = self.read_safely(read)
        if not (reply.response_id and reply.is_running):
            self.end_with(reply, error)
        elif self.is_shutting_down:
            self.stop_waiting(reply.response_id)
        else:  # it keeps running, even if its stream broke
            self._add_to_pending(reply.response_id)
            open_calls[self] = lambda: self.stop_waiting(reply.response_id)

    def _add_to_pending(self, response_id: str) -> None:
        _pending[response_id] = self
        self._prompt = None  # too large to keep for thousands of calls
        with suppress(KeyError, RuntimeError, StopIteration):  # another thread got there first
            while True:
                oldest_id, oldest = next(iter(_pending.items()))
                is_stale = clock.now_ns() - oldest._started_ns > _MAX_PENDING_NS
                if not is_stale and len(_pending) <= _REMEMBERED_CALLS:
                    break
                oldest.stop_waiting(oldest_id)

    def stop_waiting(self, response_id: str | None) -> None:
        """End with unknown usage. The span's id is random, so a later poll's is no duplicate."""
        _pending.pop(response_id or "", None)
        self._attributes[attributes.BACKGROUND] = True
        Call.end(self, lambda: Reply(response_id=response_id))

    def end_with(self, reply: Reply, error: BaseException | None = None) -> None:
        if reply.response_id:
            _pending.pop(reply.response_id, None)
            _counted[reply.response_id] = None
            if len(_counted) > _REMEMBERED_CALLS:
                _counted.popitem(last=False)
            if reply.created_seconds and not self.has_ended:
                self._derive_ids(reply.response_id, reply.created_seconds, reply.completed_seconds)
        self._attributes[attributes.BACKGROUND] = True
        Call.end(self, lambda: reply, error)

    def _derive_ids(self, response_id: str, created: int, completed: int | None) -> None:
        """Every process derives the same start and ids from a reply, so it is stored once."""
        self._ids = blake2s(utf8(response_id), digest_size=24).digest()
        # The end of that second, so that it still follows a call made just before it.
        self._started_ns = (created + 1) * 10**9 - 1000
        self._ended_ns = completed and completed * 10**9
        self._first_chunk_ns = None


class Poll(BackgroundCall):
    """A request that fetches an earlier response. It ends the pending call of that response.

    It emits a span of its own only for a response that another process started.
    """

    def on_chunk(self, chunk: bytes = b"") -> bool:
        return False

    def end(self, read: Callable[[], Reply] = Reply, error: BaseException | None = None) -> None:
        open_calls.pop(self, None)
        reply = self.read_safely(read)
        if not reply.response_id or reply.is_running:
            return
        if (call := _pending.get(reply.response_id)) and not call.has_ended:
            call.is_shutting_down = self.is_shutting_down
            call.end_with(reply)
        elif reply.created_seconds and reply.response_id not in _counted:
            self.end_with(reply)


def call_class(body: Json, *, is_poll: bool) -> type[Call]:
    if is_poll:
        return Poll
    return BackgroundCall if body.get("background") is True else Call


_pending: OrderedDict[str, BackgroundCall] = OrderedDict()
_counted: OrderedDict[str, None] = OrderedDict()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pending.clear)  # they are the parent's to end
