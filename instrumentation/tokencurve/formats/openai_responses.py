"""OpenAI's Responses API."""

from tokencurve.core.prompt import Prompt
from tokencurve.formats import openai_common, tool_loops
from tokencurve.formats.json_values import (
    Json,
    as_messages,
    count,
    mapping,
    mappings,
    text,
    unix_seconds,
)
from tokencurve.formats.openai_other import read_image_usage
from tokencurve.formats.reply import HostedTools, Reply

# The server runs these tools itself, and then the model again.
_HOSTED_TOOL_CALLS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
)


def read_prompt(request: Json) -> Prompt:
    system, messages = openai_common.split_system(as_messages(request.get("input")))
    previous_id = text(request.get("previous_response_id"))
    conversation = request.get("conversation")
    return Prompt(
        system=[request.get("instructions"), *system],
        tools=request.get("tools"),
        messages=messages,
        server_held=bool(previous_id or conversation),
        resumable=request.get("store") is not False,
        previous_response_id=previous_id,
        conversation_id=text(mapping(conversation).get("id") or conversation),
        max_output_tokens=count(request.get("max_output_tokens")),
        cache_lifetime_seconds=openai_common.cache_lifetime_seconds(request),
    )


def read_reply(documents: list[Json]) -> Reply:
    reply = Reply()
    for event in documents:
        body = mapping(event.get("response")) or event
        openai_common.read_envelope(reply, body)
        reply.set_status(body.get("status"))
        if body.get("background") is True and (created := unix_seconds(body.get("created_at"))):
            reply.created_seconds = created
            reply.completed_seconds = unix_seconds(body.get("completed_at"))
        if usage := mapping(body.get("usage")):
            _read_usage(reply, usage, body)
    return reply


def _read_usage(reply: Reply, usage: Json, body: Json) -> None:
    # A later event's usage replaces an earlier one's.
    reply.context_tokens = reply.hosted_tools = None
    tool_usage = mapping(body.get("tool_usage"))
    items = [item.get("type") for item in mappings(body.get("output"))]
    searches = count(
        mapping(tool_usage.get("web_search")).get("num_requests"), items.count("web_search_call")
    )
    openai_common.read_usage(
        reply, usage, body, web_searches=searches, storage_searches=items.count("file_search_call")
    )
    calls = sum(map(items.count, _HOSTED_TOOL_CALLS)) or searches
    if calls and reply.input_tokens and reply.context_tokens is None:
        reply.hosted_tools = HostedTools(
            calls=calls,
            has_searched=bool(searches),
            input_tokens=reply.input_tokens,
            cache_read_tokens=reply.cache_read_tokens or 0,
        )
        if searches:  # a poll has no prompt with which to do better
            tool_loops.estimate_context(reply, calls)
    if images := tool_usage.get("image_gen"):
        _add_image_tool(reply, mapping(images), body)


def _add_image_tool(reply: Reply, usage: Json, body: Json) -> None:
    """The image model is billed separately, and uses none of the calling model's window."""
    images = Reply()
    read_image_usage(images, usage)
    if not (images.input_tokens or images.output_tokens):
        return
    tools = [tool for tool in mappings(body.get("tools")) if tool.get("type") == "image_generation"]
    # The default model changes, so an unnamed one leaves the call unpriced.
    model = text(tools[0].get("model") if tools else None) or "image_generation"
    [image_part] = images.billed_parts()
    reply.parts = [*reply.billed_parts(), image_part | {"model": model}]
    reply.context_tokens = reply.context_tokens or reply.input_tokens
    for name in ("input_tokens", "cache_read_tokens", "output_tokens"):
        if added := getattr(images, name):
            setattr(reply, name, (getattr(reply, name) or 0) + added)
