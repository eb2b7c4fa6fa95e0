"""The real SDK clients, on transports that open no socket."""

import base64
import inspect
import json
import struct
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx2
import openai
from google import genai

from tests.support.provider import Provider
from tokencurve_collector.demo.model import Model

HELLO = [{"role": "user", "content": "hello"}]


def simulated(limit=100_000):
    names = ("gpt-5", "claude-haiku-4-5", "gemini-3.6-flash")
    return Provider({name: Model(limit, reasoning_tokens=40, reply_tokens=20) for name in names})


class Pieces(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Yields bytes, raises exceptions and awaits coroutine functions, in the order given."""

    def __init__(self, pieces):
        self.pieces = pieces

    def __iter__(self):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece

    async def __aiter__(self):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            if callable(piece):
                await piece()
            else:
                yield piece


class Canned(httpx2.MockTransport):
    """Answers each request with a JSON document, the pieces of a stream, a status or an error."""

    def __init__(self, *replies, status=200, headers=None):
        self.requests = []

        def respond(request):
            is_json = "json" in request.headers.get("content-type", "")
            self.requests.append(json.loads((is_json and request.content) or "{}"))
            reply = replies[min(len(self.requests), len(replies)) - 1]
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, int):
                return httpx2.Response(reply, json={"error": {}}, headers={"retry-after-ms": "1"})
            kind = "text/event-stream" if isinstance(reply, list) else "application/json"
            pieces = reply if isinstance(reply, list) else [json.dumps(reply).encode()]
            all_headers = {"content-type": kind, **(headers or {})}
            return httpx2.Response(status, headers=all_headers, stream=Pieces(pieces))

        super().__init__(respond)


def event(document):
    name = f"event: {document['type']}\n" if "type" in document else ""
    return f"{name}data: {json.dumps(document)}\n\n".encode()


def aws_event(name, document, kind="event"):
    """One frame of an AWS event stream."""
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(text)) + text.encode()
        for key, text in fields.items()
    )
    payload = json.dumps(document).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_frame(document):
    """An event of the model's own, as InvokeModel wraps it."""
    return aws_event("chunk", {"bytes": base64.b64encode(json.dumps(document).encode()).decode()})


@contextmanager
def served(transport):
    """Puts a transport behind a loopback socket, for apps in other processes. Gives its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {"content-type": "application/json"}
            request = httpx2.Request("POST", self.path, content=content, headers=headers)
            answer = transport.handle_request(request)
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers["content-type"])
            self.end_headers()
            self.wfile.write(answer.read())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def http_client(transport, is_async=False):
    return (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)


def _sdk_client(kind, transport, is_async, options):
    http = http_client(transport, is_async)
    return kind(**{"api_key": "unused", "max_retries": 0} | options, http_client=http)


def openai_client(transport, is_async=False, **options):
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return _sdk_client(kind, transport, is_async, options)


def anthropic_client(transport, is_async=False, **options):
    kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    return _sdk_client(kind, transport, is_async, options)


def gemini_client(transport, **options):
    http = {
        "httpx_client": httpx2.Client(transport=transport),
        "httpx_async_client": httpx2.AsyncClient(transport=transport),
    }
    return genai.Client(**options or {"api_key": "unused"}, http_options=http)


def counts(call):
    return (
        call.input_tokens,
        call.cache_read_tokens,
        call.cache_write_tokens,
        call.output_tokens,
        call.reasoning_tokens,
    )


async def drain(result):
    """Read a result to its end, as an app would, and name the types that it saw."""
    if inspect.isawaitable(result):
        return await drain(await result)
    if hasattr(result, "__aiter__"):
        return [type(result), *[type(item) async for item in result]]
    if hasattr(result, "__next__"):
        return [type(result), *map(type, result)]
    if hasattr(result, "__aenter__"):
        async with result as entered:
            return await drain(getattr(entered, "iter_lines", lambda: entered)())
    if hasattr(result, "__enter__"):
        with result as entered:
            return await drain(getattr(entered, "iter_lines", lambda: entered)())
    return [type(result)]


def attributes_of(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}
