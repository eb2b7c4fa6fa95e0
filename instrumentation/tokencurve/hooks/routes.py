"""Says what a request is, by its method and the end of its path, whichever client sends it."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from tokencurve.core.hosts import identify
from tokencurve.core.prompt import Prompt
from tokencurve.formats import (
    anthropic_messages,
    bedrock_converse,
    bedrock_invoke,
    cohere,
    gemini_content,
    gemini_interactions,
    ollama,
    openai_chat,
    openai_other,
    openai_responses,
)
from tokencurve.formats.end_user import read_user
from tokencurve.formats.json_values import Json, mapping, text
from tokencurve.formats.reply import Reply
from tokencurve.formats.response_bodies import EventStream, GeminiEventStream
from tokencurve.hooks.uncounted import report_uncounted
from tokencurve.recording.background import call_class
from tokencurve.recording.calls import Call, ReadReply, Recorder


class Route(NamedTuple):
    """A model call."""

    operation: str
    read_reply: ReadReply
    read_prompt: Callable[[Json], Prompt | None] | None = None
    # What the body must hold for this to be a model call, if neither its host nor its client shows
    # that. If it cannot be read or holds only some, the reply decides. With None, neither does.
    request_keys: tuple[str, ...] | None = None
    is_common_path: bool = False  # apps use it for their own APIs, so the reply must confirm it
    provider: str | None = None  # at a host that names none
    event_stream: type[EventStream] = EventStream
    read_headers: Callable[[Mapping[str, str]], Json] | None = None
    runs_no_model: Callable[[Json], bool] | None = None
    needs_usage_option: bool = False  # its streams carry usage only on request
    is_poll: bool = False  # it fetches a response that an earlier request started

    def start(
        self, recorder: Recorder, host: str, port: int | None, body: Json, base_path: str = ""
    ) -> Call:
        provider, host = identify(host, port, base_path)
        return call_class(body, is_poll=self.is_poll)(
            recorder,
            operation=self.operation,
            provider=self.provider if self.provider and provider == host else provider,
            host=host,
            port=port,
            model=text(body.get("model")) or text(body.get("agent")),
            prompt=self.read_prompt(body) if self.read_prompt else None,
            user=read_user(body),
        )


class BatchRoute(NamedTuple):
    """It fetches batches, or a file that may hold the results of one."""

    is_file: bool
    request_keys: tuple[str, ...] | None = None


# A string names an API that is billed and cannot be counted.
Target = Route | BatchRoute | str
LIVE = "OpenAI's Live API, or Realtime over WebRTC, SIP or another client's websocket"


def _read_decision(documents: list[Json]) -> Reply:
    """OpenAI and Gemini use the same path."""
    is_gemini = any("total_input_tokens" in mapping(each.get("usage")) for each in documents)
    return (gemini_interactions.read_reply if is_gemini else openai_other.read_reply)(documents)


_CHAT = Route(
    "chat",
    openai_chat.read_reply,
    openai_chat.read_prompt,
    ("model", "messages"),
    needs_usage_option=True,
)
_MESSAGES = Route(
    "chat", anthropic_messages.read_reply, anthropic_messages.read_prompt, ("model", "messages")
)
_RESPONSE_POLL = Route("chat", openai_responses.read_reply, is_poll=True)
RESPONSES = Route(
    "chat", openai_responses.read_reply, openai_responses.read_prompt, ("model", "input")
)
_INTERACTION_POLL = Route("generate_content", gemini_interactions.read_reply, is_poll=True)
_INVOKE = Route(
    "chat",
    bedrock_invoke.read_reply,
    bedrock_invoke.read_prompt,
    provider="aws.bedrock",
    read_headers=bedrock_invoke.read_headers,
)
_COHERE = Route(
    "chat", cohere.read_reply, cohere.read_prompt, is_common_path=True, provider="cohere"
)
_OLLAMA = Route(
    "chat",
    ollama.read_reply,
    ollama.read_prompt,
    ("model", "messages"),
    is_common_path=True,
    provider="ollama",
    runs_no_model=ollama.only_loads_model,
)
_RAW_VERB = "(rawPredict|streamRawPredict)"
_INVOKE_VERB = "(invoke|invoke-with-response-stream)"

# Each key is a method and a pattern for the end of a path. The first that matches is used.
# `find` looks patterns up by the word that the path ends in, so each must spell that word out.
_ROUTES: dict[str, Target] = {
    # OpenAI, and the servers that are compatible with it
    "POST /chat/completions": _CHAT,
    "POST /agents/completions": _CHAT._replace(needs_usage_option=False),  # Mistral
    "POST /completions": Route(
        "text_completion",
        openai_chat.read_reply,
        None,
        ("model", "prompt"),
        needs_usage_option=True,
    ),
    "POST /responses(/compact)?": RESPONSES,
    "GET /responses/resp_[^/]+": _RESPONSE_POLL._replace(request_keys=()),
    "GET /responses/[^/]+": _RESPONSE_POLL,
    "POST /responses/.+/cancel": _RESPONSE_POLL,
    # Ollama's older endpoint, which reports no usage
    "POST /api/embeddings": Route(
        "embeddings", openai_other.read_embeddings_reply, None, ("model", "prompt")
    ),
    "POST /embeddings": Route(
        "embeddings", openai_other.read_embeddings_reply, None, ("model", "input")
    ),
    "POST /decisions": Route("generate_content", _read_decision),
    "POST /audio/transcriptions": Route(
        "generate_content", openai_other.read_reply, None, ("model", "file")
    ),
    "POST /images/(generations|edits|variations)": Route(
        "generate_content", openai_other.read_images_reply, None, ("model", "prompt")
    ),
    "POST /threads(/[^/]+)?/runs": "OpenAI Assistants",
    "POST /(agents/(sessions(/.+/events)?|automations(/.+/invocations)?)|chatkit/sessions)": (
        "OpenAI's hosted agents"
    ),
    "POST /(realtime|live)/(.+/)?(sessions|calls|accept|client_secrets)": LIVE,
    "GET /realtime": LIVE,  # a websocket that the `websockets` library did not open
    "POST /audio/(speech|translations)": "OpenAI speech and audio translation",
    "POST /videos(/edits|/extensions|/.+/remix)?": "OpenAI video",
    "POST /(fine_tuning/(jobs|alpha/graders/run)|evals/[^/]+/runs)": "OpenAI fine-tuning and evals",
    # Anthropic
    "POST /v1/messages": _MESSAGES,
    f"POST /anthropic/models/(?!count-tokens)(?P<model>[^/]+):{_RAW_VERB}": _MESSAGES,
    "POST /v1/(sessions(/.+/events)?|deployments(/.+/run)?|dreams)": "Anthropic Managed Agents",
    # Gemini and Vertex
    "POST /(?P<model>[^/]+):(generateContent|streamGenerateContent)": Route(
        "generate_content",
        gemini_content.read_reply,
        gemini_content.read_prompt,
        ("contents",),
        event_stream=GeminiEventStream,
    ),
    "POST /(?P<model>[^/]+):(embedContent|batchEmbedContents)": Route(
        "embeddings", gemini_content.read_embeddings_reply, None, ()
    ),
    "POST /(?P<model>[^/]*embedding[^/]*):predict": Route(
        "embeddings", gemini_content.read_embeddings_reply
    ),
    f"POST /mistralai/models/(?P<model>[^/]+):{_RAW_VERB}": _CHAT,
    "POST /interactions": Route(
        "generate_content",
        gemini_interactions.read_reply,
        gemini_interactions.read_prompt,
        ("model", "input"),
    ),
    "GET /interactions/[^/]+": _INTERACTION_POLL,
    "POST /interactions/.+/cancel": _INTERACTION_POLL,
    "POST /batchPredictionJobs": "Vertex batch prediction",
    "POST /cachedContents": "Gemini cache storage",
    "POST /models/[^/]+:(predict|predictLongRunning)": "Imagen and Veo",
    "POST /(tuningJobs|tunedModels)": "Gemini tuning",
    # Bedrock. A model id with a dot, or an ARN, tells InvokeModel from other apps' /invoke.
    "POST /model/(?P<model>.+)/(converse|converse-stream)": Route(
        "chat",
        bedrock_converse.read_reply,
        bedrock_converse.read_prompt,
        ("messages",),
        provider="aws.bedrock",
    ),
    "POST /model/(?P<model>.+\\.[^/]*embed[^/]*)/invoke": _INVOKE._replace(
        operation="embeddings",
        read_reply=bedrock_invoke.read_embeddings_reply,
        read_prompt=None,
        request_keys=(),
    ),
    f"POST /model/(?P<model>arn.+|[a-z][^/]+\\.[a-z][^/]+)/{_INVOKE_VERB}": _INVOKE._replace(
        request_keys=()
    ),
    f"POST /model/(?P<model>.+)/{_INVOKE_VERB}": _INVOKE,
    "POST /async-invoke": "Bedrock's asynchronous invocations",
    "POST /model-invocation-job": "Bedrock batch inference",
    # Cohere
    "POST /v2/chat": _COHERE._replace(request_keys=("model", "messages")),
    "POST /v1/chat": _COHERE._replace(request_keys=("model", "message")),
    "POST /v1/generate": _COHERE._replace(
        operation="text_completion", read_prompt=None, request_keys=("model", "prompt")
    ),
    "POST /v[12]/embed": _COHERE._replace(
        operation="embeddings",
        read_reply=cohere.read_embeddings_reply,
        read_prompt=None,
        request_keys=("model", "input_type"),
    ),
    "POST /rerank": "reranking",
    # Ollama
    "POST /api/chat": _OLLAMA,
    "POST /api/generate": _OLLAMA._replace(
        operation="text_completion", request_keys=("model", "prompt")
    ),
    "POST /api/embed": _OLLAMA._replace(
        operation="embeddings",
        read_reply=ollama.read_embeddings_reply,
        read_prompt=None,
        request_keys=("model", "input"),
    ),
    # Batches
    "GET /messages/batches/(?P<id>[^/]+)/results": BatchRoute(is_file=True, request_keys=()),
    "GET /files/(?P<id>(file|batch)[-_][^/]+)(/content|:download)": BatchRoute(
        is_file=True, request_keys=()
    ),
    "GET /files/(?P<id>[^/]+)(/content|:download)": BatchRoute(is_file=True),
    "GET /(batches/(batch|msgbatch)_[^/]+|v1beta/batches/[^/:]+)": BatchRoute(
        is_file=False, request_keys=()
    ),
    "GET /(batches|batch/jobs)(/[^/:]+)?": BatchRoute(is_file=False),
}


def find_call(method: str, path: str) -> tuple[Route, re.Match[str]] | None:
    """For a provider's own SDK, whose requests need no further proof. Reports what is uncounted."""
    if not (found := _find_relative(method, path)):
        return None
    target, match = found
    if isinstance(target, Route):
        return target, match
    if isinstance(target, str):
        report_uncounted(target)
    return None


@lru_cache(maxsize=64)
def _find_relative(method: str, path: str) -> tuple[Target, re.Match[str]] | None:
    return find(method.upper(), f"/{path.partition('?')[0]}")


def find(method: str, path: str) -> tuple[Target, re.Match[str]] | None:
    """`method` is in upper case, and `path` has no query. This runs on every HTTP request."""
    if not (by_word := _patterns_by_word().get(method)):
        return None
    start, _, last = path.rpartition("/")
    patterns = by_word.get(last.rpartition(":")[2])
    if patterns is None and method == "GET":  # it may end in an id
        patterns = by_word.get(start.rpartition("/")[2])
    for pattern, target in patterns or ():
        if found := _compiled(pattern).search(path):
            return target, found
    return None


@cache
def _patterns_by_word() -> dict[str, dict[str, list[tuple[str, Target]]]]:
    index: dict[str, dict[str, list[tuple[str, Target]]]] = {}
    for key, target in _ROUTES.items():
        method, pattern = key.split()
        for word in set(re.findall(r"[A-Za-z][A-Za-z_-]{2,}", pattern)):
            index.setdefault(method, {}).setdefault(word, []).append((pattern, target))
    return index


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(f"{pattern}$")
