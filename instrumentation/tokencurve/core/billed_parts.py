"""The counts of a call whose totals cannot price it."""

from dataclasses import dataclass
from typing import Any


@dataclass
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
        fields = dict(vars(self))
        del fields["model"], fields["writes_are_split"]
        return fields

    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults, which are all that is stored."""
        return {
            name: value for name, value in vars(self).items() if value != getattr(BilledPart, name)
        }
