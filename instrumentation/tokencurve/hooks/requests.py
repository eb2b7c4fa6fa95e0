"""The requests library. `Session.send` runs once for a request and all its redirects."""

from typing import Any

from tokencurve.core.guard import guard
from tokencurve.hooks import exchange, raw_responses
from tokencurve.hooks.exchange import Exchange
from tokencurve.hooks.patching import Method, ModulePatches, Patch


def _begin(request: Any) -> Exchange | None:
    with guard:
        if exchange.url_deserves_a_look(request.method, request.url):
            user_agent = request.headers.get("user-agent")
            return exchange.begin(request.method, request.url, user_agent, request.body)
    return None


def _wrap_send(original: Method) -> Method:
    def wrapper(self: Any, request: Any, **kwargs: Any) -> Any:
        if (followed := _begin(request)) is None:
            return original(self, request, **kwargs)
        with followed:
            response = original(self, request, **kwargs)
        with guard:
            headers = exchange.wanted_headers(response.headers)
            if reader := followed.on_response(response.status_code, headers):
                if response._content is False:  # asking for `content` would read the stream
                    raw_responses.attach(reader, response.raw)
                else:
                    reader.read_whole(response.content or b"")
        return response

    return wrapper


PATCHES = [ModulePatches("requests.sessions", (Patch("Session", "send", _wrap_send),))]
