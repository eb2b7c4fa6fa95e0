"""Reads an httpx response over the app's shoulder, and ends the call when the app is done."""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from typing import Any

from tokencurve._bodies import AwsEventStream, Body, EventStream, UsageChunkFilter
from tokencurve._call import Call, Reader, open_calls

_TAPPED = ("iter_bytes", "aiter_bytes", "close", "aclose")
_STREAMS = (EventStream, AwsEventStream)


def watch(call: Call, response: Any, read: Reader, *, hide_usage_chunk: bool = False) -> None:
    content_type = response.headers.get("content-type", "")
    body = Body()
    if "event-stream" in content_type:
        body = EventStream()
    elif "vnd.amazon.eventstream" in content_type:
        body = AwsEventStream()
    hide = UsageChunkFilter() if hide_usage_chunk and isinstance(body, EventStream) else None

    def finish(error: BaseException | None = None) -> None:
        call.end(lambda: read(body.documents()), error)

    if response.is_stream_consumed and response.is_closed:
        body.add(response.content)
        finish()
        if hide is None:
            return
    else:
        open_calls[call] = finish
    _Tap(call, response, body, hide, finish)


class _Tap:
    """Shadows four methods on the one response object, so its type and its peers stay as is."""

    def __init__(
        self,
        call: Call,
        response: Any,
        body: Body,
        hide: UsageChunkFilter | None,
        finish: Callable[..., None],
    ) -> None:
        self._call, self._response, self._body, self._hide = call, response, body, hide
        self._end_call = finish
        self._original = {name: getattr(response, name) for name in _TAPPED}
        # httpx closes a response before it hands over the last decoded bytes.
        self._reading = False
        self._when_abandoned = weakref.finalize(response, finish)
        vars(response).update({name: getattr(self, name) for name in _TAPPED})

    def _finish(self, error: BaseException | None = None) -> None:
        self._end_call(None if isinstance(error, GeneratorExit) else error)
        self._when_abandoned.detach()
        for name in _TAPPED:
            vars(self._response).pop(name, None)

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        add, hide, first = self._body.add, self._hide, isinstance(self._body, _STREAMS)
        try:
            self._reading = True
            for chunk in self._original["iter_bytes"](*args, **kwargs):
                self._reading = False
                if first:
                    first = False
                    self._call.saw_chunk()
                add(chunk)
                if not hide or (chunk := hide(chunk)):
                    yield chunk
                self._reading = True
        except BaseException as error:
            self._finish(error)
            raise
        self._finish()
        if hide and hide.held:
            yield hide.held

    async def aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        add, hide, first = self._body.add, self._hide, isinstance(self._body, _STREAMS)
        try:
            self._reading = True
            async with aclosing(self._original["aiter_bytes"](*args, **kwargs)) as chunks:
                async for chunk in chunks:
                    self._reading = False
                    if first:
                        first = False
                        self._call.saw_chunk()
                    add(chunk)
                    if not hide or (chunk := hide(chunk)):
                        yield chunk
                    self._reading = True
        except BaseException as error:
            self._finish(error)
            raise
        self._finish()
        if hide and hide.held:
            yield hide.held

    def close(self) -> None:
        if not self._reading:
            self._finish()
        self._original["close"]()

    async def aclose(self) -> None:
        if not self._reading:
            self._finish()
        await self._original["aclose"]()
