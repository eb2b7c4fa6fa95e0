"""OpenAI's Realtime and Responses websockets, through the library that its SDKs open them with."""

from typing import Any
from urllib.parse import parse_qs, urlsplit

from tokencurve.core.guard import guard
from tokencurve.hooks.exchange import is_for_models
from tokencurve.hooks.patching import Method, ModulePatches, Patch
from tokencurve.hooks.routes import RESPONSES
from tokencurve.hooks.socket_calls import REALTIME, SocketCalls
from tokencurve.recording import calls


def _socket_of(connection: Any) -> SocketCalls | None:
    with guard:
        headers = connection.request.headers
        url = urlsplit(f"//{headers.get_all('Host')[0]}{connection.request.path}")
        start, _, name = url.path.rpartition("/")
        route, host = {"realtime": REALTIME, "responses": RESPONSES}.get(name), url.hostname or ""
        if route and calls.recorder:
            query = parse_qs(url.query)
            model = next(iter(query.get("model") or query.get("deployment") or ()), None)
            user_agent = "".join(headers.get_all("User-Agent"))
            if is_for_models(host, url.port, user_agent) or (model and start.endswith("/v1")):
                return SocketCalls(route, host, url.port, model)
    return None


def _tap(connection: Any, socket: SocketCalls) -> None:
    """Overrides methods on this one connection, so that other websockets pay nothing."""
    send, recv, close = connection.send, connection.recv, connection.close

    def tapped_send(message: Any, *args: Any, **kwargs: Any) -> Any:
        socket.on_send(message)  # first, since another thread may read the answer at once
        with socket:
            return send(message, *args, **kwargs)

    def tapped_recv(*args: Any, **kwargs: Any) -> Any:
        with socket:
            message = recv(*args, **kwargs)
        socket.on_receive(message)
        return message

    def tapped_close(*args: Any, **kwargs: Any) -> Any:
        try:
            return close(*args, **kwargs)
        finally:
            socket.end()

    vars(connection).update(send=tapped_send, recv=tapped_recv, close=tapped_close)


def _tap_async(connection: Any, socket: SocketCalls) -> None:
    send, recv, close = connection.send, connection.recv, connection.close

    async def tapped_send(message: Any, *args: Any, **kwargs: Any) -> Any:
        socket.on_send(message)
        with socket:
            return await send(message, *args, **kwargs)

    async def tapped_recv(*args: Any, **kwargs: Any) -> Any:
        with socket:
            message = await recv(*args, **kwargs)
        socket.on_receive(message)
        return message

    async def tapped_close(*args: Any, **kwargs: Any) -> Any:
        try:
            return await close(*args, **kwargs)
        finally:
            socket.end()

    vars(connection).update(send=tapped_send, recv=tapped_recv, close=tapped_close)


def _wrap_handshake(original: Method) -> Method:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if socket := _socket_of(self):
            _tap(self, socket)

    return wrapper


def _wrap_async_handshake(original: Method) -> Method:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        await original(self, *args, **kwargs)
        if socket := _socket_of(self):
            _tap_async(self, socket)

    return wrapper


PATCHES = [
    ModulePatches(module, (Patch("ClientConnection", "handshake", wrap),))
    for module, wrap in (
        ("websockets.sync.client", _wrap_handshake),
        ("websockets.asyncio.client", _wrap_async_handshake),
    )
]
