"""What a response says about a call, with the same meaning for every API."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tokencurve.formats.errors import Failure, classify
from tokencurve.formats.json_values import Json, text

_MISS_REASON = re.compile(r"[a-z_]{1,40}_(?:changed|compacted)")
_NO_REGION = ("global", "not_available")


class HostedTools(NamedTuple):
    """The tools that a Responses server ran, and the calling model's own counts."""

    calls: int
    has_searched: bool
    input_tokens: int
    cache_read_tokens: int


@dataclass(slots=True)
class Reply:
    """Input includes cache reads and writes, output includes reasoning, and None is unknown."""

    model: str | None = None
    response_id: str | None = None
    # The server software, where the response shows it. Paid hosts run vLLM too, so that name
    # applies only at a private address.
    provider: str | None = None
    provider_if_private: str | None = None
    # Set by formats whose paths other apps use too, such as /api/chat, once a reply is theirs.
    format_is_confirmed: bool = False

    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    writes_are_split: bool = False  # the response counts its cache writes by lifetime
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    unexplained_tokens: int = 0  # only in the server's total. See token_totals.py.
    # What filled the context window, where that may differ from the billed input.
    context_tokens: int | None = None
    context_is_estimate: bool = False
    hosted_tools: HostedTools | None = None

    service_tier: str | None = None
    inference_geo: str | None = None
    provider_cost_usd: float | None = None
    # The billed counts by model and kind of token. Empty where the totals can price the call.
    parts: list[Json] = field(default_factory=list)

    error: str | None = None
    refusal_limit: int | None = None  # the limit that an overflow error stated
    cache_miss_reason: str | None = None

    # Of a background response. The times are Unix seconds.
    is_running: bool = False
    created_seconds: int | None = None
    completed_seconds: int | None = None

    @classmethod
    def of_failure(cls, failure: Failure) -> Self:
        reply = cls()
        reply.set_failure(failure)
        return reply

    def set_priced_units(self, **units: int | None) -> None:
        """Record counts that have prices of their own, under their names in genai-prices."""
        if any(units.values()):
            self.parts = [self._totals() | {name: n for name, n in units.items() if n}]

    def mark_write_split(self) -> None:
        """With no long-lived writes counted, record whether there were none or it is unknown."""
        parts = self.billed_parts()
        if not any(
            p.get("cache_write_1h_tokens") or p.get("cache_write_12h_tokens") for p in parts
        ):
            self.parts = [part | {"writes_are_split": self.writes_are_split} for part in parts]

    def as_embeddings(self) -> Self:
        """An embedding has no output, so that count is zero and not unknown."""
        if self.input_tokens is not None:
            self.output_tokens = 0
        return self

    def add_tokens(self, **counts: int) -> None:
        """Add to the named counts, and to the first billed part, which is the main model's."""
        for name, added in counts.items():
            setattr(self, name, (getattr(self, name) or 0) + added)
            if self.parts:
                unit = "output_reasoning_tokens" if name == "reasoning_tokens" else name
                self.parts[0][unit] = self.parts[0].get(unit, 0) + added

    def billed_parts(self) -> list[Json]:
        return self.parts or [self._totals()]

    def _totals(self) -> Json:
        counts = {
            "input_tokens": self.input_tokens,
            "cache_read_tokens": self.cache_read_tokens,
            "cache_write_tokens": self.cache_write_tokens,
            "output_tokens": self.output_tokens,
            "output_reasoning_tokens": self.reasoning_tokens,
        }
        return {name: number for name, number in counts.items() if number}

    def set_failure(self, failure: Failure) -> None:
        self.error, self.refusal_limit = failure.kind, failure.limit_tokens
        self.context_tokens = failure.prompt_tokens or self.context_tokens
        self.provider = failure.provider or self.provider

    def set_error_in_body(self, error: object) -> None:
        """Record an error that came inside a 200 response."""
        self.set_failure(classify("provider_error", error))

    def set_status(self, status: object) -> None:
        if status:
            self.is_running = status in ("queued", "in_progress")

    def set_cache_miss_reason(self, reason: object) -> None:
        """Record the provider's own diagnosis, if it names something that changed."""
        if isinstance(reason, str) and _MISS_REASON.fullmatch(reason):
            self.cache_miss_reason = reason

    def set_inference_geo(self, geo: object) -> None:
        """Record the region that the call was pinned to, which costs extra."""
        if geo not in _NO_REGION:
            self.inference_geo = text(geo)
