"""`with session(…) as usage`: the figures that an app reads for itself, with no collector."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

import tokencurve
from tests.support.clients import (
    HELLO,
    Canned,
    anthropic_client,
    counts,
    gemini_client,
    openai_client,
    served,
    simulated,
)
from tests.support.servers import ROOT
from tokencurve.recording import usage as usage_module

OWN_PRICE = '[[prices]]\nmodel = "mine"\ninput = 2\noutput = 10\n'
CONFIG = f"""
[aliases]
"prod-chat" = "gpt-4o-mini"
{OWN_PRICE}
[[discounts]]
provider = "anthropic"
percent = 15
"""


@pytest.fixture(autouse=True)
def fresh_totals(monkeypatch, home):
    usage_module._queue.clear()
    usage_module._recent.clear()
    usage_module._held.clear()
    monkeypatch.setattr(usage_module, "_forgotten", usage_module._ForgottenIds())
    monkeypatch.setattr(usage_module, "_prices_are_wanted", False)
    monkeypatch.setattr(usage_module, "_deferred_bytes", 0)
    home.mkdir()
    (home / "config.toml").write_text(OWN_PRICE)


def call(model="mine"):
    """At OWN_PRICE, this costs 1,000 x $2 + 100 x $10 a million, or $0.003."""
    tokencurve.record(model=model, input_tokens=1000, output_tokens=100)


def chat(model, base_url=None, envelope=None, **more):
    usage = {"prompt_tokens": 9000, "completion_tokens": 700} | more
    reply = {"model": model, "usage": usage} | (envelope or {})
    client = openai_client(Canned(reply), base_url=base_url)
    client.chat.completions.create(model=model, messages=HELLO)


def message(model, **more):
    reply = {"model": model, "usage": {"input_tokens": 300, "output_tokens": 50} | more}
    anthropic_client(Canned(reply)).messages.create(model=model, max_tokens=99, messages=HELLO)


def generate(model, prompt_tokens):
    usage = {"promptTokenCount": prompt_tokens, "candidatesTokenCount": 9, "thoughtsTokenCount": 70}
    client = gemini_client(Canned({"usageMetadata": usage}))
    client.models.generate_content(model=model, contents="hi")


def embed():
    reply = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 4000}}
    openai_client(Canned(reply)).embeddings.create(model="text-embedding-3-small", input="hi")


def refused():
    with suppress(openai.RateLimitError):
        openai_client(Canned(429)).chat.completions.create(model="gpt-5", messages=HELLO)


VARIED_CALLS = [
    lambda: chat("gpt-5", prompt_tokens_details={"cached_tokens": 8000}),
    lambda: chat("gpt-5", envelope={"service_tier": "flex"}),
    lambda: chat("gpt-5.6", prompt_tokens=300_000),
    lambda: chat("gpt-audio", prompt_tokens_details={"audio_tokens": 5000}),
    lambda: chat("deepseek-chat", "https://api.deepseek.com", prompt_cache_hit_tokens=4000),
    lambda: chat("openai/gpt-5", "https://openrouter.ai/api/v1", cost=0.0123),
    lambda: chat("prod-chat"),
    lambda: chat("mine", "http://127.0.0.1:9/v1"),
    lambda: message("claude-haiku-4-5", cache_read_input_tokens=7000),
    lambda: message("claude-opus-4-8", server_tool_use={"web_search_requests": 3}),
    lambda: message("claude-opus-4-8", inference_geo="us"),
    lambda: message(
        "claude-opus-4-8",
        cache_creation_input_tokens=5000,
        cache_creation={"ephemeral_1h_input_tokens": 4000, "ephemeral_5m_input_tokens": 1000},
    ),
    lambda: generate("gemini-3.6-flash", 2000),
    lambda: generate("gemini-2.5-pro", 250_000),
    embed,
    lambda: call("no-such-model"),
    lambda: tokencurve.record(model="gpt-5"),
    refused,
]


def test_the_app_gets_the_collectors_figures(product):
    product.configure(CONFIG)
    product.start("collect")
    tokencurve.instrument(endpoint=product.url)
    in_app = []
    for make_call in VARIED_CALLS:
        with tokencurve.session("s1") as usage:
            make_call()
            in_app.append(usage.last._asdict())
    assert tokencurve.flush()

    assert in_app == [{name: row[name] for name in in_app[0]} for row in product.export()]
    assert len({each["cost_usd"] for each in in_app[:-3]} - {None, 0}) == len(VARIED_CALLS) - 3
    names = ["calls", "cost_usd", "unpriced_calls", "unmeasured_calls"]
    names += [name for name in in_app[0] if name.endswith("_tokens")]
    summary = product.report("summary")
    assert {name: getattr(usage, name) for name in names} == {name: summary[name] for name in names}
    assert (usage.unpriced_calls, usage.unmeasured_calls) == (1, 1)


def test_a_conversation_goes_on_across_blocks_and_threads(sink):
    def request(number):
        with tokencurve.session(f"chat-{number % 2}") as usage:
            call()
            assert usage.calls

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(request, range(401)))
    with tokencurve.session("chat-0") as usage:
        tokencurve.outcome(resolved=1)
    assert (usage.calls, usage.input_tokens, usage.cost_usd) == (201, 201_000, 0.603)


def test_a_block_with_no_id_covers_its_own_calls(sink):
    with tokencurve.session("outer") as outer:
        call()
        with tokencurve.session(strategy="tools") as block:
            call()
            with tokencurve.session("inner") as inner, tokencurve.tags(step="title"):
                call()
        call()
    assert (outer.calls, block.calls, inner.calls) == (3, 2, 1)


def test_a_stream_counts_when_it_ends_though_its_block_has(sink):
    client = openai_client(simulated())
    with tokencurve.session("s1") as usage:
        stream = client.chat.completions.create(model="gpt-5", messages=HELLO, stream=True)
    assert (usage.calls, usage.cost_usd, usage.output_tokens, usage.last) == (0, 0, 0, None)
    list(stream)
    assert counts(usage) == counts(usage.last) == counts(sink.calls()[0])


def test_unknown_is_not_zero(sink):
    with tokencurve.session("s1") as usage:
        refused()
        assert (usage.cost_usd, usage.last.error) == (0, "http_429")
        tokencurve.record(model="mine")
        assert (usage.cost_usd, usage.input_tokens, usage.unmeasured_calls) == (None, None, 1)
        call("no-such-model")
        assert (usage.cost_usd, usage.last.cost_usd, usage.reasoning_tokens) == (None, None, None)
        call()
        assert (usage.calls, usage.cost_usd, usage.unpriced_calls) == (4, 0.003, 1)


def test_changed_settings_apply_and_unusable_ones_give_no_cost(sink, home, monkeypatch, caplog):
    def cost():
        with tokencurve.session() as usage:
            call("gpt-4o-mini")
        return usage.cost_usd

    monkeypatch.setenv("TOKENCURVE_ALIASES", '{"gpt-4o-mini": "mine"}')
    assert cost() == 0.003
    (home / "config.toml").write_text(OWN_PRICE.replace("= 10", "= 100"))
    assert cost() == 0.012
    (home / "config.toml").write_text(OWN_PRICE.replace("= 10", "= -10.0"))
    assert cost() is None
    assert "costs in the app are unknown" in caplog.text


def test_memory_is_bounded_and_what_the_app_holds_stays_exact(sink, monkeypatch):
    monkeypatch.setattr(usage_module, "_MAX_QUEUED_CALLS", 5)
    monkeypatch.setattr(usage_module, "_MAX_CONVERSATIONS", 3)
    with tokencurve.session("job") as job:
        for number in range(30):
            call()
            for step in range(4):
                with tokencurve.session(f"other-{number}-{step}"):
                    call()
    assert (len(usage_module._queue) <= 5, len(usage_module._recent)) == (True, 3)
    assert (job.calls, job.cost_usd, job.unpriced_calls, job.is_partial) == (30, 0.09, 0, False)
    with tokencurve.session("other-0-0") as forgotten:
        assert (forgotten.calls, forgotten.is_partial) == (0, True)
        call()
        assert (forgotten.calls, forgotten.is_partial) == (1, True)
    with tokencurve.session("new") as new:
        assert not new.is_partial


def test_a_first_read_prices_the_calls_of_long_before(sink):
    for number in range(10_500):
        with tokencurve.session(number % 3):
            call()
    for chat_id in range(3):
        with tokencurve.session(chat_id) as usage:
            assert (usage.calls, usage.unpriced_calls, usage.cost_usd) == (3500, 0, 10.5)


def test_calls_with_no_room_to_wait_for_a_first_read_are_said_to_be_unpriced(sink, monkeypatch):
    monkeypatch.setattr(usage_module, "_MAX_QUEUED_CALLS", 0)
    monkeypatch.setattr(usage_module, "_MAX_CONVERSATIONS", 1)
    monkeypatch.setattr(usage_module, "_MAX_DEFERRED_BYTES", 1)  # room for one call
    for chat_id in ("forgotten", "s1", "s1", "s1"):
        with tokencurve.session(chat_id):
            call()
    with tokencurve.session("s1") as usage:
        assert (usage.input_tokens, usage.unpriced_calls, usage.cost_usd) == (3000, 2, 0.003)


def test_an_empty_id_or_strategy_is_left_out(sink):
    with tokencurve.session("s1", strategy="replay") as usage, tokencurve.session("", strategy=""):
        call()
    [stored] = sink.calls()
    assert (stored.session_id, stored.series.strategy, usage.calls) == ("s1", "replay", 1)


def test_an_app_that_reads_no_usage_loads_no_prices_and_no_framework(server):
    code = """
import sys, tokencurve
tokencurve.instrument()
for number in range(10_500):
    with tokencurve.session(number % 7):
        tokencurve.record(model="mine", input_tokens=1, output_tokens=1)
print(*{name.partition(".")[0] for name in sys.modules})
"""
    env = os.environ | {"TOKENCURVE_ENDPOINT": server.url}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
    assert "tokencurve" in loaded
    assert not {"genai_prices", "pydantic", "starlette", "requests", "grpc"} & set(loaded)


def test_the_chat_example_shows_each_reply_and_the_totals(server):
    with served(simulated()) as url:
        shown = subprocess.check_output(
            [sys.executable, ROOT / "examples/chat.py", "--base-url", url, "--model", "gpt-5"],
            env=os.environ | {"TOKENCURVE_ENDPOINT": server.url},
            input="one\ntwo\n/stats\n",
            text=True,
        )
    first, second = (stored.input_tokens for stored in server.calls())
    lines = re.findall(r"\[(calls: 2, )?input: (\d+),.* cost: (.*)]", shown)
    assert [(bool(total), int(tokens)) for total, tokens, _ in lines] == [
        (False, first),
        (False, second),
        (True, first + second),
    ]
