"""OpenAI's endpoints that hold no conversation: embeddings, images, transcriptions, decisions."""

from tokencurve.formats import openai_common
from tokencurve.formats.json_values import Json, count, mapping
from tokencurve.formats.reply import Reply


def read_reply(documents: list[Json]) -> Reply:
    reply = Reply()
    for body in documents:
        openai_common.read_envelope(reply, body)
        if usage := mapping(body.get("usage")):
            openai_common.read_usage(reply, usage, body)
    return reply


def read_embeddings_reply(documents: list[Json]) -> Reply:
    reply = read_reply(documents)
    if reply.input_tokens is None and documents:  # Voyage gives only a total
        reply.input_tokens = count(mapping(documents[-1].get("usage")).get("total_tokens"))
    return reply.as_embeddings()


def read_images_reply(documents: list[Json]) -> Reply:
    reply = read_reply(documents)
    if documents:
        read_image_usage(reply, mapping(documents[-1].get("usage")))
    return reply


def read_image_usage(reply: Reply, usage: Json) -> None:
    inputs = mapping(usage.get("input_tokens_details"))
    cached = mapping(usage.get("cached_tokens_details"))
    outputs = mapping(usage.get("output_tokens_details"))
    reply.input_tokens = count(usage.get("input_tokens"))
    reply.cache_read_tokens = count(usage.get("cached_tokens"))
    reply.output_tokens = count(usage.get("output_tokens"))
    reply.set_priced_units(
        input_image_tokens=count(inputs.get("image_tokens")),
        cache_image_read_tokens=count(cached.get("cached_image_tokens")),
        output_image_tokens=count(outputs.get("image_tokens"), reply.output_tokens),
    )
