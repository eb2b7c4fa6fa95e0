"""Names a failed call's error, and recognises a prompt that did not fit the context window.

The shim and the collector both use this. An error may quote the prompt, so only its kind and its
numbers leave this module.

The rules, in order:

1. A structured overflow code means an overflow.
2. Otherwise a rate limit or a billing problem is none, although it may speak of too many tokens.
3. Otherwise a known wording means an overflow.
4. It is none after all if the error is about the output limit alone, or if the output asked for
   takes up most of the window by itself.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokencurve.core.attributes import HTTP_ERROR_PREFIX, OVERFLOW
from tokencurve.formats.json_values import count

# An error's explanation comes first. What follows may be an echo of the whole request.
SEARCHED_CHARACTERS = 4096
# With a `max_tokens` of this share of the window, even a short prompt fails, so the setting is at
# fault and not the conversation. Real allowances stay below it: 128,000 of 200,000 is 64%.
_EXCESSIVE_OUTPUT_SHARE = 0.75

_CODE_FIELDS = ("code", "type", "error_type")
# Not `input` or `failed_generation`, in which servers echo the prompt or the reply.
_MESSAGE_FIELDS = ("message", "msg", "error", "errors", "detail", "metadata", "raw")
_MAX_DEPTH = 5

_OVERFLOW_CODES = (
    "context_length_exceeded",  # OpenAI, Azure, Groq, Cerebras
    "context_window_exceeded",  # z.ai and Anthropic, after "model_"
    "contextwindowexceeded",  # LiteLLM's exception
    "contextoverflowerror",  # LangChain's and opencode's
    "exceed_context_size_error",  # llama.cpp
    "model_max_prompt_tokens_exceeded",  # GitHub Copilot
    "tokens_limit_reached",  # GitHub Models
    "too_many_prompt_tokens",  # Perplexity
    OVERFLOW,
)
_OVERFLOW_WORDINGS = (
    r"(?:maximum|max) (?:context|prompt|model) (?:length|limit)",  # OpenAI, vLLM, xAI, Mistral...
    r"(?:prompt|input) (?:\(\d+ tokens\) )?(?:is )?too long",  # Anthropic, Bedrock, Ollama
    r"exceeds? (?:the |this )?(?:model'?s )?(?:available )?context (?:window|length|size|limit)",
    r"context (?:length|window|size) (?:has been )?exceed",  # MiniMax, LM Studio
    r"(?:longer|greater) than the (?:model'?s )?context length",  # Together, SGLang, LM Studio
    r"context length (?:is|of) only",  # vLLM, LM Studio
    r"tokens exceed the configured limit",  # OpenAI's gpt-5
    r"reduce the length of the messages",  # Groq, Cerebras
    r"current length is \d+ while limit is",  # Cerebras
    r"exceeds the maximum number of tokens allowed",  # Gemini
    r"input token count.{0,40}(?:exceeds|model only supports)",  # Gemini, Vertex
    r"prompt token count of [\d,]+ exceeds the limit",  # GitHub Copilot
    r"exceeded model token limit",  # Kimi
    r"prompt exceeds max length|prompt ?超长",  # z.ai
    r"range of input length should be",  # Alibaba
    r"input length.{0,40}exceeds the maximum allowed",  # OpenRouter, SGLang
    r"maximum input length is [\d,]+ tokens",  # OpenAI's embeddings
    r"input tokens exceeds? (?:the )?maximum|tokens \(\d+\) exceed model maximum",  # Bedrock
    r"too many (?:input )?tokens",  # Cohere, Bedrock
    r"`inputs` (?:tokens \+ `max_new_tokens` must be|must have less than)",  # TGI
    r"but the configured context size is",  # DS4
    r"cannot exceed the total tokens limit",  # watsonx
    r"exceeded this model context window limit",  # Cloudflare
    r"maximum supported sequence length is just",  # SambaNova
    r"(?:prompt of length \d+|have \d+ tokens), which exceeds the max limit",  # Perplexity
    r"prompt token count \(\d+\) cannot exceed",  # Databricks
    r"prompt length \(\d+\) exceeds maximum (?:input|sequence) length",  # TensorRT-LLM
    r"exceed max message tokens",  # Doubao
    r"max tokens of \d+ exceeded",  # Snowflake
    r"inputtext: expected maxlength",  # Titan, on Bedrock
    # vLLM subtracts the prompt from the window. A -1 is more likely the app's word for no limit.
    r"max_tokens must be at least 1, got -(?!1\b)",
)
_OUTPUT_LIMIT_WORDINGS = (
    r"max(?:imum)?[ _]?(?:(?:new|output|completion)[ _]?)?tokens\W{0,3}(?:of )?[\d,]*\W{0,3}"
    r"(?:is too large|(?:must|should) be (?:less|<|at most)|cannot|must not|exceeds|is greater)",
    r"maximum (?:output|completion) (?:length|limit|for)",
)
# Validators quote the value that they refused, and a prompt may well speak of context limits.
_ECHO = r"invalid value: '.*|input_value=.*"
_MEMORY_WORDINGS = (r"more system memory|out of memory",)
_PROMPT_MENTIONS = (r"input|prompt|messages",)
_RATE_OR_BILLING_KINDS = (f"{HTTP_ERROR_PREFIX}402", f"{HTTP_ERROR_PREFIX}429")
_RATE_OR_BILLING_WORDINGS = (
    r"rate[ _-]?limit|too[ _]many[ _]requests|throttl|quota|please wait",
    r"(?:tokens|requests) per (?:min|hour|day)|\btp[md]\b",
)

# In these, NUMBER stands for the figure to keep. The first wording that matches is used.
_LIMIT_WORDINGS = (
    r"(?:context|max\w* prompt|model) (?:length|size|window)(?: is| of|:)?(?: only)? \(?NUMBER",
    r"(?:maximum|allowed) (?:input )?length(?: is| of)? \(?NUMBER",
    r"(?:limit of|limit is|limit for this model is|token limit:|max size:) NUMBER",
    r"(?:tokens allowed|model maximum|supports up to|max input tokens:|cannot exceed) \(?NUMBER",
    r"NUMBER maximum context length",
    r"(?:tokens limit|window limit|sequence length(?: is just)?|input tokens exceeds) \(?NUMBER",
    r"(?:tokens|\d) > NUMBER",
    r"(?:must be <=|must have less than|should be \[\d+,) NUMBER",
)
_PROMPT_WORDINGS = (
    r"NUMBER (?:in your prompt|tokens from the input|`inputs` tokens|tokens long)",
    r"(?:resulted in|too long:|context limit:|current length is|keep the first|you passed) NUMBER",
    r"(?:request|prompt) (?:has|contains)(?: at least)? NUMBER",
    r"token count(?: of| is|:)? \(?NUMBER",
    r"(?:request|input|prompt|prompt tokens) \((?:length )?NUMBER",
    r"(?:input length|prompt (?:of )?length|number of input tokens|messages have) \(?NUMBER",
    r"(?:requested:|given:|received|n_keep:) NUMBER",
)
_OUTPUT_WORDINGS = (
    r"NUMBER (?:tokens )?(?:in|for) the (?:completion|output)",
    r"NUMBER (?:output tokens|`max_new_tokens`|'max_tokens')",
    r"(?:is too large: |context limit: \d+ \+ |max_(?:completion_)?tokens=)NUMBER",
    r"requested (?:generation length |(?=\d+ to generate))NUMBER",
)
# A prompt may be stated in parts: "100 in the messages, 900 in the functions" (OpenAI), or
# "4429 of text input, 4631 of tool input" (OpenRouter).
_PROMPT_PART = r"NUMBER (in the (?:messages|functions|tools)|of \w+ input)"
_NUMBER = r"\b(\d{1,2}(?:,\d{3}){2}|\d{1,3},\d{3}|\d{1,8})\b"


class Failure(NamedTuple):
    kind: str
    # The rest is known only of an overflow, and only where the server said it.
    prompt_tokens: int | None = None
    limit_tokens: int | None = None
    provider: str | None = None


def classify(kind: str, error: object, code: object = None) -> Failure:
    """`kind` names the failure unless it is an overflow. `error` is a JSON body or a message.

    `code` is a structured code that came apart from the body, such as a span's `error.type`.
    """
    fields = [*_fields(error), ("code", code)]
    codes = " ".join(str(value) for name, value in fields if name in _CODE_FIELDS).lower()
    messages = [value for name, value in fields if name in _MESSAGE_FIELDS]
    message = "\n".join(each[:SEARCHED_CHARACTERS] for each in messages if isinstance(each, str))
    # A message that wraps another server's JSON still has its escapes.
    message = message.lower().replace("\\u003e", ">").replace("\\", "")
    message = re.sub(_ECHO, "", message)
    if not _is_overflow(kind, codes, message) or _is_about_output_alone(message):
        return Failure(kind)

    stated = dict(fields)  # llama.cpp gives both numbers as fields
    limit = count(stated.get("n_ctx")) or _find_number(_LIMIT_WORDINGS, message)
    prompt = (
        count(stated.get("n_prompt_tokens"))
        or _sum_of_parts(message)
        or _find_number(_PROMPT_WORDINGS, message)
    )
    output = _find_number(_OUTPUT_WORDINGS, message)
    if limit and output and (prompt or 0) < limit and output >= limit * _EXCESSIVE_OUTPUT_SHARE:
        return Failure(kind)
    if limit and prompt and prompt + (output or limit * _EXCESSIVE_OUTPUT_SHARE) < limit:
        prompt = None  # that would have fitted, so the number is only a part of the prompt
    provider = "llama.cpp" if "available context size" in message else None
    return Failure(OVERFLOW, prompt, limit, provider)


def classify_exception(error: BaseException) -> Failure:
    """Classify what an SDK raised, by the response body that it carries, or else by its text."""
    status = http_status(error)
    kind = f"{HTTP_ERROR_PREFIX}{status}" if status else type(error).__name__
    body = response_body(error)
    has_message = any(name in _MESSAGE_FIELDS for name, _ in _fields(body))
    return classify(kind, body if has_message else [body, str(error)])


def http_status(error: BaseException) -> int | None:
    status = (
        getattr(error, "status_code", None)
        or getattr(error, "status", None)  # aiohttp's
        or getattr(getattr(error, "response", None), "status_code", None)
    )
    if not isinstance(status, int):
        status = getattr(error, "code", None)
    return status if isinstance(status, int) and status >= 400 else None


def response_body(error: BaseException) -> object:
    """The openai and anthropic SDKs keep it in `body`, and google-genai in `details`."""
    return getattr(error, "body", None) or getattr(error, "details", None)


def speaks_of_rate_or_billing(message: str) -> bool:
    return _matches(_RATE_OR_BILLING_WORDINGS, message.lower())


def _fields(node: object, name: str = "message", depth: int = 0) -> Iterator[tuple[str, object]]:
    """The name and value of each field of an error, and of the errors that it wraps."""
    if isinstance(node, str | int):
        yield name, node
    elif isinstance(node, list) and depth < _MAX_DEPTH:
        for item in node:
            yield from _fields(item, name, depth + 1)
    elif isinstance(node, dict) and depth < _MAX_DEPTH:
        for key, value in node.items():
            if key in _MESSAGE_FIELDS or isinstance(value, str | int):
                yield from _fields(value, key, depth + 1)


def _is_overflow(kind: str, codes: str, message: str) -> bool:
    if any(code in codes for code in _OVERFLOW_CODES):
        return True
    if kind in _RATE_OR_BILLING_KINDS or speaks_of_rate_or_billing(f"{codes} {message}"):
        return False
    if _matches(_MEMORY_WORDINGS, message):  # the server cannot load the model at all
        return False
    # A gateway or another tool may have put the code into the message.
    return _matches(_OVERFLOW_CODES, message) or _matches(_OVERFLOW_WORDINGS, message)


def _is_about_output_alone(message: str) -> bool:
    return _matches(_OUTPUT_LIMIT_WORDINGS, message) and not _matches(_PROMPT_MENTIONS, message)


def _sum_of_parts(message: str) -> int | None:
    """Each part counts once, although gateways and spans repeat the message."""
    found = re.findall(_PROMPT_PART.replace("NUMBER", _NUMBER), message)
    return count(sum({part: int(size.replace(",", "")) for size, part in found}.values()))


def _matches(wordings: tuple[str, ...], message: str) -> bool:
    """Patterns are compiled on first use and cached by `re`, which keeps the import quick."""
    return re.search("|".join(wordings), message) is not None


def _find_number(wordings: tuple[str, ...], message: str) -> int | None:
    for wording in wordings:
        if found := re.search(wording.replace("NUMBER", _NUMBER), message):
            return int(found[1].replace(",", "")) or None
    return None
