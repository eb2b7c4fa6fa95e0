"""aiohttp's client.

Its middleware and tracing belong to one session, so they would miss any made before instrument().
`ClientSession._request` runs once for a request and all its redirects.
"""

from collections.abc import Mapping
from typing import Any

from wrapt import ObjectProxy

from tokencurve.core.guard import guard
from tokencurve.hooks import exchange
from tokencurve.hooks.exchange import Exchange
from tokencurve.hooks.patching import Method, ModulePatches, Patch
from tokencurve.hooks.response_reader import Reader


def _begin(session: Any, method: str, url: Any, options: dict[str, Any]) -> Exchange | None:
    with guard:
        method, address = method.upper(), str(url)
        if "://" not in address and session._base_url:
            address = str(session._build_url(url))
        if exchange.url_deserves_a_look(method, address):
            content = options.get("json") or options.get("data")
            return exchange.begin(method, address, _user_agent(session, options), content)
    return None


def _user_agent(session: Any, options: dict[str, Any]) -> object:
    if isinstance(headers := options.get("headers"), Mapping):  # an iterator would be used up
        for name, value in headers.items():
            if name.lower() == "user-agent":
                return value
    return session.headers.get("user-agent")


def _wrap_request(original: Method) -> Method:
    async def wrapper(self: Any, method: str, str_or_url: Any, **kwargs: Any) -> Any:
        if (followed := _begin(self, method, str_or_url, kwargs)) is None:
            return await original(self, method, str_or_url, **kwargs)
        with followed:
            response = await original(self, method, str_or_url, **kwargs)
        with guard:
            headers = exchange.wanted_headers(response.headers)
            if reader := followed.on_response(response.status, headers):
                if (content := getattr(response, "_body", None)) is None:
                    response.content = _Content(response.content, reader)
                else:  # middleware has read it
                    reader.read_whole(content)
        return response

    return wrapper


def _reading(name: str) -> Method:
    async def read(self: "_Content", *args: Any, **kwargs: Any) -> Any:
        try:
            result = await getattr(self.__wrapped__, name)(*args, **kwargs)
        except BaseException as error:
            self._self_on_error(error)
            raise
        self._self_on_read(result[0] if name == "readchunk" else result)
        return result

    return read


def _iterating(name: str) -> Method:
    """The stream's own iterator, but reading from the proxy."""
    return lambda self, *args, **kwargs: getattr(type(self.__wrapped__), name)(
        self, *args, **kwargs
    )


class _Content(ObjectProxy):  # type: ignore[type-arg]
    """Stands in for a response's StreamReader, which has slots and so takes no overrides."""

    def __init__(self, content: Any, reader: Reader) -> None:
        super().__init__(content)
        self._self_reader = reader  # wrapt keeps names with this prefix on the proxy
        self._self_interruption: BaseException | None = None
        reader.finish_with(self)

    read, readany, readchunk = _reading("read"), _reading("readany"), _reading("readchunk")
    readline, readuntil = _reading("readline"), _reading("readuntil")
    readexactly = _reading("readexactly")
    __aiter__, iter_any = _iterating("__aiter__"), _iterating("iter_any")
    iter_chunked, iter_chunks = _iterating("iter_chunked"), _iterating("iter_chunks")

    def read_nowait(self, n: int = -1) -> Any:
        chunk = self.__wrapped__.read_nowait(n)
        self._self_on_read(chunk)
        return chunk

    def set_exception(self, *args: Any, **kwargs: Any) -> None:
        """The response calls this when it is closed or released."""
        self._self_reader.finish(self._self_interruption)
        self.__wrapped__.set_exception(*args, **kwargs)

    def _self_on_read(self, chunk: bytes) -> None:
        self._self_interruption = None
        self._self_reader.pass_on(chunk)
        if self.__wrapped__.at_eof():
            self._self_reader.finish()

    def _self_on_error(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            if partial := getattr(error, "partial", None):  # what readexactly() took
                self._self_on_read(partial)
            self._self_reader.finish(error)
        else:  # after a cancelled read, as by wait_for(), the app can still read on
            self._self_interruption = type(error)()


PATCHES = [ModulePatches("aiohttp.client", (Patch("ClientSession", "_request", _wrap_request),))]
