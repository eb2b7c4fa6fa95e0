import json
from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data import providers
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.spans import DECEMBER_FIRST, exported, received, span, write
from tokencurve.core import price_list
from tokencurve.core.model_lookup import ModelFinder
from tokencurve.core.pricing import call_costs
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.ingest import maintenance
from tokencurve_collector.ingest.writer import Writer

NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
JUNE_FIRST = datetime(2026, 6, 1, tzinfo=UTC).timestamp()
MODELS = ModelFinder(price_list.installed())


def priced(provider, model, at=DECEMBER_FIRST, config=None, **given):
    [call] = received([span(at, provider=provider, request_model=model, **given)])
    Catalog(CatalogConfig(**config or {})).price(call)
    return call


def test_cost_is_split_by_token_kind():
    call = priced(
        "anthropic",
        "claude-sonnet-4-5",
        input_tokens=10_500,
        cache_read_tokens=10_000,
        cache_write_tokens=300,
        output_tokens=100,
        reasoning_tokens=40,
    )
    # 200 at 3, 10,000 at 0.30, 300 at 3.75, then 60 and 40 at 15.
    assert call.costs_nano == (600_000, 3_000_000, 1_125_000, 900_000, 600_000, 0)
    assert (call.cost_usd, call.cost_source) == (0.006225, "catalog")


@pytest.mark.parametrize(("tokens", "usd"), [(200_000, 0.6), (250_000, 1.5)])
def test_a_long_prompt_moves_the_whole_request_to_the_higher_tier(tokens, usd):
    assert priced("anthropic", "claude-sonnet-4-5", input_tokens=tokens).cost_usd == usd


@pytest.mark.parametrize(("at", "usd"), [(NEW_YEAR - 0.001, 0.75), (NEW_YEAR, 1.5)])
def test_each_call_has_the_price_of_its_own_day(at, usd):
    assert priced("gcp.gemini", "gemini-3.6-flash", at, input_tokens=10**6).cost_usd == usd


@pytest.mark.parametrize(
    ("tier", "usd", "source"),
    [("default", 0.125, "catalog"), ("flex", 0.0625, "catalog"), ("scale", 0.125, "estimate")],
)
def test_the_tier_served_sets_the_price(tier, usd, source):
    call = priced("openai", "gpt-5", input_tokens=100_000, service_tier=tier)
    assert (call.cost_usd, call.cost_source) == (usd, source)


@pytest.mark.parametrize(
    ("provider", "host", "model", "source"),
    [
        ("openai", "api.openai.com", "my-deployment", None),
        ("api.together.xyz", "api.together.xyz", "meta-llama/Llama-3-8b-chat-hf", "catalog"),
        ("localhost", "localhost", "deepseek-chat", None),
        ("openai", "localhost", "gpt-oss-120b", None),
        ("llama.cpp", "localhost", "gpt-4o-mini", None),
        ("gateway.example.com", "gateway.example.com", "gpt-4o-mini", "estimate"),
    ],
)
def test_a_model_is_priced_by_who_serves_it(provider, host, model, source):
    call = priced(provider, model, host=host)
    assert (call.cost_source, call.cost_usd is None) == (source, source is None)


def test_no_usage_is_no_cost_rather_than_zero():
    assert priced("openai", "gpt-5", input_tokens=None, output_tokens=None).cost_usd is None


@pytest.mark.parametrize("model", ["gpt-5", "unlisted"])
def test_the_providers_own_cost_wins_to_the_last_digit(model):
    call = priced("openai", model, output_tokens=77, provider_cost_usd=0.000810701)
    assert (sum(call.costs_nano), call.cost_source) == (810_701, "provider")


def test_contradictory_counts_give_no_negative_cost():
    call = priced("openai", "gpt-5", input_tokens=10, cache_read_tokens=161, reasoning_tokens=5)
    assert call.inconsistent
    assert call.costs_nano == (0, 1250, 0, 0, 0, 0)


def test_image_output_has_its_own_rate():
    parts = '[{"input_tokens":9,"output_tokens":1290,"output_image_tokens":1290}]'
    call = priced("gcp.gemini", "gemini-2.5-flash-image", billed_parts=parts)
    assert call.visible_output_nano == 1290 * 30_000  # $30 a million, against $2.50 for text


def at_rates(model="m", **rates):
    return {"prices": [{"model": model} | {unit: str(usd) for unit, usd in rates.items()}]}


def test_output_is_a_quarter_of_the_tokens_and_three_quarters_of_the_cost():
    config = at_rates(input=0.3, output=2.5)
    call = priced("any", "m", config=config, input_tokens=451, output_tokens=156)
    assert (call.fresh_input_nano, call.visible_output_nano) == (135_300, 390_000)


@pytest.mark.parametrize(
    ("rates", "given", "usd"),
    [
        (
            {"input": 3, "cache_read": 0.3, "cache_write": 3.75, "output": 0},
            {"input_tokens": 10_500, "cache_read_tokens": 10_000, "cache_write_tokens": 300},
            0.004725,
        ),
        (
            {"input": 30, "output": 180},
            {"input_tokens": 14_746, "output_tokens": 1944, "reasoning_tokens": 1360},
            0.7923,
        ),
        (
            {"input": 5, "cache_write": 6.25, "cache_write_1h": 10, "output": 0},
            {
                "billed_parts": '[{"input_tokens":1000000,"cache_write_tokens":1000000,'
                '"cache_write_1h_tokens":400000}]'
            },
            7.75,
        ),
    ],
)
def test_each_kind_of_token_has_its_own_rate(rates, given, usd):
    assert priced("any", "m", config=at_rates(**rates), **given).cost_usd == usd


def test_cached_tokens_count_toward_the_long_prompt_tier():
    given = {"input_tokens": 250_000, "cache_read_tokens": 200_000}
    assert priced("anthropic", "claude-sonnet-4-5", **given).cost_usd == 0.42  # at 6 and 0.60


@pytest.mark.parametrize(
    ("provider", "model", "source"),
    [
        ("gcp.gemini", "gemini-3.6-flash-lite", "estimate"),
        ("gcp.gemini", "gemini-3.6-flash-001", "catalog"),
        ("openai", "gpt-4o-mini-2024-07-18", "catalog"),
        ("aws.bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "catalog"),
    ],
)
def test_a_loose_match_to_another_model_is_an_estimate(provider, model, source):
    assert priced(provider, model).cost_source == source


@pytest.mark.parametrize(
    ("provider", "model", "usd", "source"),
    [
        ("azure.ai.openai", "prod-chat", 0.125, "catalog"),
        ("openai", "gpt-5-2025-08-07", 0.0625, "catalog"),
        ("openai", "gpt-4o-mini", 0.0135, "catalog"),
        ("ollama", "gpt-4o-mini", 0, "config"),
        ("ollama", "nickname", 0.2, "config"),
    ],
)
def test_the_config_gives_aliases_prices_and_discounts(provider, model, usd, source):
    config = {
        "aliases": {"prod-chat": "gpt-5", "nickname": "mine"},
        "discounts": [
            {"provider": "openai", "model": "gpt-5", "percent": 50},
            {"provider": "openai", "percent": 10},
            {"provider": "openai", "percent": 99, "from": "2026-12-02"},
        ],
        "prices": [
            {"model": "gpt-4o-mini", "provider": "ollama", "input": 0, "output": 0},
            {"model": "mine", "input": 2, "output": 0, "from": "2026-11-01"},
            {"model": "mine", "input": 1, "output": 0},
        ],
    }
    call = priced(provider, model, config=config, input_tokens=100_000)
    assert (call.cost_usd, call.cost_source) == (usd, source)


@pytest.mark.parametrize(
    ("model", "tier", "usd", "source"),
    [
        ("claude-haiku-4-5", None, 0.02, "config"),
        ("claude-haiku-4-5", "batch", 0.02, "estimate"),
        ("m", None, 0.2, "estimate"),
    ],
)
def test_a_rate_that_the_config_leaves_out_is_derived_or_flagged(model, tier, usd, source):
    config = {"prices": [{"model": model, "input": 2, "output": 10}]}
    given = {"input_tokens": 10**5, "cache_read_tokens": 10**5, "service_tier": tier}
    call = priced("anthropic", model, config=config, **given)
    assert (call.cost_usd, call.cost_source) == (usd, source)


SEARCHES = {"input_tokens": 1000, "output_tokens": 100, "web_searches": 5}
AUDIO = {"input_tokens": 1000, "input_audio_tokens": 900}
AUDIO |= {"output_tokens": 1000, "output_audio_tokens": 900}


@pytest.mark.parametrize(
    ("model", "rates", "counts", "usd", "source"),
    [
        ("claude-opus-4-5", {"input": 5, "output": 25}, SEARCHES, 0.0575, "config"),
        ("claude-opus-4-5", {"input": 1, "output": 5}, SEARCHES, 0.0515, "config"),
        ("gpt-5", {"input": 1, "output": 5, "cache_write_1h": 2}, SEARCHES, 0.0515, "config"),
        # Listed at $2.50 and $10 for text, and $32 and $64 for audio: so $16 and $6.40 here.
        ("gpt-audio", {"input": 1.25, "output": 1}, AUDIO, 0.020385, "config"),
        ("gpt-audio", {"input": 1.25, "output": 1, "cache_read": 1}, AUDIO, 0.020385, "config"),
        ("m", {"input": 5, "output": 25}, SEARCHES, 0.0075, "estimate"),
        ("gpt-4o-audio-preview", {"input": 1, "output": 1}, AUDIO, 0.002, "estimate"),
        ("m", {"input": 1, "output": 1}, AUDIO, 0.002, "estimate"),
        ("m", {"input": 0, "output": 0}, AUDIO, 0, "config"),
    ],
)
def test_an_own_price_keeps_the_listed_fees_and_proportions(model, rates, counts, usd, source):
    call = priced(None, model, config=at_rates(model, **rates), billed_parts=json.dumps([counts]))
    assert (call.cost_usd, call.cost_source) == (usd, source)


def test_audio_is_an_estimate_where_the_list_has_only_text_rates():
    call = priced("openai", "gpt-4o-audio-preview", billed_parts=json.dumps([AUDIO]))
    assert (call.cost_usd, call.cost_source) == (0.0125, "estimate")


@pytest.mark.parametrize(
    ("provider", "model", "source"),
    [
        ("openai", "gpt-5.2-codex", "config"),  # one entry of OpenAI's list holds both
        ("openrouter", "openai/gpt-5.2", "config"),
        ("openrouter", "openai/gpt-5.2-codex", "catalog"),
        ("openai", "gpt-5.2-pro", "catalog"),
    ],
)
def test_which_models_an_own_price_covers(provider, model, source):
    config = at_rates("gpt-5.2", input=1, output=1)
    assert priced(provider, model, config=config).cost_source == source


@pytest.mark.parametrize(
    ("host", "config", "usd", "source"),
    [
        ("openrouter.ai", {}, 0.27, "provider"),
        ("eu.openrouter.ai", at_rates("gpt-4o", input=1, output=4), 0.27, "provider"),
        ("llm.example.com", at_rates("gpt-4o", input=1, output=4), 0.1, "config"),
        ("not-openrouter.ai", {}, 0.25, "estimate"),
    ],
)
def test_a_stated_cost_counts_only_from_the_seller(host, config, usd, source):
    given = {"host": host, "input_tokens": 100_000, "provider_cost_usd": 0.27}
    call = priced(host, "openai/gpt-4o", config=config, **given)
    assert (call.cost_usd, call.cost_source) == (usd, source)


def test_reprice_replaces_a_proxys_cost_that_was_stored_as_the_providers(database, monkeypatch):
    given = {"host": "proxy", "request_model": "gpt-4o", "provider_cost_usd": 0.27}
    with monkeypatch.context() as as_before:
        as_before.setattr(call_costs, "states_its_cost", lambda _: True)
        write(database, received([span(session_id="s", **given)]))
    assert maintenance.reprice(database, Writer(database).policy) == 1
    [row] = exported(database)
    assert (row["cost_usd"], row["cost_source"]) == (0.0025, "estimate")
    assert row["provider_cost_usd"] == 0.27


VERTEX_GLOBAL, VERTEX_REGION = "aiplatform.googleapis.com", "us-east5-aiplatform.googleapis.com"


@pytest.mark.parametrize(
    ("host", "model", "given", "usd", "source"),
    [
        ("api.anthropic.com", "claude-opus-4-8", {"inference_geo": "us"}, 0.55, "catalog"),
        ("api.anthropic.com", "claude-opus-4-8", {"inference_geo": "global"}, 0.5, "catalog"),
        ("api.anthropic.com", "claude-opus-4-8", {"inference_geo": "mars"}, 0.5, "estimate"),
        ("api.anthropic.com", "claude-opus-4-5", {"inference_geo": "us"}, 0.5, "catalog"),
        ("api.openai.com", "gpt-5.4", {}, 0.25, "catalog"),
        ("eu.api.openai.com", "gpt-5.4", {}, 0.275, "catalog"),
        ("us.api.openai.com", "gpt-5.4", {"service_tier": "flex"}, 0.1375, "catalog"),
        ("eu.api.openai.com", "gpt-5", {}, 0.125, "catalog"),
        ("eu.api.openai.com", "gpt-chat-latest", {}, 0.5, "estimate"),
        (VERTEX_GLOBAL, "claude-haiku-4-5", {}, 0.1, "catalog"),
        (VERTEX_REGION, "claude-haiku-4-5@20251001", {}, 0.11, "catalog"),
        (VERTEX_REGION, "claude-sonnet-4@20250514", {}, 0.3, "catalog"),
        (None, "vertex_ai/claude-haiku-4-5", {}, 0.1, "estimate"),
        ("aiplatform.eu.rep.googleapis.com", "gemini-3.5-flash", {}, 0.165, "catalog"),
        (VERTEX_REGION, "gemini-3.5-flash", {"at": JUNE_FIRST}, 0.15, "catalog"),
        (VERTEX_REGION, "gemini-2.5-pro", {}, 0.125, "catalog"),
        ("generativelanguage.googleapis.com", "gemini-2.5-pro", {}, 0.075, "catalog"),  # rerouted
        ("generativelanguage.googleapis.com", "gemini-3.5-flash", {}, 0.15, "catalog"),
    ],
)
def test_a_region_adds_its_surcharge(host, model, given, usd, source):
    call = priced(host, model, host=host, input_tokens=100_000, **given)
    assert (call.cost_usd, call.cost_source) == (usd, source)


def test_a_surcharge_is_on_every_kind_of_token_and_not_on_fees():
    parts = '[{"input_tokens":3000,"cache_read_tokens":1000,"output_tokens":1000,"web_searches":1}]'
    call = priced("anthropic", "claude-opus-4-8", billed_parts=parts, inference_geo="us")
    assert call.costs_nano == (11_000_000, 550_000, 0, 27_500_000, 0, 10_000_000)


@pytest.mark.parametrize(
    ("model", "tier", "usd", "source"),
    [
        ("gemini-2.5-pro", "ON_DEMAND", 0.125, "catalog"),
        ("gemini-2.5-pro", "flex", 0.0625, "estimate"),
        ("gemini-2.5-pro", "ON_DEMAND_PRIORITY", 0.225, "estimate"),
        ("gemini-2.5-pro", "PROVISIONED_THROUGHPUT", 0.125, "estimate"),
        ("gemini-2.5-pro", "offpeak", 0.125, "estimate"),
        ("gemini-4-neon", "priority", 0.54, "catalog"),
    ],
)
def test_vertex_tiers(model, tier, usd, source):
    call = priced("gcp.vertex_ai", model, host=VERTEX_GLOBAL, input_tokens=10**5, service_tier=tier)
    assert (call.cost_usd, call.cost_source) == (usd, source)


WRITES = {"input_tokens": 100_000, "cache_write_tokens": 100_000}
ONE_HOUR = {"cache_lifetime_seconds": 3600}


def parts(**counts):
    return {"billed_parts": json.dumps([WRITES | counts])}


@pytest.mark.parametrize(
    ("model", "given", "usd", "source"),
    [
        # Input is $2 a million, so a write is $2.50 for 30 minutes and $5 for 12 hours.
        ("gpt-6-sol", {}, 0.25, "catalog"),
        ("gpt-6-sol", parts(cache_write_12h_tokens=40_000), 0.35, "catalog"),
        ("gpt-6-sol", parts(cache_write_12h_tokens=40_000, web_searches=1), 0.36, "catalog"),
        ("gpt-6-sol", {"cache_lifetime_seconds": 43_200}, 0.5, "estimate"),
        ("gpt-6-sol", {"cache_lifetime_seconds": 86_400}, 0.25, "catalog"),  # retention is free
        ("claude-haiku-4-5", ONE_HOUR | parts(writes_are_split=False), 0.2, "estimate"),
        # As version 0.2.0 recorded a reply that stated no 1-hour writes.
        ("claude-haiku-4-5", ONE_HOUR, 0.125, "catalog"),
        ("claude-haiku-4-5", ONE_HOUR | parts(web_searches=1), 0.135, "catalog"),
    ],
)
def test_a_longer_lived_cache_write_costs_more(model, given, usd, source):
    call = priced("openai" if "gpt" in model else "anthropic", model, **WRITES | given)
    assert (call.cost_usd, call.cost_source) == (usd, source)


def test_a_fine_tune_reads_its_cache_at_its_own_rate():
    call = priced("openai", "ft:gpt-4o-mini-2024-07-18:org::id", cache_read_tokens=1000)
    assert (call.cost_usd, call.cost_source) == (0.00015, "catalog")


@pytest.mark.parametrize(("rates", "usd"), [({"cache_read": 0.2}, 0.009), ({}, None)])
def test_an_own_price_keeps_the_cache_rules_of_an_unlisted_model(database, rates, usd):
    given = {"provider": "anthropic", "request_model": "claude-opus-9", "session_id": "s"}
    turns = [
        span(DECEMBER_FIRST + pause, input_tokens=size, cache_read_tokens=0, **given)
        for pause, size in ((0, 5000), (400, 5100))
    ]
    write(database, received(turns), **at_rates("claude-opus-9", input=2, output=0, **rates))
    missed = exported(database)[1]
    assert (missed["cache_verdict"], missed["avoidable_usd"]) == ("expired", usd)


@settings(max_examples=600)
@given(
    entry=st.sampled_from([(p.id, m.id) for p in providers for m in p.models]),
    counts=st.tuples(*[st.integers(0, 150_000)] * 5),
    at=st.integers(DECEMBER_FIRST - 500 * 86_400, int(NEW_YEAR)),
    tier=st.sampled_from([None, "flex", "priority"]),
)
def test_our_arithmetic_equals_the_librarys(entry, counts, at, tier):
    assume(listing := MODELS.find(entry[0], None, entry[1]).listing)
    assume(not (tier and "gemini" in entry[1]))  # the library lacks most of their tiers
    fresh, read, written, visible, reasoning = counts
    usage = {
        "input_tokens": fresh + read + written,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "output_tokens": visible + reasoning,
    }
    expected = listing.model.calc_price(
        Usage(**usage, output_reasoning_tokens=reasoning),
        listing.provider,
        genai_request_timestamp=datetime.fromtimestamp(at, UTC),
        price_context={"service_tier": tier} if tier else None,
    )
    call = priced(*entry, at, **usage, reasoning_tokens=reasoning, service_tier=tier)
    assert abs(sum(call.costs_nano) - expected.total_price * 10**9) <= 2.5  # five roundings
