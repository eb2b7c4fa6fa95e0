"""Splits the difference between two periods' costs into causes that add up to it.

A service's cost is its calls, times each model's share of them, times that model's cost a call:

    prompt tokens * (each cache kind's share * its price) + output tokens * their price + fees

A product changes by one term's difference times the other's mean, plus the reverse. That is exact,
and favours neither term. Only priced calls count, since no others are in the cost.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from tokencurve_collector.model.group import Group
from tokencurve_collector.model.totals import COST_KINDS, Totals, add_up

FACTORS = ("calls", "model_mix", "prompt_size", "cache", "output_size", "price")
# The fields of `Totals` that the factors follow from.
FIELDS = (
    "priced_calls",
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    *(f"{kind}_nano" for kind in COST_KINDS),
)

Factors = defaultdict[str, float]  # billionths of a dollar, by factor
Models = Mapping[str | None, Totals]  # the calls of one service, by model
Usage = Mapping[str | None, Models]  # by service


def usage_of(groups: Iterable[Group]) -> Usage:
    """From groups that have a service and a model among their names."""
    parts: dict[str | None, dict[str | None, list[Totals]]] = defaultdict(lambda: defaultdict(list))
    for names, totals in groups:
        if totals.priced_calls:
            parts[names["service"]][names["model"]].append(totals)
    return {
        service: {model: add_up(several) for model, several in models.items()}
        for service, models in parts.items()
    }


def calls_of(models: Models) -> int:
    return sum(totals.priced_calls for totals in models.values())


def cost_of(*services: Models) -> int:
    return sum(totals.cost_nano or 0 for models in services for totals in models.values())


def mean_call_cost(*periods: Models) -> float:
    return fmean(cost_of(models) / calls_of(models) for models in periods if models)


def split(before: Usage, after: Usage) -> dict[str, int]:
    """Each service is taken alone, so that a dear service's growth is more calls, not a new mix."""
    found: Factors = defaultdict(float)
    for service in sorted({*before, *after}, key=str):
        old, new = before.get(service, {}), after.get(service, {})
        found["calls"] += (calls_of(new) - calls_of(old)) * mean_call_cost(old, new)
        add_call_change(found, old, new, (calls_of(old) + calls_of(new)) / 2)
    whole = {factor: round(found[factor]) for factor in FACTORS}
    lost_to_rounding = cost_of(*after.values()) - cost_of(*before.values()) - sum(whole.values())
    whole[max(whole, key=lambda factor: abs(whole[factor]))] += lost_to_rounding
    return whole


def add_call_change(found: Factors, old: Models, new: Models, calls: float) -> None:
    """Adds the change in the cost of a mean call, for so many calls."""
    if not (old and new and calls):
        return
    old_calls, new_calls = calls_of(old), calls_of(new)
    for model in sorted({*old, *new}, key=str):
        was, now = old.get(model), new.get(model)
        old_share = was.priced_calls / old_calls if was else 0
        new_share = now.priced_calls / new_calls if now else 0
        cost = mean_call_cost(*({model: totals} for totals in (was, now) if totals))
        found["model_mix"] += calls * (new_share - old_share) * cost
        if was and now:
            for factor, nano in _model_change(_mean_call(was), _mean_call(now)).items():
                found[factor] += calls * (old_share + new_share) / 2 * nano


class _MeanCall(NamedTuple):
    # Fresh input, cache reads, cache writes and output.
    tokens: list[float]
    costs: list[float]
    fees: float


def _mean_call(totals: Totals) -> _MeanCall:
    read, written = totals.cache_read_tokens, totals.cache_write_tokens
    tokens = [max(totals.input_tokens - read - written, 0), read, written, totals.output_tokens]
    output_nano = totals.visible_output_nano + totals.reasoning_nano
    billed = [totals.fresh_input_nano, totals.cache_read_nano, totals.cache_write_nano, output_nano]
    costs = [float(nano if count else 0) for nano, count in zip(billed, tokens, strict=True)]
    if any(tokens) and not any(costs):  # only the provider's own total is known
        costs = [totals.other_nano * count / sum(tokens) for count in tokens]
    calls, fees = totals.priced_calls, (totals.cost_nano or 0) - sum(costs)
    return _MeanCall([n / calls for n in tokens], [nano / calls for nano in costs], fees / calls)


def _model_change(old: _MeanCall, new: _MeanCall) -> dict[str, float]:
    # The mean price of each kind of token. One that a period lacks keeps the other period's.
    prices = [
        fmean(
            [call.costs[kind] / call.tokens[kind] for call in (old, new) if call.tokens[kind]]
            or [0]
        )
        for kind in range(4)
    ]
    # What each period's prompt and output would have cost at those prices.
    prompts = [sum(call.tokens[kind] * prices[kind] for kind in range(3)) for call in (old, new)]
    sizes = [sum(call.tokens[:3]) for call in (old, new)]
    rate = fmean([cost / size for cost, size in zip(prompts, sizes, strict=True) if size] or [0])
    prompt_size = (sizes[1] - sizes[0]) * rate
    cache = prompts[1] - prompts[0] - prompt_size
    output_size = (new.tokens[3] - old.tokens[3]) * prices[3]
    difference = sum(new.costs) + new.fees - sum(old.costs) - old.fees
    return {
        "prompt_size": prompt_size,
        "cache": cache,
        "output_size": output_size,
        "price": difference - prompt_size - cache - output_size,
    }
