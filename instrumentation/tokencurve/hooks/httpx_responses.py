"""Shows a Reader the bytes that the app reads from an httpx or httpx2 response."""

from collections.abc import AsyncGenerator, Iterator
from functools import partial
from typing import Any

from tokencurve.core.guard import guard
from tokencurve.hooks.patching import Method
from tokencurve.hooks.response_reader import HEADERS, Reader

_OVERRIDDEN = ("iter_bytes", "aiter_bytes", "close", "aclose")
_RAW_READERS = ("iter_raw", "aiter_raw")
_WANTED_HEADERS = {name.encode(): name for name in HEADERS}
_SHORT_DOCUMENT_BYTES = 16_384  # more than an error takes


def attach(reader: Reader, response: Any) -> None:
    if reader.usage_filter:
        _drop_stale_headers(response, reader)
    if is_read(response):
        reader.read_whole(response.content)
        if reader.usage_filter is None:
            return
    _Tap(response, reader)


def is_short_document(response: Any) -> bool:
    """True of a whole JSON body, which can be read without waiting for a model."""
    headers = wanted_headers(response)
    length = headers.get("content-length", "")
    is_short = length.isdecimal() and int(length) <= _SHORT_DOCUMENT_BYTES
    return is_short and "json" in headers.get("content-type", "")


def _drop_stale_headers(response: Any, reader: Reader) -> None:
    """The app gets a shorter, decoded body, and a proxy would forward these headers with it."""
    headers = wanted_headers(response)
    if "json" in headers.get("content-type", "") and is_read(response):
        return
    with guard:
        if reader.is_encoded:
            response._get_content_decoder()  # httpx keeps the decoder that it chooses here
            reader.is_encoded = False
        for name in ("content-encoding", "content-length"):
            if name in headers:
                del response.headers[name]


def wanted_headers(response: Any) -> dict[str, str]:
    """Read from the raw pairs, because httpx would decode every header to look one up."""
    return {
        name: value.decode("latin-1")
        for raw_name, value in response.headers.raw
        if (name := _WANTED_HEADERS.get(raw_name.lower()))
    }


def is_read(response: Any) -> bool:
    return bool(response.is_stream_consumed and response.is_closed)


class _Tap:
    """Overrides methods on this one response object, so that its class is left alone."""

    def __init__(self, response: Any, reader: Reader) -> None:
        self._response, self.reader = response, reader
        self._original = {name: getattr(response, name) for name in _OVERRIDDEN}
        # httpx closes a response before it yields the last bytes, so a close during a read is
        # not yet the end.
        self.reading = False
        self._when_abandoned = reader.finish_with(response)
        overrides = {name: getattr(self, name) for name in _OVERRIDDEN}
        if reader.is_encoded:
            overrides["iter_raw"] = partial(self._relay, response.iter_raw)
            overrides["aiter_raw"] = partial(self._relay_async, response.aiter_raw)
        else:  # the raw bytes are the decoded ones
            overrides["iter_raw"], overrides["aiter_raw"] = self.iter_bytes, self.aiter_bytes
        vars(response).update(overrides)

    def finish(self, error: BaseException | None = None) -> None:
        self.reader.finish(error)
        self._when_abandoned.detach()
        self._restore(_OVERRIDDEN + _RAW_READERS)

    def _restore(self, names: tuple[str, ...]) -> None:
        overrides = vars(self._response)
        for name in names:
            overrides.pop(name, None)

    def exhausted(self) -> bytes:
        """Finish, and return any unfinished event that the filter has held back."""
        self.finish()
        return usage_filter.flush() if (usage_filter := self.reader.usage_filter) else b""

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._relay(self._original["iter_bytes"], *args, **kwargs)

    def _relay(self, source: Method, /, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        self._restore(_RAW_READERS)  # httpx's own iter_bytes reads from iter_raw
        reader = self.reader
        try:
            self.reading = True
            for chunk in source(*args, **kwargs):
                self.reading = False
                if passed := reader.pass_on(chunk):
                    yield passed
                self.reading = True
        except BaseException as error:
            self.finish(error)
            raise
        if rest := self.exhausted():
            yield rest

    def aiter_bytes(self, *args: Any, **kwargs: Any) -> "_AsyncChunks":
        return self._relay_async(self._original["aiter_bytes"], *args, **kwargs)

    def _relay_async(self, source: Method, /, *args: Any, **kwargs: Any) -> "_AsyncChunks":
        self._restore(_RAW_READERS)
        return _AsyncChunks(self, source(*args, **kwargs))

    def close(self) -> None:
        if not self.reading:
            self.finish()
        self._original["close"]()

    async def aclose(self) -> None:
        if not self.reading:
            self.finish()
        await self._original["aclose"]()


class _AsyncChunks(AsyncGenerator[bytes, None]):
    """Not a real generator: a stopping event loop would close it and its source at once."""

    def __init__(self, tap: _Tap, chunks: AsyncGenerator[bytes, None]) -> None:
        self._tap, self._chunks = tap, chunks

    async def __anext__(self) -> bytes:
        tap, passed = self._tap, b""
        try:
            while not passed:
                tap.reading = True
                chunk = await anext(self._chunks)
                tap.reading = False
                passed = tap.reader.pass_on(chunk)
        except StopAsyncIteration:
            if not (passed := tap.exhausted()):
                raise
        except BaseException as error:
            tap.finish(error)
            raise
        return passed

    async def asend(self, _: None) -> bytes:
        return await anext(self)

    async def athrow(self, *thrown: Any) -> bytes:
        self._tap.finish()
        return await self._chunks.athrow(*thrown)

    async def aclose(self) -> None:
        self._tap.finish()
        await self._chunks.aclose()
