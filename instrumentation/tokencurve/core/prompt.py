"""A request's prompt in one shape for every API, and the text of its parts."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

# Apps move their cache breakpoint every turn, which also turns a plain string into a text block.
# Neither changes the prompt, so these keys are left out of its text.
_IGNORED_KEYS = frozenset(
    {"cache_control", "cachePoint", "prompt_cache_breakpoint", "type", "role"}
)
# An image costs about a thousand tokens whatever its size, so it counts as this many characters.
_MEDIA_CHARACTERS = 4096
_MEDIA = re.compile(r"data:[\w.+/-]+;base64,|[\w+/-]{256}", re.ASCII)
_MODEL_ITEMS = ("_call", "reasoning", "thought", "model_output")
_RESULT_ITEMS = ("_call_output", "_result")
_TEXT_KEYS = ("content", "text", "output")


class Prompt(NamedTuple):
    system: Any
    tools: Any
    messages: Sequence[Any]
    server_held: bool = False  # the provider keeps the history, and the request only adds to it
    resumable: bool = False  # a later request may name this one's response instead of resending
    previous_response_id: str | None = None
    conversation_id: str | None = None
    max_output_tokens: int | None = None
    cache_lifetime_seconds: int | None = None
    context_limit: int | None = None  # where the request sets the size of the window


def message_text(message: Any) -> str:
    if type(message) is dict and len(message) == 2:  # the usual role and text
        content = message.get("content")
        if type(content) is str and "role" in message:
            return content
    return text_of(message)


def text_of(node: Any) -> str:
    if isinstance(node, str):
        if len(node) > _MEDIA_CHARACTERS and _MEDIA.match(node):
            return xxh3_128_hexdigest(utf8(node)).ljust(_MEDIA_CHARACTERS)
        return node
    if isinstance(node, dict):
        return "".join([text_of(node[key]) for key in node if key not in _IGNORED_KEYS])
    if isinstance(node, list | tuple):
        return "".join(map(text_of, node))
    return "" if node is None else repr(node)


def tools_text(tools: Any) -> str:
    if not isinstance(tools, list | tuple) or not tools:
        return ""
    # In a schema the keys matter too, so the whole structure is covered.
    return repr([{**t, "cache_control": None} if isinstance(t, dict) else t for t in tools])


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def each_utf8(texts: Sequence[str]) -> list[bytes]:
    try:
        return [*map(str.encode, texts)]  # twice as fast, on a long history
    except UnicodeEncodeError:
        return [*map(utf8, texts)]


def is_from_model(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    if role := message.get("role"):
        return role in ("assistant", "model")
    return str(message.get("type")).endswith(_MODEL_ITEMS)


def is_tool_result(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    if message.get("role") in ("tool", "function"):
        return True
    block = next(iter(_blocks(message)), message)
    if "functionResponse" in block or "toolResult" in block:
        return True
    return str(block.get("type")).endswith(_RESULT_ITEMS)


def spoken_text(message: dict[str, Any]) -> str:
    """What the message says, without its ids and tool calls."""
    if isinstance(content := message.get("content"), str):
        return content
    return "".join(said for block in _blocks(message) if isinstance(said := block.get("text"), str))


def visible_texts(node: Any) -> Iterator[str]:
    """The text that is sure to reach the model: no media, ids, tool calls or earlier reasoning."""
    if isinstance(node, str):
        yield node
    elif isinstance(node, list | tuple):
        for item in node:
            yield from visible_texts(item)
    elif isinstance(node, dict) and node.get("type") not in ("reasoning", "thinking"):
        for key in _TEXT_KEYS:
            if key in node:
                yield from visible_texts(node[key])


def _blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    blocks = message.get("content") or message.get("parts")
    return [b for b in blocks if isinstance(b, dict)] if isinstance(blocks, list | tuple) else []
