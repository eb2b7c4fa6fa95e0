"""Anthropic's Messages API."""

from itertools import chain
from typing import Any

from tokencurve.core.attributes import OVERFLOW
from tokencurve.core.prompt import Prompt
from tokencurve.formats import tool_loops
from tokencurve.formats.json_values import Json, as_messages, count, mapping, mappings, text
from tokencurve.formats.openai_common import stated_cost_usd
from tokencurve.formats.reply import Reply

OVERFLOW_STOP_REASON = "model_context_window_exceeded"
# The counts in `usage.server_tool_use`.
SERVER_TOOL_COUNTS = ("web_search_requests", "web_fetch_requests")
LIFETIME_SECONDS = {"5m": 300, "1h": 3600}

# These iterations are billed, but the top-level usage leaves them out.
_SIDE_ITERATIONS = ("compaction", "advisor_message")


def read_prompt(request: Json) -> Prompt:
    messages = as_messages(request.get("messages"))
    block_lists = [request.get("tools"), request.get("system")]
    for position, message in enumerate(messages):
        if type(message) is not dict or type(message.get("content")) is not str:
            messages[position] = plain = _as_plain_dict(message)
            block_lists.append(plain.get("content"))
    return Prompt(
        system=request.get("system") or None,  # the SDK's marker for an omitted value is falsy
        tools=request.get("tools"),
        messages=messages,
        server_held=mapping(request.get("thread")).get("type") == "continue",
        max_output_tokens=count(request.get("max_tokens")),
        cache_lifetime_seconds=_cache_lifetime_seconds([*block_lists, [request]]),
    )


def _as_plain_dict(message: Any) -> Json:
    """Apps put the SDK's reply objects in their history, and the SDK converts them only later."""
    if not isinstance(message, dict):
        message = {name: getattr(message, name, None) for name in ("role", "content")}
    if not isinstance(blocks := message.get("content"), list | tuple):
        return dict(message)
    return {**message, "content": [getattr(block, "__dict__", None) or block for block in blocks]}


def _cache_lifetime_seconds(block_lists: list[Any]) -> int | None:
    """The lifetime of the last cache breakpoint, since that one covers the history."""
    for block in chain.from_iterable(reversed(mappings(each)) for each in reversed(block_lists)):
        if marker := mapping(block.get("cache_control")):
            return LIFETIME_SECONDS.get(text(marker.get("ttl")) or "")
    return None


def read_reply(documents: list[Json]) -> Reply:
    reply = Reply()
    usage: Json = {}
    opening_usage: Json = {}
    for event in documents:
        message = mapping(event.get("message")) or event
        reply.model = text(message.get("model")) or reply.model
        reply.response_id = text(message.get("id")) or reply.response_id
        if error := event.get("error"):
            reply.set_error_in_body(error)
        if diagnostics := mapping(message.get("diagnostics")):
            reply.set_cache_miss_reason(mapping(diagnostics.get("cache_miss_reason")).get("type"))
        # A stream's figures are cumulative, so each one replaces the one before.
        usage |= {k: v for k, v in mapping(message.get("usage")).items() if v is not None}
        if event.get("type") == "message_start":
            usage.pop("output_tokens", None)  # a placeholder
            opening_usage = usage.copy()
        if (mapping(event.get("delta")) or message).get("stop_reason") == OVERFLOW_STOP_REASON:
            reply.error = OVERFLOW
    if not usage:
        return reply

    _read_usage(reply, usage)
    reply.service_tier = "fast" if usage.get("speed") == "fast" else text(usage.get("service_tier"))
    reply.set_inference_geo(usage.get("inference_geo"))
    reply.provider_cost_usd = stated_cost_usd(usage)  # OpenRouter's
    if iterations := mappings(usage.get("iterations")):
        _read_iterations(reply, usage, iterations)
    elif rounds := _tool_rounds(documents, usage):
        first_pass_tokens = _read_usage(Reply(), opening_usage).input_tokens or 0
        # A stream that was closed early, or a gateway's placeholder, shows no separate first pass.
        if first_pass_tokens != reply.input_tokens:
            tool_loops.estimate_context(reply, rounds, first_pass_tokens)
    return reply


def _read_usage(reply: Reply, usage: Json) -> Reply:
    reply.cache_read_tokens = count(usage.get("cache_read_input_tokens"))
    reply.cache_write_tokens = count(usage.get("cache_creation_input_tokens"))
    if (fresh := count(usage.get("input_tokens"))) is not None:
        reply.input_tokens = (
            fresh + (reply.cache_read_tokens or 0) + (reply.cache_write_tokens or 0)
        )
    reply.output_tokens = count(usage.get("output_tokens"))
    reply.reasoning_tokens = count(
        mapping(usage.get("output_tokens_details")).get("thinking_tokens")
    )
    if usage.get("cache_creation") or usage.get("server_tool_use"):
        by_lifetime = mapping(usage.get("cache_creation"))
        reply.writes_are_split = any(by_lifetime.values())
        reply.set_priced_units(
            cache_write_1h_tokens=count(by_lifetime.get("ephemeral_1h_input_tokens")),
            web_searches=_web_searches(usage),
        )
    return reply


def _web_searches(usage: Json) -> int | None:
    return count(mapping(usage.get("server_tool_use")).get("web_search_requests"))


def _tool_rounds(documents: list[Json], usage: Json) -> int:
    """How often the server ran its tools and then the model again."""
    results = set()
    for document in documents:
        if "content_block" in document:
            if _is_result_for_model(mapping(document["content_block"])):
                results.add(count(document.get("index")) or 0)
        elif len(blocks := mappings(document.get("content"))) > 1:
            results = {index for index, block in enumerate(blocks) if _is_result_for_model(block)}
    if results:
        # Adjacent results come from tools that ran side by side, in one round.
        return sum(index - 1 not in results for index in results)
    if uses := mapping(usage.get("server_tool_use")):
        return sum(count(uses.get(name)) or 0 for name in SERVER_TOOL_COUNTS)
    return 0


def _is_result_for_model(block: Json) -> bool:
    """The result of a tool that the model's own code called goes to that code instead."""
    is_direct = mapping(block.get("caller")).get("type", "direct") == "direct"
    return is_direct and str(block.get("type")).endswith("_tool_result")


def _read_iterations(reply: Reply, usage: Json, iterations: list[Json]) -> None:
    """Each pass of a model is billed, but only the last one is the context."""
    if any(each.get("type") == "fallback_message" for each in iterations):
        # An attempt that was declined before any output is free.
        iterations = [
            each
            for each in iterations
            if each.get("type") != "message" or each.get("output_tokens")
        ]
    parts, main_parts = [], []
    for iteration in iterations:
        counts = _read_usage(Reply(), iteration)
        [part] = counts.billed_parts()
        if model := text(iteration.get("model")):
            part["model"] = model
        parts.append(part)
        reply.writes_are_split |= counts.writes_are_split
        if iteration.get("type") not in _SIDE_ITERATIONS:
            main_parts.append(part)
            reply.context_tokens = counts.input_tokens

    def total(name: str) -> int:
        return sum(part.get(name, 0) for part in parts)

    reply.input_tokens, reply.output_tokens = total("input_tokens"), total("output_tokens")
    reply.cache_read_tokens = total("cache_read_tokens")
    reply.cache_write_tokens = total("cache_write_tokens")
    if searches := _web_searches(usage):
        (main_parts or parts)[-1]["web_searches"] = searches
    # Thinking is reported only for the whole call. It costs the same in any pass, so it is
    # assigned to the first ones that have enough output.
    thinking = (reply.reasoning_tokens or 0) - total("output_reasoning_tokens")
    for part in main_parts:
        if (share := min(thinking, part.get("output_tokens", 0))) > 0:
            part.setdefault("output_reasoning_tokens", share)
            thinking -= share
    reply.parts = parts
