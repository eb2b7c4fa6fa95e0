"""Amazon Bedrock's InvokeModel, which passes on the request and the reply of the model's maker.

Bedrock adds its own counts: in the headers, or in the last event of a stream.
"""

from collections.abc import Mapping

from tokencurve.core.prompt import Prompt
from tokencurve.formats import anthropic_messages, bedrock_converse, cohere, openai_chat
from tokencurve.formats.json_values import Json, mapping
from tokencurve.formats.reply import Reply
from tokencurve.formats.response_bodies import AWS_METRICS

_METRIC_BY_HEADER = {
    "x-amzn-bedrock-input-token-count": "inputTokenCount",
    "x-amzn-bedrock-output-token-count": "outputTokenCount",
    "x-amzn-bedrock-cache-read-input-token-count": "cacheReadInputTokenCount",
    "x-amzn-bedrock-cache-write-input-token-count": "cacheWriteInputTokenCount",
}
_TIER_HEADER = "x-amzn-bedrock-service-tier"
HEADERS = (*_METRIC_BY_HEADER, _TIER_HEADER)


def read_prompt(request: Json) -> Prompt | None:
    """None for a model that takes one text and no conversation."""
    if "messages" not in request:
        return cohere.read_prompt(request) if "message" in request else None
    if "anthropic_version" in request:
        return anthropic_messages.read_prompt(request)
    if request.keys() & {"schemaVersion", "inferenceConfig", "toolConfig", "system"}:
        return bedrock_converse.read_prompt(request)
    return openai_chat.read_prompt(request)


def read_headers(headers: Mapping[str, str]) -> Json:
    """What the headers say, as one more document for `read_reply`."""
    stated = {metric: headers.get(name, "") for name, metric in _METRIC_BY_HEADER.items()}
    metrics = {metric: int(tokens) for metric, tokens in stated.items() if tokens.isdecimal()}
    return {AWS_METRICS: metrics, "serviceTier": {"type": headers.get(_TIER_HEADER)}}


def read_reply(documents: list[Json]) -> Reply:
    reply = bedrock_converse.read_reply(documents)  # Nova's counts, and any model's errors
    if any(document.get("type") in ("message", "message_start") for document in documents):
        tier, reply = reply.service_tier, anthropic_messages.read_reply(documents)
        reply.service_tier = tier or reply.service_tier
    # Claude's and Nova's own counts come first, since only they always itemise the cache.
    if reply.input_tokens is None or reply.output_tokens is None:
        for document in documents:
            if metrics := mapping(document.get(AWS_METRICS)):
                bedrock_converse.read_usage(reply, metrics)
    return reply


def read_embeddings_reply(documents: list[Json]) -> Reply:
    return read_reply(documents).as_embeddings()
