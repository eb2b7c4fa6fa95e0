"""The demo's simulated provider, which here speaks Anthropic's and Gemini's formats too."""

from tokencurve_collector.demo import provider
from tokencurve_collector.demo.model import Block
from tokencurve_collector.demo.provider import Rendered, WireFormat


def _anthropic_prompt(body):
    blocks = []
    for content in (body.get("system", []), *(each["content"] for each in body["messages"])):
        parts = [{"text": content}] if isinstance(content, str) else content
        blocks += [Block(part["text"], "cache_control" in part) for part in parts]
    return blocks


def _messages(answer, head, _request):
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
    whole = head | {"content": [{"type": "text", "text": answer.text}], "usage": usage | output}
    whole["stop_reason"] = "end_turn"
    events = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": output},
        {"type": "message_stop"},
    ]
    return Rendered(whole, events)


def _gemini_prompt(body):
    contents = (body.get("systemInstruction", {"parts": []}), *body["contents"])
    return [Block(part["text"]) for content in contents for part in content["parts"]]


def _generate_content(answer, head, _request):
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
    return Rendered(whole, [whole])


class Provider(provider.Provider):
    formats = (
        *provider.Provider.formats,
        WireFormat(
            path_endings=("/messages",),
            read_prompt=_anthropic_prompt,
            render=_messages,
            overflow_message="prompt is too long: {tokens} tokens > {limit} maximum",
        ),
        WireFormat(
            path_endings=(":generateContent", ":streamGenerateContent"),
            read_prompt=_gemini_prompt,
            render=_generate_content,
            overflow_message=(
                "The input token count ({tokens}) exceeds the maximum number of tokens "
                "allowed ({limit})."
            ),
        ),
    )
