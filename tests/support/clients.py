"""The real SDK clients, on transports that open no socket."""

import json

import anthropic
import httpx2
import openai
from google import genai

from tokencurve_collector.demo.model import Model
from tokencurve_collector.demo.provider import Provider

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
    """Answers each request with a JSON document, or with the pieces of a stream."""

    def __init__(self, *replies, status=200, headers=None):
        self.requests = []

        def respond(request):
            self.requests.append(json.loads(request.content or "{}"))
            reply = replies[min(len(self.requests), len(replies)) - 1]
            kind = "text/event-stream" if isinstance(reply, list) else "application/json"
            pieces = reply if isinstance(reply, list) else [json.dumps(reply).encode()]
            all_headers = {"content-type": kind, **(headers or {})}
            return httpx2.Response(status, headers=all_headers, stream=Pieces(pieces))

        super().__init__(respond)


def event(document):
    name = f"event: {document['type']}\n" if "type" in document else ""
    return f"{name}data: {json.dumps(document)}\n\n".encode()


def _stainless(kinds, transport, is_async, options):
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    return kinds[is_async](**{"api_key": "unused", "max_retries": 0} | options, http_client=http)


def openai_client(transport, is_async=False, **options):
    return _stainless((openai.OpenAI, openai.AsyncOpenAI), transport, is_async, options)


def anthropic_client(transport, is_async=False, **options):
    return _stainless((anthropic.Anthropic, anthropic.AsyncAnthropic), transport, is_async, options)


def gemini_client(transport):
    http = {
        "httpx_client": httpx2.Client(transport=transport),
        "httpx_async_client": httpx2.AsyncClient(transport=transport),
    }
    return genai.Client(api_key="unused", http_options=http)


def counts(call):
    return (
        call.input_tokens,
        call.cache_read_tokens,
        call.cache_write_tokens,
        call.output_tokens,
        call.reasoning_tokens,
    )
