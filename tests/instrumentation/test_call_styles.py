"""Every way to call a model gives one span with the provider's counts."""

import asyncio

import anthropic
import httpx2
import openai
import pydantic
import pytest

import tokencurve
from tests.support.clients import (
    HELLO,
    Canned,
    anthropic_client,
    attributes_of,
    aws_frame,
    counts,
    drain,
    event,
    gemini_client,
    openai_client,
    simulated,
)

PROMPT = "x" * 8000  # 2,000 tokens, enough to be cached
MESSAGES = [{"role": "user", "content": PROMPT}]
MARKED = [
    {
        "role": "user",
        "content": [{"type": "text", "text": PROMPT, "cache_control": {"type": "ephemeral"}}],
    }
]
CHAT = {"model": "gpt-5", "messages": MESSAGES}
RESPONSE = {"model": "gpt-5", "input": PROMPT}
MESSAGE = {"model": "claude-haiku-4-5", "max_tokens": 100, "messages": MARKED}
CONTENT = {"model": "gemini-3.6-flash", "contents": PROMPT}

STYLES = {
    "chat": (openai_client, lambda c: c.chat.completions.create(**CHAT)),
    "chat parse": (openai_client, lambda c: c.chat.completions.parse(**CHAT)),
    "chat streamed": (openai_client, lambda c: c.chat.completions.create(**CHAT, stream=True)),
    "chat helper": (openai_client, lambda c: c.chat.completions.stream(**CHAT)),
    "chat raw": (openai_client, lambda c: c.chat.completions.with_raw_response.create(**CHAT)),
    "chat lines": (
        openai_client,
        lambda c: c.chat.completions.with_streaming_response.create(**CHAT),
    ),
    "responses": (openai_client, lambda c: c.responses.create(**RESPONSE)),
    "responses streamed": (openai_client, lambda c: c.responses.create(**RESPONSE, stream=True)),
    "responses helper": (openai_client, lambda c: c.responses.stream(**RESPONSE)),
    "messages": (anthropic_client, lambda c: c.messages.create(**MESSAGE)),
    "messages beta": (anthropic_client, lambda c: c.beta.messages.create(**MESSAGE)),
    "messages streamed": (anthropic_client, lambda c: c.messages.create(**MESSAGE, stream=True)),
    "messages helper": (anthropic_client, lambda c: c.messages.stream(**MESSAGE)),
    "gemini": (gemini_client, lambda c: c.models.generate_content(**CONTENT)),
    "gemini streamed": (gemini_client, lambda c: c.models.generate_content_stream(**CONTENT)),
    "gemini chat": (
        gemini_client,
        lambda c: c.chats.create(model="gemini-3.6-flash").send_message_stream(PROMPT),
    ),
}


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("style", STYLES)
def test_each_style_gives_one_exact_span_and_the_same_objects(server, style, is_async):
    make_client, call = STYLES[style]
    owner = gemini_client(simulated()) if make_client is gemini_client else None
    client = (owner.aio if is_async else owner) if owner else make_client(simulated(), is_async)

    async def run():
        bare = await drain(call(client))  # also warms the cache, with a client made beforehand
        tokencurve.instrument(endpoint=server.url)
        with tokencurve.session("s1", strategy="replay", user="u7"):
            assert await drain(call(client)) == bare

    asyncio.run(run())
    [stored] = server.calls()
    assert (stored.input_tokens, stored.cache_read_tokens) == (2000, 2000)
    assert 20 <= stored.reasoning_tokens <= 60
    assert 10 <= stored.visible_output_tokens <= 30
    assert (stored.session_id, stored.series.strategy) == ("s1", "replay")
    assert (stored.tags, stored.error) == ('{"user":"u7"}', None)
    streamed = any(word in style for word in ("streamed", "helper", "gemini chat"))
    assert (stored.first_chunk_us is not None) == streamed


def test_the_span_follows_the_conventions(sink):
    usage = {"input_tokens": 19, "output_tokens": 136, "cache_read_input_tokens": 39_000}
    usage |= {"cache_creation_input_tokens": 5, "output_tokens_details": {"thinking_tokens": 31}}
    reply = {"id": "msg_1", "model": "claude-haiku-4-5-20251001", "content": [], "usage": usage}
    with tokencurve.session("s1", strategy="replay", user=7):
        anthropic_client(Canned(reply)).messages.create(**MESSAGE)

    [span] = sink.spans()
    found = attributes_of(span)
    assert found.pop("tokencurve.prompt.fingerprint")
    assert (span.name, span.kind) == ("chat claude-haiku-4-5", span.SPAN_KIND_CLIENT)
    assert found == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "server.address": "api.anthropic.com",
        "gen_ai.request.model": "claude-haiku-4-5",
        "gen_ai.request.max_tokens": 100,
        "gen_ai.response.model": "claude-haiku-4-5-20251001",
        "gen_ai.response.id": "msg_1",
        "gen_ai.conversation.id": "s1",
        "gen_ai.usage.input_tokens": 39_024,
        "gen_ai.usage.cache_read.input_tokens": 39_000,
        "gen_ai.usage.cache_write.input_tokens": 5,
        "gen_ai.usage.output_tokens": 136,
        "gen_ai.usage.reasoning.output_tokens": 31,
        "tokencurve.strategy": "replay",
        "tokencurve.tag.user": "7",
    }


@pytest.mark.parametrize("is_async", [False, True])
def test_embeddings_are_counted(sink, is_async):
    reply = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 8, "total_tokens": 8}}
    client = openai_client(Canned(reply), is_async)
    asyncio.run(drain(client.embeddings.create(model="text-embedding-3-small", input="hi")))
    gemini = gemini_client(Canned({"embeddings": [], "usageMetadata": {"promptTokenCount": 3}}))
    models = (gemini.aio if is_async else gemini).models
    asyncio.run(drain(models.embed_content(model="gemini-embedding-001", contents="hi")))

    assert [(c.series.operation, c.input_tokens, c.output_tokens) for c in sink.calls()] == [
        ("embeddings", 8, 0),
        ("embeddings", 3, 0),
    ]


def test_a_billed_reply_counts_although_parsing_it_raises(sink):
    class Answer(pydantic.BaseModel):
        text: str

    choice = {"index": 0, "finish_reason": "length", "message": {"content": "{"}}
    reply = {"choices": [choice], "usage": {"prompt_tokens": 12, "completion_tokens": 1}}
    with pytest.raises(openai.LengthFinishReasonError):
        openai_client(Canned(reply)).chat.completions.parse(**CHAT, response_format=Answer)
    assert [counts(call) for call in sink.calls()] == [(12, None, None, 1, None)]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_gemini_interactions_are_counted(sink, stream, is_async):
    usage = {"total_input_tokens": 50, "total_cached_tokens": 20, "total_output_tokens": 4}
    usage |= {"total_thought_tokens": 6, "total_tokens": 60}
    reply = {"id": "i1", "status": "completed", "model": "gemini-3.6-flash", "usage": usage}
    if stream:
        reply = [event({"event_type": "interaction.completed", "interaction": reply})]
    client = gemini_client(Canned(reply))
    interactions = (client.aio if is_async else client).interactions
    asyncio.run(drain(interactions.create(model="gemini-3.6-flash", input="hi", stream=stream)))
    assert [counts(call) for call in sink.calls()] == [(50, 20, None, 10, 6)]


def test_bedrocks_binary_stream_is_read(sink):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
    frames = [
        aws_frame(start),
        aws_frame({"type": "message_delta", "usage": {"output_tokens": 30}}),
    ]
    transport = Canned(frames, headers={"content-type": "application/vnd.amazon.eventstream"})
    client = anthropic.AnthropicBedrock(
        api_key="unused", aws_region="us-east-1", http_client=httpx2.Client(transport=transport)
    )
    with client.messages.with_streaming_response.create(**MESSAGE, stream=True) as response:
        response.read()
    [call] = sink.calls()
    assert (call.series.provider, call.series.model) == ("aws.bedrock", "claude-haiku-4-5")
    assert counts(call) == (9, None, None, 30, None)


def test_requests_that_bill_nothing_give_no_span(sink):
    anthropic_client(Canned({"input_tokens": 5})).messages.count_tokens(model="m", messages=HELLO)
    openai_client(Canned({"data": []})).chat.completions.list()
    client = gemini_client(Canned({"totalTokens": 5}))
    client.models.count_tokens(**CONTENT)
    assert sink.calls() == []


@pytest.mark.parametrize("style", ["chat", "responses streamed", "messages", "gemini streamed"])
def test_an_overflow_is_recognised_with_both_its_numbers(sink, style):
    make_client, call = STYLES[style]
    client = make_client(simulated(limit=1500))
    with pytest.raises(Exception, match="1500"):
        asyncio.run(drain(call(client)))
    [stored] = sink.calls()
    assert (stored.error, stored.input_tokens) == ("context_overflow", None)
    assert (stored.context_tokens, stored.refusal_limit) == (2000, 1500)


def test_retries_are_one_call_and_a_failure_has_unknown_usage(sink):
    transport = Canned({"error": {}}, status=503, headers={"retry-after-ms": "1"})
    with pytest.raises(openai.InternalServerError):
        openai_client(transport, max_retries=2).chat.completions.create(**CHAT)
    assert len(transport.requests) == 3
    assert [(call.error, *counts(call)) for call in sink.calls()] == [("http_503", *[None] * 5)]


def test_record_counts_a_call_from_another_sdk(sink):
    with tokencurve.session("s1"):
        tokencurve.record(model="m", provider="cohere", input_tokens=10.0, output_tokens=3)
    [call] = sink.calls()
    assert (call.session_id, call.series.provider) == ("s1", "cohere")
    assert counts(call) == (10, None, None, 3, None)
    with pytest.raises(ValueError, match="whole numbers"):
        tokencurve.record(model="m", input_tokens=-1, output_tokens=0)
