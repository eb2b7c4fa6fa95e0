"""Splits the difference between two periods' costs into causes that add up to it.

The cost of one model in one service is its calls, times the cost of a mean call:

    prompt tokens * (each cache kind's share * its price) + output tokens * their price + fees

A product changes by one term's difference times the other's mean, plus the reverse. That is exact,
and favours neither term. Calls that one of a service's models lost and another gained have moved:
they are no more or fewer, and their change of price is the model mix.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from tokencurve_collector.model.group import Group
from tokencurve_collector.model.totals import COST_KINDS, Totals, add_up

FACTORS = ("calls", "model_mix", "prompt_size", "cache", "output_size", "price")
# The fields of `Totals` that the factors follow from.
FIELDS = (
    *("priced_calls", "unpriced_calls", "empty_calls"),
    *("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"),
    *(f"{kind}_nano" for kind in COST_KINDS),
)

Factors = defaultdict[str, float]  # billionths of a dollar, by factor
Usage = Mapping[tuple[str | None, str | None], Totals]  # by service and model


def usage_of(groups: Iterable[Group]) -> Usage:
    """From groups that have a service and a model among their names."""
    parts = defaultdict(list)
    for names, totals in groups:
        if calls_of(totals):
            parts[names["service"], names["model"]].append(totals)
    return {key: add_up(several) for key, several in parts.items()}


def calls_of(totals: Totals | None) -> int:
    """Those that used something. Failures that used nothing would pass for tiny prompts."""
    return totals.priced_calls + totals.unpriced_calls - totals.empty_calls if totals else 0


def cost_of(usage: Usage) -> int:
    return sum(totals.cost_nano or 0 for totals in usage.values())


class MeanCall(NamedTuple):
    # Fresh input, cache reads, cache writes and output.
    tokens: list[float]
    costs: list[float]
    fees: float

    @property
    def cost(self) -> float:
        return sum(self.costs) + self.fees


def mean_call(totals: Totals) -> MeanCall:
    read, written = totals.cache_read_tokens, totals.cache_write_tokens
    tokens = [max(totals.input_tokens - read - written, 0), read, written, totals.output_tokens]
    output_nano = totals.visible_output_nano + totals.reasoning_nano
    billed = [totals.fresh_input_nano, totals.cache_read_nano, totals.cache_write_nano, output_nano]
    costs = [float(nano if count else 0) for nano, count in zip(billed, tokens, strict=True)]
    if any(tokens) and not any(costs):  # only the provider's own total is known
        costs = [totals.other_nano * count / sum(tokens) for count in tokens]
    calls, fees = calls_of(totals), (totals.cost_nano or 0) - sum(costs)
    return MeanCall([n / calls for n in tokens], [nano / calls for nano in costs], fees / calls)


def _mean_of(calls: list[MeanCall], weights: list[int]) -> MeanCall:
    return MeanCall(
        [fmean(each, weights) for each in zip(*(call.tokens for call in calls), strict=True)],
        [fmean(each, weights) for each in zip(*(call.costs for call in calls), strict=True)],
        fmean([call.fees for call in calls], weights),
    )


def call_change(old: MeanCall, new: MeanCall, price_factor: str = "price") -> dict[str, float]:
    # The mean price of each kind of token. One that a call lacks keeps the other's.
    prices = [
        fmean(
            [call.costs[kind] / call.tokens[kind] for call in (old, new) if call.tokens[kind]]
            or [0]
        )
        for kind in range(4)
    ]
    # What each call's prompt would have cost at those prices.
    prompts = [sum(call.tokens[kind] * prices[kind] for kind in range(3)) for call in (old, new)]
    sizes = [sum(call.tokens[:3]) for call in (old, new)]
    rate = fmean([cost / size for cost, size in zip(prompts, sizes, strict=True) if size] or [0])
    prompt_size = (sizes[1] - sizes[0]) * rate
    cache = prompts[1] - prompts[0] - prompt_size
    output_size = (new.tokens[3] - old.tokens[3]) * prices[3]
    return {
        "prompt_size": prompt_size,
        "cache": cache,
        "output_size": output_size,
        price_factor: new.cost - old.cost - prompt_size - cache - output_size,
    }


def add(found: Factors, per_call: Mapping[str, float], calls: float) -> None:
    for factor, nano in per_call.items():
        found[factor] += nano * calls


class ModelChange(NamedTuple):
    """How the calls of one model in one service changed."""

    key: tuple[str | None, str | None]
    old_calls: int
    new_calls: int
    old: MeanCall | None
    new: MeanCall | None
    per_added_call: Mapping[str, float]  # what each call that it gained adds, or each lost takes

    @property
    def lasting_calls(self) -> float:
        """How many calls its mean call's change counts for, given that of those added or lost.

        The harmonic mean makes the two add up, and a few stray calls cannot sway it.
        """
        return 2 * self.old_calls * self.new_calls / (self.old_calls + self.new_calls)


def model_changes(before: Usage, after: Usage) -> Iterator[ModelChange]:
    by_service = defaultdict(list)
    for key in sorted({*before, *after}, key=str):
        by_service[key[0]].append(key)
    for keys in by_service.values():
        both = {key: (before.get(key), after.get(key)) for key in keys}
        gains = Counter({key: calls_of(now) - calls_of(was) for key, (was, now) in both.items()})
        means = {key: mean_call(add_up(filter(None, pair))) for key, pair in both.items()}
        gained, lost = +gains, -gains
        moved = min(gained.total(), lost.total())
        left = _mean_of([means[key] for key in lost], list(lost.values())) if moved else None
        for key, (was, now) in both.items():
            moved_share = moved / (gained if key in gained else lost).total() if gains[key] else 0
            per_call: Factors = defaultdict(float, calls=(1 - moved_share) * means[key].cost)
            if left and key in gained:
                add(per_call, call_change(left, means[key], "model_mix"), moved_share)
            old, new = (mean_call(totals) if totals else None for totals in (was, now))
            yield ModelChange(key, calls_of(was), calls_of(now), old, new, per_call)


def split(before: Usage, after: Usage) -> dict[str, int]:
    found: Factors = defaultdict(float)
    for model in model_changes(before, after):
        add(found, model.per_added_call, model.new_calls - model.old_calls)
        if model.old and model.new:
            add(found, call_change(model.old, model.new), model.lasting_calls)
    whole = {factor: round(found[factor]) for factor in FACTORS}
    lost_to_rounding = cost_of(after) - cost_of(before) - sum(whole.values())
    whole[max(whole, key=lambda factor: abs(whole[factor]))] += lost_to_rounding
    return whole
