"""OTLP over HTTP, with the status codes that exporters act on."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime

from google.protobuf import json_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from tokencurve_collector.ingest.queue import MAX_WAITING_BYTES, BusyError, IngestQueue
from tokencurve_collector.server.access import AuthMiddleware, BearerToken
from tokencurve_collector.sources.otlp.decoding import (
    MAX_BODY_BYTES,
    Export,
    TooLargeError,
    UndecodableError,
)

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
# Exporters retry a 503, whereas a 500 would lose the batch.
_STATUS_CODES: dict[type, int] = {UndecodableError: 400, TooLargeError: 413, BusyError: 503}


class MemoryBudget:
    """Bounds the memory of all the bodies that are being read or awaiting their answers."""

    def __init__(self) -> None:
        self._free_bytes = MAX_WAITING_BYTES

    @contextmanager
    def taken(self) -> Iterator[Callable[[int], None]]:
        held_bytes = 0

        def take(size_bytes: int) -> None:
            nonlocal held_bytes
            if size_bytes > self._free_bytes:
                raise BusyError("The collector is busy; try again.")
            self._free_bytes -= size_bytes
            held_bytes += size_bytes

        try:
            yield take
        finally:
            self._free_bytes += held_bytes


def create_app(
    ingest: IngestQueue, token: str | None, render_metrics: Callable[[], bytes]
) -> Starlette:
    async def store(export: Export) -> Message:
        return await asyncio.wrap_future(ingest.submit(export))

    async def note_logs(export: Export) -> Message:
        return await store(export._replace(is_logs=True))

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    def metrics(_: Request) -> Response:
        return Response(render_metrics(), media_type="text/plain; version=0.0.4")

    budget = MemoryBudget()
    credential = BearerToken(token) if token else None
    return Starlette(
        routes=[
            _export_route("/v1/traces", store, budget),
            _export_route("/v1/logs", note_logs, budget),
            _export_route("/v1/metrics", _discard, budget),
            Route("/healthz", health),
            Route("/metrics", metrics),
        ],
        middleware=[Middleware(AuthMiddleware, credential=credential, open_path="/healthz")],
    )


def _export_route(
    path: str, accept: Callable[[Export], Awaitable[Message]], budget: MemoryBudget
) -> Route:
    async def endpoint(request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        is_json = media_type == _JSON
        if not is_json and media_type != _PROTOBUF:
            return _reply(415, Status(message=f"Send {_PROTOBUF} or {_JSON}."), is_json)
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        try:
            with budget.taken() as take:
                export = Export(
                    await _read_body(request, take), is_json, encoding, _sent_us(request)
                )
                return _reply(200, await accept(export), is_json)
        except (UndecodableError, TooLargeError, BusyError) as refusal:
            return _reply(_STATUS_CODES[type(refusal)], Status(message=str(refusal)), is_json)

    return Route(path, endpoint, methods=["POST"])


def _sent_us(request: Request) -> int | None:
    try:
        return round(parsedate_to_datetime(request.headers["date"]).timestamp() * 10**6)
    except (KeyError, ValueError, OverflowError):
        return None


async def _discard(_: Export) -> Message:
    """One endpoint setting sends all three signals here, and a 404 would fill the app's log."""
    return Empty()


async def _read_body(request: Request, take: Callable[[int], None]) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > MAX_BODY_BYTES:
        raise TooLargeError
    body = bytearray()
    try:
        async for chunk in request.stream():
            take(len(chunk))
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise TooLargeError
    except ClientDisconnect:
        raise UndecodableError("The body was cut off.") from None
    return bytes(body)


def _reply(status_code: int, message: Message, is_json: bool) -> Response:
    return Response(
        json_format.MessageToJson(message) if is_json else message.SerializeToString(),
        status_code,
        {"Retry-After": "1"} if status_code == 503 else None,
        _JSON if is_json else _PROTOBUF,
    )
