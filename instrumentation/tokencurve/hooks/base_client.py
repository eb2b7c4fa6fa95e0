"""Patches the base client that the openai and anthropic SDKs have in common.

The hooks on HTTP libraries would count these calls too. From here, a stream can be asked for its
usage, the prompt needs no parsing, and a call keeps its session through middleware.

- `request` runs once for each call, however the client was built, and sees its failures.
- `_process_response` sees the HTTP response before the SDK parses it. Parsing can raise although
  the reply was billed.
- `_attempt_request` exists only in anthropic, and runs for each HTTP request that middleware sends.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any

from tokencurve.core.attributes import HTTP_ERROR_PREFIX
from tokencurve.core.guard import guard
from tokencurve.formats.errors import Failure, classify
from tokencurve.formats.json_values import Json, mapping, parse_response
from tokencurve.formats.reply import Reply
from tokencurve.hooks import httpx_responses, response_reader
from tokencurve.hooks.claims import Claim, release
from tokencurve.hooks.patching import Method, ModulePatches, Patch
from tokencurve.hooks.routes import Route, find_call
from tokencurve.hooks.usage_option import UsageOption, add_usage_option
from tokencurve.recording import calls
from tokencurve.recording.calls import Call

# With anthropic's middleware, reading a stream can send more HTTP requests after `request` has
# returned. Only the SDK's options reach those, so the _Request is stored in them under this key.
_REQUEST_KEY = "_tokencurve_request"


class _Request:
    """One call of `request`. Middleware can turn it into several billed calls, or none."""

    def __init__(self, recorder: calls.Recorder, route: Route, client: Any, options: Any) -> None:
        self.options, self._recorder, self._route, self._client = options, recorder, route, client
        self._context = copy_context()  # the app may be in another session by a later request
        self._has_returned = False
        self._failure: Failure | None = None
        self._unanswered: Call | None = None
        self._usage_option: UsageOption | None = None
        # A short document in place of a stream. It is read at once, since it may be a refusal.
        self.response_to_read: Any = None
        self.has_middleware = bool(
            getattr(client, "_middleware", None) and hasattr(client, "_attempt_request")
        )
        if self.has_middleware:
            vars(options)[_REQUEST_KEY] = self
        else:
            self._unanswered = self._start(options)
        if route.needs_usage_option:
            self._usage_option = add_usage_option(client, options, _body(options))

    def __deepcopy__(self, _: object) -> "_Request":
        return self

    def _start(self, options: Any) -> Call:
        url = self._client.base_url
        return self._route.start(self._recorder, url.host, url.port, _body(options), url.path)

    def on_send(self, options: Any) -> Call:
        """Starts a call, unless this is a retry of one that has had no answer yet."""
        self._unanswered = self._unanswered or self._context.copy().run(self._start, options)
        return self._unanswered

    def on_response(self, response: Any) -> None:
        if not response.is_success:
            body = parse_response(response.content) if httpx_responses.is_read(response) else None
            self._failure = classify(f"{HTTP_ERROR_PREFIX}{response.status_code}", body)
            self.on_attempt_failed()
            return
        option = self._usage_option
        if option and option.is_on_trial and httpx_responses.is_short_document(response):
            self.response_to_read = response
        else:
            self._watch(response)

    def _watch(self, response: Any) -> None:
        call, self._failure = self.on_send(self.options), None
        release()
        headers = httpx_responses.wanted_headers(response)
        reader = response_reader.for_reply(call, self._route, headers, option=self._usage_option)
        httpx_responses.attach(reader, response)
        self._unanswered = None

    def on_attempt_failed(self, error: BaseException | None = None) -> None:
        if self._has_returned:  # until then, the SDK may still retry
            self.end(error)

    def should_resend(self, error: Exception) -> bool:
        """True if the server may have refused the usage option, which is then taken out."""
        self.response_to_read = None
        with guard:
            if self._usage_option and self._unanswered:
                return self._usage_option.remove_if_refused(error)
        return False

    def accepts(self, result: Any) -> bool:
        """False if the result is a refusal of the usage option, which is then taken out."""
        if (option := self._usage_option) and self._unanswered:
            with guard:
                response, self.response_to_read = self.response_to_read, None
                if response and option.remove_if_refused_in(parse_response(response.content)):
                    return False
                # If the SDK did not show us the response, its usage chunk must still be hidden.
                self._watch(response or getattr(result, "http_response", None) or result.response)
        return True

    def end(self, error: BaseException | None = None) -> None:
        vars(self.options).pop(_REQUEST_KEY, None)
        call, self._unanswered, self._has_returned = self._unanswered, None, True
        if call:
            reply = Reply.of_failure(self._failure) if self._failure and not error else Reply()
            call.end(lambda: reply, error)


_current: ContextVar[_Request | None] = ContextVar("tokencurve.request", default=None)


def _body(options: Any) -> Json:
    body = mapping(options.json_data)
    return body | dict(options.extra_json) if options.extra_json else body


class _RequestScope:
    """Makes a _Request the current one while `request` runs. It is None for an uncounted path."""

    __slots__ = ("_claim", "_outer", "_request")

    def __init__(self, client: Any, args: Any, kwargs: Any) -> None:
        self._outer, self._request = _current.get(), None
        if recorder := calls.recorder:
            with guard:
                options = args[1] if len(args) > 1 else kwargs["options"]
                if self._outer and self._outer.options is options:
                    # Our wrapper runs twice, outside and inside another tool's.
                    self._request = self._outer
                elif found := find_call(options.method, options.url):
                    self._request = _Request(recorder, found[0], client, options)

    def __enter__(self) -> _Request | None:
        _current.set(self._request)
        # Middleware may call other models, so with it only each attempt is claimed.
        self._claim = Claim() if self._request and not self._request.has_middleware else None
        if self._claim:
            self._claim.__enter__()
        return self._request

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _current.set(self._outer)
        if self._claim:
            self._claim.__exit__()
        if self._request:
            self._request.end(error)


def _patches_for(package: str) -> ModulePatches:
    # A second attempt is made outside `except`, so that its error is not chained to the first.
    def wrap_request(original: Method) -> Method:
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            with _RequestScope(self, args, kwargs) as request:
                while True:
                    try:
                        result = original(self, *args, **kwargs)
                        if request and request.response_to_read:
                            request.response_to_read.read()
                    except Exception as error:
                        if request and request.should_resend(error):
                            continue
                        raise
                    if not request or request.accepts(result):
                        return result

        return wrapper

    def wrap_async_request(original: Method) -> Method:
        async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            with _RequestScope(self, args, kwargs) as request:
                while True:
                    try:
                        result = await original(self, *args, **kwargs)
                        if request and request.response_to_read:
                            await request.response_to_read.aread()
                    except Exception as error:
                        if request and request.should_resend(error):
                            continue
                        raise
                    if not request or request.accepts(result):
                        return result

        return wrapper

    return ModulePatches(
        f"{package}._base_client",
        (
            Patch("SyncAPIClient", "request", wrap_request, subclasses=True),
            Patch("AsyncAPIClient", "request", wrap_async_request, subclasses=True),
            Patch("SyncAPIClient", "_process_response", _wrap_process_response),
            Patch("AsyncAPIClient", "_process_response", _wrap_process_response),
            Patch("SyncAPIClient", "_attempt_request", _wrap_attempt, optional=True),
            Patch("AsyncAPIClient", "_attempt_request", _wrap_async_attempt, optional=True),
        ),
        required_by=package,
    )


def _wrap_process_response(original: Method) -> Method:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        with guard:
            stored = getattr(kwargs.get("options"), "__dict__", {}).get(_REQUEST_KEY)
            if request := stored or _current.get():
                request.on_response(kwargs["response"])
        return original(self, *args, **kwargs)

    return wrapper


@contextmanager
def _attempt(options: Any) -> Iterator[None]:
    request: _Request | None = None
    with guard:
        if request := vars(options).get(_REQUEST_KEY):
            request.on_send(options)
    try:
        with Claim() if request else nullcontext():
            yield
    except BaseException as error:
        if request:
            request.on_attempt_failed(error)
        raise


def _wrap_attempt(original: Method) -> Method:
    def wrapper(self: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        with _attempt(options):
            return original(self, options, *args, **kwargs)

    return wrapper


def _wrap_async_attempt(original: Method) -> Method:
    async def wrapper(self: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        with _attempt(options):
            return await original(self, options, *args, **kwargs)

    return wrapper


PATCHES = [_patches_for("openai"), _patches_for("anthropic")]
