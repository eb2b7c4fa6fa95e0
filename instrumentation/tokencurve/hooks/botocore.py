"""botocore, and so boto3.

`Endpoint.make_request` runs once for a call and all its retries. Event handlers would do as well,
but botocore copies them into a client as it is made, so they would miss any made before
instrument(). aiobotocore sends through aiohttp or httpx, and is counted there.
"""

import inspect
from typing import Any

from tokencurve.core.guard import guard
from tokencurve.hooks import exchange, raw_responses
from tokencurve.hooks.exchange import Exchange
from tokencurve.hooks.patching import Method, ModulePatches, Patch


def _begin(endpoint: Any, operation: Any, request: Any) -> Exchange | None:
    with guard:
        is_bedrock = operation.service_model.service_name.startswith("bedrock")
        if is_bedrock and not inspect.iscoroutinefunction(endpoint._send_request):
            method, url = request["method"], request["url"]
            if exchange.url_deserves_a_look(method, url):
                return exchange.begin(method, url, None, request["body"], is_whole_call=True)
    return None


def _wrap_make_request(original: Method) -> Method:
    def wrapper(self: Any, operation_model: Any, request_dict: Any) -> Any:
        if (followed := _begin(self, operation_model, request_dict)) is None:
            return original(self, operation_model, request_dict)
        with followed:
            result = original(self, operation_model, request_dict)
        with guard:
            response = result[0]
            headers = exchange.wanted_headers(response.headers)
            if reader := followed.on_response(response.status_code, headers):
                is_stream = (
                    operation_model.has_event_stream_output or operation_model.has_streaming_output
                )
                if is_stream and response.status_code < 300:
                    raw_responses.attach(reader, response.raw)
                else:
                    reader.read_whole(response.content)
        return result

    return wrapper


PATCHES = [
    ModulePatches("botocore.endpoint", (Patch("Endpoint", "make_request", _wrap_make_request),))
]
