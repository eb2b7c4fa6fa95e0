"""The counts of a call whose totals cannot price it."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(slots=True)
class BilledPart:
    """One pass of one model, in the units of genai-prices. Each count includes those under it."""

    model: str | None = None
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    output_tokens: int = 0
    output_reasoning_tokens: int = 0
    input_audio_tokens: int = 0
    input_image_tokens: int = 0
    input_video_tokens: int = 0
    cache_audio_read_tokens: int = 0
    cache_image_read_tokens: int = 0
    output_audio_tokens: int = 0
    output_image_tokens: int = 0
    web_searches: int = 0
    storage_searches: int = 0
    cache_write_12h_tokens: int = 0
    # Whether the reply counted its cache writes by lifetime. Recorded only where the request asked
    # for a dearer lifetime and no such writes were counted.
    writes_are_split: bool | None = None

    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in UNITS}

    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults, which are all that is stored."""
        values = ((field, getattr(self, field.name)) for field in _FIELDS)
        return {field.name: value for field, value in values if value != field.default}


_FIELDS = fields(BilledPart)
UNITS = tuple(field.name for field in _FIELDS if field.type is int)
