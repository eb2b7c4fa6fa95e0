"""Everything that the price list and the config say of one model on one endpoint."""

from collections.abc import Hashable, Iterable
from datetime import date
from typing import NamedTuple, Protocol, TypeVar

from tokencurve.core.caching import CacheRules, rules_of
from tokencurve.core.model_limits import ListedLimits, listed_limits
from tokencurve.core.model_lookup import Listing, Model, ModelFinder
from tokencurve.core.model_names import without_prefixes
from tokencurve.core.pricing.config import CatalogConfig, Discount, Price

Rule = TypeVar("Rule", Price, Discount)


class ModelNames(Hashable, Protocol):
    """What a call says of its model and of who served it."""

    @property
    def provider(self) -> str | None: ...
    @property
    def host(self) -> str | None: ...
    @property
    def model(self) -> str | None: ...
    @property
    def request_model(self) -> str | None: ...


class Entry(NamedTuple):
    model: Model
    # What a rule in the config may call the model: as the call or an alias spells it, or else
    # without a gateway's prefix, or as the price list does.
    given_names: list[str]
    other_names: list[str]
    sellers: frozenset[str | None]  # what a rule may call the provider
    configured_limit: int | None
    listed_limit: ListedLimits
    caching: CacheRules

    @property
    def listing(self) -> Listing | None:
        return self.model.listing

    @property
    def price_entry(self) -> str | None:
        return self.listing and f"{self.listing.provider.id}/{self.listing.model.id}"

    def rule_in_force(self, rules: Iterable[Rule], day: date) -> Rule | None:
        """Of the rules that apply on `day`, the most specific, and of those the newest."""

        def precedence(rule: Rule) -> tuple[bool, bool, bool, date]:
            return bool(rule.model), bool(rule.provider), rule.model in self.given_names, rule.since

        names = {None, *self.given_names, *self.other_names}
        applying = [
            rule
            for rule in rules
            if rule.model in names and rule.provider in self.sellers and rule.since <= day
        ]
        return max(applying, key=precedence, default=None)


def find_entry(
    config: CatalogConfig, models: ModelFinder, series: ModelNames, billed_model: str | None
) -> Entry:
    """`billed_model` names a second model that a call of this series was billed for."""
    served, requested = series.model, series.request_model
    if billed_model:
        served, requested = billed_model, None
    given = [name for name in (served, requested) if name]
    others = [without_prefixes(name) for name in given]
    aliases = [config.aliases[name] for name in given + others if name in config.aliases]
    given += aliases

    model = models.find(series.provider, series.host, served, requested)
    aliased = [_find_alias(models, series, alias) for alias in aliases]
    choices = [*aliased, model]
    model = next((each for each in choices if each.listing), choices[0])

    if model.listing and model.listing.is_same_model:
        others.append(model.listing.model.id)
    if model.maker_id:
        others.append(model.maker_id)
    limits = config.context_limits
    return Entry(
        model=model,
        given_names=given,
        other_names=others,
        sellers=frozenset({None, series.provider, series.host, model.provider, model.seller_id}),
        configured_limit=next((limits[name] for name in given + others if name in limits), None),
        listed_limit=listed_limits(model),
        caching=rules_of(model),
    )


def _find_alias(models: ModelFinder, series: ModelNames, alias: str) -> Model:
    """The user has said what the model is, so any provider that lists it will do, as no guess."""
    at_endpoint = models.find(series.provider, series.host, alias)
    seller, _, name = alias.partition("/")
    for model in (at_endpoint, models.find(seller, None, name), models.find(None, None, alias)):
        if model.listing:
            listing = model.listing._replace(is_seller_certain=True)
            return model._replace(provider=at_endpoint.provider, host=series.host, listing=listing)
    return at_endpoint
