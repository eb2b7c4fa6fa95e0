"""A model call is counted once through any HTTP library, and other traffic is left alone."""

import asyncio
import gc
import gzip
import io
import json
import threading
import tracemalloc
import urllib.request
import weakref

import aiohttp
import brotli
import httpx
import httpx2
import pytest
import requests
import urllib3
import zstandard

import tokencurve
from tests.support import wire
from tests.support.clients import (
    HELLO,
    Canned,
    anthropic_client,
    counts,
    event,
    gemini_client,
    openai_client,
    simulated,
)
from tests.support.servers import eventually
from tests.support.wire import BREAK, EVENTS, POSTS, STALL, Answer, Scripted, document
from tokencurve.recording import retries

ASK = {"model": "m", "messages": HELLO}
START = event({"type": "message_start", "message": {"usage": {"input_tokens": 9}}})
TEXT = event({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "hi"}})
END = event({"type": "message_delta", "usage": {"output_tokens": 7}})
WHOLE = (9, 7, None)
CODECS = {"gzip": gzip, "br": brotli, "zstd": zstandard}
BUSY = document({"error": "busy"}, 503)

each_library = pytest.mark.parametrize("post", POSTS.values(), ids=POSTS)


def outcomes(sink):
    return [(call.input_tokens, call.output_tokens, call.error) for call in sink.calls()]


def stream_of(*pieces, **headers):
    return Answer(list(pieces), EVENTS, headers=headers)


def compressed(*pieces, encoding="gzip"):
    packed = CODECS[encoding].compress(b"".join(pieces))
    return stream_of(packed[:20], packed[20:], **{"content-encoding": encoding})


def with_brotli(*pieces):
    return compressed(*pieces, encoding="br")


@each_library
@pytest.mark.parametrize("make", [stream_of, compressed, with_brotli])
def test_a_call_is_counted_and_passes_unchanged(sink, post, make):
    with Scripted(make(START, TEXT, END)) as model, tokencurve.session("s1"):
        assert post(f"{model.url}/v1/messages?beta=true", ASK) == START + TEXT + END
    assert json.loads(model.requests[0][1]) == ASK
    assert outcomes(sink) == [WHOLE]
    assert sink.calls()[0].session_id == "s1"


GEMINI = [{"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": n}} for n in range(8)]
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]}
MESSAGE = document({"usage": {"input_tokens": 100, "output_tokens": 7}})
CHAT = wire.openai_chat("hi", False)
FORMATS = [
    ("/openai/deployments/m/chat/completions", {"messages": HELLO}, CHAT),
    ("/v1/responses", {"model": "m", "input": "hi"}, MESSAGE),
    ("/v1beta/models/m:generateContent", CONTENTS, document(GEMINI[-1])),
    ("/v1beta/models/m:streamGenerateContent", CONTENTS, document(GEMINI)),
    ("/v1/models/m:streamGenerateContent?alt=sse", CONTENTS, stream_of(*map(event, GEMINI))),
    ("/v1/publishers/anthropic/models/m:rawPredict", {"messages": HELLO}, MESSAGE),
    ("/model/m/converse-stream", {"messages": HELLO}, wire.converse("hi", True)),
    ("/v2/chat", ASK, wire.cohere_v2("hi", True)),
    ("/api/chat", ASK, wire.ollama_chat("hi", True)._replace(content_type="application/json")),
]


@pytest.mark.parametrize(("path", "body", "answer"), FORMATS, ids=[row[0] for row in FORMATS])
def test_each_format_is_known_by_its_path_and_shape(sink, path, body, answer):
    with Scripted(answer) as model:
        POSTS["requests streamed"](model.url + path, body)
    assert outcomes(sink) == [(100, 7, None)]
    assert sink.spans()[0].name.endswith(" m")


@pytest.mark.parametrize(
    ("path", "body", "answer"),
    [
        ("/chat/completions", {"messages": HELLO}, CHAT),
        ("/v1/responses", {"prompt": {"id": "pmpt_1"}}, MESSAGE),
    ],
)
def test_a_request_that_names_no_model_is_counted(sink, path, body, answer):
    with Scripted(answer) as model:
        httpx.post(model.url + path, json=body)
    assert outcomes(sink) == [(100, 7, None)]


@each_library
@pytest.mark.parametrize(
    ("path", "body", "answer"),
    [
        ("/orders", ASK, MESSAGE),
        ("/v1/messages", {"to": "+15550100", "text": "hi"}, MESSAGE),
        ("/model/churn/invoke", {"input": 3}, MESSAGE),
        ("/v1/models/churn:predict", {"instances": [3]}, MESSAGE),
        ("/api/chat", ASK, document({"model": "m", "reply": "from the app's own server"})),
        ("/api/chat", ASK, BUSY),
        ("/v1/messages", {"messages": ["hi"]}, document({"id": "m1", "status": "sent"})),
        ("/v1/messages", {"messages": ["hi"]}, BUSY),
    ],
)
def test_a_look_alike_is_no_call(sink, post, path, body, answer):
    with Scripted(answer) as other:
        assert post(other.url + path, body) == answer.pieces[0]
    tokencurve.uninstrument()
    assert sink.spans() == []


def post_unreadable(style, url, content):
    async def with_aiohttp():
        async def pieces():
            yield content

        async with aiohttp.request("POST", url, data=pieces()) as response:
            await response.read()

    {
        "httpx": lambda: httpx.post(url, content=iter([content])),
        "requests": lambda: requests.post(url, data=iter([content])),
        "aiohttp": lambda: asyncio.run(with_aiohttp()),
        "gzip": lambda: httpx.post(url, content=gzip.compress(content)),
        "multipart": lambda: requests.post(url, files={"file": content}),
    }[style]()


@pytest.mark.parametrize("style", ["httpx", "requests", "aiohttp", "gzip", "multipart"])
def test_the_reply_decides_if_the_request_cannot_be_read(sink, style):
    content = json.dumps(ASK).encode()
    with Scripted(document({"id": "m1", "status": "sent"}), MESSAGE) as model:
        for _ in range(2):
            post_unreadable(style, f"{model.url}/v1/messages", content)
    sent = model.requests[1][1]
    assert content in (gzip.decompress(sent) if style == "gzip" else sent)
    assert outcomes(sink) == [(100, 7, None)]


def test_a_request_in_a_memory_file_has_its_fingerprint(sink):
    with Scripted(MESSAGE) as model:
        requests.post(f"{model.url}/v1/messages", data=io.BytesIO(json.dumps(ASK).encode()))
    assert json.loads(model.requests[0][1]) == ASK
    assert [(call.series.model, bool(call.fingerprint)) for call in sink.calls()] == [("m", True)]


def test_a_proxied_stream_without_usage_is_stored_as_unknown(sink):
    with Scripted(stream_of(event({"id": "c1", "model": "m", "choices": []}))) as model:
        post_unreadable("httpx", f"{model.url}/v1/chat/completions", b"{}")
    assert outcomes(sink) == [(None, None, None)]


def test_failures_count_once_a_model_has_answered_at_that_path(sink):
    refusal = document({"error": "no"}, 400)
    with Scripted(refusal, wire.ollama_chat("hi", False), refusal) as model:
        for _ in range(3):
            httpx.post(f"{model.url}/api/chat", json=ASK)
    assert outcomes(sink) == [(100, 7, None), (None, None, "http_400")]


@each_library
def test_a_redirect_counts_once_where_the_reply_decides(sink, post):
    moved = document({}, 307, location="/ollama/api/chat")
    with Scripted(moved, wire.ollama_chat("hi", False)) as model:
        post(f"{model.url}/api/chat", ASK)
    assert outcomes(sink) == [(100, 7, None)]


@pytest.mark.parametrize(
    ("method", "path", "content_type"),
    [
        ("GET", "/files/file-1/content", "application/json"),
        ("GET", "/batches/batch_1", "application/json"),
        ("GET", "/responses/resp_1", "application/json"),
        ("POST", "/images/edits", "image/png"),
    ],
)
def test_a_download_from_a_look_alike_path_is_not_kept(sink, method, path, content_type):
    megabyte = 10**6
    with Scripted(Answer([b'{"rows": "', *[b"x" * megabyte] * 30], content_type)) as other:
        tracemalloc.start()
        try:
            with httpx.stream(method, other.url + path, content=iter([])) as response:
                assert sum(map(len, response.iter_bytes())) > 30 * megabyte
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak_bytes < 15 * megabyte
    assert sink.spans() == []


def read_into(response):
    buffer, content = bytearray(7), b""
    while size := response.readinto(buffer):
        content += buffer[:size]
    return content


@pytest.mark.parametrize(
    "read",
    [lambda response: response.read(), b"".join, read_into],
    ids=["whole", "lines", "into a buffer"],
)
@pytest.mark.parametrize("library", ["urllib", "requests"])
def test_each_way_to_read_a_raw_response(sink, library, read):
    with Scripted(stream_of(START, TEXT, END)) as model, tokencurve.session("s1"):
        url = f"{model.url}/v1/messages"
        if library == "urllib":
            response = urllib.request.urlopen(url, json.dumps(ASK).encode())
        else:
            response = requests.post(url, json=ASK, stream=True).raw
        with response:
            assert read(response) == START + TEXT + END
    assert outcomes(sink) == [WHOLE]
    assert sink.calls()[0].session_id == "s1"


def test_urllibs_error_keeps_its_body_and_shows_an_overflow(sink):
    refusal = document({"error": "prompt is too long: 20 tokens > 10 maximum"}, 400)
    with Scripted(refusal) as model:
        with pytest.raises(urllib.error.HTTPError) as raised:
            urllib.request.urlopen(f"{model.url}/v1/messages", json.dumps(ASK).encode())
        with raised.value as error:
            assert error.read() == refusal.pieces[0]
    assert outcomes(sink) == [(None, None, "context_overflow")]


def test_other_traffic_is_not_read_or_wrapped(sink):
    async def with_aiohttp(url):
        async with aiohttp.ClientSession() as session, session.post(url, json=ASK) as response:
            return type(response.content)

    with Scripted(stream_of(START, STALL)) as other:
        with httpx.stream("POST", f"{other.url}/feed", json=ASK) as response:
            assert "iter_bytes" not in vars(response)
        with requests.post(f"{other.url}/feed", json=ASK, stream=True) as response:
            assert type(response.raw) is urllib3.HTTPResponse
        assert asyncio.run(with_aiohttp(f"{other.url}/feed")) is aiohttp.StreamReader


@each_library
def test_a_redirect_is_part_of_its_call(sink, post):
    with Scripted(document({}, 307, location="/eu/v1/messages"), MESSAGE) as model:
        post(f"{model.url}/v1/messages", ASK)
    assert len(model.requests) == 2
    assert outcomes(sink) == [(100, 7, None)]


@pytest.mark.parametrize("library", ["httpx", "requests", "requests streamed", "aiohttp"])
def test_retries_are_one_call(sink, library):
    async def attempts(url):
        for _ in range(3):
            if library == "aiohttp":
                async with aiohttp.request("POST", url, json=ASK) as response:
                    if response.ok:
                        await response.read()
            else:
                POSTS[library](url, ASK)

    with Scripted(BUSY, BUSY, MESSAGE) as model:
        asyncio.run(attempts(f"{model.url}/v1/messages"))
    assert outcomes(sink) == [(100, 7, None)]


def test_a_retry_after_a_dropped_connection_is_the_same_call(sink):
    with Scripted(BREAK, BUSY) as model:
        with pytest.raises(httpx.RemoteProtocolError):
            httpx.post(f"{model.url}/v1/messages", json=ASK)
        httpx.post(f"{model.url}/v1/messages", json=ASK)
    assert outcomes(sink) == [(None, None, "http_503")]


def test_a_different_request_is_no_retry(sink):
    with Scripted(BUSY) as model:
        for session_id, name in (("a", "m"), ("a", "n"), ("b", "n")):
            with tokencurve.session(session_id):
                httpx.post(f"{model.url}/v1/messages", json=ASK | {"model": name})
    assert outcomes(sink) == [(None, None, "http_503")] * 3


def test_the_same_request_from_a_later_thread_or_task_is_no_retry(sink):
    async def in_tasks():
        for _ in range(10):
            await asyncio.create_task(httpx2.AsyncClient(transport=busy).post(url, json=ASK))
            await asyncio.sleep(0)  # the loop lets go of the task, so its address is free again

    busy, url = Canned(503), "https://api.anthropic.com/v1/messages"
    for _ in range(10):
        send = httpx2.Client(transport=busy).post
        thread = threading.Thread(target=send, args=[url], kwargs={"json": ASK})
        thread.start()
        thread.join()
    asyncio.run(in_tasks())
    assert outcomes(sink) == [(None, None, "http_503")] * 20


def test_endless_retries_still_show_as_failures(sink):
    client = httpx2.Client(transport=Canned(503))
    for _ in range(25):
        client.post("https://api.anthropic.com/v1/messages", json=ASK)
    assert outcomes(sink) == [(None, None, "http_503")] * 3


def test_a_failure_that_is_not_retried_is_stored_without_a_flush(sink, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_WAIT_SECONDS", 0)
    with Scripted(BUSY) as model:
        httpx.post(f"{model.url}/v1/messages", json=ASK)
    eventually(lambda: sink.bodies)


def test_an_overflow_with_status_500_calls_back_at_once(server):
    warned = []
    tokencurve.instrument(endpoint=server.url, on_low_headroom=warned.append)
    with Scripted(document({"error": "prompt is too long: 20 tokens > 10 maximum"}, 500)) as model:
        httpx.post(f"{model.url}/v1/messages", json=ASK)
    assert len(warned) == 1


@pytest.mark.parametrize("client", ["openai", "anthropic", "gemini", "httpx"])
def test_a_call_that_the_callback_makes_is_counted(server, client):
    def summarise(_):
        requests.post(f"{model.url}/v1/messages", json=ASK | {"model": "summariser"})

    reply = {"usage": {"input_tokens": 99}, "usageMetadata": {"promptTokenCount": 99}}
    transport, gemini = Canned(reply), gemini_client(Canned(reply))
    ask = {
        "openai": lambda: openai_client(transport).chat.completions.create(**ASK),
        "anthropic": lambda: anthropic_client(transport).messages.create(**ASK, max_tokens=1),
        "gemini": lambda: gemini.models.generate_content(model="m", contents="hi"),
        "httpx": lambda: httpx2.Client(transport=transport).post("http://a/v1/messages", json=ASK),
    }
    tokencurve.instrument(endpoint=server.url, context_limits={"m": 100}, on_low_headroom=summarise)
    with Scripted(MESSAGE) as model, tokencurve.session("s1"):
        ask[client]()
    assert [call.series.model for call in server.calls()] == ["m", "summariser"]


def test_httpx_over_aiohttp_counts_once(sink):
    class OverAiohttp(httpx.AsyncBaseTransport):
        async def handle_async_request(self, request):
            async with aiohttp.request("POST", str(request.url), data=request.content) as answer:
                return httpx.Response(200, content=await answer.read())

    async def run(url):
        client = httpx.AsyncClient(transport=OverAiohttp())
        await client.post(f"{url}/v1/messages", json=ASK)
        await client.post(f"{url}/api/chat", json=ASK)

    with Scripted(MESSAGE, wire.ollama_chat("hi", False)) as model:
        asyncio.run(run(model.url))
    assert outcomes(sink) == [(100, 7, None)] * 2


def test_a_task_started_during_a_call_has_its_own_calls_counted(sink):
    async def run():
        tasks = []

        async def start_task(_):
            tasks.append(asyncio.create_task(plain.post("/v1/chat/completions", json=ask)))

        ask = ASK | {"model": "gpt-5"}
        options = {"transport": simulated(), "base_url": "https://api.openai.com"}
        plain = httpx2.AsyncClient(**options)
        hooked = httpx2.AsyncClient(**options, event_hooks={"request": [start_task]})
        await hooked.post("/v1/chat/completions", json=ask)
        await tasks[0]

    asyncio.run(run())
    assert len(sink.calls()) == 2


def test_the_apps_own_chat_route_does_not_hide_the_calls_behind_it(sink):
    def own_route(_):
        POSTS["requests"](f"{model.url}/v1/messages", ASK)
        return httpx.Response(200, json={"reply": "hi"})

    with Scripted(MESSAGE) as model:
        httpx.Client(transport=httpx.MockTransport(own_route)).post("http://app/api/chat", json=ASK)
    assert outcomes(sink) == [(100, 7, None)]


def open_with_requests(url):
    response = requests.post(url, json=ASK, stream=True)
    return response, response.iter_content(None)


def open_with_httpx(url):
    client = httpx.Client()
    response = client.send(client.build_request("POST", url, json=ASK), stream=True)
    return response, response.iter_bytes()


@pytest.mark.parametrize("open_stream", [open_with_requests, open_with_httpx])
@pytest.mark.parametrize("ending", ["closed", "abandoned", "broken", "uninstrumented"])
def test_a_stream_gives_one_call_however_it_ends(sink, open_stream, ending):
    with Scripted(stream_of(START, BREAK if ending == "broken" else STALL)) as model:
        response, chunks = open_stream(f"{model.url}/v1/messages")
        assert (next(chunks), outcomes(sink)) == (START, [])
        if ending == "closed":
            response.close()
        elif ending == "abandoned":
            del response, chunks
            gc.collect()
        elif ending == "uninstrumented":
            tokencurve.uninstrument()
        else:
            with pytest.raises(
                (requests.exceptions.ChunkedEncodingError, httpx.RemoteProtocolError)
            ):
                next(chunks)
        [(input_tokens, output_tokens, error)] = outcomes(sink)
    assert (input_tokens, output_tokens, bool(error)) == (9, None, ending == "broken")


def test_a_dropped_response_of_requests_is_freed_at_once(sink):
    with Scripted(stream_of(START, STALL)) as model:
        response = requests.post(f"{model.url}/v1/messages", json=ASK, stream=True)
        raw = weakref.ref(response.raw)
        del response
        assert raw() is None
    assert outcomes(sink) == [(None, None, None)]


@pytest.mark.parametrize("library", ["httpx", "aiohttp"])
@pytest.mark.parametrize("ending", ["closed", "abandoned", "cancelled", "broken"])
def test_an_async_stream_gives_one_call_however_it_ends(sink, library, ending):
    async def read(client, url, has_read):
        if library == "httpx":
            response = await client.send(client.build_request("POST", url, json=ASK), stream=True)
            chunks, close = response.aiter_bytes(), response.aclose
        else:
            response = await client.post(url, json=ASK)
            chunks, close = (
                response.content.iter_any(),
                lambda: response.__aexit__(None, None, None),
            )
        assert await anext(chunks) == START
        has_read.set()
        if ending != "abandoned":
            try:
                if ending != "closed":
                    await anext(chunks)
            finally:
                await close()

    async def run(model):
        async with httpx.AsyncClient() if library == "httpx" else aiohttp.ClientSession() as client:
            has_read = asyncio.Event()
            task = asyncio.create_task(read(client, f"{model.url}/v1/messages", has_read))
            await has_read.wait()
            if ending == "cancelled":
                task.cancel()
            elif ending != "closed":  # aiohttp itself holds a response until its connection ends
                model.closing.set()
            [raised] = await asyncio.gather(task, return_exceptions=True)
            async with asyncio.timeout(60):
                while ending == "abandoned" and not sink.calls():
                    gc.collect()
                    await asyncio.sleep(0)  # async generators are closed by tasks of their own
            assert (raised is None) == (ending in ("closed", "abandoned"))
            assert outcomes(sink) == [(9, None, raised and type(raised).__name__)]

    with Scripted(stream_of(START, STALL)) as model:
        asyncio.run(run(model))


@pytest.mark.parametrize("style", ["lines", "chunks", "sized", "exact", "undecoded"])
def test_each_way_to_read_aiohttps_stream(sink, style):
    async def run(url):
        options = {"base_url": url, "auto_decompress": style != "undecoded"}
        async with aiohttp.ClientSession(**options) as session:
            content = (await session.post("/v1/messages", data=json.dumps(ASK))).content
            assert isinstance(content, aiohttp.StreamReader)
            if style == "exact":
                return await content.readexactly(5) + await content.read()
            if style == "chunks":
                return b"".join([chunk async for chunk, _ in content.iter_chunks()])
            pieces = content if style == "lines" else content.iter_chunked(5)
            return b"".join([piece async for piece in pieces])

    with Scripted(compressed(START, END)) as model:
        read = asyncio.run(run(model.url))
    assert (gzip.decompress(read) if style == "undecoded" else read) == START + END
    assert outcomes(sink) == [WHOLE]


@pytest.mark.parametrize("library", ["httpx", "requests"])
@pytest.mark.parametrize("encoding", CODECS)
def test_a_proxy_that_forwards_compressed_bytes_is_counted(sink, library, encoding):
    with Scripted(compressed(START, END, encoding=encoding)) as model:
        url = f"{model.url}/v1/messages"
        if library == "httpx":
            with httpx.stream("POST", url, json=ASK) as response:
                forwarded = b"".join(response.iter_raw())
        else:
            forwarded = requests.post(url, json=ASK, stream=True).raw.read()
    assert CODECS[encoding].decompress(forwarded) == START + END
    assert outcomes(sink) == [WHOLE]


def post_to(url):
    httpx2.Client(transport=Canned({})).post(url, json={})


@pytest.mark.parametrize(
    ("url", "named"),
    [
        (
            "https://api.openai.com/v1/oracles/orc_123/ask?key=k",
            "POST api.openai.com/v1/oracles/{id}/ask",
        ),
        ("https://api.mistral.ai/v1/conversations", "POST api.mistral.ai/v1/conversations"),
        ("https://api.cohere.com/v2/rerank", "reranking"),
        ("https://api.voyageai.com/v1/multimodalembeddings", "POST api.voyageai.com/v1/"),
        ("https://api.cohere.com/v2/batches", "POST api.cohere.com/v2/batches"),
        ("https://api.openai.com/v1/audio/speech", "speech"),
        (
            "https://bedrock-agent-runtime.us-east-1.amazonaws.com/retrieveAndGenerate",
            "retrieveAnd",
        ),
    ],
)
def test_what_a_provider_may_bill_is_reported(sink, caplog, url, named):
    post_to(url)
    assert named in caplog.text
    assert sink.calls() == []


@pytest.mark.parametrize(
    "url",
    [
        "https://api.openai.com/v1/files",
        "https://api.openai.com/v1/uploads/upload_1/parts",
        "https://api.openai.com/v1/moderations",
        "https://api.openai.com/v1/responses/input_tokens",
        "https://api.openai.com/v1/conversations/conv_1/items",
        "https://api.openai.com/v1/traces/ingest",
        "https://api.anthropic.com/v1/messages/count_tokens",
        "https://generativelanguage.googleapis.com/upload/v1beta/files",
        "https://generativelanguage.googleapis.com/v1beta/models/m:countTokens",
        "https://aiplatform.googleapis.com/v1/publishers/anthropic/models/count-tokens:rawPredict",
        "https://aiplatform.googleapis.com/v1/projects/p/locations/l/pipelineJobs",
        "https://bedrock-runtime.us-east-1.amazonaws.com/model/a.b/count-tokens",
        "https://api.cohere.com/v1/tokenize",
        "https://api.moonshot.ai/v1/tokenizers/estimate-token-count",
        "https://dashscope.aliyuncs.com/compatible-mode/v1/files",
        "https://storage.googleapis.com/anything",
        "https://vault.azure.com/anything",
        "https://example.com/v1/videos",
    ],
)
def test_what_is_free_is_not_reported(sink, url):
    post_to(url)
    assert sink.spans() == []


def test_a_gemini_stream_keeps_its_latest_total_and_its_searches(sink):
    searched = {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a"]}}]} | GEMINI[1]
    pieces = [event(searched), *[event(GEMINI[2])] * 2000, event(GEMINI[7]), event({})]
    with Scripted(stream_of(*pieces)) as model:
        httpx.post(f"{model.url}/v1beta/models/m:streamGenerateContent", json=CONTENTS)
    assert [counts(call) for call in sink.calls()] == [(100, 0, None, 7, 0)]
    assert b"web_searches" in sink.bodies[0]
