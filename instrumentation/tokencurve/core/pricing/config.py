"""The user's own prices, discounts, aliases and limits, as config.toml gives them."""

from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from tokencurve.core import price_list
from tokencurve.core.attributes import MAX_TOKENS

UsdPerMillion = Annotated[Decimal, Field(ge=0, le=price_list.MAX_USD_PER_MILLION)]


class _Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str | None = None
    provider: str | None = None  # a provider's name or a host, as the export shows them
    since: date = Field(date.min, alias="from")


class Price(_Rule):
    model: str
    input: UsdPerMillion
    output: UsdPerMillion
    cache_read: UsdPerMillion | None = None
    cache_write: UsdPerMillion | None = None
    cache_write_1h: UsdPerMillion | None = None
    cache_write_12h: UsdPerMillion | None = None


class Discount(_Rule):
    percent: Annotated[Decimal, Field(ge=0, le=100)]


class CatalogConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    home: Path | None = None  # the data folder, which may hold a downloaded price list
    aliases: dict[str, str] = {}
    context_limits: dict[str, Annotated[int, Field(ge=1, le=MAX_TOKENS)]] = {}
    prices: list[Price] = []
    discounts: list[Discount] = []

    def price_list(self) -> price_list.PriceList:
        return price_list.load(self.home)
