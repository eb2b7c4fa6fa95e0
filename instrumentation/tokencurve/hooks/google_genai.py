"""The google-genai SDK.

Its public methods may send several requests, for function calls and continuations, and report only
the last one or a sum. So calls are counted below them, once for each HTTP request. For models
that is in `BaseApiClient`, since behind a Vertex gateway the URL names neither model nor method.
Interactions are left to the hooks on HTTP libraries.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext
from itertools import chain, islice
from typing import Any
from urllib.parse import urlsplit

from tokencurve.core.guard import guard
from tokencurve.formats import gateway_cache, gemini_content
from tokencurve.formats.json_values import Json
from tokencurve.hooks.claims import Claim
from tokencurve.hooks.lazy_streams import (
    keep_session,
    keep_session_async,
    keep_session_when_continuing,
)
from tokencurve.hooks.patching import Method, ModulePatches, Patch
from tokencurve.hooks.routes import find_call
from tokencurve.hooks.uncounted import warning_patches
from tokencurve.recording import calls
from tokencurve.recording.calls import Call


class _ModelRequest:
    """One request through BaseApiClient. It does nothing unless the request is a model call."""

    def __init__(self, client: Any, args: Any, kwargs: Json) -> None:
        self._call: Call | None = None
        self._has_response = False
        if recorder := calls.recorder:
            with guard:
                named = dict(zip(("http_method", "path", "request_dict"), args, strict=False))
                self._start(recorder, client, named | kwargs)

    def _start(self, recorder: calls.Recorder, client: Any, arguments: Json) -> None:
        if not (found := find_call(arguments["http_method"], arguments["path"])):
            return
        route, path = found
        url = urlsplit(client._http_options.base_url or "")
        body = arguments["request_dict"] | {"model": path["model"]}
        call = route.start(recorder, url.hostname or "", url.port, body)
        self._read_reply, self._chunks = route.read_reply, gemini_content.Chunks(call.reply_start)
        self._call, calls.open_calls[call] = call, self.end

    def sending(self) -> AbstractContextManager[None]:
        return Claim() if self._call else nullcontext()

    def on_response(self, response: Any, *, is_chunk: bool = False) -> Any:
        """Takes a whole response or one chunk of a stream, and returns it."""
        if self._call:
            with guard:
                if not self._has_response:
                    self._has_response = True
                    if is_chunk:
                        self._call.on_chunk()
                    if gateway_cache.is_replayed(getattr(response, "headers", None) or {}):
                        self._call.discard()
                if isinstance(response, dict):  # early 1.x releases have already parsed it
                    self._chunks.add_parsed(response)
                elif isinstance(response.body, str):
                    self._chunks.add(response.body)
        return response

    def end(self, error: BaseException | None = None) -> None:
        if self._call:
            self._call.end(lambda: self._read_reply(self._chunks.documents()), error)

    @contextmanager
    def end_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.end(None if isinstance(error, GeneratorExit) else error)
            raise

    @contextmanager
    def end_on_exit(self) -> Iterator[None]:
        with self.end_on_error():
            yield
        self.end()


def _wrap_request(original: Method) -> Method:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        request = _ModelRequest(self, args, kwargs)
        with request.end_on_exit(), request.sending():
            return request.on_response(original(self, *args, **kwargs))

    return wrapper


def _wrap_async_request(original: Method) -> Method:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        request = _ModelRequest(self, args, kwargs)
        with request.end_on_exit(), request.sending():
            return request.on_response(await original(self, *args, **kwargs))

    return wrapper


def _wrap_stream(original: Method) -> Method:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        request = _ModelRequest(self, args, kwargs)
        with request.end_on_exit():
            with request.sending():  # the request goes out when the first chunk is asked for
                chunks = iter(original(self, *args, **kwargs))
                first = [*islice(chunks, 1)]
            for chunk in chain(first, chunks):
                yield request.on_response(chunk, is_chunk=True)

    return wrapper


def _wrap_async_stream(original: Method) -> Method:
    async def relay(request: _ModelRequest, chunks: Any) -> AsyncIterator[Any]:
        with request.end_on_exit():
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield request.on_response(chunk, is_chunk=True)

    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        request = _ModelRequest(self, args, kwargs)
        with request.end_on_error(), request.sending():
            return relay(request, await original(self, *args, **kwargs))

    return wrapper


_LIVE = "Gemini's Live API"
PATCHES = [
    ModulePatches(
        "google.genai._api_client",
        (
            Patch("BaseApiClient", "request", _wrap_request),
            Patch("BaseApiClient", "async_request", _wrap_async_request),
            Patch("BaseApiClient", "request_streamed", _wrap_stream),
            Patch("BaseApiClient", "async_request_streamed", _wrap_async_stream),
        ),
        required_by="google.genai",
    ),
    ModulePatches(
        "google.genai.models",
        (
            Patch("Models", "generate_content_stream", keep_session),
            Patch("AsyncModels", "generate_content_stream", keep_session_async),
        ),
    ),
    ModulePatches(
        "google.genai.chats",
        (
            Patch("Chat", "send_message_stream", keep_session),
            Patch("AsyncChat", "send_message_stream", keep_session_async),
        ),
    ),
    ModulePatches(
        "google.genai._interactions_continuation",
        tuple(
            Patch(None, function, keep_session_when_continuing, optional=True)
            for function in ("wrap_stream_continuation", "wrap_async_stream_continuation")
        ),
    ),
    warning_patches("google.genai.live", ["AsyncLive"], "connect", _LIVE),
    warning_patches(
        "google.genai._interactions_websocket",
        ["InteractionWebSocketConnectionContext"],
        "__init__",
        _LIVE,
    ),
]
