"""The standard library's urllib. `do_open` runs for each request, before an error is raised."""

from typing import Any

from tokencurve.core.guard import guard
from tokencurve.hooks import exchange, raw_responses
from tokencurve.hooks.exchange import Exchange
from tokencurve.hooks.patching import Method, ModulePatches, Patch


def _begin(request: Any) -> Exchange | None:
    with guard:
        method, url = request.get_method(), request.full_url
        if exchange.url_deserves_a_look(method, url):
            return exchange.begin(method, url, request.get_header("User-agent"), request.data)
    return None


def _wrap_open(original: Method) -> Method:
    def wrapper(self: Any, http_class: Any, req: Any, **kwargs: Any) -> Any:
        if (followed := _begin(req)) is None:
            return original(self, http_class, req, **kwargs)
        with followed:
            response = original(self, http_class, req, **kwargs)
        with guard:
            headers = exchange.wanted_headers(response.headers)
            if reader := followed.on_response(response.status, headers):
                raw_responses.attach(reader, response)
        return response

    return wrapper


PATCHES = [ModulePatches("urllib.request", (Patch("AbstractHTTPHandler", "do_open", _wrap_open),))]
