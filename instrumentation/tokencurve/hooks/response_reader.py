"""Reads a response from its bytes as the app consumes them, whichever library delivers them."""

import re
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress

from tokencurve.formats import bedrock_invoke, compression, gateway_cache
from tokencurve.formats.reply import Reply
from tokencurve.formats.response_bodies import AwsEventStream, Body, EventStream, JsonLineStream
from tokencurve.formats.stream_usage import UsageChunkFilter
from tokencurve.hooks.routes import Route
from tokencurve.hooks.usage_option import UsageOption
from tokencurve.recording.calls import Call, open_calls

# The only headers that are read.
HEADERS = (
    *("content-type", "content-encoding", "content-length", "retry-after"),
    *gateway_cache.HEADERS,
    *bedrock_invoke.HEADERS,
)
# An object of a batch API, a line of its results, or a stored response opens with one of these.
_API_KEYS = re.compile(rb'"(object|model|custom_id|response|key|processing_status|createTime)"')
_OPENING_BYTES = 4096


class _OpeningCheck:
    """Stops giving chunks to `add` if the first few show another kind of download."""

    def __init__(self, add: Callable[[bytes], bytes]) -> None:
        self._add, self._opening, self._is_wanted = add, b"", False

    def add(self, chunk: bytes) -> bytes:
        if not self._is_wanted:
            if len(self._opening) >= _OPENING_BYTES:
                return chunk
            self._opening += chunk[:_OPENING_BYTES]
            self._is_wanted = _API_KEYS.search(self._opening) is not None
            if not self._is_wanted and len(self._opening) >= _OPENING_BYTES:
                return chunk
        return self._add(chunk)


class Reader:
    """A hook gives each chunk to `pass_on`, and calls `finish` however the response ends."""

    def __init__(
        self,
        body: Body,
        headers: Mapping[str, str],
        end: Callable[[BaseException | None], None],
        *,
        on_chunk: Callable[[bytes], bool] | None = None,
        usage_filter: UsageChunkFilter | None = None,
        may_be_download: bool = False,
    ) -> None:
        self.body, self.usage_filter = body, usage_filter
        self._encoding = headers.get("content-encoding", "")
        self.is_encoded = bool(self._encoding)
        self._end: Callable[[BaseException | None], None] | None = end
        self._on_chunk = on_chunk
        self._add_to_body = _OpeningCheck(body.add).add if may_be_download else body.add
        self._add = usage_filter.feed if usage_filter else self._add_to_body
        self._inflate: Callable[[bytes], bytes] | None = None
        # Takes a chunk, and returns the bytes that the app is to get in its place.
        self.pass_on = self._pass_on_first if on_chunk or self.is_encoded else self._add

    def _pass_on_first(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        self.pass_on = self._pass_on_early
        # An app may ask for the bytes as they were sent, as a proxy does.
        if self.is_encoded:
            self._inflate = compression.decoder_for(self._encoding, chunk)
        return self._pass_on_early(chunk)

    def _pass_on_early(self, chunk: bytes) -> bytes:
        decoded = b"" if self._inflate else chunk
        if self._inflate:
            with suppress(Exception):  # each decoder has an error of its own
                decoded = self._inflate(chunk)
        if self._on_chunk and not self._on_chunk(decoded):
            self._on_chunk = None
        if not (self._on_chunk or self._inflate):
            self.pass_on = self._add
        passed = self._add(decoded)
        return chunk if self._inflate else passed

    def read_whole(self, content: bytes) -> None:
        """For a body that the library has already read and decoded."""
        self._add_to_body(content)
        self.finish()

    def finish(self, error: BaseException | None = None) -> None:
        end, self._end = self._end, None
        if end:
            end(None if isinstance(error, GeneratorExit) else error)

    def finish_with(self, response: object) -> "weakref.finalize[[], object]":
        """Finish when the app drops `response` without having read or closed it."""
        finalizer = weakref.finalize(response, self.finish)
        finalizer.atexit = False  # exits use open_calls, which a fork clears
        return finalizer


def for_reply(
    call: Call,
    route: Route,
    headers: Mapping[str, str],
    *,
    option: UsageOption | None = None,
    confirm: Callable[[Reply], bool] | None = None,
    may_be_download: bool = False,
) -> Reader:
    """Ends `call` with what a successful response says, unless `confirm` rejects that."""
    if gateway_cache.is_replayed(headers):
        call.discard()
    body: Body
    usage_filter = None
    if option and option.is_sent:  # whatever the content type, since some streams are mislabelled
        body = EventStream(call.reply_start)
        usage_filter = UsageChunkFilter(body, keeps_usage=option.keeps_usage)
    else:
        body = _body_class(route, headers.get("content-type", ""))(call.reply_start)

    def read(error: BaseException | None) -> Reply:
        documents = body.documents()
        if option:
            option.on_stream_end(documents, error)
        if route.read_headers:
            documents = [*documents, route.read_headers(headers)]
        return route.read_reply(documents)

    def end(error: BaseException | None = None) -> None:
        if confirm is None:
            call.end(lambda: read(error), error)
        elif confirm(reply := call.read_safely(lambda: read(error))):
            call.end(lambda: reply, error)
        else:
            call.discard()

    if not call.has_ended:
        open_calls[call] = end
        body.on_complete = end if body.is_stream else None
    on_chunk = call.on_chunk if body.is_stream else None
    return Reader(
        body,
        headers,
        end,
        on_chunk=on_chunk,
        usage_filter=usage_filter,
        may_be_download=may_be_download,
    )


def _body_class(route: Route, content_type: str) -> type[Body]:
    if "event-stream" in content_type:
        return route.event_stream
    if "vnd.amazon.eventstream" in content_type:
        return AwsEventStream
    return JsonLineStream if "ndjson" in content_type or "stream+json" in content_type else Body
