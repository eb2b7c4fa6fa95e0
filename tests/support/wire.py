"""A scripted HTTP server on loopback, replies in each wire format, and clients to fetch them."""

import asyncio
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import aiohttp
import boto3
import httpx
import httpx2
import requests
from botocore.config import Config
from websockets.sync.server import serve

from tests.support.clients import aws_event, aws_frame, event

BREAK, STALL = object(), object()  # pieces that drop the connection, and that wait for the end
EVENTS, AWS_EVENTS = "text/event-stream", "application/vnd.amazon.eventstream"


class Answer(NamedTuple):
    pieces: list
    content_type: str = "application/json"
    status: int = 200
    headers: dict = {}  # noqa: RUF012


def document(body, status=200, **headers):
    named = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return Answer([json.dumps(body).encode()], status=status, headers=named)


def lines(documents, content_type="application/x-ndjson"):
    return Answer([json.dumps(each).encode() + b"\n" for each in documents], content_type)


class Scripted(ThreadingHTTPServer):
    """Gives its answers in order, and then repeats the last. One may be a function of the path."""

    def __init__(self, *answers):
        self.answers, self.requests, self.closing = answers, [], threading.Event()
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self._read_body()
        self.server.requests.append((self.path, content))
        answers = self.server.answers
        answer = answers[min(len(self.server.requests), len(answers)) - 1]
        answer = answer(self.path, content) if callable(answer) else answer
        self.close_connection = True
        if answer is BREAK:
            return
        self.send_response_only(answer.status)
        framing = {"transfer-encoding": "chunked", "connection": "close"}
        for name, value in {
            "content-type": answer.content_type,
            **framing,
            **answer.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            for piece in (*answer.pieces, b""):
                if piece is STALL:
                    self.server.closing.wait()
                if piece in (BREAK, STALL):
                    return
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    do_GET = do_POST

    def _read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content


def bedrock_client(url, attempts=1):
    config = Config(retries={"total_max_attempts": attempts}, proxies={})
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, config=config)


def _post_with(library):
    def post(url, body):
        return library.post(url, json=body, follow_redirects=True).content

    async def post_async(url, body):
        async with library.AsyncClient(follow_redirects=True) as client:
            return (await client.post(url, json=body)).content

    return {
        library.__name__: post,
        f"{library.__name__} async": lambda *arguments: asyncio.run(post_async(*arguments)),
    }


async def _post_with_aiohttp(url, body):
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        return await response.read()


# Each sends a JSON body, and gives the bytes of the response.
POSTS = {
    **_post_with(httpx),
    **_post_with(httpx2),
    "requests": lambda url, body: requests.post(url, json=body).content,
    "requests streamed": lambda url, body: b"".join(
        requests.post(url, json=body, stream=True).iter_content(7)
    ),
    "aiohttp": lambda *arguments: asyncio.run(_post_with_aiohttp(*arguments)),
}


# Every reply below bills 100 input tokens and 7 output tokens.


def converse(said, stream):
    usage = {"inputTokens": 10, "cacheReadInputTokens": 90, "outputTokens": 7, "totalTokens": 107}
    ending = {"usage": usage, "metrics": {"latencyMs": 5}}
    if not stream:
        message = {"role": "assistant", "content": [{"text": said}]}
        return document({"output": {"message": message}, "stopReason": "end_turn"} | ending)
    events = {
        "messageStart": {"role": "assistant"},
        "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": said}},
        "contentBlockStop": {"contentBlockIndex": 0},
        "messageStop": {"stopReason": "end_turn"},
        "metadata": ending,
    }
    return Answer([aws_event(*each) for each in events.items()], AWS_EVENTS)


def invoke(said, stream):
    """A model that reports no counts of its own."""
    if not stream:
        counts = {"x_amzn_bedrock_input_token_count": 100, "x_amzn_bedrock_output_token_count": 7}
        return document({"generation": said}, **counts)
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 100, "outputTokenCount": 7}}
    return Answer([aws_frame({"generation": said}), aws_frame(metrics)], AWS_EVENTS)


COHERE_USAGE = {
    "billed_units": {"input_tokens": 100, "output_tokens": 7},
    "tokens": {"input_tokens": 600, "output_tokens": 9},
    "cached_tokens": 480,
}


def cohere_v2(said, stream):
    ending = {"finish_reason": "COMPLETE", "usage": COHERE_USAGE}
    if not stream:
        message = {"role": "assistant", "content": [{"type": "text", "text": said}]}
        return document({"id": "c1", "message": message} | ending)
    events = [
        {"type": "message-start", "id": "c1", "delta": {"message": {"role": "assistant"}}},
        {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": said}}}},
        {"type": "message-end", "delta": ending},
    ]
    return Answer([*map(event, events)], EVENTS)


def cohere_v1(said, stream):
    whole = {"generation_id": "g1", "text": said, "meta": COHERE_USAGE}
    events = [
        {"is_finished": False, "event_type": "stream-start", "generation_id": "g1"},
        {"is_finished": False, "event_type": "text-generation", "text": said},
        {"is_finished": True, "event_type": "stream-end", "response": whole},
    ]
    return lines(events, "application/stream+json") if stream else document(whole)


def ollama_chat(said, stream):
    head = {"model": "llama3", "created_at": "2026-01-01T00:00:00Z"}
    piece = head | {"message": {"role": "assistant", "content": said}, "done": False}
    ending = {"done": True, "done_reason": "stop", "prompt_eval_count": 100, "eval_count": 7}
    silence = {"message": {"role": "assistant", "content": ""}}
    return lines([piece, head | silence | ending]) if stream else document(piece | ending)


def openai_chat(said, stream):
    head = {"id": "c1", "created": 1, "model": "m", "object": "chat.completion"}
    usage = {"usage": {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}}
    message = {"role": "assistant", "content": said}
    choice = {"index": 0, "finish_reason": "stop", "delta" if stream else "message": message}
    whole = head | {"choices": [choice]} | usage
    return Answer([event(whole), b"data: [DONE]\n\n"], EVENTS) if stream else document(whole)


def openai_response(said, stream):
    content = [{"type": "output_text", "text": said, "annotations": []}]
    message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed"}
    whole = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
    whole |= {"status": "completed", "output": [message | {"content": content}]}
    whole["usage"] = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    ending = {"type": "response.completed", "response": whole}
    return Answer([event(ending)], EVENTS) if stream else document(whole)


@contextmanager
def talking(*answers):
    """A websocket server that answers each message with the next list of events. Gives its URL."""

    def converse_with(socket):
        for events, _ in zip(answers, socket, strict=False):
            for each in events:
                if each is BREAK:
                    return socket.close(1011)
                socket.send(json.dumps(each))
        return list(socket)  # until the client closes it

    with serve(converse_with, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1"
