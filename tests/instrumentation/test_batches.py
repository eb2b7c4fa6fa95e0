"""A batch's results are counted when they are fetched: once, and at the batch rate."""

import asyncio
import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal

import anthropic
import openai
import pytest
import requests
from google import genai

import tokencurve
from tests.support.clients import drain
from tests.support.servers import ROOT
from tests.support.wire import Scripted, document, lines
from tokencurve.recording import batch_results

CREATED = int(time.time()) - 7200
CREATED_TEXT = datetime.fromtimestamp(CREATED, UTC).strftime("%Y-%m-%dT%H:%M:%S.123456789Z")
MILLION = 1_000_000


def openai_line(name, body, status=200):
    return {
        "id": f"batch_req_{name}",
        "custom_id": name,
        "response": {"status_code": status, "body": body},
    }


def anthropic_line(name, said="hi"):
    message = {"id": f"msg_{name}", "type": "message", "model": "claude-haiku-4-5"}
    message |= {"content": [{"type": "text", "text": said}]}
    message["usage"] = {"input_tokens": MILLION, "output_tokens": 0}
    return {"custom_id": name, "result": {"type": "succeeded", "message": message}}


CHAT = {"id": "c1", "created": CREATED, "model": "gpt-4o-mini", "choices": []}
CHAT["usage"] = {"prompt_tokens": MILLION, "completion_tokens": 0}
GEMINI = {"response": {"modelVersion": "gemini-3.5-flash-lite", "candidates": []}}
GEMINI["response"]["usageMetadata"] = {"promptTokenCount": 100_000}
FAILED = {"key": "c", "error": {"code": 3, "message": "bad"}}


def gemini_batch(name, output):
    metadata = {"model": "models/gemini-3.5-flash-lite", "state": "BATCH_STATE_SUCCEEDED"}
    metadata |= {"createTime": CREATED_TEXT, "output": output}
    return document({"name": f"batches/{name}", "metadata": metadata})


ANSWERS = {
    "/v1/files/file-chat/content": lines(
        [openai_line("a", CHAT), openai_line("b", CHAT), openai_line("c", {"error": {}}, 400)],
        "application/octet-stream",
    ),
    "/v1/messages/batches/msgbatch_1": document(
        {
            "id": "msgbatch_1",
            "created_at": CREATED_TEXT,
            "results_url": "/v1/messages/batches/msgbatch_1/results",
        }
    ),
    "/v1/messages/batches/msgbatch_1/results": lines(
        [{"custom_id": "c", "result": {"type": "expired"}}, *map(anthropic_line, "ab")],
        "application/binary",
    ),
    "/v1/batches/inline": gemini_batch(
        "inline", {"inlinedResponses": {"inlinedResponses": [GEMINI, FAILED, GEMINI]}}
    ),
    "/v1/batches/filed": gemini_batch("filed", {"responsesFile": "files/batch-filed"}),
    "/v1/files/batch-filed:download": lines([FAILED, GEMINI, GEMINI], "application/jsonl"),
}


def fetch_openai(url):
    openai.OpenAI(base_url=f"{url}/v1", api_key="unused").files.content("file-chat")


def fetch_anthropic(url):
    client = anthropic.Anthropic(base_url=url, api_key="unused")
    assert len(list(client.messages.batches.results("msgbatch_1"))) == 3


def fetch_gemini_inline(url):
    with genai.Client(api_key="unused", http_options={"base_url": url}) as client:
        client.batches.get(name="batches/inline")


def fetch_gemini_file(url):
    async def run():  # through aiohttp
        async with genai.Client(api_key="unused", http_options={"base_url": url}).aio as client:
            batch = await client.batches.get(name="batches/filed")
            await client.files.download(file=batch.dest.file_name)

    asyncio.run(run())


FETCHES = (fetch_openai, fetch_anthropic, fetch_gemini_inline, fetch_gemini_file)


@pytest.fixture
def provider():
    batch_results._batches.clear()
    with Scripted(lambda path, _: ANSWERS[path.partition("?")[0]]) as scripted:
        yield scripted


# Half of $0.15, $1 and $0.30 a million tokens.
@pytest.mark.parametrize(
    ("fetch", "cost_usd"), list(zip(FETCHES, ("0.075", "0.5", "0.015", "0.015"), strict=True))
)
def test_each_answered_request_is_one_call_at_the_batch_rate(server, provider, fetch, cost_usd):
    warned = []
    limits = dict.fromkeys(("gpt-4o-mini", "claude-haiku-4-5", "gemini-3.5-flash-lite"), 10)
    tokencurve.instrument(endpoint=server.url, context_limits=limits, on_low_headroom=warned.append)
    with tokencurve.session(f"{fetch.__name__}") as usage:
        fetch(provider.url)
        fetch(provider.url)
    assert (usage.calls, Decimal(str(usage.cost_usd))) == (2, 2 * Decimal(cost_usd))
    calls = server.calls()
    assert [(c.session_id, c.start_us // MILLION) for c in calls] == [(fetch.__name__, CREATED)] * 2
    assert warned == []


@pytest.mark.slow
def test_fetching_from_another_process_adds_nothing(product, provider):
    product.start("collect")
    script = f"""
import tokencurve
from tests.instrumentation.test_batches import FETCHES
tokencurve.instrument(endpoint={product.url!r})
for fetch in FETCHES:
    fetch({provider.url!r})
assert tokencurve.flush(60)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
    first = product.export()
    tokencurve.instrument(endpoint=product.url)
    for fetch in FETCHES:
        fetch(provider.url)
    assert tokencurve.flush(60)
    assert len(first) == 8
    assert product.export() == first


def test_results_read_later_stay_in_the_session_that_fetched_them(sink, provider):
    async def run():
        client = anthropic.AsyncAnthropic(base_url=provider.url, api_key="unused")
        with tokencurve.session("fetched"):
            results = await client.messages.batches.results("msgbatch_1")
        await drain(results)

    asyncio.run(run())
    assert [call.session_id for call in sink.calls()] == ["fetched"] * 2


def test_results_with_no_time_wait_for_their_batch_and_say_so(sink, caplog):
    embedding = {"object": "list", "model": "m", "data": [], "usage": {"prompt_tokens": 8}}
    results = lines([openai_line("a", embedding)])
    listed = document(
        {"data": [{"id": "batch_1", "created_at": CREATED, "output_file_id": "file-e"}]}
    )
    with Scripted(results, listed, results) as provider:
        client = openai.OpenAI(base_url=provider.url, api_key="unused")
        client.files.content("file-e")
        assert sink.calls() == []
        assert "without retrieving their batch" in caplog.text
        client.batches.list()
        client.files.content("file-e")
    assert [(call.series.operation, call.input_tokens) for call in sink.calls()] == [
        ("embeddings", 8)
    ]


@pytest.mark.parametrize("start", [b"%PDF\n", b'{"custom_id": "a", "body": {}}\n'])
def test_any_other_file_is_not_read_past_its_start(sink, start):
    answer = lines([openai_line("a", CHAT)])
    with Scripted(answer._replace(pieces=[start, *answer.pieces])) as provider:
        content = requests.get(f"{provider.url}/v1/files/file-1/content").content
    assert json.loads(content.removeprefix(start))
    assert sink.spans() == []
