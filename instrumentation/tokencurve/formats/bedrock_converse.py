"""Amazon Bedrock's Converse API. Nova speaks nearly the same format through InvokeModel."""

from tokencurve.core.attributes import OVERFLOW
from tokencurve.core.prompt import Prompt
from tokencurve.formats.anthropic_messages import LIFETIME_SECONDS, OVERFLOW_STOP_REASON
from tokencurve.formats.json_values import Json, as_messages, count, mapping, mappings, text
from tokencurve.formats.reply import Reply


def read_prompt(request: Json) -> Prompt:
    tools = mappings(mapping(request.get("toolConfig")).get("tools"))
    system, messages = request.get("system"), as_messages(request.get("messages"))
    block_lists = [tools, system, *(mapping(message).get("content") for message in messages)]
    cache_points = [
        mapping(block["cachePoint"])
        for blocks in block_lists
        for block in mappings(blocks)
        if "cachePoint" in block
    ]
    # The last one covers the history.
    lifetime = text(cache_points[-1].get("ttl")) if cache_points else None
    limits = mapping(request.get("inferenceConfig"))
    return Prompt(
        system=system,
        tools=[tool for tool in tools if "cachePoint" not in tool],
        messages=messages,
        max_output_tokens=count(limits.get("maxTokens"), limits.get("max_new_tokens")),
        cache_lifetime_seconds=LIFETIME_SECONDS.get(lifetime or ""),
    )


def read_reply(documents: list[Json]) -> Reply:
    reply = Reply()
    for event in documents:
        body = mapping(event.get("metadata")) or event
        if error := body.get("error"):
            reply.set_error_in_body(error)
        if body.get("stopReason") == OVERFLOW_STOP_REASON:
            reply.error = OVERFLOW
        router = mapping(mapping(body.get("trace")).get("promptRouter"))
        reply.model = text(router.get("invokedModelId")) or reply.model
        reply.service_tier = (
            text(mapping(body.get("serviceTier")).get("type")) or reply.service_tier
        )
        if usage := mapping(body.get("usage")):
            read_usage(reply, usage)
    return reply


def read_usage(reply: Reply, usage: Json) -> None:
    """Bedrock names each count in two ways, such as `inputTokens` and `inputTokenCount`."""

    def tokens(kind: str) -> int | None:
        return count(usage.get(f"{kind}Tokens"), usage.get(f"{kind}TokenCount"))

    reply.cache_read_tokens = read = tokens("cacheReadInput")
    reply.cache_write_tokens = written = tokens("cacheWriteInput")
    if (fresh := tokens("input")) is not None:
        reply.input_tokens = fresh + (read or 0) + (written or 0)
    reply.output_tokens = tokens("output")
    if writes := mappings(usage.get("cacheDetails")):
        reply.writes_are_split = True
        for_an_hour = (count(w.get("inputTokens")) or 0 for w in writes if w.get("ttl") == "1h")
        reply.set_priced_units(cache_write_1h_tokens=sum(for_an_hour))
