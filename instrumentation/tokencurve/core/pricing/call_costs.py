"""Prices calls, each at the rates of its own moment."""

import json
from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter
from typing import Protocol

from tokencurve.core.attributes import DEARER_CACHE_LIFETIMES
from tokencurve.core.billed_parts import UNITS, BilledPart
from tokencurve.core.model_lookup import ModelFinder
from tokencurve.core.money import ESTIMATE, PROVIDER
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve.core.pricing.model_entries import Entry, ModelNames, find_entry
from tokencurve.core.pricing.rate_choice import Pricing, find_pricing
from tokencurve.core.rates import Costs
from tokencurve.core.sellers import states_its_cost

# Prices change at midnight or, for off-peak rates, on the half hour.
_PERIOD_US = 30 * 60 * 10**6
_ONE_HOUR = 3600
_TEXT_FIELDS = {
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "cache_write_12h_tokens",
    "output_tokens",
    "output_reasoning_tokens",
}
# A part's counts of audio, images, searches and the like.
_special_units = attrgetter(*set(UNITS) - _TEXT_FIELDS)


class BilledCall(Protocol):
    """All that the cost of a call depends on."""

    @property
    def series(self) -> ModelNames: ...
    @property
    def start_us(self) -> int: ...
    @property
    def input_tokens(self) -> int | None: ...
    @property
    def cache_read_tokens(self) -> int | None: ...
    @property
    def cache_write_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def reasoning_tokens(self) -> int | None: ...
    @property
    def billed_parts(self) -> str | None: ...
    @property
    def cache_lifetime_seconds(self) -> int | None: ...
    @property
    def service_tier(self) -> str | None: ...
    @property
    def inference_geo(self) -> str | None: ...
    @property
    def provider_cost_nano(self) -> int | None: ...


class Pricer:
    """The price list, with the user's config laid over it."""

    def __init__(self, config: CatalogConfig | None = None) -> None:
        self._config = config or CatalogConfig()
        self._models = ModelFinder(self._config.price_list())
        self.entry = lru_cache(4096)(self._find_entry)
        self._pricing = lru_cache(16_384)(self._find_pricing)

    def costs(self, call: BilledCall) -> tuple[Costs, str | None]:
        """The call's costs and their source, which is None with no usage or an unknown model."""
        costs, source = self._costs_from_usage(call)
        if call.provider_cost_nano is not None and states_its_cost(call.series.host):
            costs.scale_to(call.provider_cost_nano)
            source = PROVIDER
        return costs, source

    def pricing_of(self, call: BilledCall, billed_model: str | None = None) -> Pricing | None:
        period = call.start_us // _PERIOD_US
        return self._pricing(
            call.series, billed_model, call.service_tier, call.inference_geo, period
        )

    def pricing_at(self, series: ModelNames, moment_us: int) -> Pricing | None:
        return self._pricing(series, None, None, None, moment_us // _PERIOD_US)

    def _find_entry(self, series: ModelNames, billed_model: str | None = None) -> Entry:
        return find_entry(self._config, self._models, series, billed_model)

    def _find_pricing(
        self,
        series: ModelNames,
        billed_model: str | None,
        service_tier: str | None,
        inference_geo: str | None,
        period: int,
    ) -> Pricing | None:
        moment = datetime.fromtimestamp(period * _PERIOD_US // 10**6, UTC)
        entry = self.entry(series, billed_model)
        return find_pricing(self._config, entry, moment, service_tier, inference_geo)

    def _costs_from_usage(self, call: BilledCall) -> tuple[Costs, str | None]:
        if call.input_tokens is None and call.output_tokens is None:
            return Costs(), None
        if call.billed_parts is not None:
            parts = [BilledPart(**fields) for fields in json.loads(call.billed_parts)]
            return self._costs_of_parts(call, parts)
        if call.cache_write_tokens and call.cache_lifetime_seconds in DEARER_CACHE_LIFETIMES:
            return self._costs_of_parts(call, [_as_one_part(call)])
        if (pricing := self.pricing_of(call)) is None:
            return Costs(), None
        read, written = call.cache_read_tokens or 0, call.cache_write_tokens or 0
        costs = pricing.rates.token_costs(
            inputs=call.input_tokens or 0,
            outputs=call.output_tokens or 0,
            read=read,
            written=written,
            reasoning=call.reasoning_tokens or 0,
        )
        lacks_rate = (read and pricing.lacks_read_rate) or (written and pricing.lacks_write_rate)
        return costs, ESTIMATE if lacks_rate else pricing.source

    def _costs_of_parts(
        self, call: BilledCall, parts: list[BilledPart]
    ) -> tuple[Costs, str | None]:
        is_estimate = _assume_requested_lifetime(parts, call.cache_lifetime_seconds)
        total, source = Costs(), None
        for part in parts:
            # The call's own model may be known by its deployment name only.
            other_model = None if part.model == call.series.model else part.model
            if (pricing := self.pricing_of(call, other_model)) is None:
                return Costs(), None
            costs = pricing.rates.token_costs(
                inputs=part.input_tokens,
                outputs=part.output_tokens,
                read=part.cache_read_tokens,
                written=part.cache_write_tokens,
                written_1h=part.cache_write_1h_tokens,
                written_12h=part.cache_write_12h_tokens,
                reasoning=part.output_reasoning_tokens,
            )
            if any(_special_units(part)):
                is_estimate |= pricing.lacks_special_rates
                try:
                    costs = pricing.rates.with_special_units(costs, part.counts())
                except ValueError:  # the counts contradict each other
                    is_estimate = True
            total.add(costs)
            source = pricing.source
            if (
                source == ESTIMATE
                or (part.cache_read_tokens and pricing.lacks_read_rate)
                or (part.cache_write_tokens and pricing.lacks_write_rate)
            ):
                is_estimate = True
        return total, ESTIMATE if is_estimate else source


def _as_one_part(call: BilledCall) -> BilledPart:
    return BilledPart(
        input_tokens=call.input_tokens or 0,
        cache_read_tokens=call.cache_read_tokens or 0,
        cache_write_tokens=call.cache_write_tokens or 0,
        output_tokens=call.output_tokens or 0,
        output_reasoning_tokens=call.reasoning_tokens or 0,
    )


def _assume_requested_lifetime(parts: list[BilledPart], lifetime_seconds: int | None) -> bool:
    """Where a reply does not split its cache writes by lifetime, give them all the requested one.

    Returns whether any part was changed.
    """
    if lifetime_seconds not in DEARER_CACHE_LIFETIMES:
        return False
    if any(part.cache_write_1h_tokens or part.cache_write_12h_tokens for part in parts):
        return False
    # Version 0.2.0 did not record whether there was a split. It read Anthropic's, so no 1-hour
    # count means no such writes. It did not read OpenAI's, so no 12-hour count proves nothing.
    is_split = lifetime_seconds == _ONE_HOUR
    if any(is_split if p.writes_are_split is None else p.writes_are_split for p in parts):
        return False
    for part in parts:
        if lifetime_seconds == _ONE_HOUR:
            part.cache_write_1h_tokens = part.cache_write_tokens
        else:
            part.cache_write_12h_tokens = part.cache_write_tokens
    return any(part.cache_write_tokens for part in parts)
