"""The batch APIs of OpenAI, Anthropic and Gemini: the batch itself, and each of its results.

Groq, Mistral and Azure use OpenAI's format.
"""

from datetime import datetime
from typing import NamedTuple

from tokencurve.formats import (
    anthropic_messages,
    gemini_content,
    openai_chat,
    openai_other,
    openai_responses,
)
from tokencurve.formats.json_values import Json, count, mapping, mappings, text, unix_seconds
from tokencurve.formats.reply import Reply

_SERVICE_TIER = "batch"


class Batch(NamedTuple):
    results_id: str  # the id in the path from which its results are fetched
    # When it was made, since that is the one time that every answer about a batch agrees on.
    created_seconds: int
    model: str | None
    inline_results: list[Json]


class Result(NamedTuple):
    """One request that was answered, and so billed."""

    key: str  # tells it from the other results of its batch
    operation: str
    reply: Reply
    created_seconds: int | None = None


def read_batches(document: Json) -> list[Batch]:
    """Those that have results. `document` is one batch, or a page of a list of them."""
    listed = mappings(document.get("data") or document.get("operations")) or [document]
    return [batch for each in listed if (batch := _read_batch(each))]


def _read_batch(batch: Json) -> Batch | None:
    inline: list[Json] = []
    if "createTime" in (gemini := mapping(batch.get("metadata"))):
        output = mapping(gemini.get("output") or batch.get("response"))
        inlined = output.get("inlinedResponses") or output.get("inlinedEmbedContentResponses")
        inline = mappings(mapping(inlined).get("inlinedResponses"))
        results_id = batch.get("name") if inline else output.get("responsesFile")
        created, model = gemini["createTime"], gemini.get("model")
    else:
        results_id = batch.get("output_file_id") or batch.get("output_file")
        if batch.get("results_url"):  # Anthropic
            results_id = batch.get("id")
        created, model = batch.get("created_at"), batch.get("model")
    if not (text(results_id) and (created_seconds := _seconds(created))):
        return None
    model = (text(model) or "").removeprefix("models/") or None
    return Batch(str(results_id).rpartition("/")[2], created_seconds, model, inline)


def _seconds(moment: object) -> int | None:
    if not isinstance(moment, str):
        return unix_seconds(moment)
    try:
        return unix_seconds(datetime.fromisoformat(moment).timestamp())
    except ValueError:
        return None


def is_result(line: Json) -> bool:
    """False of the lines of any other file, such as a batch's requests."""
    if "custom_id" in line:
        return "result" in line or "response" in line or "error" in line
    return "response" in line or ("key" in line and "request" not in line)


def read_result(line: Json, position: int) -> Result | None:
    """None if the request failed, expired or was cancelled. Those are not billed."""
    response = mapping(line.get("response"))
    result: Result | None
    if message := mapping(mapping(line.get("result")).get("message")):
        result = Result(
            str(line.get("custom_id")), "chat", anthropic_messages.read_reply([message])
        )
    elif "status_code" in response:
        if response["status_code"] != 200:
            return None
        result = _read_openai(str(line.get("custom_id")), mapping(response.get("body")))
    elif "embedding" in response:
        reply = gemini_content.read_embeddings_reply([response])
        if tokens := count(response.get("tokenCount")):
            reply.input_tokens, reply.output_tokens = tokens, 0
        result = Result(str(position), "embeddings", reply)
    elif "usageMetadata" in response or "candidates" in response:
        result = Result(str(position), "generate_content", gemini_content.read_reply([response]))
    else:
        return None
    if result:
        result.reply.service_tier = _SERVICE_TIER
    return result


def _read_openai(key: str, body: Json) -> Result | None:
    created_seconds = unix_seconds(body.get("created") or body.get("created_at"))
    if "choices" in body:
        operation = "text_completion" if body.get("object") == "text_completion" else "chat"
        return Result(key, operation, openai_chat.read_reply([body]), created_seconds)
    if "output" in body:
        return Result(key, "chat", openai_responses.read_reply([body]), created_seconds)
    if body.get("object") == "list":
        return Result(key, "embeddings", openai_other.read_embeddings_reply([body]))
    if "results" in body:  # moderations, which are free
        return None
    return Result(key, "generate_content", openai_other.read_images_reply([body]), created_seconds)
