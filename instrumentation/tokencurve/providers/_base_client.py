"""Patches the base client that the openai and anthropic SDKs have in common.

`request` runs once a call, however the client was built, and sees failures. `_process_response`
sees the HTTP response before the SDK parses it, which may raise after the reply was billed.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from tokencurve import _call, _tap, attributes
from tokencurve._call import Call, Reader
from tokencurve._guard import guard
from tokencurve._patching import Method, Patch
from tokencurve._reply import Json, mapping, text
from tokencurve.headroom import LONG_WINDOW
from tokencurve.prompt import Prompt
from tokencurve.providers._hosts import identify


class Route(NamedTuple):
    operation: str
    read: Reader
    prompt: Callable[[Json], Prompt] | None = None
    # Given the provider and the body: fields to add so that the reply carries usage.
    ask_for_usage: Callable[[str, Json], Json] | None = None


class _Request:
    """One `request`. Middleware can make it several billed HTTP calls, each with its own span."""

    def __init__(self, recorder: _call.Recorder, route: Route, client: Any, options: Any) -> None:
        body = mapping(options.json_data) | dict(options.extra_json or {})
        provider, host = identify(client.base_url.host, client.base_url.port)
        betas = str(dict(options.headers or {}).get("anthropic-beta"))
        is_long = "context-1m" in betas + str(client._custom_headers.get("anthropic-beta"))
        self._start: Callable[[], Call] = lambda: Call(
            recorder,
            operation=route.operation,
            provider=provider,
            host=host,
            model=text(body.get("model")),
            port=client.base_url.port,
            prompt=route.prompt(body) if route.prompt else None,
            extra={attributes.CONTEXT_WINDOW: LONG_WINDOW} if is_long else None,
        )
        self.options, self._read = options, route.read
        self._unanswered: Call | None = self._start()
        added = route.ask_for_usage(provider, body) if route.ask_for_usage else None
        self._asked_for_usage = bool(added)
        if added:
            options.extra_json = dict(options.extra_json or {}) | added

    def answered(self, response: Any) -> None:
        if response.is_success:
            call = self._unanswered or self._start()
            _tap.watch(call, response, self._read, hide_usage_chunk=self._asked_for_usage)
            self._unanswered = None

    def done(self, error: BaseException | None = None) -> None:
        if self._unanswered:
            self._unanswered.end(error=error)


_current: ContextVar[_Request | None] = ContextVar("tokencurve.request", default=None)


class _Watching:
    """The span of time in which the SDK works on one request, counted or not."""

    __slots__ = ("_outer", "_request")

    def __init__(self, routes: dict[str, Route], client: Any, args: Any, kwargs: Any) -> None:
        self._outer, self._request = _current.get(), None
        if recorder := _call.recorder:
            with guard:
                options = args[1] if len(args) > 1 else kwargs["options"]
                route = routes.get(options.url.partition("?")[0])
                if self._outer and self._outer.options is options:
                    self._request = self._outer  # we are on both sides of another tool's wrapper
                elif route and options.method.lower() == "post":
                    self._request = _Request(recorder, route, client, options)

    def __enter__(self) -> None:
        _current.set(self._request)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _current.set(self._outer)
        if self._request:
            self._request.done(error)


def _note_response(kwargs: Json) -> None:
    if request := _current.get():
        with guard:
            request.answered(kwargs["response"])


def patches(package: str, routes: dict[str, Route]) -> list[Patch]:
    """The patches that count POSTs to `routes`, whose keys are exact paths."""

    def request(original: Method) -> Method:
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            with _Watching(routes, self, args, kwargs):
                return original(self, *args, **kwargs)

        return wrapper

    def async_request(original: Method) -> Method:
        async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            with _Watching(routes, self, args, kwargs):
                return await original(self, *args, **kwargs)

        return wrapper

    def process_response(original: Method) -> Method:
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            _note_response(kwargs)
            return original(self, *args, **kwargs)

        return wrapper

    module = f"{package}._base_client"
    return [
        Patch(module, "SyncAPIClient", "request", request, subclasses=True),
        Patch(module, "AsyncAPIClient", "request", async_request, subclasses=True),
        Patch(module, "SyncAPIClient", "_process_response", process_response),
        Patch(module, "AsyncAPIClient", "_process_response", process_response),
    ]
