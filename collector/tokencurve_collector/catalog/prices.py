"""Prices calls through genai-prices, each at the rates of its own moment.

The library takes about 200 µs a call, so its rates are looked up once and applied here. Only
units that it must untangle, such as cached audio, go through its own arithmetic.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import msgspec
from genai_prices import Usage
from genai_prices.types import ModelPrice, TieredPrices

from tokencurve.models import Listing, find_listing
from tokencurve_collector.calls import NANO_PER_USD, BilledPart, Call, Series, decode_parts

CATALOG = "catalog"
ESTIMATE = "estimate"
PROVIDER = "provider"

# Prices change at midnight or, for off-peak rates, on the half hour.
_PERIOD_US = 30 * 60 * 10**6
_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")
_MILLION = 10**6
_FIRST_SPECIAL_UNIT = BilledPart.__struct_fields__.index("input_audio_tokens")

Costs = Sequence[int]  # in the order of Call.costs_nano
_UNPRICED: tuple[Costs, None] = ((0, 0, 0, 0, 0, 0), None)


class _Rates(NamedTuple):
    """Billionths of a dollar for a million tokens, on requests with more input than `above`."""

    above: int
    fresh: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    output: int
    reasoning: int


class _Tariff(NamedTuple):
    price: ModelPrice
    tiers: list[_Rates]  # the longest prompts first
    request_nano: int
    estimated: bool


def price(call: Call) -> None:
    """Set the call's costs. One with no usage, or with any unknown model, stays unpriced."""
    costs, source = _catalog_costs(call)
    if (reported := call.provider_cost_nano) is not None:
        # The provider's total is split in the proportions of the list prices.
        shares = [cost * reported // sum(costs) if cost else 0 for cost in costs]
        largest = costs.index(max(costs)) if any(costs) else -1
        shares[largest] += reported - sum(shares)
        costs, source = shares, PROVIDER
    call.cost_source = source
    (
        call.fresh_input_nano,
        call.cache_read_nano,
        call.cache_write_nano,
        call.visible_output_nano,
        call.reasoning_nano,
        call.other_nano,
    ) = costs


def listing_for(series: Series) -> Listing | None:
    return find_listing(series.provider, series.host, series.model) or find_listing(
        series.provider, series.host, series.request_model
    )


def _catalog_costs(call: Call) -> tuple[Costs, str | None]:
    if call.input_tokens is None and call.output_tokens is None:
        return _UNPRICED
    period = call.start_us // _PERIOD_US
    if call.billed_parts is None:
        if not (tariff := _tariff(call.series, None, call.service_tier, period)):
            return _UNPRICED
        part = BilledPart(
            None,
            call.input_tokens or 0,
            call.cache_read_tokens or 0,
            call.cache_write_tokens or 0,
            0,
            call.output_tokens or 0,
            call.reasoning_tokens or 0,
        )
        return _token_costs(tariff, part), ESTIMATE if tariff.estimated else CATALOG

    totals, source = [0] * 6, CATALOG
    for part in decode_parts(call.billed_parts):
        if not (tariff := _tariff(call.series, part.model, call.service_tier, period)):
            return _UNPRICED
        costs = _token_costs(tariff, part)
        if any(msgspec.structs.astuple(part)[_FIRST_SPECIAL_UNIT:]):
            try:
                costs = _with_special_units(tariff, part, costs)
            except ValueError:  # the counts contradict each other
                source = ESTIMATE
        if tariff.estimated:
            source = ESTIMATE
        totals = [total + cost for total, cost in zip(totals, costs, strict=True)]
    return totals, source


def _token_costs(tariff: _Tariff, part: BilledPart) -> Costs:
    for rates in tariff.tiers:
        if part.input_tokens > rates.above:
            break
    # A part larger than its whole is cut to fit, so that no cost is negative.
    read = min(part.cache_read_tokens, part.input_tokens)
    written = min(part.cache_write_tokens, part.input_tokens - read)
    written_1h = min(part.cache_write_1h_tokens, written)
    reasoning = min(part.output_reasoning_tokens, part.output_tokens)
    writes = (written - written_1h) * rates.cache_write + written_1h * rates.cache_write_1h
    half = _MILLION // 2
    return (
        ((part.input_tokens - read - written) * rates.fresh + half) // _MILLION,
        (read * rates.cache_read + half) // _MILLION,
        (writes + half) // _MILLION,
        ((part.output_tokens - reasoning) * rates.output + half) // _MILLION,
        (reasoning * rates.reasoning + half) // _MILLION,
        tariff.request_nano,
    )


def _with_special_units(tariff: _Tariff, part: BilledPart, costs: Costs) -> Costs:
    """Add what audio, images and searches cost beyond the same number of text tokens."""
    counts = msgspec.structs.asdict(part)
    del counts["model"]
    exact = tariff.price.calc_price(Usage(**counts))
    inputs, outputs = _nano(exact["input_price"]), _nano(exact["output_price"])
    other = _nano(exact["total_price"] - exact["input_price"] - exact["output_price"])
    read = min(costs[1], inputs)
    written = min(costs[2], inputs - read)
    reasoning = min(costs[4], outputs)
    return inputs - read - written, read, written, outputs - reasoning, reasoning, other


@lru_cache(maxsize=8192)
def _tariff(series: Series, model: str | None, tier: str | None, period: int) -> _Tariff | None:
    listing = find_listing(series.provider, series.host, model) if model else listing_for(series)
    if listing is None:
        return None
    moment = datetime.fromtimestamp(period * _PERIOD_US // _MILLION, UTC)
    price = standard = listing.model.get_prices(moment)
    # A model borrowed from another provider's list does not bring its variants along.
    if tier and any(listing.model is own for own in listing.provider.models):
        price = listing.model.get_prices(moment, {"service_tier": tier, "speed": tier})
    unknown_variant = tier not in _STANDARD_TIERS and price == standard

    tiered = [rate for rate in vars(price).values() if isinstance(rate, TieredPrices)]
    thresholds = {-1} | {step.start for rate in tiered for step in rate.tiers}
    tiers = [_rates(price, above) for above in sorted(thresholds, reverse=True)]
    request_nano = (_rate(price.requests_kcount, -1) or 0) // 1000
    return _Tariff(price, tiers, request_nano, listing.assumed or unknown_variant)


def _rates(price: ModelPrice, above: int) -> _Rates:
    def rate(*listed: Decimal | TieredPrices | None) -> int:
        """A unit with no price of its own costs what the unit that contains it does."""
        return next((found for each in listed if (found := _rate(each, above)) is not None), 0)

    return _Rates(
        above,
        rate(price.input_mtok),
        rate(price.cache_read_mtok, price.input_mtok),
        rate(price.cache_write_mtok, price.input_mtok),
        rate(price.cache_write_1h_mtok, price.cache_write_mtok, price.input_mtok),
        rate(price.output_mtok),
        rate(price.output_reasoning_mtok, price.output_mtok),
    )


def _rate(listed: Decimal | TieredPrices | None, above: int) -> int | None:
    if isinstance(listed, TieredPrices):
        reached = [step.price for step in listed.tiers if step.start <= above]
        return _nano(reached[-1] if reached else listed.base)
    return None if listed is None else _nano(listed)


def _nano(usd: Decimal) -> int:
    return round(usd * NANO_PER_USD)
