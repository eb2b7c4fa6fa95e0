"""No word of the app's reaches a span, the spool, a log or a table."""

import asyncio
import base64
import itertools
import json
import logging
import sqlite3
import time
import urllib.request
from contextlib import closing, nullcontext

import pytest
import requests
from websockets.sync.client import connect

import tokencurve
from tests.support import wire
from tests.support.clients import (
    Canned,
    anthropic_client,
    aws_event,
    drain,
    event,
    gemini_client,
    openai_client,
)
from tests.support.servers import eventually
from tests.support.wire import (
    AWS_EVENTS,
    EVENTS,
    POSTS,
    Answer,
    Scripted,
    bedrock_client,
    document,
    lines,
    talking,
)
from tokencurve.export.spool import Spool

MARKER = "zebracrossing"
SAID = f"{MARKER} " * 12
HISTORY = [{"role": role, "content": SAID} for role in ("user", "assistant", "user")]
BLOCKS = [
    {"type": "text", "text": SAID},
    {"type": "tool_use", "name": MARKER, "input": {"a": SAID}},
]
PARTS = [{"text": SAID}, {"functionCall": {"name": MARKER, "args": {"a": SAID}}}]
ANSWER = {"content": SAID, "tool_calls": [{"function": {"name": MARKER, "arguments": SAID}}]}
# One document that each API reads as its own.
REPLY = {
    "choices": [{"index": 0, "message": ANSWER, "delta": ANSWER}],
    "content": BLOCKS,
    "output": [{"type": "message", "content": BLOCKS}],
    "candidates": [
        {"content": {"parts": PARTS}, "groundingMetadata": {"webSearchQueries": [SAID]}}
    ],
    "status": "completed",
    "usage": {"input_tokens": 95, "output_tokens": 1, "total_input_tokens": 95},
    "usageMetadata": {"promptTokenCount": 95},
}
FAILURE = {"error": {"type": MARKER, "status": MARKER, "message": f"prompt is too long: {SAID}"}}


def calls(transport, stream):
    key = {"api_key": MARKER}
    openai, gemini = openai_client(transport, **key), gemini_client(transport, **key)
    anthropic = anthropic_client(transport, **key)
    ask = {"model": "m", "stream": stream, "tools": [{"type": "function", "name": MARKER}]}
    generate = gemini.models.generate_content_stream if stream else gemini.models.generate_content
    return [
        lambda: openai.chat.completions.create(**ask, messages=[*HISTORY, ANSWER], user=SAID),
        lambda: openai.responses.create(**ask, instructions=SAID, input=SAID),
        lambda: anthropic.messages.create(**ask, max_tokens=1, system=SAID, messages=HISTORY),
        lambda: generate(model="m", contents=[{"role": "user", "parts": PARTS}]),
        lambda: gemini.interactions.create(**ask, input=SAID),
    ]


def make_every_kind_of_call():
    """Gives how many."""
    made = 0
    for transport, stream, fails in (
        (Canned(REPLY), False, False),
        (Canned([event(REPLY)]), True, False),
        (Canned(FAILURE, status=400), False, True),
    ):
        for call in calls(transport, stream):
            for scope in (nullcontext(), tokencurve.session("s1")):
                with scope, pytest.raises(Exception, match=MARKER) if fails else nullcontext():
                    asyncio.run(drain(call()))
                made += 1
        assert all(MARKER in str(request) for request in transport.requests)
    with pytest.raises(Exception, match=MARKER):
        list(calls(Canned([event(FAILURE)]), True)[0]())
    return made + 1


WIRE_REQUEST = {
    "model": "m",
    "messages": [*HISTORY, {"role": "user", "content": [*BLOCKS, *PARTS]}],
    "contents": [{"parts": PARTS}],
    "chat_history": [{"role": "USER", "message": SAID}],
    **dict.fromkeys(("message", "prompt", "system", "preamble", "input", "user"), SAID),
    "toolConfig": {"tools": [{"toolSpec": {"name": MARKER, "description": SAID}}]},
}
WIRE_REPLIES = {
    "/v1/chat/completions": wire.openai_chat,
    "/v1/responses": wire.openai_response,
    "/v1/messages": lambda *_: document(REPLY),
    "/v1/models/m:generateContent": lambda _, s: (
        Answer([event(REPLY)], EVENTS) if s else document(REPLY)
    ),
    "/model/a.b/converse": wire.converse,
    "/model/amazon.nova/invoke": wire.invoke,
    "/v1/chat": wire.cohere_v1,
    "/v2/chat": wire.cohere_v2,
    "/api/chat": wire.ollama_chat,
    "/api/generate": wire.ollama_chat,
}


def make_calls_over_http():
    """Through each library, with the marker in the query too. Gives how many."""
    made = 0
    for (path, reply), post in zip(WIRE_REPLIES.items(), itertools.cycle(POSTS.values())):
        with Scripted(reply(SAID, False), reply(SAID, True)) as model:
            for _ in model.answers:
                post(f"{model.url}{path}?key={MARKER}", WIRE_REQUEST)
                made += 1
    failures = (document(FAILURE, 400), Answer([SAID.encode()], "text/plain", 502))
    for post, failure in itertools.product(POSTS.values(), failures):
        with Scripted(failure) as model:
            post(f"{model.url}/v1/messages?key={MARKER}", WIRE_REQUEST)
        made += 1
    with Scripted(wire.openai_chat(SAID, False)) as model:
        url, content = (
            f"{model.url}/chat/completions?key={MARKER}",
            json.dumps(WIRE_REQUEST).encode(),
        )
        for body in (content, iter([content])):
            with urllib.request.urlopen(url, body) as response:
                response.read()
            made += 1
    refused = Answer([aws_event("validationException", {"message": SAID}, "exception")], AWS_EVENTS)
    with Scripted(wire.converse(SAID, True), refused, wire.invoke(SAID, False)) as model:
        client = bedrock_client(model.url)
        ask = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": SAID}]}]}
        list(client.converse_stream(**ask)["stream"])
        with pytest.raises(Exception, match=MARKER):
            list(client.converse_stream(**ask)["stream"])
        client.invoke_model(modelId="m", body=json.dumps(WIRE_REQUEST))["body"].read()
    return made + 3


def fetch_batch_results_and_use_websockets():
    """Gives how many calls they hold."""
    answered = {"status_code": 200, "body": REPLY | {"created": int(time.time())}}
    results = [
        {"custom_id": SAID, "response": answered},
        {"custom_id": MARKER, "result": {"message": REPLY}},
        {"key": SAID, "response": REPLY},
    ]
    batch = {"created_at": int(time.time()), "output_file_id": "file-1", "metadata": {SAID: SAID}}
    with Scripted(document(batch), lines(results)) as provider:
        for path in ("batches/batch_1", "files/file-1/content"):
            requests.get(f"{provider.url}/v1/{path}")
    events = [
        {"type": "session.created", "session": {"instructions": SAID}},
        {"type": "conversation.item.input_audio_transcription.completed", "transcript": SAID},
        {"type": "response.done", "response": REPLY | {"status_details": FAILURE}},
    ]
    for path in ("realtime", "responses"):
        with talking(events) as url, connect(f"{url}/{path}?model=m&key={MARKER}") as socket:
            socket.send(json.dumps(WIRE_REQUEST | {"type": "response.create"}))
            assert all(MARKER in socket.recv() for _ in events)
    return len(results) + 4


def leaks(data):
    shifted = [base64.b64encode(SAID[start : start + 12].encode()) for start in range(3)]
    return [
        form for form in (MARKER.encode(), MARKER.encode().hex().encode(), *shifted) if form in data
    ]


def test_a_marker_in_every_text_is_found_nowhere(product, home, caplog):
    def failing_callback(_):
        raise ValueError(SAID)

    caplog.set_level(logging.DEBUG, "tokencurve")
    tokencurve.instrument(
        endpoint=product.url, context_limits={"m": 100}, on_low_headroom=failing_callback
    )
    made = make_every_kind_of_call() + make_calls_over_http()
    made += fetch_batch_results_and_use_websockets()
    assert tokencurve.flush(60)
    spool = Spool.for_endpoint(home, product.url)
    assert spool.waiting_spans() == made
    assert not leaks(b"".join(path.read_bytes() for path in spool.waiting()))

    product.start("collect")
    eventually(lambda: tokencurve.flush() and not spool.waiting())
    assert len(product.export()) == made
    product.kill()
    files = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    with closing(sqlite3.connect(home / "tokencurve.db")) as database:
        tables = "\n".join(database.iterdump()).lower()
    assert "callback raised ValueError" in caplog.text
    assert not leaks(files + (tables + product.log + caplog.text).encode())
