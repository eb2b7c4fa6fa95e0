"""The spans that the anthropic SDK emits by itself."""

from tokencurve.core import attributes
from tokencurve.core.billed_parts import BilledPart
from tokencurve.formats.anthropic_messages import OVERFLOW_STOP_REASON, SERVER_TOOL_COUNTS
from tokencurve.formats.tool_loops import last_pass_tokens
from tokencurve_collector.model.call import encode_parts
from tokencurve_collector.sources.otlp.dialects.dialect import NOT_A_CALL, Dialect, add
from tokencurve_collector.sources.otlp.spans import Found, Span, tokens

_WRITTEN_FOR_AN_HOUR = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"
_STOP_REASON = "anthropic.message.stop_reason"
# Billed, but left out of the totals.
_COMPACTION_INPUT = "anthropic.usage.compaction.input_tokens"
_COMPACTION_OUTPUT = "anthropic.usage.compaction.output_tokens"
_SERVER_TOOLS = tuple(f"anthropic.usage.server_tool_use.{name}" for name in SERVER_TOOL_COUNTS)


def _adjust(found: Found, span: Span, _: str) -> None:
    if span.name.endswith("count_tokens"):
        found[attributes.OPERATION] = NOT_A_CALL
    if found.get(_STOP_REASON) == OVERFLOW_STOP_REASON:
        found[attributes.ERROR] = attributes.OVERFLOW
    _estimate_context(found)
    _read_billed_parts(found)


def _estimate_context(found: Found) -> None:
    """When the server ran tools, the input adds up several passes of the model."""
    tool_rounds = sum(tokens(found, key) or 0 for key in _SERVER_TOOLS if key in found)
    if tool_rounds and (input_tokens := tokens(found, attributes.INPUT_TOKENS)):
        cached = tokens(found, attributes.CACHE_READ_TOKENS) or 0
        found[attributes.CONTEXT_TOKENS] = last_pass_tokens(input_tokens, cached, tool_rounds)


def _read_billed_parts(found: Found) -> None:
    for_an_hour = tokens(found, _WRITTEN_FOR_AN_HOUR) or 0
    compaction = BilledPart(
        input_tokens=tokens(found, _COMPACTION_INPUT) or 0,
        output_tokens=tokens(found, _COMPACTION_OUTPUT) or 0,
    )
    if not (for_an_hour or compaction.input_tokens):
        return
    reply = BilledPart(
        input_tokens=tokens(found, attributes.INPUT_TOKENS) or 0,
        cache_read_tokens=tokens(found, attributes.CACHE_READ_TOKENS) or 0,
        cache_write_tokens=tokens(found, attributes.CACHE_WRITE_TOKENS) or 0,
        cache_write_1h_tokens=for_an_hour,
        output_tokens=tokens(found, attributes.OUTPUT_TOKENS) or 0,
        output_reasoning_tokens=tokens(found, attributes.REASONING_TOKENS) or 0,
    )
    parts = [compaction, reply] if compaction.input_tokens else [reply]
    found[attributes.BILLED_PARTS] = encode_parts(parts)
    found.setdefault(attributes.CONTEXT_TOKENS, found.get(attributes.INPUT_TOKENS))
    add(found, attributes.INPUT_TOKENS, compaction.input_tokens)
    add(found, attributes.OUTPUT_TOKENS, compaction.output_tokens)
    if for_an_hour:
        found.setdefault(attributes.CACHE_LIFETIME_SECONDS, 3600)


DIALECT = Dialect(
    scopes=("com.anthropic.sdk", "com.anthropic.claude-platform"),
    names={
        attributes.SERVICE_TIER: ("anthropic.response.service_tier",),
        attributes.SESSION_ID: ("anthropic.session.id",),
    },
    also_reads=(
        _STOP_REASON,
        _WRITTEN_FOR_AN_HOUR,
        _COMPACTION_INPUT,
        _COMPACTION_OUTPUT,
        *_SERVER_TOOLS,
    ),
    adjust=_adjust,
)
