"""A listed model has its price, limit and cache rules however it is spelt, from any source."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.spans import DECEMBER_FIRST, received, span
from tokencurve.core import price_list
from tokencurve.core.caching import cache_rules, rules_of
from tokencurve.core.model_limits import listed_limits
from tokencurve.core.model_lookup import ModelFinder
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.analysis.catalog.call_limits import Limits

CATALOG = Catalog()
MODELS = ModelFinder(price_list.installed())
GATEWAY = "llm.example.com"
SONNET_ID = "anthropic.claude-sonnet-4-5-20250929-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012"
BEDROCK = "bedrock-runtime.us-east-1.amazonaws.com"
HUGGING_FACE = "router.huggingface.co"


def known(provider, host, model, catalog=CATALOG, scope="tokencurve", **given):
    """The price of a million input tokens, its source, the limit, and the cache's minimum."""
    given |= {"provider": provider or host, "host": host, "request_model": model}
    [call] = received([span(DECEMBER_FIRST, **given)], scope=scope)
    entry = catalog.entry(call.series)
    catalog.price(call)
    Limits().apply(call, entry)
    usd = call.cost_usd and round(call.cost_usd * 1000, 4)
    return usd, call.cost_source, call.context_limit, entry.caching.min_tokens


@pytest.mark.parametrize("scope", ["tokencurve", "another.tool"])
@pytest.mark.parametrize(
    ("provider", "host", "model", "usd", "source"),
    [
        (None, GATEWAY, "anthropic/claude-sonnet-4.5", 3, "estimate"),
        (None, GATEWAY, "anthropic/claude-4.5-sonnet-20250929", 3, "estimate"),
        (None, GATEWAY, "@team-key/claude-sonnet-4-5", 3, "estimate"),
        (None, GATEWAY, "anthropic/claude-sonnet-4.5:thinking", 3, "estimate"),
        (None, "localhost", "litellm_proxy/anthropic/Claude-Sonnet-4-5", 3, "estimate"),
        (None, "localhost", "anthropic/claude-sonnet-4.5:thinking", 3, "estimate"),
        (None, GATEWAY, f"bedrock/us.{SONNET_ID}", 3.3, "estimate"),
        ("vercel", None, "anthropic/claude-sonnet-4.5", 3, "estimate"),
        ("openai", None, "claude-sonnet-4-5", 3, "estimate"),
        ("anthropic", None, "anthropic:claude-sonnet-4-5", 3, "catalog"),
        ("anthropic", None, "claude-sonnet-4-5@20250929", 3, "catalog"),
        ("anthropic", None, f"us.{SONNET_ID}", 3.3, "catalog"),
        ("litellm", None, f"bedrock/converse/global.{SONNET_ID}", 3, "catalog"),
        ("langchain", None, f"{ARN}:inference-profile/global.{SONNET_ID}", 3, "catalog"),
        ("AWS", None, f"{ARN}:inference-profile%2Feu.{SONNET_ID}", 3.3, "catalog"),
        ("amazon-bedrock", None, "global.anthropic.claude-sonnet-4-5", 3, "catalog"),
        ("aws.bedrock", "bedrock-mantle.us-east-1.api.aws", SONNET_ID, 3.3, "catalog"),
        (None, "x.services.ai.azure.com", "azure_ai/claude-sonnet-4-5", 3, "catalog"),
        (None, "aiplatform.googleapis.com", "claude-sonnet-4-5@20250929", 3, "catalog"),
        (None, "w.cloud.databricks.com", "databricks-claude-sonnet-4-5", 3, "estimate"),
    ],
)
def test_every_spelling_of_sonnet(scope, provider, host, model, usd, source):
    assert known(provider, host, model, scope=scope) == (usd, source, 200_000, 1024)


@pytest.mark.parametrize(
    ("provider", "host", "model", "expected"),
    [
        (None, GATEWAY, "openai/gpt-4o", (2.5, "estimate", 128_000)),
        (None, None, "azure/gpt-4o", (2.5, "catalog", 128_000)),
        (None, None, "azure/eu/gpt-4o", (2.5, "estimate", 128_000)),
        ("Azure OpenAI", None, "gpt-4o@2024-08-06", (2.5, "catalog", 128_000)),
        ("openai", "eu.api.openai.com", "gpt-4o", (2.5, "catalog", 128_000)),
        ("openai", "api.openai.com", "gpt-4o-2031-01-01", (2.5, "estimate", 128_000)),
        (None, "openrouter.ai", "openai/gpt-4o:nitro", (2.5, "estimate", 128_000)),
        (None, "openrouter.ai", "openai/gpt-4o:free", (None, None, 128_000)),
        (None, "openrouter.ai", "anthropic/claude-haiku-4-5", (1, "catalog", 200_000)),
        (None, GATEWAY, "anthropic/claude-fable-5.1", (10, "estimate", 1_000_000)),
        ("vertex_ai", None, "google/gemini-2.5-flash", (0.3, "catalog", 1_048_576)),
        (None, None, "vertex_ai/gemini-2.5-flash", (0.3, "catalog", 1_048_576)),
        (None, GATEWAY, "models/gemini-2.5-flash", (0.3, "estimate", 1_048_576)),
        (
            "gcp.vertex_ai",
            "us-central1-aiplatform.googleapis.com",
            "projects/p/locations/us-central1/publishers/google/models/gemini-2.5-flash",
            (0.3, "catalog", 1_048_576),
        ),
        ("openai", None, "ft:gpt-4o-mini:org::id", (0.3, "catalog", 128_000)),
        ("openai", None, "ft:gpt-4o-2024-08-06:org:label:id", (3.75, "catalog", 128_000)),
        (None, GATEWAY, "openai/ft:gpt-4.1-mini-2025-04-14:o::id", (0.8, "estimate", 1_047_576)),
        ("azure", None, "gpt-4.1-2025-04-14.ft-0a1b", (3, "estimate", 1_047_576)),
        ("openai", None, "ft:gpt-5:org::id", (None, None, 272_000)),  # never the base model's rate
    ],
)
def test_other_models_by_other_names(provider, host, model, expected):
    assert known(provider, host, model)[:3] == expected


@pytest.mark.parametrize(
    ("host", "model", "seller", "is_estimate"),
    [
        ("api.cloudflare.com", "@cf/openai/gpt-oss-120b", "cloudflare", False),
        ("adb-1.2.azuredatabricks.net", "databricks-gpt-oss-120b", "databricks", False),
        (HUGGING_FACE, "openai/gpt-oss-120b:groq", "huggingface_groq", False),
        (HUGGING_FACE, "openai/gpt-oss-120b", "huggingface_cerebras", True),
        ("localhost", "groq/llama-3.3-70b-versatile", "groq", True),
        (GATEWAY, "deepseek/deepseek-chat", "deepseek", True),
    ],
)
def test_an_open_model_is_priced_where_its_seller_shows(host, model, seller, is_estimate):
    listing = MODELS.find(host, host, model).listing
    assert (listing.provider.id, listing.is_estimate) == (seller, is_estimate)


def test_the_seller_in_a_hugging_face_url_is_used():
    listing = MODELS.find("huggingface_groq", HUGGING_FACE, "openai/gpt-oss-120b").listing
    assert (listing.provider.id, listing.is_estimate) == ("huggingface_groq", False)


@pytest.mark.parametrize(
    "model",
    [
        "openai/gpt-oss-120b",
        "gpt-oss:20b",
        "google/gemma-3-27b-it",
        "deepseek/deepseek-chat",
        "mistral:7b",
        "mistralai/mistral-small-latest",
        "meta.llama3-3-70b-instruct",
        "togethercomputer/llama-2-7b-chat",
        "Groq/Llama-3-Groq-8B-Tool-Use",
        "someone/claude-4.6-opus-distill",
        "claude-3.7-sonnet-reasoning-gemma3-12b",
        "gemini-2.5-flash-distill-qwen3-8b",
        "gpt-6-distill-qwen3-4b",
        "ollama_chat/gpt-4o",
        "hosted_vllm/claude-haiku-4-5",
    ],
)
def test_a_model_that_may_be_local_stays_unpriced(model):
    assert known("openai", "localhost", model)[:3] == (None, None, None)


@pytest.mark.parametrize("tag", [":20b", ":120b", ":120b-cloud", "-20b:latest", "-20b:Q4_K_M"])
def test_ollamas_tag_shows_a_self_hosted_model_where_the_span_has_no_host(tag):
    assert known("openai", None, f"gpt-oss{tag}")[:3] == (None, None, None)


@pytest.mark.parametrize(
    ("provider", "model", "usd", "source"),
    [
        ("aws.bedrock", "us.openai.gpt-5.4", 2.75, "catalog"),
        ("aws.bedrock", "global.openai.gpt-5.4", 2.5, "estimate"),
        ("aws.bedrock", "global.openai.gpt-5.5", 5, "estimate"),
        ("aws.bedrock", "global.openai.gpt-6-sol", 2, "catalog"),
        ("aws.bedrock", "global.amazon.nova-pro-v1:0", 0.8, "estimate"),
        ("aws.bedrock", "jp.amazon.nova-2-lite-v1:0", 0.33, "estimate"),
        ("azure.ai.inference", "grok-3-mini", 0.3, "estimate"),
        ("mistral_ai", "ministral-3b-latest", 0.04, "estimate"),
    ],
)
def test_a_rate_listed_for_another_profile_seller_or_release_is_an_estimate(
    provider, model, usd, source
):
    assert known(provider, None, model)[:2] == (usd, source)


@pytest.mark.parametrize(
    ("provider", "model", "limit"),
    [
        ("aws.bedrock", "mistral.mistral-large-2402-v1:0", 32_000),
        ("aws.bedrock", "mistral.mistral-large-2407-v1:0", None),
        ("azure", "gpt-4-0613", 8192),
        ("azure", "gpt-4-1106", None),
        ("anthropic", "claude-opus-4-10", None),
        ("gcp.vertex_ai", "claude-3-5-sonnet-v2@20241022", 200_000),
        ("openai", "gpt-5-chat-latest", 128_000),
        ("openai", "gpt-5.1-chat-latest", 128_000),
        ("openai", "gpt-5.3-chat-latest", 128_000),
        ("openrouter", "openai/gpt-5.2-chat", 128_000),
        ("openai", "gpt-5.5-chat-latest", None),
        ("openai", "chat-latest", 272_000),
        ("openai", "gpt-5.2-codex", 272_000),
    ],
)
def test_a_limit_is_not_borrowed_from_another_snapshot_or_model(provider, model, limit):
    assert known(provider, None, model)[2] == limit


def test_a_virtual_machine_on_azure_is_not_azures_own_service():
    assert known("openai", "gpu.eastus.cloudapp.azure.com", "gpt-oss-120b")[0] is None


def test_an_unlisted_model_does_not_take_the_price_of_the_one_that_it_stood_in_for():
    given = {"response_model": "deepseek-v99"}
    assert known(None, "api.deepseek.com", "claude-sonnet-4-5", **given) == (None, None, None, 0)


@pytest.mark.parametrize(
    ("requested", "host", "usd", "source"),
    [
        (f"global.{SONNET_ID}", BEDROCK, 3, "catalog"),
        (f"eu.{SONNET_ID}", "bedrock-runtime.eu-west-1.amazonaws.com", 3.3, "catalog"),
        (f"{ARN}:application-inference-profile/a1b2", BEDROCK, 3.3, "estimate"),
        (f"us-gov.{SONNET_ID}", "bedrock-runtime.us-gov-west-1.amazonaws.com", 3.3, "estimate"),
    ],
)
def test_bedrock_bills_the_profile_that_was_asked_for(requested, host, usd, source):
    found = known("aws.bedrock", host, requested, response_model="claude-sonnet-4-5-20250929")
    assert found == (usd, source, 200_000, 1024)


@pytest.mark.parametrize(("profile", "source"), [("us", "catalog"), ("eu", "estimate")])
def test_bedrocks_rates_for_other_regions_are_not_listed(profile, source):
    assert known("aws.bedrock", None, f"{profile}.amazon.nova-pro-v1:0")[:2] == (0.8, source)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("openai/gpt-4o-2024-08-06", (1, "config", 9000)),
        ("azure/prod", (1, "config", 9000)),
        ("special/gpt-4o", (7, "config", 9000)),
        ("ft:gpt-4o:org::id", (3.75, "estimate", 128_000)),
    ],
)
def test_the_config_follows_a_model_through_its_spellings(model, expected):
    config = CatalogConfig(
        aliases={"prod": "gpt-4o"},
        context_limits={"gpt-4o": 9000},
        prices=[
            {"model": "special/gpt-4o", "input": 7, "output": 0},
            {"model": "gpt-4o", "input": 1, "output": 0, "from": "2026-01-01"},
        ],
    )
    assert known(None, GATEWAY, model, Catalog(config))[:3] == expected


@pytest.mark.parametrize(
    ("provider", "model", "lifetime_seconds", "caches"),
    [
        ("openai", "gpt-5.5", 86_400, True),
        ("azure.ai.openai", "gpt-5.5-pro", 86_400, True),
        ("openai", "gpt-5.1-codex-max", 86_400, True),
        ("openai", "gpt-4.1-2025-04-14", 86_400, True),
        ("azure.ai.openai", "gpt-5.1", 300, True),
        ("openai", "gpt-5-mini", 300, True),
        ("openai", "gpt-5.6-sol", 1800, True),
        ("anthropic", "claude-opus-9", 300, True),  # not listed yet
        ("gcp.gemini", "gemini-2.5-flash", None, True),
        ("deepseek", "deepseek-chat", None, True),
        ("openai", "gpt-3.5-turbo", None, False),
        ("openai", "text-embedding-3-small", None, False),
        ("ollama", "gpt-5", None, False),
        (None, None, None, False),
    ],
)
def test_which_models_cache_and_for_how_long(provider, model, lifetime_seconds, caches):
    rules = cache_rules(provider, None, model)
    assert (rules.lifetime_seconds, rules.caches) == (lifetime_seconds, caches)


PIECES = [
    "/",
    ":",
    "@",
    ".",
    "-",
    "%",
    "ft:",
    "[1m]",
    "us.anthropic.",
    "claude-",
    "gpt-5",
    "é",
    "²",
]
NAMES = st.none() | st.text() | st.lists(st.sampled_from(PIECES)).map("".join)


@given(provider=NAMES, host=NAMES, served=NAMES, requested=NAMES)
def test_no_name_can_break_the_search(provider, host, served, requested):
    model = MODELS.find(provider, host, served, requested)
    assert rules_of(model).min_tokens >= 0
    assert listed_limits(model).window == model.window
