"""httpx and httpx2, and so every client that is built on either.

The public `send` is left alone, because the openai SDK reads responses differently when it finds
that wrapped. The method below it also runs once for a request and all its redirects.
"""

from typing import Any

from tokencurve.core.guard import guard
from tokencurve.hooks import exchange, httpx_responses
from tokencurve.hooks.claims import is_claimed
from tokencurve.hooks.exchange import Exchange
from tokencurve.hooks.patching import Method, ModulePatches, Patch


def _begin(request: Any) -> Exchange | None:
    with guard:
        url = request.url
        if exchange.deserves_a_look(request.method, url.host, url.path):
            content = vars(request).get("_content")  # `content` raises if the body is a stream
            user_agent = request.headers.get("user-agent")
            return exchange.begin(request.method, str(url), user_agent, content)
    return None


def _watch(followed: Exchange, response: Any) -> Any:
    with guard:
        headers = httpx_responses.wanted_headers(response)
        if reader := followed.on_response(response.status_code, headers):
            httpx_responses.attach(reader, response)
    return response


def _wrap_send(original: Method) -> Method:
    def wrapper(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if is_claimed() or (followed := _begin(request)) is None:
            return original(self, request, *args, **kwargs)
        with followed:
            response = original(self, request, *args, **kwargs)
        return _watch(followed, response)

    return wrapper


def _wrap_async_send(original: Method) -> Method:
    async def wrapper(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if is_claimed() or (followed := _begin(request)) is None:
            return await original(self, request, *args, **kwargs)
        with followed:
            response = await original(self, request, *args, **kwargs)
        return _watch(followed, response)

    return wrapper


PATCHES = [
    ModulePatches(
        package,
        (
            Patch("Client", "_send_handling_auth", _wrap_send),
            Patch("AsyncClient", "_send_handling_auth", _wrap_async_send),
        ),
    )
    for package in ("httpx", "httpx2")
]
