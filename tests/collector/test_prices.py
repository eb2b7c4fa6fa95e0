from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data import providers
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.spans import DECEMBER_FIRST, received, span
from tokencurve.models import find_listing
from tokencurve_collector.catalog.prices import Catalog

NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC).timestamp()


def priced(provider, model, at=DECEMBER_FIRST, **given):
    [call] = received([span(at, provider=provider, request_model=model, **given)])
    Catalog().price(call)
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


@settings(max_examples=600)
@given(
    entry=st.sampled_from([(p.id, m.id) for p in providers for m in p.models]),
    counts=st.tuples(*[st.integers(0, 150_000)] * 5),
    at=st.integers(DECEMBER_FIRST - 500 * 86_400, int(NEW_YEAR)),
    tier=st.sampled_from([None, "flex", "priority"]),
)
def test_our_arithmetic_equals_the_librarys(entry, counts, at, tier):
    assume(listing := find_listing(entry[0], None, entry[1]))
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
