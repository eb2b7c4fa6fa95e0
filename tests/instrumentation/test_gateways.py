"""Gateways spell usage in their own ways, and each call keeps what its price depends on."""

import json

import pytest

from tests.support.clients import (
    HELLO,
    Canned,
    anthropic_client,
    counts,
    event,
    gemini_client,
    openai_client,
)
from tokencurve_collector.analysis.catalog.call_costs import Catalog

GATEWAY = "https://gateway.example.test/v1"
READ, WRITTEN = {"cache_read_input_tokens": 9000}, {"cache_creation_input_tokens": 700}


def chat(sink, usage, model="m", base_url=GATEWAY, **options):
    client = openai_client(Canned({"model": model, "usage": usage}), base_url=base_url)
    client.chat.completions.create(model=model, messages=HELLO, **options)
    [call] = sink.calls()
    return call


@pytest.mark.parametrize(
    "usage",
    [
        pytest.param({"prompt_tokens": 9900, "total_tokens": 9950, **READ, **WRITTEN}, id="inside"),
        pytest.param({"prompt_tokens": 200, "total_tokens": 9950, **READ, **WRITTEN}, id="total"),
        pytest.param({"prompt_tokens": 200, "total_tokens": 250, **READ, **WRITTEN}, id="outside"),
        pytest.param({"prompt_tokens": 200, **READ, **WRITTEN}, id="outside, with no total"),
        pytest.param(
            {"prompt_tokens": 9200, "prompt_tokens_details": {"cached_tokens": 9000}} | WRITTEN,
            id="only writes outside",
        ),
        pytest.param(
            {"prompt_tokens": 9900, "prompt_tokens_details": {"cached_tokens": 0}} | READ | WRITTEN,
            id="a zero under OpenAI's name",
        ),
        pytest.param(
            {
                "prompt_tokens": 9900,
                "prompt_tokens_details": {"cached_tokens": 9000, "cache_creation_tokens": 700},
            },
            id="LiteLLM",
        ),
    ],
)
def test_cache_counts_wherever_a_gateway_puts_them(sink, usage):
    assert counts(chat(sink, usage | {"completion_tokens": 50})) == (9900, 9000, 700, 50, None)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-sonnet-4-5", (9200, 9000, None, 50, None)),
        ("prod-sonnet", (9200, 9000, None, 50, None)),
        ("gpt-4o", (9200, 9000, None, 50, None)),
        ("x-ai/grok-4", (200, None, None, 9050, 9000)),
        ("gemini-3.6-flash", (200, None, None, 9050, 9000)),
    ],
)
def test_tokens_only_in_the_total_are_cache_reads_unless_the_model_hides_its_thinking(
    sink, model, expected
):
    usage = {"prompt_tokens": 200, "completion_tokens": 50, "total_tokens": 9250}
    assert counts(chat(sink, usage, model)) == expected


@pytest.mark.parametrize(("gap", "options"), [(90_000, {}), (9000, {"max_tokens": 1000})])
def test_more_than_the_reply_could_hold_is_not_thinking(sink, gap, options):
    usage = {"prompt_tokens": 200, "completion_tokens": 50, "total_tokens": 250 + gap}
    call = chat(sink, usage, "gemini-3.6-flash", **options)
    assert counts(call) == (200 + gap, None, None, 50, None)


@pytest.mark.parametrize("prompt_tokens", [90_100, 100], ids=["reads inside", "reads outside"])
def test_tokens_only_in_the_total_are_writes_if_the_reads_are_stated(sink, prompt_tokens):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 200, "total_tokens": 110_300}
    usage["prompt_tokens_details"] = {"cached_tokens": 90_000}
    assert counts(chat(sink, usage)) == (110_100, 90_000, 20_000, 200, None)


def test_tokens_only_in_the_total_are_billed_beside_audio(sink):
    usage = {"prompt_tokens": 200, "completion_tokens": 50, "total_tokens": 280}
    usage["prompt_tokens_details"] = {"audio_tokens": 100}
    [part] = json.loads(chat(sink, usage, "gemini-3.6-flash").billed_parts)
    assert (part["output_tokens"], part["output_reasoning_tokens"]) == (80, 30)


def test_openrouters_cost_through_the_anthropic_sdk(sink):
    transport = Canned({"usage": {"input_tokens": 9, "output_tokens": 1, "cost": 0.5}})
    client = anthropic_client(transport, base_url="https://openrouter.ai/api")
    client.messages.create(model="m", max_tokens=1, messages=HELLO)
    assert [call.provider_cost_nano for call in sink.calls()] == [500_000_000]


def test_thinking_that_happens_to_equal_the_cache_is_still_output(sink):
    usage = {"prompt_tokens": 200, "completion_tokens": 50, "total_tokens": 378}
    usage["prompt_tokens_details"] = {"cached_tokens": 128}
    usage["completion_tokens_details"] = {"reasoning_tokens": 128}
    assert counts(chat(sink, usage)) == (200, 128, None, 178, 128)


@pytest.mark.parametrize(
    "cost",
    [
        {"cost": True},
        {"cost": "0.5"},
        {"cost": float("nan")},
        {"cost": 0.5, "currency": "EUR"},
        {"cost": {"total_cost": 0.5, "currency": "CNY"}},
    ],
)
def test_a_cost_that_is_not_a_dollar_amount_is_not_reported(sink, cost):
    assert chat(sink, {"prompt_tokens": 1} | cost).provider_cost_nano is None


@pytest.mark.parametrize(
    ("headers", "calls"),
    [
        ({"x-litellm-cache-key": "abc", "x-litellm-response-cost": "0"}, 0),
        ({"x-litellm-cache-key": "abc"}, 0),
        ({"cf-aig-cache-status": "HIT"}, 0),
        ({"Helicone-Cache": "HIT"}, 0),
        ({"x-portkey-cache-status": "SEMANTIC HIT"}, 0),
        ({"x-litellm-cache-key": "abc", "x-litellm-response-cost": "0.1"}, 4),
        ({"x-litellm-response-cost": "0"}, 4),
        ({"x-portkey-cache-status": "MISS"}, 4),
    ],
)
def test_an_answer_from_a_gateways_own_cache_is_no_call(sink, headers, calls):
    usage = {"usage": {"input_tokens": 9}, "usageMetadata": {"promptTokenCount": 9}}
    whole = Canned(usage, headers=headers)
    openai_client(whole).chat.completions.create(model="m", messages=HELLO)
    anthropic_client(whole).messages.create(model="m", max_tokens=1, messages=HELLO)
    gemini = gemini_client(whole)
    gemini.models.generate_content(model="m", contents="hi")
    pieces = [event({"choices": [{"delta": {"content": "hi"}}]}), event(usage)]
    create = openai_client(Canned(pieces, headers=headers)).chat.completions.create
    assert len(list(create(model="m", messages=HELLO, stream=True))) == 1
    assert len(sink.calls()) == calls


@pytest.mark.parametrize(("geo", "kept"), [("us", "us"), ("global", None), ("not_available", None)])
def test_the_region_that_anthropic_pinned_a_call_to(sink, geo, kept):
    client = anthropic_client(Canned({"usage": {"input_tokens": 9, "inference_geo": geo}}))
    client.messages.create(model="m", max_tokens=1, messages=HELLO)
    assert [call.inference_geo for call in sink.calls()] == [kept]


def cost_of_only_call(sink):
    [call] = sink.calls()
    Catalog().price(call)
    return call.cost_usd, call.cost_source


@pytest.mark.parametrize(
    ("split", "cost"),
    [
        ({"ephemeral_5m_input_tokens": 10**5, "ephemeral_1h_input_tokens": 0}, (0.375, "catalog")),
        ({"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 10**5}, (0.6, "catalog")),
        ({"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}, (0.6, "estimate")),
        (None, (0.6, "estimate")),
    ],
)
def test_the_stated_split_of_writes_wins_over_a_requested_hour(sink, split, cost):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 10**5, "cache_creation": split}
    client = anthropic_client(Canned({"usage": usage}), base_url="https://api.anthropic.com")
    marker = {"type": "ephemeral", "ttl": "1h"}
    system = [{"type": "text", "text": "Be brief.", "cache_control": marker}]
    client.messages.create(model="claude-sonnet-4-6", max_tokens=1, system=system, messages=HELLO)
    assert cost_of_only_call(sink) == cost


@pytest.mark.parametrize(
    ("split", "cost"),
    [
        ({"ttl_30m_tokens": 10**5, "ttl_12h_tokens": 0}, (0.25, "catalog")),
        (None, (0.5, "estimate")),
    ],
)
def test_the_stated_split_of_writes_wins_over_a_requested_twelve_hours(sink, split, cost):
    details = {"cache_write_tokens": 10**5, "cache_write_tokens_details": split}
    reply = Canned({"usage": {"input_tokens": 10**5, "input_tokens_details": details}})
    client = openai_client(reply, base_url="https://api.openai.com/v1")
    client.responses.create(model="gpt-6-sol", input="hi", prompt_cache_options={"ttl": "12h"})
    assert cost_of_only_call(sink) == cost


def test_openais_twelve_hour_cache_writes(sink):
    by_lifetime = {"ttl_30m_tokens": 100, "ttl_12h_tokens": 700}
    details = {"cache_write_tokens": 800, "cache_write_tokens_details": by_lifetime}
    client = openai_client(
        Canned({"usage": {"input_tokens": 900, "input_tokens_details": details}})
    )
    client.responses.create(model="m", input="hi")
    [call] = sink.calls()
    assert json.loads(call.billed_parts) == [
        {"input_tokens": 900, "cache_write_tokens": 800, "cache_write_12h_tokens": 700}
    ]


@pytest.mark.parametrize(
    ("traffic_type", "tier"),
    [
        ("ON_DEMAND", None),
        ("ON_DEMAND_FLEX", "flex"),
        ("ON_DEMAND_OFFPEAK", "offpeak"),
        ("PROVISIONED_THROUGHPUT", "provisioned_throughput"),
    ],
)
def test_vertexs_traffic_type_is_the_service_tier(sink, traffic_type, tier):
    usage = {"promptTokenCount": 4, "trafficType": traffic_type}
    client = gemini_client(Canned({"usageMetadata": usage}))
    client.models.generate_content(model="m", contents="hi")
    assert [call.service_tier for call in sink.calls()] == [tier]


def test_the_seller_in_a_hugging_face_url_sets_the_price(sink):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    call = chat(sink, usage, "openai/gpt-oss-120b", "https://router.huggingface.co/together/v1")
    Catalog().price(call)
    assert (call.series.provider, call.cost_source) == ("huggingface_together", "catalog")


def test_a_reply_after_many_blank_lines_is_read(sink):
    body = b" \n" * 500 + json.dumps({"usage": {"prompt_tokens": 7}}).encode()
    transport = Canned([body], headers={"content-type": "application/json"})
    openai_client(transport, base_url=GATEWAY).chat.completions.create(model="m", messages=HELLO)
    assert [call.input_tokens for call in sink.calls()] == [7]
