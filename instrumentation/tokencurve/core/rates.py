"""A model's rates at one moment, and what tokens cost at them.

genai-prices takes about 200 µs a call, so its rates are looked up once and applied here. Only
units that overlap, such as cached audio, go through its own arithmetic.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from genai_prices import Usage
from genai_prices.types import ModelPrice, TieredPrices

from tokencurve.core.money import NANO_PER_USD

_MILLION = 10**6
_HALF = _MILLION // 2  # added before a division by a million, to round to the nearest
# From OpenAI's prompt caching guide. genai-prices has no unit for these writes.
_12H_WRITE_TIMES_INPUT = Decimal("2.5")


@dataclass(slots=True)
class Costs:
    """In billionths of a dollar."""

    fresh_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    visible_output: int = 0
    reasoning: int = 0
    other: int = 0  # fees for each request or search
    saving: int = 0  # against having no cache, net of the write premium; not part of the total

    @property
    def total(self) -> int:
        inputs = self.fresh_input + self.cache_read + self.cache_write
        return inputs + self.visible_output + self.reasoning + self.other

    def add(self, more: "Costs") -> None:
        self.fresh_input += more.fresh_input
        self.cache_read += more.cache_read
        self.cache_write += more.cache_write
        self.visible_output += more.visible_output
        self.reasoning += more.reasoning
        self.other += more.other
        self.saving += more.saving

    def scale_to(self, total: int) -> None:
        """Split another total in the same proportions. With no proportions, it is all `other`."""
        kinds = ("other", "fresh_input", "cache_read", "cache_write", "visible_output", "reasoning")
        before, largest = self.total, max(kinds, key=lambda kind: getattr(self, kind))
        for kind in kinds:
            setattr(self, kind, getattr(self, kind) * total // (before or 1))
        setattr(self, largest, getattr(self, largest) + total - self.total)  # the rounding


@dataclass(frozen=True, slots=True)
class TokenRates:
    """Billionths of a dollar for a million tokens, on requests with more input than `above`."""

    above: int
    fresh: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    cache_write_12h: int
    output: int
    reasoning: int


class Rates:
    def __init__(
        self,
        price: ModelPrice,
        *,
        is_estimate: bool = False,
        token_multiplier: Decimal = Decimal(1),
        discount_percent: Decimal = Decimal(0),
    ) -> None:
        """`token_multiplier` is for a region or a service tier, and leaves fees as they are."""
        self.is_estimate = is_estimate
        self._listed: dict[str, Decimal | TieredPrices | None] = vars(price)
        self._fee_nano_per_usd = NANO_PER_USD * (100 - discount_percent) / 100
        self._token_nano_per_usd = self._fee_nano_per_usd * token_multiplier
        tiered = [rate for rate in self._listed.values() if isinstance(rate, TieredPrices)]
        thresholds = {-1} | {step.start for rate in tiered for step in rate.tiers}
        self._by_prompt_size = [self._above(size) for size in sorted(thresholds, reverse=True)]
        self._flat = None if tiered else self._by_prompt_size[0]
        usd_per_1000_requests = self._usd(-1, "requests_kcount") or 0
        self._request_fee = round(usd_per_1000_requests * self._fee_nano_per_usd) // 1000

    def for_prompt(self, input_tokens: int) -> TokenRates:
        """Some models charge more for the whole request once the prompt passes a size."""
        for rates in self._by_prompt_size:
            if input_tokens > rates.above:
                break
        return rates

    def base_prices(self) -> dict[str, Decimal]:
        """The listed dollars for a short prompt, by genai-prices' unit, with no adjustment."""
        return {unit: usd for unit in self._listed if (usd := self._usd(-1, unit)) is not None}

    def token_costs(
        self,
        *,
        inputs: int,
        outputs: int,
        read: int = 0,
        written: int = 0,
        written_1h: int = 0,
        written_12h: int = 0,
        reasoning: int = 0,
    ) -> Costs:
        """`inputs` includes what was read and written, and `outputs` includes reasoning."""
        rates = self._flat or self.for_prompt(inputs)
        # A part larger than its whole is cut to fit, so that no cost is negative.
        if read + written > inputs or reasoning > outputs:
            read = min(read, inputs)
            written, reasoning = min(written, inputs - read), min(reasoning, outputs)
        writes = written * rates.cache_write
        if written_1h or written_12h:
            written_1h = min(written_1h, written)
            written_12h = min(written_12h, written - written_1h)
            writes += written_1h * (rates.cache_write_1h - rates.cache_write)
            writes += written_12h * (rates.cache_write_12h - rates.cache_write)

        fresh_input = ((inputs - read - written) * rates.fresh + _HALF) // _MILLION
        cache_read = (read * rates.cache_read + _HALF) // _MILLION
        cache_write = (writes + _HALF) // _MILLION
        visible_output = ((outputs - reasoning) * rates.output + _HALF) // _MILLION
        reasoning = (reasoning * rates.reasoning + _HALF) // _MILLION
        other = self._request_fee
        saving = ((read + written) * rates.fresh + _HALF) // _MILLION - cache_read - cache_write
        return Costs(fresh_input, cache_read, cache_write, visible_output, reasoning, other, saving)

    def with_special_units(self, as_text: Costs, counts: Mapping[str, int]) -> Costs:
        """Correct `as_text` for audio, images and searches. `counts` is in genai-prices' units.

        Raises ValueError if the counts contradict each other.
        """
        counts = dict(counts)
        written_12h = min(counts.pop("cache_write_12h_tokens", 0), counts["cache_write_tokens"])
        exact = self._price_in_known_units.calc_price(Usage(**counts))
        fees_usd = exact["total_price"] - exact["input_price"] - exact["output_price"]
        inputs = round(exact["input_price"] * self._token_nano_per_usd)
        outputs = round(exact["output_price"] * self._token_nano_per_usd)
        rates = self.for_prompt(counts["input_tokens"])
        inputs += (written_12h * (rates.cache_write_12h - rates.cache_write) + _HALF) // _MILLION

        cache_read = min(as_text.cache_read, inputs)
        cache_write = min(as_text.cache_write, inputs - cache_read)
        reasoning = min(as_text.reasoning, outputs)
        return Costs(
            fresh_input=inputs - cache_read - cache_write,
            cache_read=cache_read,
            cache_write=cache_write,
            visible_output=outputs - reasoning,
            reasoning=reasoning,
            other=round(fees_usd * self._fee_nano_per_usd),
            saving=as_text.saving,
        )

    @cached_property
    def _price_in_known_units(self) -> ModelPrice:
        """genai-prices warns of a unit that it does not know, as a newer list may have."""
        empty = ModelPrice()
        return ModelPrice(
            **{unit: usd for unit, usd in self._listed.items() if hasattr(empty, unit)}
        )

    def _above(self, size: int) -> TokenRates:
        def rate(*units: str) -> int:
            """A unit with no price of its own costs what the unit that contains it does."""
            prices = (self._usd(size, unit) for unit in units)
            usd = next((usd for usd in prices if usd is not None), 0)
            return round(usd * self._token_nano_per_usd)

        fresh = rate("input_mtok")
        return TokenRates(
            above=size,
            fresh=fresh,
            cache_read=rate("cache_read_mtok", "input_mtok"),
            cache_write=rate("cache_write_mtok", "input_mtok"),
            cache_write_1h=rate("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
            cache_write_12h=(
                rate("cache_write_12h_mtok")
                if "cache_write_12h_mtok" in self._listed
                else round(fresh * _12H_WRITE_TIMES_INPUT)
            ),
            output=rate("output_mtok"),
            reasoning=rate("output_reasoning_mtok", "output_mtok"),
        )

    def _usd(self, size: int, unit: str) -> Decimal | None:
        listed = self._listed.get(unit)
        if isinstance(listed, TieredPrices):
            reached = [step.price for step in listed.tiers if step.start <= size]
            return reached[-1] if reached else listed.base
        return listed
