"""Follows an HTTP request that may be a model call. The hooks on HTTP libraries all use this."""

import re
from collections.abc import Mapping
from io import BytesIO
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from tokencurve.core.attributes import HTTP_ERROR_PREFIX, OVERFLOW
from tokencurve.core.guard import guard
from tokencurve.core.hosts import OLLAMA_PORT, identify, serves_only_models
from tokencurve.formats.errors import SEARCHED_CHARACTERS, classify, classify_exception
from tokencurve.formats.json_values import Json, parse
from tokencurve.formats.reply import Reply
from tokencurve.formats.response_bodies import Body
from tokencurve.hooks import response_reader, routes
from tokencurve.hooks.batch_fetches import BatchFetch
from tokencurve.hooks.claims import Claim, is_claimed
from tokencurve.hooks.free_endpoints import is_free
from tokencurve.hooks.response_reader import Reader
from tokencurve.hooks.routes import BatchRoute, Route
from tokencurve.hooks.uncounted import report_uncounted
from tokencurve.recording import calls, retries
from tokencurve.recording.calls import Call, Recorder

# The user agents of libraries that talk to nothing but models.
_MODEL_CLIENTS = (
    r"(?i)openai|anthropic|google-genai|litellm|mistral|cohere|ollama|groq|ai-inference"
    r"|^(agents|(async)?(together|cerebras|fireworks))/"
)
_AZURE_DEPLOYMENT = r"/deployments/([^/]+)/"
_REPLY_TYPES = r"json|event-?stream|text/plain|^$"
_REMEMBERED_ENDPOINTS = 1024


class _Endpoint(NamedTuple):
    host: str
    port: int | None
    path: str


# Those where a reply has shown that a model answers, and under which instrument().
_confirmed: dict[_Endpoint, Recorder] = {}


class Exchange(Protocol):
    """The hook sends the request inside `with exchange:`, and then calls `on_response`."""

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

    def on_response(self, status: int, headers: Mapping[str, str]) -> Reader | None:
        """`headers` is looked up in lower case. None if the body is of no interest."""


def deserves_a_look(method: str, host: str, path: str) -> bool:
    """The only cost to other traffic, so it sees nothing but these three."""
    is_known = routes.find(method, path) or (method == "POST" and serves_only_models(host))
    return bool(is_known) and not is_claimed(path)


def url_deserves_a_look(method: str, url: str) -> bool:
    """Splits the URL by hand, since `urlsplit` takes several microseconds."""
    authority, slash, path = url.partition("?")[0].partition("://")[2].partition("/")
    return deserves_a_look(method, authority.partition(":")[0], slash + path)


def is_for_models(host: str, port: int | None, user_agent: object) -> bool:
    """Whether the server or the client shows that a request is meant for a model's API."""
    is_provider = serves_only_models(host) or port == OLLAMA_PORT
    return is_provider or re.search(_MODEL_CLIENTS, str(user_agent)) is not None


def begin(
    method: str, url: str, user_agent: object, content: object, *, is_whole_call: bool = False
) -> Exchange | None:
    """None unless it is counted. `content` is the request's body, as bytes, text or a dict.

    `is_whole_call` says that the hook is on a provider's own client, above its retries.
    """
    if not (recorder := calls.recorder):
        return None
    parts = urlsplit(url)
    host, port, path = parts.hostname or "", parts.port, parts.path
    if not (found := routes.find(method, path)):
        if serves_only_models(host) and not is_free(identify(host, port)[0], path):
            report_uncounted(method=method, host=host, path=path)
        return None
    target, match = found
    is_certain = is_whole_call or is_for_models(host, port, user_agent)
    if isinstance(target, str):
        if is_certain:
            report_uncounted(target)
        return None
    if not is_certain and target.request_keys is None:
        return None
    if isinstance(target, BatchRoute):
        results_id = unquote(match["id"]) if target.is_file else None
        return BatchFetch(recorder, host, port, results_id)

    if isinstance(content, BytesIO):
        content = content.getvalue()
    body = _request_body(content, match)
    has_all_keys = all(map(body.get, target.request_keys or ()))
    if not (is_certain or has_all_keys or _may_be_call(target, body, content)):
        return None
    if target.runs_no_model and body and target.runs_no_model(body):
        return None
    call = target.start(recorder, host, port, body, path)
    call.may_be_recorded_again = True
    is_sure = is_certain or (has_all_keys and not target.is_common_path)
    may_be_resent = not (is_whole_call or target.is_poll)
    return _ModelCall(
        call,
        target,
        doubted=None if is_sure else _Endpoint(host, port, path),
        request=(url, content) if may_be_resent else None,
        may_be_download=target.is_poll and not is_certain,
    )


def _may_be_call(route: Route, body: Json, content: object) -> bool:
    """For a request that lacks some of the API's fields. If so, its reply will decide."""
    if isinstance(content, bytes | bytearray):
        is_readable = content[:8].isascii() and not content.startswith(b"--")  # gzip, or multipart
    else:
        is_readable = isinstance(content, str | dict)  # a proxy passes on a stream
    if not is_readable:
        return True
    # A server with one model needs no `model`, and a stored `prompt` stands for all the fields.
    return not route.is_common_path and any(map(body.get, (*(route.request_keys or ()), "prompt")))


def _request_body(content: object, path: re.Match[str]) -> Json:
    """With the model, where only the path names it. A file or an iterator is left unread."""
    body: Json = content if isinstance(content, dict) else {}
    if isinstance(content, bytes | bytearray | str) and content[:64].lstrip()[:1] in ("{", b"{"):
        body = next(iter(parse(content)), {})
    if model := path.groupdict().get("model"):
        return body | {"model": unquote(model)}
    if not body.get("model") and (deployment := re.search(_AZURE_DEPLOYMENT, path.string)):
        return body | {"model": unquote(deployment[1])}
    return body


def wanted_headers(headers: Any) -> dict[str, str]:
    """From a mapping that ignores case."""
    return {name: value for name in response_reader.HEADERS if (value := headers.get(name))}


class _ModelCall(Claim):
    def __init__(
        self,
        call: Call,
        route: Route,
        *,
        doubted: _Endpoint | None,
        request: tuple[str, object] | None,
        may_be_download: bool,
    ) -> None:
        """`doubted` is set if the request alone does not show that it is a call.

        `request` is the URL and the content, by which a retry is known.
        """
        # An app's own /api/chat may run in this process, and make real calls of its own.
        super().__init__(doubted.path if doubted else None)
        self._call, self._route, self._request = call, route, request
        self._may_be_download = may_be_download
        is_confirmed = doubted and _confirmed.get(doubted) is calls.recorder
        self._unconfirmed = None if is_confirmed else doubted
        if request:
            retries.replace_failed_attempt(call, *request)

    def __exit__(self, _: object = None, error: Any = None, *__: object) -> None:
        super().__exit__()
        if error is None:
            return
        with guard:
            failure = classify_exception(error)
            status = failure.kind.removeprefix(HTTP_ERROR_PREFIX)
            may_pass = not status.isdecimal() or retries.may_be_retried(int(status))
            if self._unconfirmed or self._is_counted_inside():
                self._call.discard()
            elif self._request and may_pass and isinstance(error, Exception):
                retries.hold(self._call, *self._request, lambda: Reply.of_failure(failure))
            else:
                self._call.end(error=error)

    def on_response(self, status: int, headers: Mapping[str, str]) -> Reader | None:
        is_redirect = 300 <= status < 400  # it is followed by the call itself
        may_confirm = status < 300 and re.search(_REPLY_TYPES, headers.get("content-type", ""))
        if is_redirect or self._is_counted_inside() or (self._unconfirmed and not may_confirm):
            self._call.discard()
            return None
        if status < 300:
            return response_reader.for_reply(
                self._call,
                self._route,
                headers,
                confirm=self._confirm if self._unconfirmed else None,
                may_be_download=self._may_be_download,
            )
        return self._read_failure(status, headers)

    def _is_counted_inside(self) -> bool:
        """It was passed on to another path in this process, which its claim does not cover."""
        return self.path is not None and self.encloses_another

    def _confirm(self, reply: Reply) -> bool:
        """Whether a model gave the reply. If so, the endpoint's failures count from now on."""
        has_usage, is_named = reply.input_tokens is not None, reply.model and reply.response_id
        if not (reply.format_is_confirmed or has_usage or is_named):
            return False
        if len(_confirmed) >= _REMEMBERED_ENDPOINTS:
            _confirmed.clear()
        if self._unconfirmed and calls.recorder:
            _confirmed[self._unconfirmed] = calls.recorder
        return True

    def _read_failure(self, status: int, headers: Mapping[str, str]) -> Reader:
        call, body = self._call, Body(None)

        def read() -> Reply:
            said = body.documents() or body.content()[:SEARCHED_CHARACTERS].decode(errors="replace")
            return Reply.of_failure(classify(f"{HTTP_ERROR_PREFIX}{status}", said))

        is_held = False

        def end(_: BaseException | None = None) -> None:
            # Some servers answer an overflow with a 500, and the app must hear of it at once.
            if not is_held or call.read_safely(read).error == OVERFLOW:
                call.end(read)

        calls.open_calls[call] = end
        # Now, and not once it is read, since a client may retry without reading it.
        if self._request and retries.may_be_retried(status):
            pause = headers.get("retry-after", "")
            is_held = True
            retries.hold(call, *self._request, read, int(pause) if pause.isdecimal() else 0)
        return Reader(body, headers, end)
