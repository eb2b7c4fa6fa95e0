"""Ollama's own chat, generate and embed endpoints."""

from tokencurve.core.prompt import Prompt
from tokencurve.formats import openai_common
from tokencurve.formats.json_values import Json, as_messages, count, mapping, text
from tokencurve.formats.reply import Reply


def read_prompt(request: Json) -> Prompt:
    options = mapping(request.get("options"))
    if "messages" in request:
        system, messages = openai_common.split_system(as_messages(request["messages"]))
    else:
        system = [request.get("system")]
        messages = [{"role": "user", "content": request.get("prompt")}]
    return Prompt(
        system=system,
        tools=request.get("tools"),
        messages=messages,
        server_held=bool(request.get("context")),  # earlier turns, as token numbers
        max_output_tokens=count(options.get("num_predict")),
        context_limit=count(options.get("num_ctx")) or None,
    )


def only_loads_model(request: Json) -> bool:
    """A request with nothing to answer loads or unloads the model, and does not run it."""
    return not any(map(request.get, ("messages", "prompt", "input", "images")))


def read_reply(documents: list[Json]) -> Reply:
    reply = Reply()
    for body in documents:
        reply.model = text(body.get("model")) or reply.model
        if error := body.get("error"):
            reply.set_error_in_body(error)
        if "done" in body and "created_at" in body:
            reply.format_is_confirmed = True
        if body.get("done"):
            reply.input_tokens = count(body.get("prompt_eval_count"))
            reply.cache_read_tokens = count(body.get("prompt_eval_cached_count"))
            reply.output_tokens = count(body.get("eval_count"))
    return reply


def read_embeddings_reply(documents: list[Json]) -> Reply:
    reply = read_reply(documents)
    if documents and (tokens := count(documents[-1].get("prompt_eval_count"))) is not None:
        reply.input_tokens, reply.output_tokens, reply.format_is_confirmed = tokens, 0, True
    return reply
