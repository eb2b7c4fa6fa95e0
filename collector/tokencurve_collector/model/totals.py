"""The sums kept for each session and each quarter hour, and the figures that follow from them."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, Self

import msgspec
from msgspec.structs import astuple

from tokencurve.core.attributes import OVERFLOW
from tokencurve.core.money import ESTIMATE
from tokencurve_collector.model.call import NANO_PER_USD, UNKNOWN_CAUSE, Call

COST_KINDS = ("fresh_input", "cache_read", "cache_write", "visible_output", "reasoning", "other")
# No model answers sooner. A shorter call was reported without its duration.
_MIN_DURATION_US = 1000

_costs_nano = attrgetter(*(f"{kind}_nano" for kind in COST_KINDS))


def _is_unsized(miss: Call) -> bool:
    """Where the cause is known, a miss has no size only if no fix would have made it a hit."""
    return miss.missed_tokens is None and miss.cache_verdict == UNKNOWN_CAUSE


def _is_uncosted(miss: Call) -> bool:
    """It paid for tokens again, or may have, and what that cost is not known."""
    if miss.avoidable_nano is not None or miss.unexplained_nano is not None:
        return False
    return miss.cache_verdict != "too_short" if miss.missed_tokens else _is_unsized(miss)


class Totals(msgspec.Struct, gc=False):
    """Each field is a column of the rollup tables, and `add` says what one call adds to it."""

    calls: int = 0
    failed_calls: int = 0
    sessionless_calls: int = 0
    unmeasured_calls: int = 0  # usage is missing in whole or part, though it may have been billed
    priced_calls: int = 0
    unpriced_calls: int = 0  # usage is known, but the model has no price
    estimated_calls: int = 0
    empty_calls: int = 0  # their usage is known, and they used no tokens and cost nothing
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    # The two sides of the hit ratio: only calls whose provider reports caching, and sensibly.
    cacheable_tokens: int = 0
    cache_hit_tokens: int = 0
    overflowed_calls: int = 0
    followup_calls: int = 0  # those after the first of their thread, which could reuse a prompt
    streamed_calls: int = 0
    first_chunk_us: int = 0
    timed_calls: int = 0  # those that were answered, and whose duration is known
    duration_us: int = 0
    reread_tokens: int = 0
    saving_nano: int = 0
    avoidable_nano: int = 0
    unexplained_calls: int = 0  # cache misses with no known cause
    unexplained_nano: int = 0
    # The misses that those two costs leave out, because their size or their price is not known.
    uncosted_avoidable_calls: int = 0
    uncosted_unexplained_calls: int = 0
    fresh_input_nano: int = 0
    cache_read_nano: int = 0
    cache_write_nano: int = 0
    visible_output_nano: int = 0
    reasoning_nano: int = 0
    other_nano: int = 0

    @classmethod
    def of(cls, calls: Iterable[Call]) -> Self:
        totals = cls()
        for call in calls:
            totals.add(call)
        return totals

    def add(self, call: Call) -> None:
        self.calls += 1
        if call.error is not None:
            self.failed_calls += 1
            self.overflowed_calls += call.error == OVERFLOW
        elif call.duration_us >= _MIN_DURATION_US:
            self.timed_calls += 1
            self.duration_us += call.duration_us
        if call.session_key is None:
            self.sessionless_calls += 1
        if call.first_chunk_us is not None:
            self.streamed_calls += 1
            self.first_chunk_us += call.first_chunk_us

        inputs, outputs, read = call.input_tokens, call.output_tokens, call.cache_read_tokens
        if (inputs is None or outputs is None) and not call.refused:
            self.unmeasured_calls += 1
        self.input_tokens += inputs or 0
        self.output_tokens += outputs or 0
        self.cache_write_tokens += call.cache_write_tokens or 0
        self.reasoning_tokens += call.reasoning_tokens or 0
        if read is not None:
            self.cache_read_tokens += read
            if inputs and read <= inputs:
                self.cacheable_tokens += inputs
                self.cache_hit_tokens += read
            if call.cache_verdict == UNKNOWN_CAUSE:
                self.unexplained_calls += 1
                self.unexplained_nano += call.unexplained_nano or 0
                self.uncosted_unexplained_calls += _is_uncosted(call)
            elif call.missed_tokens:
                self.avoidable_nano += call.avoidable_nano or 0
                self.uncosted_avoidable_calls += _is_uncosted(call)

        if (call.turn or 1) > 1:
            self.followup_calls += 1
        self.reread_tokens += call.reread_tokens or 0

        if call.cost_source is not None:
            self.priced_calls += 1
            self.estimated_calls += call.cost_source == ESTIMATE
            self.fresh_input_nano += call.fresh_input_nano
            self.cache_read_nano += call.cache_read_nano
            self.cache_write_nano += call.cache_write_nano
            self.visible_output_nano += call.visible_output_nano
            self.reasoning_nano += call.reasoning_nano
            self.other_nano += call.other_nano
            self.saving_nano += call.saving_nano
            self.empty_calls += not (inputs or outputs or any(call.costs_nano))
        elif inputs is not None or outputs is not None:
            self.unpriced_calls += 1
            self.empty_calls += not (inputs or outputs)

    @property
    def cost_nano(self) -> int | None:
        return sum(_costs_nano(self)) if self.priced_calls else None

    @property
    def cost_usd(self) -> float | None:
        return None if self.cost_nano is None else self.cost_nano / NANO_PER_USD

    @property
    def cost_usd_by_kind(self) -> dict[str, float]:
        costs = zip(COST_KINDS, _costs_nano(self), strict=True)
        return {kind: nano / NANO_PER_USD for kind, nano in costs}

    @property
    def cache_hit_ratio(self) -> float | None:
        return self.cache_hit_tokens / self.cacheable_tokens if self.cacheable_tokens else None

    @property
    def shows_misses(self) -> bool:
        """False if the calls could have missed the cache, and none could be checked for that."""
        if self.followup_calls:
            return bool(self.cacheable_tokens)
        return not self.sessionless_calls  # a thread's first call has nothing to reuse

    def _miss_cost_usd(self, nano: int, omitted_calls: int) -> float | None:
        """A sum of zero is unknown, unless it leaves nothing out."""
        if not (self.priced_calls and self.shows_misses) or (omitted_calls and not nano):
            return None
        return nano / NANO_PER_USD

    @property
    def avoidable_usd(self) -> float | None:
        """What misses with a known cause cost. Unknown, not zero, while others have none."""
        omitted_calls = self.uncosted_avoidable_calls + self.unexplained_calls
        return self._miss_cost_usd(self.avoidable_nano, omitted_calls)

    @property
    def unexplained_usd(self) -> float | None:
        """What misses with no known cause cost."""
        return self._miss_cost_usd(self.unexplained_nano, self.uncosted_unexplained_calls)

    @property
    def saving_usd(self) -> float | None:
        lacks_rates = self.unpriced_calls or self.estimated_calls
        used_cache = self.cache_read_tokens or self.cache_write_tokens
        if not self.priced_calls or (used_cache and lacks_rates and not self.saving_nano):
            return None
        return self.saving_nano / NANO_PER_USD

    @property
    def unread_write_tokens(self) -> int:
        """Written to the cache, and not read by the next turn of the same thread."""
        return max(self.cache_write_tokens - self.reread_tokens, 0)

    @property
    def unread_write_usd(self) -> float | None:
        only_unpriced_wrote = self.unpriced_calls and not self.cache_write_nano
        if not self.priced_calls or (self.unread_write_tokens and only_unpriced_wrote):
            return None
        share = self.unread_write_tokens / (self.cache_write_tokens or 1)
        return round(share * self.cache_write_nano) / NANO_PER_USD

    @property
    def first_chunk_seconds(self) -> float | None:
        return self.first_chunk_us / self.streamed_calls / 1e6 if self.streamed_calls else None

    @property
    def latency_seconds(self) -> float | None:
        return self.duration_us / self.timed_calls / 1e6 if self.timed_calls else None

    @property
    def is_floor(self) -> bool:
        """The true cost is at least `cost_usd`, and may be more."""
        return bool(self.unmeasured_calls or self.unpriced_calls)

    @property
    def measured(self) -> bool:
        """False when the token sums are zero only because no call reported any."""
        return bool(self.input_tokens or self.output_tokens or self.priced_calls)

    def to_dict(self) -> dict[str, Any]:
        measured = self.measured
        return {
            "calls": self.calls,
            "cost_usd": self.cost_usd,
            "input_tokens": self.input_tokens if measured else None,
            "cache_read_tokens": self.cache_read_tokens if measured else None,
            "cache_write_tokens": self.cache_write_tokens if measured else None,
            "output_tokens": self.output_tokens if measured else None,
            "reasoning_tokens": self.reasoning_tokens if measured else None,
            "cache_hit_ratio": self.cache_hit_ratio,
            "cache_saving_usd": self.saving_usd,
            "avoidable_usd": self.avoidable_usd,
            "failed_calls": self.failed_calls,
            "unmeasured_calls": self.unmeasured_calls,
            "unpriced_calls": self.unpriced_calls,
            "estimated_calls": self.estimated_calls,
            "unexplained_usd": self.unexplained_usd,
            "uncosted_avoidable_calls": self.uncosted_avoidable_calls,
            "uncosted_unexplained_calls": self.uncosted_unexplained_calls,
        }


TOTAL_NAMES = Totals.__struct_fields__


def add_up(several: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*map(astuple, several), strict=True)))


class MissTotals(msgspec.Struct, gc=False):
    """The sums kept for each cause of cache misses."""

    calls: int = 0
    missed_tokens: int = 0
    avoidable_nano: int = 0  # under the unknown cause, the unexplained cost
    unsized_calls: int = 0  # left out of the tokens
    uncosted_calls: int = 0  # left out of the cost

    def add(self, call: Call) -> None:
        self.calls += 1
        self.missed_tokens += call.missed_tokens or 0
        self.avoidable_nano += call.avoidable_nano or call.unexplained_nano or 0
        self.unsized_calls += _is_unsized(call)
        self.uncosted_calls += _is_uncosted(call)
