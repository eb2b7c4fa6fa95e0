"""Serves simulated models in the providers' wire formats, with no socket."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import httpx2

from tokencurve_collector.demo.model import Answer, Block, Model, TooLongError

Json = dict[str, Any]
# A reply's whole body, and the events of the same reply streamed.
Rendered = tuple[Json, list[Json]]


class Provider(httpx2.MockTransport):
    def __init__(self, models: Mapping[str, Model]) -> None:
        super().__init__(self._respond)
        self._models = models

    def _respond(self, request: httpx2.Request) -> httpx2.Response:
        body, path = json.loads(request.content), request.url.path
        name = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        read, render, refusal = next(api for end, api in _APIS.items() if path.endswith(end))
        try:
            answer = self._models[name].answer(read(body))
        except TooLongError as error:
            message = refusal.format(tokens=error.tokens, limit=error.limit)
            return httpx2.Response(400, json={"error": {"code": 400, "message": message}})
        whole, events = render(answer, {"id": os.urandom(12).hex(), "model": name}, body)
        if not (body.get("stream") or "stream" in path):
            return httpx2.Response(200, json=whole)
        return httpx2.Response(
            200, headers={"content-type": "text/event-stream"}, stream=_Events(events)
        )


class _Events(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, events: list[Json]) -> None:
        self._events = events

    def __iter__(self) -> Any:
        for event in self._events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            yield f"{name}data: {json.dumps(event)}\n\n".encode()

    async def __aiter__(self) -> Any:
        for chunk in self:
            yield chunk


def _openai_prompt(body: Json) -> list[Block]:
    messages = body.get("messages") or body["input"]
    texts = [messages] if isinstance(messages, str) else [each["content"] for each in messages]
    return [Block(text) for text in (body.get("instructions"), *texts) if text]


def _openai_usage(answer: Answer, inputs: str, outputs: str) -> Json:
    output_tokens = answer.visible_tokens + answer.reasoning_tokens
    return {
        f"{inputs}_tokens": answer.input_tokens,
        f"{inputs}_tokens_details": {"cached_tokens": answer.cache_read_tokens},
        f"{outputs}_tokens": output_tokens,
        f"{outputs}_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": answer.input_tokens + output_tokens,
    }


def _chat(answer: Answer, head: Json, request: Json) -> Rendered:
    usage = {"usage": _openai_usage(answer, "prompt", "completion")}
    message = {"role": "assistant", "content": answer.text}
    choice = {"index": 0, "finish_reason": "stop"}
    chunk = head | {"object": "chat.completion.chunk", "created": 0}
    events = [chunk | {"choices": [choice | {"delta": message}]}]
    if request.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": []} | usage)
    return head | {"choices": [choice | {"message": message}]} | usage, events


def _responses(answer: Answer, head: Json, _: Json) -> Rendered:
    content = [{"type": "output_text", "text": answer.text, "annotations": []}]
    whole = head | {
        "status": "completed",
        "output": [{"type": "message", "role": "assistant", "content": content}],
        "usage": _openai_usage(answer, "input", "output"),
    }
    return whole, [
        {"type": "response.created", "response": head | {"output": [], "usage": None}},
        {"type": "response.completed", "response": whole},
    ]


def _anthropic_prompt(body: Json) -> list[Block]:
    blocks = []
    for content in (body.get("system", []), *(each["content"] for each in body["messages"])):
        parts = [{"text": content}] if isinstance(content, str) else content
        blocks += [Block(part["text"], "cache_control" in part) for part in parts]
    return blocks


def _messages(answer: Answer, head: Json, _: Json) -> Rendered:
    usage = {
        "input_tokens": answer.input_tokens - answer.cache_read_tokens - answer.cache_write_tokens,
        "cache_read_input_tokens": answer.cache_read_tokens,
        "cache_creation_input_tokens": answer.cache_write_tokens,
    }
    output = {
        "output_tokens": answer.visible_tokens + answer.reasoning_tokens,
        "output_tokens_details": {"thinking_tokens": answer.reasoning_tokens},
    }
    head = head | {"type": "message", "role": "assistant"}
    opening = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    delta = {"type": "text_delta", "text": answer.text}
    return head | {"content": [{"type": "text", "text": answer.text}], "usage": usage | output}, [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": output},
        {"type": "message_stop"},
    ]


def _gemini_prompt(body: Json) -> list[Block]:
    contents = (body.get("systemInstruction", {"parts": []}), *body["contents"])
    return [Block(part["text"]) for content in contents for part in content["parts"]]


def _generate_content(answer: Answer, head: Json, _: Json) -> Rendered:
    usage = {
        "promptTokenCount": answer.input_tokens,
        "cachedContentTokenCount": answer.cache_read_tokens,
        "candidatesTokenCount": answer.visible_tokens,
        "thoughtsTokenCount": answer.reasoning_tokens,
        "totalTokenCount": answer.input_tokens + answer.visible_tokens + answer.reasoning_tokens,
    }
    content = {"role": "model", "parts": [{"text": answer.text}]}
    whole = {
        "responseId": head["id"],
        "modelVersion": head["model"],
        "candidates": [{"content": content, "finishReason": "STOP"}],
        "usageMetadata": {name: count for name, count in usage.items() if count},
    }
    return whole, [whole]


_OPENAI_REFUSAL = (
    "This model's maximum context length is {limit} tokens. "
    "However, your messages resulted in {tokens} tokens."
)
_APIS: dict[str, tuple[Callable[[Json], list[Block]], Callable[..., Rendered], str]] = {
    "/chat/completions": (_openai_prompt, _chat, _OPENAI_REFUSAL),
    "/responses": (_openai_prompt, _responses, _OPENAI_REFUSAL),
    "/messages": (
        _anthropic_prompt,
        _messages,
        "prompt is too long: {tokens} tokens > {limit} maximum",
    ),
    "enerateContent": (  # plain and streamed
        _gemini_prompt,
        _generate_content,
        "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit}).",
    ),
}
