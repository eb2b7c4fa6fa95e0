"""No word of the app's reaches a span, the spool, a log or a table."""

import asyncio
import base64
import logging
import sqlite3
from contextlib import closing, nullcontext

import pytest

import tokencurve
from tests.support.clients import (
    Canned,
    anthropic_client,
    drain,
    event,
    gemini_client,
    openai_client,
)
from tests.support.servers import eventually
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
    made = make_every_kind_of_call()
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
