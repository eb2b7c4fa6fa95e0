"""Each response on one of OpenAI's websockets is a call."""

import asyncio
import json
import threading
from contextlib import ExitStack

import openai
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

import tokencurve
from tests.support.clients import attributes_of, counts
from tests.support.wire import BREAK, talking
from tokencurve.core import attributes

SESSION = {
    "model": "gpt-realtime",
    "audio": {"input": {"transcription": {"model": "gpt-4o-transcribe"}}},
}
USAGE = {
    "input_tokens": 130,
    "output_tokens": 50,
    "input_token_details": {
        "audio_tokens": 100,
        "cached_tokens": 64,
        "cached_tokens_details": {"audio_tokens": 40},
    },
    "output_token_details": {"audio_tokens": 30},
}
SPOKEN = [
    {"type": "session.created", "session": SESSION},
    {
        "type": "conversation.item.input_audio_transcription.completed",
        "usage": {"type": "tokens", "input_tokens": 12, "output_tokens": 3},
    },
    {"type": "response.created", "response": {"id": "r1"}},
    {"type": "response.output_audio.delta", "delta": "AAAA"},
    {"type": "response.done", "response": {"id": "r1", "usage": USAGE}},
]


def client_for(url, kind=openai.OpenAI):
    return kind(base_url=url.replace("ws", "http", 1), api_key="unused")


def answer(response_id, tokens, **lane):
    usage = {"input_tokens": tokens, "output_tokens": 1}
    return [
        {"type": "response.created", "response": {"id": response_id}, **lane},
        {"type": "response.completed", "response": {"id": response_id, "usage": usage}, **lane},
    ]


@pytest.mark.parametrize("is_async", [False, True])
def test_realtime_responses_and_transcriptions_are_counted(sink, is_async):
    async def talk_async(url):
        async with client_for(url, openai.AsyncOpenAI).realtime.connect(model="alias") as socket:
            await socket.response.create()
            return [(await socket.recv()).type for _ in SPOKEN]

    def talk(url):
        with client_for(url).realtime.connect(model="alias") as socket:
            socket.response.create()
            return [socket.recv().type for _ in SPOKEN]

    with talking(SPOKEN) as url, tokencurve.session("s1"):
        seen = asyncio.run(talk_async(url)) if is_async else talk(url)
    assert seen == [event["type"] for event in SPOKEN]
    assert [(call.session_id, call.series.model, counts(call)) for call in sink.calls()] == [
        ("s1", "gpt-4o-transcribe", (12, None, None, 3, None)),
        ("s1", "gpt-realtime", (130, 64, None, 50, None)),
    ]
    [part] = json.loads(attributes_of(sink.spans()[1])[attributes.BILLED_PARTS])
    audio = ("input_audio_tokens", "cache_audio_read_tokens", "output_audio_tokens")
    assert [part[name] for name in audio] == [100, 40, 30]


def test_a_reading_thread_counts_in_the_session_that_opened_the_socket(sink):
    with talking(SPOKEN[2:]) as url, ExitStack() as stack:
        with tokencurve.session("opened"):
            socket = stack.enter_context(connect(f"{url}/realtime?model=gpt-realtime"))
        socket.send("{}")
        reader = threading.Thread(target=lambda: [socket.recv() for _ in SPOKEN[2:]])
        reader.start()
        reader.join()
    assert [(c.session_id, c.series.model) for c in sink.calls()] == [("opened", "gpt-realtime")]


def test_each_response_belongs_to_the_request_of_its_lane(sink):
    answers = [*answer("r2", 20, stream_id="b"), *answer("r1", 10, stream_id="a")]
    with talking([], answers) as url, client_for(url).responses.connect() as socket:
        for lane in "ab":
            with tokencurve.session(lane):
                socket.response.create(model="gpt-5", input="hi", stream_id=lane)
        for _ in answers:
            socket.recv()
    calls = sink.calls()
    assert [(call.session_id, call.input_tokens) for call in calls] == [("b", 20), ("a", 10)]
    assert all(call.fingerprint for call in calls)


def test_a_refused_request_is_a_failed_call_although_another_lane_is_running(sink):
    error = {"code": "context_length_exceeded", "message": "no"}
    created, completed = answer("r1", 10, stream_id="a")
    refusal = {"type": "error", "error": error, "stream_id": "b"}
    with (
        talking([created], [refusal, completed]) as url,
        client_for(url).responses.connect() as socket,
    ):
        for lane in "ab":
            socket.response.create(model="gpt-5", input="hi", stream_id=lane)
        for _ in range(3):
            socket.recv()
    assert [(c.input_tokens, c.error) for c in sink.calls()] == [
        (None, "context_overflow"),
        (10, None),
    ]


@pytest.mark.parametrize("error", [None, "ConnectionClosedError"])
def test_a_response_that_is_cut_off_has_unknown_usage(sink, error):
    events = [SPOKEN[2], BREAK] if error else [SPOKEN[2]]
    with talking(events) as url, connect(f"{url}/realtime?model=m") as socket:
        socket.send("{}")
        socket.recv()
        with pytest.raises(ConnectionClosedError if error else TimeoutError):
            socket.recv(None if error else 0.01)
        assert len(sink.calls()) == bool(error)
    assert [(call.input_tokens, call.error) for call in sink.calls()] == [(None, error)]


@pytest.mark.parametrize("path", ["/prices", "/realtime"])
def test_other_websockets_are_left_alone(sink, path):
    with talking(SPOKEN) as url, connect(url + path) as socket:
        assert "recv" not in vars(socket)
