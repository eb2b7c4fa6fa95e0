"""Audio and image tokens, which have prices of their own. Each count is part of its total."""

import msgspec

from tokencurve.core import attributes
from tokencurve.core.billed_parts import BilledPart
from tokencurve_collector.model.call import encode_parts
from tokencurve_collector.sources.otlp.spans import Found, tokens

AUDIO_INPUT = "gen_ai.usage.audio.input_tokens"
AUDIO_CACHE_READ = "gen_ai.usage.audio.cache_read.input_tokens"
AUDIO_OUTPUT = "gen_ai.usage.audio.output_tokens"

# The fields of a BilledPart, each with the attribute that fills it.
_MODALITIES = {
    "input_audio_tokens": AUDIO_INPUT,
    "cache_audio_read_tokens": AUDIO_CACHE_READ,
    "output_audio_tokens": AUDIO_OUTPUT,
    "input_image_tokens": "gen_ai.usage.image.input_tokens",
    "cache_image_read_tokens": "gen_ai.usage.image.cache_read.input_tokens",
    "output_image_tokens": "gen_ai.usage.image.output_tokens",
}
_TOTALS = {
    "input_tokens": attributes.INPUT_TOKENS,
    "cache_read_tokens": attributes.CACHE_READ_TOKENS,
    "cache_write_tokens": attributes.CACHE_WRITE_TOKENS,
    "output_tokens": attributes.OUTPUT_TOKENS,
    "output_reasoning_tokens": attributes.REASONING_TOKENS,
}
KEYS = frozenset(_MODALITIES.values())


def add_billed_part(found: Found) -> None:
    """Call it last, once the totals have our meaning."""
    if attributes.BILLED_PARTS in found or not any(tokens(found, key) for key in KEYS):
        return
    counts = {field: tokens(found, key) or 0 for field, key in (_TOTALS | _MODALITIES).items()}
    part = msgspec.convert(counts, BilledPart)
    found[attributes.BILLED_PARTS] = encode_parts([part])
