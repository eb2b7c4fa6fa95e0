"""Each tool's span gives a call in our meaning: input includes the cache, output the reasoning."""

from unittest.mock import ANY

import pytest

from tests.support.clients import counts
from tests.support.spans import DECEMBER_FIRST, body, exported, received, span, write
from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.model.totals import Totals
from tokencurve_collector.sources.otlp.decoding import Export, decode

UNNAMED = dict.fromkeys(("operation", "provider", "request_model", "input_tokens", "output_tokens"))
CLAUDE = {"gen_ai.system": "Anthropic", "gen_ai.request.model": "claude-haiku-4-5"}
GEMINI = {"gen_ai.system": "Google", "gen_ai.request.model": "gemini-2.5-flash"}
GPT = {"gen_ai.system": "openai", "gen_ai.request.model": "gpt-5"}
CHAT = {"gen_ai.operation.name": "chat"}


def under(prefix, **figures):
    return {f"{prefix}.{name.replace('__', '.')}": figure for name, figure in figures.items()}


def usage(**figures):
    return under("gen_ai.usage", **figures)


def foreign(raw, name="chat", seconds=2):
    built = span(DECEMBER_FIRST, seconds, raw=raw, **UNNAMED)
    built.name = name
    return built


def read(scope, raw, name="chat"):
    [call] = received([foreign(raw, name)], scope=scope)
    Catalog().price(call)
    return call


USAGE = {
    "current names": (
        "app",
        CLAUDE
        | CHAT
        | usage(input_tokens=130_213, output_tokens=136, reasoning__output_tokens=31)
        | usage(cache_read__input_tokens=128_955, cache_write__input_tokens=1253),
        (130_213, 128_955, 1253, 136, 31),
    ),
    "first names": (
        "app",
        GPT | usage(prompt_tokens="17903", completion_tokens=5.0, cache_read_input_tokens=17_817),
        (17_903, 17_817, None, 5, None),
    ),
    "Anthropic's own meaning, passed on": (
        "app",
        CLAUDE | CHAT | usage(input_tokens=19, output_tokens=5, cache_read_input_tokens=39_000),
        (39_019, 39_000, None, 5, None),
    ),
    "zeros for unknown": (
        "openlit.instrumentation.openai",
        GPT | CHAT | usage(input_tokens=0, output_tokens=0, cache_read__input_tokens=0),
        (None,) * 5,
    ),
    "OpenInference": (
        "app",
        {"openinference.span.kind": "LLM", "llm.provider": "openai", "llm.model_name": "gpt-5"}
        | under("llm.token_count", prompt=900, completion=80, completion_details__reasoning=64)
        | under("llm.token_count.prompt_details", cache_read=512, cache_write=100),
        (900, 512, 100, 80, 64),
    ),
    "OpenLLMetry on Gemini": (
        "opentelemetry.instrumentation.google_generativeai",
        GEMINI | CHAT | usage(input_tokens=4, output_tokens=2, total_tokens=62),
        (4, None, None, 58, 56),
    ),
    "cache reads only in the total": (
        "app",
        GPT | CHAT | usage(input_tokens=100, output_tokens=200, total_tokens=90_300),
        (90_100, 90_000, None, 200, None),
    ),
    "cache writes only in the total": (
        "app",
        CLAUDE
        | CHAT
        | usage(input_tokens=90_100, output_tokens=200, total_tokens=110_300)
        | usage(cache_read__input_tokens=90_000),
        (110_100, 90_000, 20_000, 200, None),
    ),
    "OpenLLMetry on Anthropic": (
        "opentelemetry.instrumentation.anthropic",
        CLAUDE | CHAT | usage(input_tokens=900, output_tokens=5, cache_read__input_tokens=100),
        (900, 100, None, 5, None),
    ),
    "OpenLLMetry on Bedrock": (
        "opentelemetry.instrumentation.bedrock",
        CLAUDE | CHAT | usage(input_tokens=900, output_tokens=5, cache_read__input_tokens=100),
        (1000, 100, None, 5, None),
    ),
    "OpenLIT on Anthropic": (
        "openlit.instrumentation.anthropic",
        CLAUDE | CHAT | usage(input_tokens=900, output_tokens=5, cache_creation__input_tokens=100),
        (1000, None, 100, 5, None),
    ),
    "OpenLIT on Gemini": (
        "openlit.instrumentation.google_ai_studio",
        GEMINI | CHAT | usage(input_tokens=4, output_tokens=2, reasoning_tokens=56),
        (4, None, None, 58, 56),
    ),
    "pydantic-ai": (
        "pydantic-ai",
        GPT | CHAT | usage(input_tokens=900, output_tokens=80, details__reasoning_tokens=64),
        (900, 0, None, 80, 64),
    ),
    "botocore": (
        "opentelemetry.instrumentation.botocore.bedrock-runtime",
        CLAUDE | CHAT | usage(input_tokens=12_000, cache_read__input_tokens=10_000),
        (22_000, 10_000, None, None, None),
    ),
    "OpenTelemetry on Bedrock": (
        "opentelemetry.instrumentation.genai.bedrock",
        CLAUDE | CHAT | usage(input_tokens=900, output_tokens=5, cache_write__input_tokens=100),
        (1000, 0, 100, 5, None),
    ),
    "OpenTelemetry on Anthropic": (
        "opentelemetry.instrumentation.genai.anthropic",
        CLAUDE | CHAT | usage(input_tokens=900, output_tokens=5, cache_read__input_tokens=100),
        (900, 100, None, 5, None),
    ),
    "Vercel": (
        "ai",
        under("ai", operationId="ai.streamText.doStream", model__provider="openai.responses")
        | under("ai", model__id="gpt-5", usage__inputTokens=900, usage__outputTokens=80)
        | under("ai.usage", inputTokenDetails__cacheReadTokens=512, reasoningTokens=64),
        (900, 512, None, 80, 64),
    ),
    "@ai-sdk/otel": (
        "gen_ai",
        GPT
        | CHAT
        | usage(input_tokens=900, output_tokens=80)
        | {"ai.usage.outputTokenDetails.reasoningTokens": 64},
        (900, None, None, 80, 64),
    ),
    "LiteLLM": (
        "litellm",
        CLAUDE
        | usage(input_tokens=3500, output_tokens=136)
        | {
            "llm.request.type": "acompletion",
            "metadata.usage_object": "{'prompt_tokens_details': {'cached_tokens': 1000}, "
            "'cache_creation_input_tokens': 500}",
        },
        (3500, 1000, 500, 136, None),
    ),
}


@pytest.mark.parametrize(("scope", "raw", "expected"), USAGE.values(), ids=USAGE)
def test_usage_has_our_meaning_and_our_price(scope, raw, expected):
    their_costs = (
        "gen_ai.usage.cost",
        "operation.cost",
        "gen_ai.cost.total_cost",
        "llm.cost.total",
    )
    call = read(scope, raw | dict.fromkeys(their_costs, 99.0))
    assert counts(call) == expected
    assert call.series.source == scope
    assert (call.cost_source, call.provider_cost_nano) == (expected[0] and "catalog", None)


def test_a_span_exported_through_logfire_keeps_its_own_dialect():
    scope, raw, expected = USAGE["OpenLIT on Anthropic"]
    assert counts(read(scope, raw | {"logfire.span_type": "span"})) == expected


def test_claude_code():
    raw = {"model": "claude-haiku-4-5[1m]", "session.id": "s", "ttft_ms": 1959, "cost_usd": 9.0}
    raw |= {"input_tokens": 900, "cache_read_tokens": 70, "cache_creation_tokens": 30}
    call = read("com.anthropic.claude_code.tracing", raw, "claude_code.llm_request")
    assert counts(call)[:3] == (1000, 70, 30)
    assert (call.session_id, call.first_chunk_us, call.cost_source) == ("s", 1_959_000, "catalog")


@pytest.mark.parametrize(
    ("model", "provider"),
    [("gemini-2.5-flash", "gcp.gemini"), ("openai/gpt-5", "openai"), ("gpt-5", None)],
)
def test_adk_is_not_taken_for_the_provider(model, provider):
    raw = under("gen_ai", system="gcp.vertex.agent", request__model=model, usage__input_tokens=9)
    call = read("gcp.vertex.agent", raw | {"gcp.vertex.agent.session_id": "s"}, "call_llm")
    assert (call.series.provider, call.session_id) == (provider, "s")
    assert call.cost_usd


@pytest.mark.parametrize(
    ("scope", "name", "raw"),
    [
        ("gen_ai", "chat", {"gen_ai.operation.name": "invoke_agent"}),
        ("app", "chat", {"gen_ai.operation.name": "invoke_workflow"}),
        ("app", "invoke_agent helper", {}),
        ("app", "chat", CHAT | {"openinference.span.kind": "AGENT"}),
        ("app", "chat", {"traceloop.span.kind": "workflow"}),
        ("ai", "chat", {"ai.operationId": "ai.generateText"}),
        ("litellm", "chat", CHAT | {"litellm.cache_hit": "True"}),
        ("logfire.openai", "chat", CHAT | {"logfire.span_type": "pending_span"}),
        ("com.anthropic.claude_code.tracing", "claude_code.interaction", {}),
    ],
)
def test_spans_that_only_repeat_usage_do_not_count(scope, name, raw):
    repeated = GPT | usage(input_tokens=900, output_tokens=80)
    assert received([foreign(repeated | raw, name)], scope=scope) == []


def test_logfire_reports_a_stream_in_a_log_at_its_end():
    opening = foreign(GPT | CHAT | {"logfire.span_type": "span", "gen_ai.response.model": "gpt-5"})
    logged = {"logfire.span_type": "log", "duration": 3.0} | usage(input_tokens=900)
    [call] = received([opening, foreign(GPT | CHAT | logged, seconds=0)], scope="logfire.openai")
    assert (call.input_tokens, call.start_us / 1e6) == (900, DECEMBER_FIRST - 3)


@pytest.mark.parametrize(
    ("given", "model", "ours"),
    [
        ("AWS", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws.bedrock"),
        ("az.ai.openai", "gpt-5", "azure.ai.openai"),
        ("vertex_ai", "gemini-2.5-flash", "gcp.vertex_ai"),
        ("google.generative-ai", "gemini-2.5-flash", "gcp.gemini"),
        ("MistralAI", "mistral-large-latest", "mistral_ai"),
        ("xai", "grok-3", "x_ai"),
        ("anthropic", "anthropic/claude-haiku-4-5", "anthropic"),
        ("Langchain", "gpt-5", None),
    ],
)
def test_provider_names_resolve_to_a_price(given, model, ours):
    call = read("app", under("gen_ai", system=given, request__model=model, usage__input_tokens=9))
    assert call.series.provider == ours
    assert call.cost_usd


def test_a_self_hosted_model_behind_the_openai_sdk_is_not_priced():
    raw = {"gen_ai.request.model": "gpt-oss-120b", "gen_ai.openai.api_base": "http://gpu:8000/v1/"}
    call = read("opentelemetry.instrumentation.openai.v1", GPT | raw | usage(input_tokens=9))
    assert (call.series.host, call.series.port, call.cost_usd) == ("gpu", 8000, None)


@pytest.mark.parametrize(
    ("scope", "key"),
    [
        ("app", "session.id"),
        ("openlit", "gen_ai.session.id"),
        ("app", "traceloop.association.properties.session_id"),
        ("gen_ai", "ai.settings.context.sessionId"),
    ],
)
def test_session_ids(scope, key):
    assert read(scope, GPT | CHAT | {key: 42}).session_id == "42"


@pytest.mark.parametrize(
    ("message", "error", "limit"),
    [
        ("prompt is too long: 210000 tokens > 200000 maximum", "context_overflow", 200_000),
        ("RateLimitError: Error code: 429 - over the maximum context length", "http_429", None),
        ("This model's maximum prompt length is 131072", "context_overflow", 131_072),
        ("Error code: 400 - {'code': 'context_length_exceeded'}", "context_overflow", None),
        ("ThrottlingException: Too many tokens, please wait.", "error", None),
        ("Connection reset", "error", None),
    ],
)
@pytest.mark.parametrize("in_event", [False, True])
def test_errors_are_named_from_their_text(message, error, limit, in_event):
    failed = foreign(CLAUDE | CHAT)
    failed.status.code = 2
    if in_event:
        thrown = failed.events.add(name="exception").attributes.add(key="exception.message")
        thrown.value.string_value = message
    else:
        failed.status.message = message
    [call] = received([failed], scope="app")
    assert (call.error, call.refusal_limit) == (error, limit)


def test_anthropics_spans_do_not_count_a_search_loop_as_context():
    counted = usage(input_tokens=182_000, cache_read__input_tokens=164_000)
    searches = {"anthropic.usage.server_tool_use.web_search_requests": 3}
    call = read("com.anthropic.claude-platform", CLAUDE | CHAT | counted | searches)
    assert (call.input_tokens, call.context_tokens) == (182_000, 59_000)


def test_an_outcome_from_another_language():
    raw = {"gen_ai.operation.name": "tokencurve.outcome", "tokencurve.outcome.resolved": True}
    spans = [foreign(raw | {"session.id": "s"}), span(session_id="s"), foreign(raw)]
    [call], [outcome], response, _ = decode(Export(body(spans, scope="app")))
    assert (outcome.session_key, outcome.name, outcome.figure) == (call.session_key, "resolved", 1)
    assert response.partial_success.rejected_spans == 1


def test_counts_that_contradict_each_other_are_stored_and_flagged(database):
    spans = [
        span(input_tokens=10, cache_read_tokens=161),
        span(output_tokens=5, reasoning_tokens=9),
    ]
    write(database, received([*spans, span()], scope="app"))
    rows = exported(database)
    assert [(row["input_tokens"], row["inconsistent"]) for row in rows] == [
        (10, True),
        (1000, True),
        (1000, False),
    ]
    assert min(row["cost_usd"] for row in rows) > 0


def test_no_cache_figure_is_not_a_zero():
    calls = received([span(cache_read_tokens=0), span()], scope="app")
    assert [call.cache_read_tokens for call in calls] == [0, None]


@pytest.mark.parametrize(
    ("scope", "names", "ratio"),
    [
        ("opentelemetry.instrumentation.genai.openai", GPT, 0.099),
        ("opentelemetry.instrumentation.google_genai", GEMINI, 0.099),
        ("opentelemetry.instrumentation.botocore.bedrock-runtime", CLAUDE, 9900 / 109_900),
        ("openinference.instrumentation.anthropic", CLAUDE, 0.099),
        ("pydantic-ai", GPT, 0.099),
        ("pydantic-ai", GPT | {"gen_ai.request.model": "unlisted"}, 0.99),
        ("opentelemetry.instrumentation.openai_v2", GPT, 0.99),
    ],
)
def test_a_count_that_a_tool_omits_when_zero_is_a_miss(scope, names, ratio):
    miss = names | CHAT | usage(input_tokens=10_000, output_tokens=5)
    spans = [foreign(miss | usage(cache_read__input_tokens=9900))]
    spans += [foreign(miss) for _ in range(9)]
    spans += [foreign(names | CHAT | {"error.type": "500"})]
    calls = received(spans, scope=scope)
    assert Totals.of(calls).cache_hit_ratio == ratio
    assert calls[-1].cache_read_tokens is None


def test_botocore_knows_nothing_of_the_cache_in_invoke_model():
    raw = CLAUDE | CHAT | usage(input_tokens=9000) | {"rpc.method": "InvokeModel"}
    call = read("opentelemetry.instrumentation.botocore.bedrock-runtime", raw)
    assert call.cache_read_tokens is None


@pytest.mark.parametrize(
    ("scope", "audio"),
    [
        ("app", usage(audio__input_tokens=600, audio__output_tokens=900)),
        ("pydantic-ai", usage(details__input_audio_tokens=600, details__output_audio_tokens=900)),
        (
            "openinference.instrumentation.openai",
            under("llm.token_count", prompt_details__audio=600, completion_details__audio=900),
        ),
    ],
)
def test_audio_tokens_have_their_own_price(scope, audio):
    raw = GPT | CHAT | {"gen_ai.request.model": "gpt-audio"}
    call = read(scope, raw | usage(input_tokens=1000, output_tokens=1000) | audio)
    # A million text tokens cost $2.50 in and $10 out, and audio $32 and $64.
    assert call.cost_usd == pytest.approx((400 * 2.5 + 600 * 32 + 100 * 10 + 900 * 64) / 1e6)
    assert (counts(call), call.cost_source) == ((1000, ANY, None, 1000, None), "catalog")


def test_image_tokens_have_their_own_price():
    raw = GEMINI | CHAT | {"gen_ai.request.model": "gemini-2.5-flash-image"}
    call = read("app", raw | usage(input_tokens=100, output_tokens=1300, image__output_tokens=1290))
    assert call.cost_usd == pytest.approx((100 * 0.3 + 10 * 2.5 + 1290 * 30) / 1e6)
