"""Cohere's chat, generate and embed endpoints, in both versions of its API."""

from tokencurve.core.prompt import Prompt
from tokencurve.formats import openai_chat
from tokencurve.formats.json_values import Json, count, mapping, mappings, text
from tokencurve.formats.reply import Reply

_ROLES = {"USER": "user", "CHATBOT": "assistant", "SYSTEM": "system", "TOOL": "tool"}


def read_prompt(request: Json) -> Prompt:
    if "messages" in request:  # version 2
        return openai_chat.read_prompt(request)
    turns = mappings(request.get("chat_history"))
    if message := request.get("message"):
        turns.append({"role": "USER", "message": message})
    if results := request.get("tool_results"):
        turns.append({"role": "TOOL", "tool_results": results})
    conversation_id = text(request.get("conversation_id"))
    return Prompt(
        system=request.get("preamble"),
        tools=request.get("tools"),
        messages=[*map(_as_message, turns)],
        server_held=bool(conversation_id),
        conversation_id=conversation_id,
        max_output_tokens=count(request.get("max_tokens")),
    )


def _as_message(turn: Json) -> Json:
    content = turn.get("message") or turn.get("tool_results") or turn.get("tool_calls")
    return {"role": _ROLES.get(str(turn.get("role")).upper()), "content": content}


def read_reply(documents: list[Json]) -> Reply:
    reply = Reply()
    for event in documents:
        body = mapping(event.get("response") or event.get("delta")) or event
        usage = mapping(body.get("usage") or body.get("meta"))
        if (
            "billed_units" in usage
            or "is_finished" in event
            or event.get("type") == "message-start"
        ):
            reply.format_is_confirmed = True
        reply.response_id = text(event.get("id") or body.get("generation_id")) or reply.response_id
        if body.get("error") or "ERROR" in (event.get("finish_reason"), body.get("finish_reason")):
            reply.set_error_in_body(body.get("error"))
        if usage:
            _read_usage(reply, usage)
    return reply


def _read_usage(reply: Reply, usage: Json) -> None:
    """Cohere's own template fills the context but is not billed. Its cache changes no price."""
    billed, processed = mapping(usage.get("billed_units")), mapping(usage.get("tokens"))
    reply.input_tokens = count(billed.get("input_tokens"))
    reply.output_tokens = count(billed.get("output_tokens"))
    reply.context_tokens = count(processed.get("input_tokens"))
    if reasoning_tokens := count(processed.get("reasoning_tokens")):
        reply.reasoning_tokens = min(reasoning_tokens, reply.output_tokens or 0)


def read_embeddings_reply(documents: list[Json]) -> Reply:
    return read_reply(documents).as_embeddings()
