"""Applied to every dialect: older `gen_ai.*` names, and counts that do not add up."""

import re

from tokencurve.core import attributes
from tokencurve.formats import token_totals
from tokencurve.formats.reply import Reply
from tokencurve_collector.sources.otlp.dialects.dialect import (
    ERROR_TEXT,
    HTTP_STATUS,
    NOT_A_CALL,
    TOTAL_TOKENS,
    add,
    cached_tokens,
)
from tokencurve_collector.sources.otlp.spans import Found, Span, setting, tokens

# Agent and workflow spans repeat their children's usage, so only these count.
MODEL_CALLS = frozenset({"chat", "generate_content", "text_completion", "embeddings"})
SESSION_KEYS = (attributes.SESSION_ID, "session.id", "gen_ai.session.id")

_REQUEST_TYPE = "llm.request.type"
# These two tools mark the spans of any scope.
_TRACELOOP_KIND = "traceloop.span.kind"
LOGFIRE_KIND = "logfire.span_type"
_OPERATIONS = {"completion": "text_completion", "embedding": "embeddings", "responses": "chat"}
_AGENT_SPAN = re.compile(r"agent|workflow", re.IGNORECASE)
# Their APIs leave cached tokens out of the input, and some tools pass that on.
_COUNTS_CACHE_APART = re.compile(r"anthropic|claude|bedrock|aws", re.IGNORECASE)
# Each count, with its field in a Reply.
_COUNTS = {
    attributes.INPUT_TOKENS: "input_tokens",
    attributes.CACHE_READ_TOKENS: "cache_read_tokens",
    attributes.CACHE_WRITE_TOKENS: "cache_write_tokens",
    attributes.OUTPUT_TOKENS: "output_tokens",
    attributes.REASONING_TOKENS: "reasoning_tokens",
}

NAMES = {
    attributes.OPERATION: (_REQUEST_TYPE,),
    attributes.PROVIDER: ("gen_ai.system",),
    attributes.HOST: ("gen_ai.openai.api_base", "openai.api_base"),
    attributes.SESSION_ID: (
        *SESSION_KEYS[1:],
        "traceloop.association.properties.session_id",
        "traceloop.association.properties.conversation_id",
        "traceloop.association.properties.thread_id",
        "traceloop.association.properties.chat_id",
    ),
    attributes.INPUT_TOKENS: ("gen_ai.usage.prompt_tokens",),
    attributes.OUTPUT_TOKENS: ("gen_ai.usage.completion_tokens",),
    attributes.CACHE_READ_TOKENS: (
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.cached_tokens",
    ),
    attributes.CACHE_WRITE_TOKENS: (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
    ),
    attributes.REASONING_TOKENS: (
        "gen_ai.usage.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "gen_ai.usage.output_tokens.reasoning",
    ),
    attributes.SERVICE_TIER: (
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
    ),
    TOTAL_TOKENS: ("llm.usage.total_tokens",),
    HTTP_STATUS: ("http.status_code",),
}
KIND_KEYS = (_TRACELOOP_KIND, LOGFIRE_KIND)
ALSO_READS = (*KIND_KEYS, ERROR_TEXT)
SIGNS = frozenset({_REQUEST_TYPE, attributes.REQUEST_MODEL, attributes.RESPONSE_MODEL})


def adjust(found: Found, span: Span) -> None:
    if (
        found.get(_TRACELOOP_KIND) in ("workflow", "agent")
        or found.get(LOGFIRE_KIND) == "pending_span"
    ):
        found[attributes.OPERATION] = NOT_A_CALL
    if (operation := found.get(attributes.OPERATION)) not in MODEL_CALLS:
        operation = _OPERATIONS.get(operation) if operation else _unnamed_operation(found, span)
        found[attributes.OPERATION] = operation
    if operation:
        _complete_totals(found)


def _unnamed_operation(found: Found, span: Span) -> str | None:
    """The first conventions named no operation."""
    if found.get(attributes.INPUT_TOKENS) is None or _AGENT_SPAN.search(span.name):
        return None
    return "embeddings" if "embed" in span.name.lower() else "chat"


def _complete_totals(found: Found) -> None:
    """Adds the cache to the input, or the reasoning to the output, where the tool left it out.

    That shows as a cache count larger than the input, or a total larger than input plus output.
    """
    input_tokens, cached = tokens(found, attributes.INPUT_TOKENS), cached_tokens(found)
    total = setting(found[TOTAL_TOKENS]) if TOTAL_TOKENS in found else None
    if found[attributes.OPERATION] == "embeddings":
        found[attributes.INPUT_TOKENS] = input_tokens or total or None
        return
    if input_tokens is None or (input_tokens and cached <= input_tokens and not total):
        return
    output_tokens = tokens(found, attributes.OUTPUT_TOKENS)
    if not (input_tokens or cached):  # no prompt is empty, so the zeros stand for unknown
        for key in _COUNTS:
            found[key] = found.get(key) or None
        return
    gap = total - input_tokens - output_tokens if total and output_tokens is not None else 0
    if gap <= 0 and cached <= input_tokens:
        return
    seller = f"{found.get(attributes.PROVIDER)} {found.get(attributes.REQUEST_MODEL)}"
    if cached > input_tokens and _COUNTS_CACHE_APART.search(seller):
        add(found, attributes.INPUT_TOKENS, cached)
        gap = gap - cached if gap >= cached else 0
    if gap > 0:
        _add_gap(found, gap, f"{seller} {found.get(attributes.RESPONSE_MODEL)}")


def _add_gap(found: Found, gap: int, names: str) -> None:
    reply = Reply()
    for key, field in _COUNTS.items():
        setattr(reply, field, tokens(found, key))
    if gap := token_totals.add_stated_counts(reply, gap):
        max_output_tokens = setting(found.get(attributes.MAX_OUTPUT_TOKENS))
        names = f"{names} {found.get(attributes.HOST)}"
        token_totals.add_unexplained(reply, gap, names, max_output_tokens)
    for key, field in _COUNTS.items():
        if count := getattr(reply, field):
            found[key] = count
