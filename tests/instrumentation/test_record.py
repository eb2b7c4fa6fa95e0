import logging
import math
from http import HTTPStatus

import pytest
from openai.types.chat import ChatCompletionMessage

import tokencurve
from tests.support.clients import Canned, openai_client
from tokencurve.core import clock

MARKER = "zebracrossing"
TOO_LONG = f"{MARKER}: prompt is too long: 9000 tokens > 8192 maximum"


def test_a_recorded_call_ends_now_and_keeps_its_response_id(sink, monkeypatch):
    now_ns = clock.now_ns()
    monkeypatch.setattr(clock, "now_ns", lambda: now_ns)
    tokencurve.record(model="m", input_tokens=5, duration_seconds=2.5, response_id="r1")
    [call] = sink.calls()
    assert (call.end_us, call.duration_us, call.response_id) == (now_ns // 1000, 2_500_000, "r1")
    assert (call.input_tokens, call.output_tokens) == (5, None)


@pytest.mark.parametrize(
    ("error", "stored", "limit"),
    [
        (TimeoutError(MARKER), "TimeoutError", None),
        (RuntimeError(TOO_LONG), "context_overflow", 8192),
        (TOO_LONG, "context_overflow", 8192),
        (MARKER, "provider_error", None),
        (HTTPStatus.TOO_MANY_REQUESTS, "http_429", None),
    ],
)
def test_only_the_kind_of_an_error_is_kept(server, home, caplog, error, stored, limit):
    caplog.set_level(logging.DEBUG)
    tokencurve.instrument(endpoint=server.url)
    server.status = 503
    messages = [{"role": role, "content": MARKER} for role in ("system", "user", "assistant")]
    with tokencurve.session() as usage:
        tokencurve.record(model="m", error=error, messages=messages)
    assert tokencurve.flush()
    [spooled] = home.glob("spool/*/*.otlp")
    assert MARKER.encode() not in spooled.read_bytes()
    server.status = 200
    [call] = server.calls()
    assert (call.error, call.refusal_limit, usage.last.error) == (stored, limit, stored)
    assert MARKER not in caplog.text + repr(usage.last)


def test_messages_give_the_fingerprint_that_a_hook_would(sink):
    reply = ChatCompletionMessage(role="assistant", content="Hi")
    history = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "A"}, reply]
    openai_client(Canned({})).chat.completions.create(model="m", messages=history)
    tokencurve.record(model="m", messages=history)
    hooked, recorded = sink.calls()
    assert recorded.fingerprint == hooked.fingerprint is not None


def test_messages_let_the_collector_infer_the_session(product):
    product.start("collect")
    tokencurve.instrument(endpoint=product.url)
    for topic in ("tea", "coffee"):
        history = []
        for turn in range(3):
            history.append({"role": "user", "content": f"Question {turn} about {topic}"})
            tokencurve.record(
                model="m", input_tokens=50 * len(history), output_tokens=9, messages=history
            )
            history.append({"role": "assistant", "content": f"Answer {turn} about {topic}"})
    assert tokencurve.flush()
    assert [row["turn"] for row in product.export()] == [1, 2, 3, 1, 2, 3]


@pytest.mark.parametrize(
    "bad",
    [
        {"duration_seconds": -1},
        {"duration_seconds": math.nan},
        {"duration_seconds": "2"},
        {"duration_seconds": 1.8e9},
        {"error": True},
        {"error": 200},
        {"error": {"message": MARKER}},
        {"response_id": 7},
        {"messages": MARKER},
        {"messages": [MARKER]},
    ],
    ids=str,
)
def test_a_bad_argument_is_named_and_not_quoted(bad):
    [name] = bad
    with pytest.raises((TypeError, ValueError), match=f"^{name} must be") as raised:
        tokencurve.record(model="m", **bad)
    assert MARKER not in str(raised.value)


def test_a_provider_of_none_is_the_same_as_none_given(sink):
    tokencurve.record(model="m")
    tokencurve.record(model="m", provider=None)
    left_out, none = sink.calls()
    assert left_out.series == none.series
