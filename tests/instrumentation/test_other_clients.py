"""boto3 and the clients of Cohere, Ollama and Mistral get all that the three big SDKs get."""

import asyncio
import gc
import json

import cohere
import httpx2
import ollama
import openai
import pytest
from botocore.exceptions import ClientError, EventStreamError
from mistralai.client import Mistral

import tokencurve
from tests.support import wire
from tests.support.clients import Canned, attributes_of, aws_event, aws_frame, counts, drain
from tests.support.wire import AWS_EVENTS, BREAK, Answer, Scripted, bedrock_client, document
from tokencurve.core import attributes
from tokencurve.core.fingerprint import Fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:cohere")

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
SAID = "The capital of France is Paris."
TURNS = [("user", "Which city?"), ("assistant", SAID), ("user", "And of Spain?")]


def plain(turns):
    return [{"role": role, "content": text} for role, text in turns]


def blocks(turns):
    return [{"role": role, "content": [{"text": text}]} for role, text in turns]


def ask_converse(url, turns, stream, _):
    client, request = bedrock_client(url), {"modelId": CLAUDE, "messages": blocks(turns)}
    return (
        iter(client.converse_stream(**request)["stream"]) if stream else client.converse(**request)
    )


def ask_invoke(url, turns, stream, _):
    client = bedrock_client(url)
    request = {
        "modelId": "meta.llama3-8b-instruct-v1:0",
        "body": json.dumps({"messages": plain(turns)}),
    }
    if stream:
        return iter(client.invoke_model_with_response_stream(**request)["body"])
    return client.invoke_model(**request)["body"].read()


def ask_cohere(url, turns, stream, is_async):
    client = (cohere.AsyncClientV2 if is_async else cohere.ClientV2)("unused", base_url=url)
    return (client.chat_stream if stream else client.chat)(model="command-r", messages=plain(turns))


def ask_cohere_v1(url, turns, stream, is_async):
    client = (cohere.AsyncClient if is_async else cohere.Client)("unused", base_url=url)
    roles = {"user": "USER", "assistant": "CHATBOT"}
    history = [{"role": roles[role], "message": text} for role, text in turns[:-1]]
    chat = client.chat_stream if stream else client.chat
    return chat(model="command-r", message=turns[-1][1], chat_history=history)


def ask_ollama(url, turns, stream, is_async):
    client = (ollama.AsyncClient if is_async else ollama.Client)(url)
    return client.chat("llama3", plain(turns), stream=stream)


def ask_mistral(url, turns, stream, is_async):
    chat = Mistral("unused", server_url=url).chat
    method = getattr(chat, ("stream" if stream else "complete") + ("_async" if is_async else ""))
    return method(model="m", messages=plain(turns))


CLIENTS = {
    "converse": (ask_converse, wire.converse, "aws.bedrock"),
    "invoke": (ask_invoke, wire.invoke, "aws.bedrock"),
    "cohere": (ask_cohere, wire.cohere_v2, "cohere"),
    "cohere v1": (ask_cohere_v1, wire.cohere_v1, "cohere"),
    "ollama": (ask_ollama, wire.ollama_chat, "ollama"),
    "mistral": (ask_mistral, wire.openai_chat, "127.0.0.1"),
}
BOTO = ("converse", "invoke")
each_style = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@each_style
@pytest.mark.parametrize(
    ("name", "is_async"),
    [(name, mode) for name in CLIENTS for mode in (False, True) if not (mode and name in BOTO)],
)
def test_a_call_is_counted_with_its_session_fingerprint_and_callback(
    server, name, stream, is_async
):
    ask, reply, provider = CLIENTS[name]
    warned, limits = [], dict.fromkeys((CLAUDE, "meta.llama3-8b-instruct-v1:0", "llama3", "m"), 101)
    with Scripted(reply(SAID, stream)) as model:
        bare = asyncio.run(drain(ask(model.url, TURNS, stream, is_async)))
        tokencurve.instrument(
            endpoint=server.url,
            context_limits=limits | {"command-r": 601},
            on_low_headroom=warned.append,
        )
        with tokencurve.session("s1", team="a"):
            assert asyncio.run(drain(ask(model.url, TURNS, stream, is_async))) == bare
    assert model.requests[0] == model.requests[1]
    [call] = server.calls()
    assert (call.series.provider, call.input_tokens, call.output_tokens) == (provider, 100, 7)
    assert (call.session_id, call.tags, call.error) == ("s1", '{"team":"a"}', None)
    assert (call.first_chunk_us is not None) == stream
    assert Fingerprint.unpack(call.fingerprint).message_count == 3
    assert len(warned) == 1


@each_style
@pytest.mark.parametrize("name", [name for name in CLIENTS if name != "invoke"])
def test_a_reply_is_found_again_in_the_next_prompt(sink, name, stream):
    ask, reply, _ = CLIENTS[name]
    with Scripted(reply(SAID, stream)) as model:
        for turns in (TURNS[:1], TURNS):
            asyncio.run(drain(ask(model.url, turns, stream, False)))
    first, second = (call.links for call in sink.calls())
    assert first.loose_offer is not None
    assert first.loose_offer == second.loose_probe
    assert second.probes[0] in first.offers


@pytest.mark.parametrize("name", CLIENTS)
def test_an_overflow_is_recognised(sink, name):
    said = "prompt is too long: 9000 tokens > 8192 maximum"
    refusal = document({"message": said, "error": said}, 400)
    with Scripted(refusal) as model, pytest.raises(Exception, match="too long"):
        CLIENTS[name][0](model.url, TURNS, False, False)
    [call] = sink.calls()
    assert (call.error, call.context_tokens, call.refusal_limit) == ("context_overflow", 9000, 8192)


def test_a_boto3_client_made_beforehand_is_counted_and_its_retries_are_one_call(server):
    busy = document({"message": "busy"}, 503)
    with Scripted(busy, wire.converse(SAID, False), busy) as model:
        client, impatient = bedrock_client(model.url, attempts=2), bedrock_client(model.url)
        tokencurve.instrument(endpoint=server.url)
        client.converse(modelId=CLAUDE, messages=blocks(TURNS))
        for _ in range(2):
            with pytest.raises(ClientError):
                impatient.converse(modelId=CLAUDE, messages=blocks(TURNS))
    assert [(call.series.model, call.error) for call in server.calls()] == [
        (CLAUDE, None),
        *[(CLAUDE, "http_503")] * 2,
    ]


@pytest.mark.parametrize("ending", ["closed", "abandoned", "broken", "left at its last event"])
def test_a_bedrock_stream_gives_one_call_however_it_ends(sink, ending):
    answer = wire.converse(SAID, True)
    if ending == "broken":
        answer = answer._replace(pieces=[*answer.pieces[:2], BREAK])
    with Scripted(answer) as model:
        request = {"modelId": CLAUDE, "messages": blocks(TURNS)}
        stream = bedrock_client(model.url).converse_stream(**request)["stream"]
        events = iter(stream)
        next(events)
        assert sink.calls() == []
        expected = (None, None)
        if ending == "closed":
            stream.close()
        elif ending == "abandoned":
            del stream, events
            gc.collect()
        elif ending == "broken":
            with pytest.raises(Exception, match="ended prematurely"):
                list(events)
            expected = (None, "ProtocolError")
        else:
            next(each for each in events if "metadata" in each)
            expected = (100, None)
        assert [(call.input_tokens, call.error) for call in sink.calls()] == [expected]


@pytest.mark.parametrize(
    ("kind", "said", "error"),
    [
        ("validationException", "Input is too long for requested model.", "context_overflow"),
        ("throttlingException", "Too many tokens.", "provider_error"),
    ],
)
def test_an_error_frame_is_a_failure(sink, kind, said, error):
    frames = [aws_event("messageStart", {}), aws_event(kind, {"message": said}, "exception")]
    with Scripted(Answer(frames, AWS_EVENTS)) as model, pytest.raises(EventStreamError):
        list(ask_converse(model.url, TURNS, True, False))
    assert [call.error for call in sink.calls()] == [error]


def test_frames_that_the_network_cuts_are_read_whole(sink):
    whole = b"".join(wire.converse(SAID, True).pieces)
    pieces = [whole[start : start + 5] for start in range(0, len(whole), 5)]
    with Scripted(Answer(pieces, AWS_EVENTS)) as model:
        list(ask_converse(model.url, TURNS, True, False))
    assert [counts(call) for call in sink.calls()] == [(100, 90, None, 7, None)]


def test_cache_points_set_the_lifetime_and_leave_the_fingerprint_alone(sink):
    usage = {"inputTokens": 1, "cacheWriteInputTokens": 99, "outputTokens": 7}
    usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 60}, {"ttl": "5m", "inputTokens": 39}]
    marked = blocks(TURNS)
    marked[0]["content"].append({"cachePoint": {"type": "default", "ttl": "1h"}})
    with Scripted(document({"usage": usage, "serviceTier": {"type": "flex"}})) as model:
        for messages in (blocks(TURNS), marked):
            bedrock_client(model.url).converse(modelId=CLAUDE, messages=messages)
    before, after = map(attributes_of, sink.spans())
    assert before[attributes.FINGERPRINT] == after[attributes.FINGERPRINT]
    assert (after[attributes.CACHE_LIFETIME_SECONDS], after[attributes.SERVICE_TIER]) == (
        3600,
        "flex",
    )
    assert json.loads(after[attributes.BILLED_PARTS])[0]["cache_write_1h_tokens"] == 60


def test_invoke_prefers_claudes_own_counts_which_itemise_the_cache(sink):
    usage = {"input_tokens": 4, "cache_creation_input_tokens": 96, "output_tokens": 1}
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 4, "outputTokenCount": 7}}
    events = [
        {"type": "message_start", "message": {"id": "msg_1", "usage": usage}},
        {"type": "message_delta", "usage": {"output_tokens": 7}},
        {"type": "message_stop"} | metrics,
    ]
    with Scripted(Answer([*map(aws_frame, events)], AWS_EVENTS)) as model:
        list(ask_invoke(model.url, TURNS, True, False))
    assert [(c.response_id, *counts(c)) for c in sink.calls()] == [
        ("msg_1", 100, None, 96, 7, None)
    ]


def test_an_invoke_whose_body_is_never_read_is_counted_from_its_headers(sink):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    with Scripted(wire.invoke(SAID, False)) as model:
        bedrock_client(model.url).invoke_model(modelId=arn, body=b"{}")
    gc.collect()
    assert [(call.series.model, call.input_tokens) for call in sink.calls()] == [(arn, 100)]


def test_embeddings_are_counted(sink):
    titan = document({"embedding": [0.5]}, x_amzn_bedrock_input_token_count=3)
    billed = {"id": "e", "embeddings": {}, "meta": {"billed_units": {"input_tokens": 4}}}
    local = {"model": "m", "embeddings": [[0.5]], "prompt_eval_count": 5}
    with Scripted(titan, document(billed), document(local)) as model:
        request = {"modelId": "amazon.titan-embed-text-v2:0", "body": b'{"inputText": "hi"}'}
        bedrock_client(model.url).invoke_model(**request)["body"].read()
        client = cohere.ClientV2("unused", base_url=model.url)
        client.embed(model="embed-v4.0", texts=["hi"], input_type="search_query")
        ollama.Client(model.url).embed("m", "hi")
    assert [(c.series.operation, c.input_tokens, c.output_tokens) for c in sink.calls()] == [
        ("embeddings", tokens, 0) for tokens in (3, 4, 5)
    ]


def test_coheres_unbilled_template_fills_the_context(sink):
    with Scripted(wire.cohere_v2(SAID, False)) as model:
        ask_cohere(model.url, TURNS, False, False)
    [call] = sink.calls()
    assert (counts(call), call.context_tokens) == ((100, None, None, 7, None), 600)


def test_coheres_retries_are_one_call(sink):
    with Scripted(document({}, 429, retry_after=0), wire.cohere_v2(SAID, False)) as model:
        ask_cohere(model.url, TURNS, False, False)
    assert len(model.requests) == 2
    assert [(call.input_tokens, call.error) for call in sink.calls()] == [(100, None)]


def test_ollamas_window_is_that_of_the_request_and_a_cut_prompt_overflows(sink):
    with Scripted(wire.ollama_chat(SAID, False)) as model:
        for words in (50, 5000):
            messages = plain([("user", "word " * words)])
            ollama.Client(model.url).chat("llama3", messages, options={"num_ctx": 2048})
    assert [(call.context_limit, call.error) for call in sink.calls()] == [
        (2048, None),
        (2048, "context_overflow"),
    ]


def test_loading_a_model_is_no_call(sink):
    with Scripted(document({"model": "m", "done": True, "response": ""})) as model:
        ollama.Client(model.url).generate("m")
    assert sink.calls() == []


def test_a_call_that_the_app_also_records_counts_once(sink, caplog):
    with Scripted(wire.converse(SAID, False)) as model, tokencurve.session(model.url):
        ask_converse(model.url, TURNS, False, False)
        for name, output_tokens in (("other", 7), (CLAUDE, 8), *[("claude-sonnet-4-5", 7)] * 2):
            tokencurve.record(model=name, input_tokens=100, output_tokens=output_tokens)
    assert [(call.series.model, call.output_tokens) for call in sink.calls()] == [
        (CLAUDE, 7),
        ("other", 7),
        (CLAUDE, 8),
        ("claude-sonnet-4-5", 7),
    ]
    assert "already counted" in caplog.text


@pytest.mark.parametrize(("response_id", "calls"), [("c1", 1), ("c2", 2), (None, 2)])
def test_a_record_of_an_sdks_call_is_a_repeat_only_with_its_id(sink, response_id, calls):
    with Scripted(wire.openai_chat(SAID, False)) as model, tokencurve.session(model.url):
        client = openai.OpenAI(api_key="unused", base_url=model.url)
        client.chat.completions.create(model="m", messages=plain(TURNS))
        tokencurve.record(model="m", input_tokens=100, output_tokens=7, response_id=response_id)
    assert len(sink.calls()) == calls


@pytest.mark.parametrize(
    ("reported", "calls"),
    [
        ({"model": "gpt-5-mini"}, 1),
        ({"model": "openai/gpt-5-mini-2025-08-07", "provider": "OpenAI", "response_id": "c1"}, 1),
        ({"model": "gpt-5"}, 2),
        ({"model": "gpt-5-mini-2026-01-15"}, 2),
        ({"model": "gpt-5-mini-high"}, 2),
        ({"model": "gpt-5-mini", "provider": "azure"}, 2),
        ({"model": "gpt-5-mini", "response_id": "c2"}, 2),
    ],
)
def test_record_is_dropped_only_for_the_very_same_call(sink, reported, calls):
    usage = {"prompt_tokens": 100, "completion_tokens": 7}
    client = httpx2.Client(
        transport=Canned({"id": "c1", "model": "gpt-5-mini-2025-08-07", "usage": usage})
    )
    request = {"model": "gpt-5-mini", "messages": plain(TURNS)}
    client.post("https://api.openai.com/v1/chat/completions", json=request)
    tokencurve.record(**reported, input_tokens=100, output_tokens=7)
    assert len(sink.calls()) == calls


def test_calls_with_equal_counts_are_each_matched_by_their_own_model(sink):
    with Scripted(wire.ollama_chat(SAID, False)) as model:
        for name in ("gemma3:4b", "qwen3:8b"):
            ollama.Client(model.url).chat(name, plain(TURNS))
    for name in ("gemma3:27b", "gemma3:4b", "qwen3:8b"):
        tokencurve.record(model=name, input_tokens=100, output_tokens=7)
    assert [span.name for span in sink.spans()] == [
        "chat gemma3:4b",
        "chat qwen3:8b",
        "chat gemma3:27b",
    ]


@pytest.mark.parametrize("said", ["latencyMs", "metrics", "eval_count", "meta"])
@pytest.mark.parametrize("name", ["converse", "invoke", "ollama", "cohere v1"])
def test_a_word_of_the_answer_does_not_end_the_stream(sink, name, said):
    ask, reply, _ = CLIENTS[name]
    with Scripted(reply(said, True)) as model:
        list(ask(model.url, TURNS, True, False))
    assert [call.input_tokens for call in sink.calls()] == [100]
