"""The events of OpenAI's Realtime API that end a response or a transcription."""

from tokencurve.formats.json_values import Json, count, mapping, text
from tokencurve.formats.reply import Reply


def read_reply(documents: list[Json]) -> Reply:
    reply = Reply()
    for event in documents:
        body = mapping(event.get("response")) or event
        reply.response_id = text(body.get("id")) or reply.response_id
        if error := mapping(body.get("status_details")).get("error"):
            reply.set_error_in_body(error)
        if usage := mapping(body.get("usage")):
            _read_usage(reply, usage)
    return reply


def _read_usage(reply: Reply, usage: Json) -> None:
    inputs = mapping(usage.get("input_token_details"))
    cached = mapping(inputs.get("cached_tokens_details"))
    outputs = mapping(usage.get("output_token_details"))
    reply.input_tokens = count(usage.get("input_tokens"))
    reply.cache_read_tokens = count(inputs.get("cached_tokens"))
    reply.output_tokens = count(usage.get("output_tokens"))
    reply.reasoning_tokens = count(outputs.get("reasoning_tokens"))
    reply.set_priced_units(
        input_audio_tokens=count(inputs.get("audio_tokens")),
        input_image_tokens=count(inputs.get("image_tokens")),
        cache_audio_read_tokens=count(cached.get("audio_tokens")),
        cache_image_read_tokens=count(cached.get("image_tokens")),
        output_audio_tokens=count(outputs.get("audio_tokens")),
    )
