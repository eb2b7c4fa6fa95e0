"""Chooses a model's rates at one moment: the user's own price, or else the list price."""

from datetime import datetime
from decimal import Decimal
from itertools import product
from typing import NamedTuple

from genai_prices.types import ModelPrice

from tokencurve.core.list_rates import list_rates, tier_name
from tokencurve.core.money import CATALOG, CONFIG, ESTIMATE
from tokencurve.core.pricing.config import CatalogConfig, Price
from tokencurve.core.pricing.model_entries import Entry
from tokencurve.core.rates import Rates


class Pricing(NamedTuple):
    rates: Rates
    source: str  # the `cost_source` of a call at these rates
    # The user's price has no such rate, and no list price suggests one. The input rate stands in.
    lacks_read_rate: bool = False
    lacks_write_rate: bool = False
    lacks_special_rates: bool = False  # for audio, images and searches


def find_pricing(
    config: CatalogConfig,
    entry: Entry,
    moment: datetime,
    service_tier: str | None,
    inference_geo: str | None,
) -> Pricing | None:
    if own := entry.rule_in_force(config.prices, moment.date()):
        return _own_pricing(own, entry, moment, service_tier)
    discount = entry.rule_in_force(config.discounts, moment.date())
    rates = list_rates(
        entry.model,
        moment,
        service_tier=service_tier,
        inference_geo=inference_geo,
        discount_percent=discount.percent if discount else Decimal(0),
    )
    if rates is None:
        return None
    source = ESTIMATE if rates.is_estimate else CATALOG
    return Pricing(rates, source, lacks_special_rates=_lacks_audio_rates(entry, rates))


def _lacks_audio_rates(entry: Entry, listed: Rates) -> bool:
    """genai-prices has only the text rates of some audio models, such as gpt-4o-audio-preview."""
    return "-audio" in entry.model.name and "input_audio_mtok" not in listed.base_prices()


def _own_pricing(own: Price, entry: Entry, moment: datetime, service_tier: str | None) -> Pricing:
    listed = list_rates(entry.model, moment)
    listed_usd = listed.base_prices() if listed else {}
    given = own.model_dump(exclude={"model", "provider", "since"}, exclude_none=True)
    usd = _in_proportion(listed_usd, own) | {f"{unit}_mtok": rate for unit, rate in given.items()}
    _add_overlapping_units(usd)
    is_other_tier = tier_name(service_tier) is not None
    # Where the list has an input rate and no other, it shows that the others are the same.
    lacks_rates = own.input > 0 and not listed_usd.get("input_mtok")
    is_listed = entry.listing is not None and entry.listing.is_same_model
    has_special_rates = is_listed and listed and not _lacks_audio_rates(entry, listed)
    return Pricing(
        Rates(ModelPrice(**usd), is_estimate=is_other_tier),
        ESTIMATE if is_other_tier else CONFIG,
        lacks_read_rate=lacks_rates and own.cache_read is None,
        # The models with breakpoints are those that charge more for a write.
        lacks_write_rate=lacks_rates and own.cache_write is None and entry.caching.has_breakpoints,
        lacks_special_rates=lacks_rates or (not has_special_rates and own.input + own.output > 0),
    )


def _add_overlapping_units(usd: dict[str, Decimal]) -> None:
    """genai-prices refuses a price that has two overlapping units, and no rate for the overlap."""
    if "cache_write_1h_mtok" in usd:
        usd.setdefault("cache_write_mtok", usd["input_mtok"])
    for modality, use in product(("audio", "image", "video"), ("read", "write", "write_1h")):
        if f"input_{modality}_mtok" in usd and f"cache_{use}_mtok" in usd:
            usd.setdefault(f"cache_{modality}_{use}_mtok", usd[f"input_{modality}_mtok"])


def _in_proportion(listed_usd: dict[str, Decimal], own: Price) -> dict[str, Decimal]:
    """Fees stay as listed. A token's rate keeps its proportion to the input or the output rate."""
    usd = {}
    for unit, price in listed_usd.items():
        is_output = unit.startswith("output")
        if unit.endswith("_kcount"):
            usd[unit] = price
        elif unit.endswith("_mtok") and (
            base := listed_usd.get("output_mtok" if is_output else "input_mtok")
        ):
            usd[unit] = price * (own.output if is_output else own.input) / base
    return usd
